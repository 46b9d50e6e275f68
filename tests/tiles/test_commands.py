"""`tilecast quantize`, `tilecast dequantize`, and the example."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from support.command import tilecast
from support.shared import ROOT

import tilecast as tc

X = np.random.default_rng(0).normal(0, 9, (3, 4)).astype(np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.tofile("x.bin")
    np.save("x.npy", X)
    np.save("k.npy", np.float32([0.5, 2, 30]))


def run(line):
    return tilecast(*line.split())


def test_there_and_back():
    done = run("quantize x.bin q.bin --from fp32 --to s8 --multiplier 12.5 --zero-point -3")
    assert done == (
        0,
        "q.bin: 12 S8 from FP32, multiplier 12.5 (0x41480000), zero point -3, RNE, saturating; "
        "flags NX\n",
        "",
    )
    q = np.clip(np.rint(X.astype(np.float64) * 12.5 - 3), -128, 127).astype(np.int8)
    assert Path("q.bin").read_bytes() == q.tobytes()

    done = run(
        "dequantize q.bin y.npy --from s8 --shape 3x4 --multiplier 0.08 --zero-point -3 --json"
    )
    assert np.array_equal(np.load("y.npy"), (q.astype(np.float32) + 3) * np.float32(0.08))
    assert (done.json["multiplier_code"], done.json["shape"]) == ("0x3da3d70a", [3, 4])


def test_a_code_as_multiplier_with_a_mode_and_wrapping():
    run("quantize x.npy q.npy --to u8 --multiplier 0x42000000 --rounding floor --no-saturate")
    assert np.array_equal(np.load("q.npy"), np.floor(X * 32) % 256)


def test_a_decimal_multiplier_is_rounded_once():
    just_above_a_tie = "1.00000005960464477539062500000001"
    done = run(f"quantize x.npy q.npy --to s8 --multiplier {just_above_a_tie} --json")
    assert done.json["multiplier_code"] == "0x3f800001"


def test_parameters_per_channel():
    Path("z.csv").write_text("1\n-2\n3\n")
    parameters = "--multiplier-file k.npy --zero-point-file z.csv --axis 0"
    assert run(f"quantize x.npy q.npy --to s8 {parameters}").status == 0
    assert run(f"dequantize q.npy y.npy {parameters}").status == 0
    options = {"multiplier": [[0.5], [2], [30]], "zero_point": [[1], [-2], [3]]}
    q = tc.quantize(X, "s8", **options)
    assert np.array_equal(np.load("q.npy"), q)
    assert np.array_equal(np.load("y.npy"), tc.dequantize(q, **options))


def test_the_axis_places_a_vector_and_leaves_a_matrix_alone():
    k, z = np.abs(X) / 9, np.int8([1, -2, 3])
    np.save("each.npy", k)
    np.save("z.npy", z)
    run("quantize x.npy q.npy --to s8 --multiplier-file each.npy --zero-point-file z.npy --axis 0")
    wanted = tc.quantize(X, "s8", multiplier=k, zero_point=z[:, None])
    assert np.array_equal(np.load("q.npy"), wanted)


def test_raw_parameters_lie_along_the_last_axis_of_the_valid_region():
    np.float32([1, 2, 3]).tofile("k.bin")
    run("quantize x.bin q.bin --from fp32 --to s8 --shape 3x4 --valid 2x3 --multiplier-file k.bin")
    wanted = np.zeros((3, 4), np.int8)
    wanted[:2, :3] = np.rint(X[:2, :3].astype(np.float64) * [1, 2, 3])
    assert Path("q.bin").read_bytes() == wanted.tobytes()


def test_a_column_of_text_is_a_vector_like_any_other():
    np.save("square.npy", np.ones((3, 3), np.float32))
    Path("k.csv").write_text("1\n2\n3\n")
    run("quantize square.npy q.npy --to s8 --multiplier-file k.csv")
    assert np.load("q.npy").tolist() == [[1, 2, 3]] * 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("quantize x.npy q.bin --to s16", "S8 or U8, not S16"),
        ("quantize x.bin q.bin --to s8", "--from"),
        ("quantize half.csv q.bin --to s8", "--from"),
        ("quantize none.npy q.bin --to s8", "none.npy"),
        ("quantize x.npy q.bin --to s8 --multiplier 0", "positive, finite and not zero"),
        ("quantize x.npy q.bin --to s8 --multiplier 1e39", "--multiplier '1e39'"),
        ("quantize x.npy q.bin --to s8 --multiplier=", "is not a number"),
        ("quantize x.npy q.bin --to s8 --multiplier 0x1ffffffff", "too wide"),
        ("quantize x.npy q.bin --to u8 --zero-point -1", "from 0 to 255"),
        ("quantize x.npy q.bin --to s8 --axis 0", "--axis needs"),
        ("quantize x.npy q.bin --to s8 --multiplier 2 --multiplier-file k.npy", "not both"),
        ("quantize x.npy q.bin --to s8 --multiplier-file k.npy", "has 4 channels"),
        ("quantize x.npy q.bin --to s8 --multiplier-file k.npy --axis 2", "no axis 2"),
        ("quantize x.npy q.bin --to s8 --multiplier-file one.csv --axis 2", "no axis 2"),
        ("quantize x.npy q.bin --to s8 --multiplier-file x.npy", "x.npy: the multiplier must"),
        ("quantize x.npy q.bin --to s8 --zero-point-file k.npy --axis 0", "not 0.5 at index 0"),
        ("quantize x.npy q.bin --to s8 --zero-point-file half.csv --axis 0", "half.csv"),
        ("quantize x.npy q.bin --to s8 --zero-point-file large.csv --axis 0", "large.csv"),
        ("quantize x.npy k.npy --to s8 --multiplier-file k.npy --axis 0", "input"),
        ("quantize x.npy x.npy --to s8 --multiplier 1", "input"),
        ("dequantize x.npy q.bin", "S8 or U8 elements, not FP32"),
    ],
)
def test_bad_usage_gives_one_message_and_touches_no_file(line, message):
    Path("half.csv").write_text("1\n0.5\n2\n")
    Path("one.csv").write_text("2\n")
    Path("large.csv").write_text("1\n200\n2\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_the_example_runs(capsys):
    runpy.run_path(str(ROOT / "examples" / "tiles.py"), run_name="__main__")
    assert "[equal-shape]" in capsys.readouterr().out
