import os
import resource
import signal
import subprocess
import sys
import time

import en_dtypes
import ml_dtypes
import numpy as np
import pytest
import safetensors
from support.command import tilecast
from support.files import bytes_of, random_array, stored_by_formula
from support.shared import model_file

import tilecast as tc
from tilecast.engine import dispatch
from tilecast.engine.numpy_executor import Interpreted
from tilecast.io import streaming

COMMAND = [sys.executable, "-m", "tilecast"]
TO_BF16 = ["--from", "fp32", "--to", "bf16"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.float32([0.3, 1, 1e9, -2.5]).tofile("x.bin")
    return tmp_path


@pytest.fixture
def short_pieces(monkeypatch):
    monkeypatch.setattr(streaming, "_LONGEST_PIECE", 64)


def test_the_summary(folder):
    options = "--from fp32 --to hif8 --rounding rna --saturate"
    arguments = "convert", "x.bin", "y.bin", *options.split()
    line = "y.bin: 4 HiF8 from FP32, RNA, saturating, profile pto; flags OF+NX\n"
    assert tilecast(*arguments) == (0, line, "")
    assert np.fromfile("y.bin", en_dtypes.hifloat8).tolist() == [0.3125, 1, 32768, -2.5]
    expected = {"format": "HiF8", "from": "FP32", "shape": [4], "elements": 4, "flags": "OF+NX"}
    assert tilecast(*arguments, "--json").json.items() >= expected.items()


def test_pieces_join_up_and_their_flags_add(folder, short_pieces):
    values = np.ones(1001, np.float32)
    values[[70, 1000]] = 1.1, 1e9
    np.save("x.npy", values)
    assert tilecast("convert", "x.npy", "y.bin", "--to", "e2m1", "--json").json["flags"] == "OF+NX"
    codes = values.astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
    assert (folder / "y.bin").read_bytes() == bytes_of(codes.tolist(), 4)


def test_an_accumulator_tile_becomes_an_operand(folder, short_pieces):
    values = np.random.default_rng(0).normal(size=(20, 40)).astype(np.float32)
    np.float32(stored_by_formula(values, "NZ", 16, fill=np.nan)).tofile("acc.bin")
    placement = "--shape 20x40 --valid 18x33 --layout nz --fractal 16 --out-layout zn"
    outcome = tilecast(
        "convert", "acc.bin", "y.bin", "--from", "fp32", "--to", "e4m3", *placement.split()
    )
    assert outcome.out.startswith("y.bin: 18x33 E4M3")
    values[18:], values[:, 33:] = 0, 0
    codes = values.astype(ml_dtypes.float8_e4m3fn).view(np.uint8)
    assert list((folder / "y.bin").read_bytes()) == stored_by_formula(codes, "ZN", 32)


def test_the_name_gives_type_and_shape_and_out_shape_crops(folder):
    os.rename("x.bin", "in_float32__shape_2x2.bin")
    cropping = ["--valid", "2x1", "--out-shape", "2x1"]
    assert (
        tilecast("convert", "in_float32__shape_2x2.bin", "y.npy", "--to", "s32", *cropping)[0] == 0
    )
    assert np.load("y.npy").tolist() == [[0], [10**9]]


def test_out_shape_gives_rows_to_a_vector():
    assert (
        tilecast("convert", "x.bin", "y.npy", "--from=fp32", "--to=s32", "--out-shape=2x2")[0] == 0
    )
    assert np.load("y.npy").tolist() == [[0, 1], [10**9, -2]]


def test_text_with_a_type_is_first_read_as_that_type(folder):
    (folder / "x.txt").write_text("1.00390625001\n")  # FP32 makes it a BF16 tie
    tilecast("convert", "x.txt", "once.txt", "--to", "bf16")
    tilecast("convert", "x.txt", "twice.txt", *TO_BF16)
    assert (folder / "once.txt").read_text() == "1.0078125\n"
    assert (folder / "twice.txt").read_text() == "1.0\n"
    for codes in ("3f80\n4000\n", "3e80\n4000\n", "0x3f80\n"):
        (folder / "x.txt").write_text(codes)
        assert tilecast("convert", "x.txt", "y.txt", "--to", "fp32").status == 2


@pytest.mark.parametrize(("shape", "index"), [("1000", "index 777 "), ("10x100", "index (7, 77) ")])
def test_an_invalid_encoding_is_named_by_its_place_in_the_file(folder, short_pieces, shape, index):
    codes = random_array("tf32", 1000).codes
    codes[777] |= 1
    codes.tofile("x.bin")
    (folder / "y.bin").write_bytes(b"old")
    outcome = tilecast(
        "convert", "x.bin", "y.bin", "--from", "tf32", "--to", "s8", "--shape", shape
    )
    assert outcome.status == 2 and index in outcome.err
    assert (folder / "y.bin").read_bytes() == b"old"
    assert sorted(os.listdir()) == ["x.bin", "y.bin"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("x.bin y.bin --to bf16", "give the type"),
        ("x.bin y.bin --from fp33 --to bf16", "use one of FP64"),
        ("x.bin y.bin --from fp32 --to fp8", "several 8-bit floats"),
        ("x.bin y.bin --from fp32 --to bf16 --rounding 1", "use rne"),
        ("x.bin y.bin --from fp32 --to bf16 --profile x", "use pto"),
        ("x.bin y.bin --from fp32 --to bf16 --offset 1", "not a whole number of FP32 elements"),
        ("x.bin y.bin --from fp32 --to bf16 --offset 16", "x.bin is empty"),
        ("x.bin y.bin --from fp32 --to bf16 --out-layout nz", "needs a shape of rows and columns"),
        ("x.bin y.bin --from fp32 --to bf16 --out-shape 3", "does not lie within the shape 3"),
        ("x.bin y.npz --from fp32 --to bf16", "cannot write .npz"),
        ("no.bin y.bin --from fp32 --to bf16", "cannot read no.bin"),
        ("x.bin no/y.bin --from fp32 --to bf16", "cannot write no/y.bin"),
    ],
)
def test_bad_input_gets_one_message_and_no_output(arguments, message):
    status, out, err = tilecast("convert", *arguments.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert os.listdir() == ["x.bin"]


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_the_output_cannot_be_the_input(folder, link):
    before = (folder / "x.bin").read_bytes()
    if link:
        link("x.bin", "same.bin")
    outcome = tilecast("convert", "x.bin", "same.bin" if link else "./x.bin", *TO_BF16)
    assert outcome.status == 2 and "is also an input" in outcome.err
    assert (folder / "x.bin").read_bytes() == before


@pytest.mark.parametrize("layout", ["nd", "nz"])
def test_a_full_disk_loses_nothing(folder, layout):
    os.truncate("x.bin", 32 << 20)
    (folder / "y.bin").write_bytes(b"old")
    placement = ["--shape", "-1x1024", "--out-layout", layout]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, limits[1]))
    try:
        outcome = tilecast("convert", "x.bin", "y.bin", *TO_BF16, *placement)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert outcome == (2, "", "Error: cannot write y.bin: File too large\n")
    assert (folder / "y.bin").read_bytes() == b"old"
    assert sorted(os.listdir()) == ["x.bin", "y.bin"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_kill_loses_nothing(folder, number):
    os.truncate("x.bin", 8 << 30)  # sparse
    (folder / "y.bin").write_bytes(b"old")
    process = subprocess.Popen(
        [*COMMAND, "convert", "x.bin", "y.bin", *TO_BF16],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # noqa: PLW1509
    )
    while process.poll() is None and not any(p.stat().st_size for p in folder.glob(".*.part")):
        time.sleep(0.01)
    process.send_signal(number)
    assert b"Traceback" not in process.communicate()[1]
    assert process.returncode in (-number, 128 + number)
    assert (folder / "y.bin").read_bytes() == b"old"
    assert number == signal.SIGKILL or sorted(os.listdir()) == ["x.bin", "y.bin"]


@pytest.mark.parametrize("command", ["dump x.bin --all", "convert x.bin /dev/stdout --to bf16"])
def test_a_closed_pipe_is_quiet(command):
    os.truncate("x.bin", 1 << 20)
    arguments = [*COMMAND, *command.split(), "--from", "fp32"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(1)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_from_a_pipe_to_a_pipe(folder):
    arguments = [*COMMAND, "convert", "/dev/stdin", "/dev/stdout", *TO_BF16]
    values = np.fromfile("x.bin", np.float32)
    done = subprocess.run(arguments, input=values.tobytes(), capture_output=True, check=True)
    assert done.stdout == values.astype(ml_dtypes.bfloat16).tobytes()
    assert b"4 BF16 from FP32" in done.stderr


def test_a_real_tensor_takes_the_compiled_path_and_equals_en_dtypes(folder, monkeypatch):
    model, name, compiled = model_file(), "model.embed_tokens.weight", []
    select = dispatch.select_executable

    def recording(*arguments):
        executable = select(*arguments)
        compiled.append(not isinstance(executable, Interpreted))
        return executable

    monkeypatch.delenv("TILECAST_ENGINE", raising=False)
    monkeypatch.setattr(dispatch, "select_executable", recording)
    options = "--tensor", name, "--to", "hif8", "--rounding", "rna"
    assert tilecast("convert", model, "w.bin", *options).status == 0
    assert len(compiled) > 1 and all(compiled)
    with safetensors.safe_open(model, "numpy") as tensors:
        expected = tensors.get_tensor(name).astype(np.float32).astype(en_dtypes.hifloat8)
    assert (folder / "w.bin").read_bytes() == expected.tobytes()
    assert tc.load("w.bin", "hif8").size == 49152 * 576
