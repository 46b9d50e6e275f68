import json
import os
import tracemalloc

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from support.files import random_array

import tilecast as tc
from tilecast.io.safetensors import Entry, encode_header, read_header


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.safetensors"


def write(path, header, size):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + bytes(size))


def entry(dtype="U8", shape=(4,), offsets=(0, 4)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def test_what_the_official_library_writes(path):
    tensors = {
        "layer.0.weight": np.arange(6, dtype=np.float16).reshape(2, 3),
        "größe": np.array(-7, np.int64),
        "empty": np.zeros((0, 2), np.float32),
    }
    safetensors.numpy.save_file({**tensors, "mask": np.ones(2, bool)}, path, {"note": "kept"})
    assert read_header(path).metadata == {"note": "kept"}
    for name, values in tensors.items():
        array = tc.load(path, tensor=name).to_ml_dtypes()
        assert (array.dtype, array.shape) == (values.dtype, values.shape)
        assert np.array_equal(array, values)
    assert tc.load(path, "u8", tensor="mask").tolist() == [1, 1]
    for options, message in [
        ({}, "holds 4 tensors; choose one with .*--tensor"),
        ({"tensor": "layer.0.wieght"}, "no tensor .* such as 'layer.0.weight'$"),
        ({"tensor": "größe", "format": "fp64"}, "holds S64, not FP64"),
        ({"tensor": "größe", "offset": 8}, "an offset applies to raw files"),
    ]:
        with pytest.raises(tc.Error, match=message):
            tc.load(path, **options)


@pytest.mark.parametrize("fmt", ["bf16", "e4m3", "e5m2", "e8m0", "e2m1", "float8_e4m3fnuz"])
def test_narrow_floats_go_to_and_from_torch(path, fmt):
    pytest.importorskip("torch")
    from safetensors.torch import load_file, save_file

    array = random_array(fmt, (3, 8))
    save_file({"w": array.to_torch()}, path)
    ours = tc.load(path)
    tc.save(path, array, tensor="w")
    for back in (ours, tc.asarray(load_file(path)["w"])):
        assert (back.format, back.shape, back.tobytes()) == (array.format, (3, 8), array.tobytes())


@pytest.mark.parametrize("fmt", tc.FORMATS, ids=str)
def test_the_official_library_opens_every_type(path, fmt):
    for shape in [(3, 5), (3, 4), ()]:
        array = random_array(fmt, shape)
        tc.save(path, array)
        [(name, tensor)] = safetensors.deserialize(path.read_bytes())
        assert (name, bytes(tensor["data"])) == ("tensor", array.tobytes())
        assert (tc.load(path).format, tc.load(path).shape) == (fmt, shape)


def test_a_streamed_header(path):
    entries = [Entry("b", "F32", (2,)), Entry("a", "U8", (3,))]
    path.write_bytes(encode_header(entries, {"k": "v"}) + np.float32([1, 2]).tobytes() + b"\3\4\5")
    loaded = safetensors.numpy.load_file(path)
    assert (loaded["b"].tolist(), loaded["a"].tolist()) == ([1, 2], [3, 4, 5])
    with pytest.raises(tc.ArgumentError, match="'b' is taken"):
        encode_header(entries * 2)


def test_a_dtype_of_the_future_does_not_hide_the_others(path):
    write(path, {"new": entry("F3"), "old": entry(offsets=(4, 8))}, 8)
    assert tc.load(path, tensor="old").tolist() == [0] * 4
    with pytest.raises(tc.FileError, match="'F3', which is not a PTO type"):
        tc.load(path, tensor="new")
    assert read_header(path.rename(path.with_suffix(""))).tensors["new"].format is None
    assert tc.load(path.with_suffix(""), tensor="old").size == 4


@pytest.mark.parametrize(
    ("header", "size", "message"),
    [
        ({"w": entry()}, 3, "cut short"),
        ({"w": entry()}, 5, "bytes follow the last tensor"),
        ({"w": entry(shape=(5,))}, 4, "does not fit 5 elements of U8"),
        ({"w": entry(), "v": entry(offsets=(2, 6))}, 6, "overlaps"),
        ({"w": entry(offsets=(1, 5))}, 5, "follows a gap"),
        ({"w": entry(offsets=(4, 0))}, 4, "needs a dtype, a shape and two offsets"),
        ({"w": entry(offsets=(0.0, 4))}, 4, "needs a dtype"),
        ({"w": entry(shape=(-2, -2))}, 4, "no negative axis"),
        ({"w": entry(shape=(True, 4))}, 4, "must be integers"),
        ({"w": entry(shape=(1,) * 16 + (4,))}, 4, "the limit is 16"),
        ({"w": entry(shape=(0, 2**64), offsets=(0, 0))}, 0, "too large"),
        ({"w": entry("F4", (7,))}, 4, "ends in the middle of a byte"),
        ({"\ud800": entry()}, 4, "surrogates"),
        ({"__metadata__": {"a": 1}}, 0, "metadata must map names to strings"),
        ({"__metadata__": {"tilecast:w": "HiF8 5"}, "w": entry()}, 4, "what the metadata says"),
        ({}, 0, "holds no tensor"),
        ('{"w": 1, "w": 2}', 0, "'w' occurs twice"),
        ('{"w":' + "[" * 100_000, 0, "not a valid safetensors file"),
        ("[]", 0, "no JSON header"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unsound_file_is_refused(path, header, size, message):
    write(path, header, size)
    with pytest.raises(tc.FileError, match=message):
        tc.load(path)


def test_a_git_lfs_pointer_is_named(path):
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    with pytest.raises(tc.FileError, match="git lfs pull"):
        tc.load(path)


def test_a_header_past_the_limit_is_refused_unread(path):
    path.write_bytes((10**8 + 1).to_bytes(8, "little") + b"{}")
    os.truncate(path, 10**8 + 100)
    tracemalloc.start()
    try:
        with pytest.raises(tc.FileError, match="the limit is 100 MB"):
            read_header(path)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
