"""Damaged input gives an array or a tilecast error, and never an array that a judge disputes.

Set TILECAST_FUZZ_ROUNDS for a longer run.
"""

import contextlib
import io
import os
import random

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import tilecast as tc

ROUNDS = int(os.environ.get("TILECAST_FUZZ_ROUNDS", "500"))
PIECES = [
    *(bytes([char]) for char in b"0123456789,;.|#-+ex \t\n\r\"'()[]{}:\\\0\xff"),
    *(b"9" * 30, b"9" * 5000, b"0x", b"0b", b"nan", b"e999999", b"null", b"True", b"-1", b'""'),
    *(char.encode() for char in "\xa0\u0663\xb2\ufeff\u2028\u0130\u017f\x1b"),
]
TEXTS = [
    b"Title\nx,y,z\n0.5,-2.25,1e3\n7,inf,0.125\n",
    b",a,b\n0,1.5,2\n1,3,4\n",
    b"0,5;1.234,5\r\n7;-0,125\r\n",
    b"0x3c00 0xbc00 # codes\n0x0001 0x7bff\n",
    b"3c\n4e\n00\n",
    b"[[1. 2.]\n [3. 0x1p2]]",
]


def damaged(data, random):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 5])):
        start = random.randrange(len(data) + 1)
        piece = random.choice([random.choice(PIECES), random.choice(PIECES), random.randbytes(1)])
        removed = random.choice([len(piece), len(piece), 0, 1, random.randrange(20)])
        data[start : start + removed] = piece * random.choice([1, 1, 1, 0])
    return bytes(data)


def attempt(path, *arguments, **options):
    try:
        return tc.load(path, *arguments, **options)
    except tc.Error as error:
        assert "\x1b" not in str(error).replace(str(path), "") and len(str(error)) < 2000
        return None


@pytest.fixture
def seeded():
    return random.Random(0)


def test_text(tmp_path, seeded):
    path, outcomes = tmp_path / "x.csv", set()
    choices = {
        "text_as": ["values", "codes", "hex"],
        "separator": ",;\t| ",
        "decimal": ".,",
        "skip_rows": [0, 1, 9],
        "column": [0, 1, 2, "y", ""],
        "shape": [-1, "2x3"],
    }
    for _ in range(2 * ROUNDS):
        path.write_bytes(damaged(seeded.choice(TEXTS), seeded))
        options = {k: seeded.choice(v) for k, v in choices.items() if seeded.random() < 0.1}
        fmt = seeded.choice(["fp16", "fp64", "hif8", "e8m0", "s8", "u64", "e2m1"])
        outcomes.add(attempt(path, fmt, **options) is None)
    assert outcomes == {True, False}


def test_a_damaged_table_never_loses_a_row_below_its_first(tmp_path, seeded):
    path, rows = tmp_path / "x.csv", [b"1.5,2.5,3.5\n", b"4.5,5.5,6.5\n", b"7.5,8.5,9.5\n"]
    for _ in range(ROUNDS):
        middle = damaged(rows[1][:-1], seeded) + b"\n"
        path.write_bytes(rows[0] + middle + rows[2])
        if (array := attempt(path, "fp64")) is not None:
            first, *between, last = array.tolist()
            assert (first, last) == ([1.5, 2.5, 3.5], [7.5, 8.5, 9.5])
            assert between or b"#" in middle or not any(map(str.isdigit, middle.decode("latin-1")))


@pytest.mark.filterwarnings("ignore::UserWarning")  # NumPy's, about Python 2
def test_npy(tmp_path, seeded):
    path, saved, outcomes = tmp_path / "x.npy", io.BytesIO(), set()
    np.save(saved, np.arange(6, dtype="<i2").reshape(2, 3))
    for _ in range(ROUNDS):
        path.write_bytes(damaged(saved.getvalue(), seeded))
        array = attempt(path)
        outcomes.add(array is None)
        if array is not None:
            with contextlib.suppress(ValueError):  # NumPy is stricter about white space
                assert np.array_equal(np.load(path), array, equal_nan=True)
    assert outcomes == {True, False}


def test_safetensors(tmp_path, seeded):
    path, outcomes = tmp_path / "x.safetensors", set()
    tensors = {"w": np.arange(6, dtype=np.uint8).reshape(2, 3), "b": np.ones(2, np.float32)}
    saved = safetensors.numpy.save(tensors, {"tilecast:w": "HiF8 2x3"})
    for _ in range(ROUNDS):
        header = damaged(saved[8:-14], seeded)
        data = len(header).to_bytes(8, "little") + header + saved[-14:]
        path.write_bytes(data if seeded.random() < 0.8 else damaged(saved, seeded))
        array = attempt(path, tensor="w")
        outcomes.add(array is None)
        if array is not None:
            with contextlib.suppress(safetensors.SafetensorError):  # it knows fewer dtypes
                judged = dict(safetensors.deserialize(path.read_bytes()))
                assert bytes(judged["w"]["data"]) == array.tobytes()
    assert outcomes == {True, False}


def test_shapes_and_placements(tmp_path, seeded):
    path, outcomes = tmp_path / "x.bin", set()
    path.write_bytes(bytes(range(256)) * 2)
    choices = {
        "valid": ["2x3", "0x0", "1x2x3", "()"],
        "row_stride": [0, 1, 32, 64, 2**62],
        "offset": [0, 1, 512, 2**62],
        "layout": ["dn", "nz", "zz", "nzt"],
        "fractal": [1, 3, "16x2", f"{2**28}x{2**28}"],
        "packing": ["rows", "unpacked"],
    }
    for _ in range(2 * ROUNDS):
        shape = seeded.choice([b"16x32", b"-1x32", b"(2, -1, 16)", b"0x-1", b"()"])
        shape = (damaged(shape, seeded) if seeded.random() < 0.5 else shape).decode("latin-1")
        options = {k: seeded.choice(v) for k, v in choices.items() if seeded.random() < 0.25}
        array = attempt(path, seeded.choice(["u4", "u8", "fp32"]), shape=shape, **options)
        assert array is None or array.nbytes <= 512
        outcomes.add(array is None)
    assert outcomes == {True, False}


def test_names(tmp_path, seeded):
    path, outcomes = tmp_path / "x", set()
    path.write_bytes(bytes(range(48)))
    for _ in range(ROUNDS):
        name = seeded.choice([b"golden_0_bfloat16__shape_2x3x4.bin", b"x_int8_6x8.bin"])
        name = damaged(name, seeded).replace(b"/", b"").replace(b"\0", b"")[:200]
        path = path.rename(tmp_path / os.fsdecode(b"_" + name))
        array = attempt(path)
        assert array is None or array.tobytes() == bytes(range(48))
        outcomes.add(array is None)
    assert outcomes == {True, False}
