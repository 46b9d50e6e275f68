import json
import os
import tracemalloc
from contextlib import redirect_stdout

import numpy as np
import pytest
import safetensors.numpy
from support.command import tilecast

import tilecast as tc
from tilecast.cli.app import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dump(*arguments):
    status, out, err = tilecast("dump", *arguments)
    assert (status, err) == (0, "")
    return out.splitlines()


@pytest.mark.parametrize("name", ["x.bin", "x.npy", "x.safetensors", "x.csv"])
def test_every_kind_prints_alike(name):
    tc.save(name, np.float16([[0.5, -0.0, 9], [np.inf, np.nan, 9]]))
    options = name, "--format", "fp16", "--shape", "2x3", "--valid", "2x2"
    assert dump(*options) == [f"{name}: 2x2 of 2x3 FP16", "[0, 0]  0.5 -0.0", "[1, 0]  inf  nan"]
    assert dump(*options, "--codes")[1:] == ["[0, 0] 0x3800 0x8000", "[1, 0] 0x7c00 0x7e00"]
    record = tilecast("dump", *options, "--start", 1, "--count", 2, "--json").json
    assert (record["codes"], record["values"]) == (["0x8000", "0x7c00"], ["-0.0", "inf"])


def test_a_long_file_is_cut_unless_all_is_wanted():
    np.save("x.npy", np.arange(20_000, dtype=np.uint16).reshape(-1, 100))
    assert dump("x.npy")[-1] == "... and 19,744 more; --all prints them"
    printed = []
    for line in dump("x.npy", "--all")[1:]:
        label, numbers = line[1:].split("]")
        row, column = map(int, label.split(","))
        assert 100 * row + column == len(printed)
        printed += map(int, numbers.split())
    assert printed == list(range(20_000))
    assert tilecast("dump", "x.npy", "--start", 20_000).status == 2


def test_invalid_encodings_scalars_and_empty_arrays():
    np.uint8([0x0C, 0x4C]).tofile("x.bin")
    assert dump("x.bin", "--from", "e3m2")[1] == "[0]     1.0 invalid"
    np.save("one.npy", np.uint64(2**64 - 1))
    assert dump("one.npy") == ["one.npy: () U64", "[0] 18446744073709551615"]
    np.save("none.npy", np.zeros((0, 3)))
    assert dump("none.npy") == ["none.npy: 0x3 FP64"]


def test_tensors_are_listed_and_their_names_stay_text():
    tensors = {"w\x1b[2J": np.zeros((2, 3), np.float32), "mask": np.zeros(4, bool)}
    safetensors.numpy.save_file(tensors, "m.safetensors")
    rows = [line.split() for line in dump("m.safetensors")[1:]]
    assert rows == [["w\\x1b[2J", "FP32", "2x3"], ["mask", "BOOL", "4"]]
    listed = tilecast("dump", "m.safetensors", "--json").json["tensors"]
    assert listed[0] == {"name": "w\x1b[2J", "format": "FP32", "shape": [2, 3]}


def test_text_of_no_type_prints_as_doubles(tmp_path):
    (tmp_path / "x.csv").write_text("a,b\n0.1,-2\n")
    assert dump("x.csv") == ["x.csv: 2 FP64", "[0]  0.1 -2.0"]
    (tmp_path / "x.csv").write_text("0x3c00\n")
    assert "codes of no known type" in tilecast("dump", "x.csv").err


@pytest.mark.parametrize("size", [0, 1, 40_000])
def test_json_in_pieces_is_the_json_of_the_whole(size):
    np.save("x.npy", np.arange(size, dtype=np.uint16))
    outcome = tilecast("dump", "x.npy", "--all", "--json")
    assert outcome.json["values"] == [str(number) for number in range(size)]
    assert outcome.json["codes"] == [f"0x{number:04x}" for number in range(size)]
    assert outcome.out == json.dumps(outcome.json, indent=2) + "\n"


@pytest.mark.parametrize("options", [["--all"], ["--all", "--json"]], ids=" ".join)
def test_memory_does_not_grow_with_the_file(options, monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    peaks = []
    for size in (1 << 15, 1 << 15, 1 << 17):  # the first run also imports
        np.save("x.npy", np.zeros(size, np.uint8))
        tracemalloc.start()
        with (
            open(os.devnull, "w") as sink,
            redirect_stdout(sink),
            pytest.raises(SystemExit, match="0"),
        ):
            main(["dump", "x.npy", *options])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]
