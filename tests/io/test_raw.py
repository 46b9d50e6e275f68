import os
import threading

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.files import bytes_of, random_array, stored_by_formula

import tilecast as tc
from tilecast.io.options import ReadOptions, WriteOptions
from tilecast.io.reading import open_source
from tilecast.io.source import array_source
from tilecast.io.writing import open_sink
from tilecast.placement import geometry


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.bin"


@st.composite
def placements(draw):
    fmt = tc.get_format(draw(st.sampled_from(["e2m1", "s4", "hif8", "bf16", "fp32", "u64"])))
    batch = draw(st.lists(st.integers(1, 3), max_size=2))
    shape = (*batch, draw(st.integers(1, 35)), draw(st.integers(1, 70)))
    options = {
        "shape": shape,
        "layout": draw(st.sampled_from(["ND", "DN", "NZ", "ZN", "ZZ", "NZT"])),
    }
    if draw(st.booleans()):
        options["valid"] = tuple(draw(st.integers(1, size)) for size in shape)
    if options["layout"] in ("ND", "DN"):
        row = shape[-1 if options["layout"] == "ND" else -2]
        options["row_stride"] = draw(st.none() | st.integers(row, row + 9))
    else:
        options["fractal"] = draw(st.sampled_from([None, 2, 16]))
    if fmt.bits == 4:
        options["packing"] = draw(st.sampled_from(["flat", "rows", "unpacked"]))
        options["nibble_order"] = draw(st.sampled_from(["low-first", "high-first"]))
    return fmt, options


def expected_bytes(codes, fmt, options, fill):
    shape, layout = options["shape"], options["layout"]
    physical = np.full(shape, fill, codes.dtype)
    physical[tuple(map(slice, codes.shape))] = codes
    pitch = options.get("row_stride") or shape[-1 if layout == "ND" else -2]
    pitch += pitch % 2 * (options.get("packing") == "rows")
    width = options.get("fractal") or 256 // fmt.bits
    stored = stored_by_formula(physical, layout, width, pitch, fill)
    packed = options.get("packing") != "unpacked"
    return bytes_of(stored, fmt.bits, packed, options.get("nibble_order") == "high-first")


@settings(max_examples=150)
@given(placements(), st.integers(40, 3000), st.booleans())
def test_any_placement_streams_both_ways(tmp_path_factory, placement, length, short_spans):
    fmt, options = placement
    path = tmp_path_factory.getbasetemp() / "placed.bin"
    codes = random_array(fmt, options.get("valid", options["shape"])).codes
    with pytest.MonkeyPatch.context() as patch:
        if short_spans:  # as in a file far larger than a span
            patch.setattr(geometry, "_LONGEST_SPAN", 100)
            patch.setattr(geometry, "_WIDEST_GAP", 20)
        with open_sink(path, fmt, codes.shape, WriteOptions.parse(**options)) as write:
            for start in range(0, codes.size, length):
                write(codes.ravel()[start : start + length])
        assert path.read_bytes() == expected_bytes(codes, fmt, options, fill=0)

        path.write_bytes(b"abc" + expected_bytes(codes, fmt, options, fill=9))
        with open_source(path, fmt, ReadOptions.parse(offset=3, **options)) as source:
            pieces = list(source.pieces(length))
        assert {piece.size for piece in pieces[:-1]} <= {length}
        assert np.array_equal(np.concatenate(pieces), codes.ravel())
        assert np.array_equal(tc.load(path, fmt, offset=3, **options).codes, codes)


@pytest.mark.parametrize("suffix", [".bin", ".npy", ".safetensors"])
@pytest.mark.parametrize("fmt", tc.FORMATS, ids=str)
def test_every_type_comes_back(tmp_path, fmt, suffix):
    path = tmp_path / f"x{suffix}"
    for shape in [(3, 5), (2, 2, 4), (), (0, 3)]:
        array = random_array(fmt, shape)
        tc.save(path, array)
        back = tc.load(path, fmt, shape=shape if suffix == ".bin" else None)
        assert (back.format, back.shape, back.tobytes()) == (fmt, shape, array.tobytes())
        assert path.read_bytes().endswith(array.tobytes()) or (suffix, fmt.bits) == (".npy", 4)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ("21 43 65", {}),
        ("21 03 54 06", {"packing": "rows"}),
        ("01 02 03 04 05 06", {"packing": "unpacked"}),
        ("12 34 56", {"nibble_order": "high-first"}),
        ("21 03 00 54 06 00", {"row_stride": 6}),
    ],
)
def test_the_forms_of_4_bit_data(path, data, options):
    tc.save(path, tc.from_codes([[1, 2, 3], [4, 5, 6]], "u4"), **options)
    assert path.read_bytes() == bytes.fromhex(data)
    assert tc.load(path, "u4", shape="2x3", **options).tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(("data", "fix"), [("21035406", "rows"), ("010203040506", "unpacked")])
def test_another_packing_is_named_and_not_guessed(path, data, fix):
    path.write_bytes(bytes.fromhex(data))
    with pytest.raises(tc.FileError, match=f"--packing {fix}"):
        tc.load(path, "u4", shape=(2, 3))


def test_what_numpy_writes_for_4_bits_is_not_misread(path):
    values = np.tile(np.arange(-8, 8), 2)
    values.astype(ml_dtypes.int4).tofile(path)
    for shape in (None, "-1x16"):
        with pytest.raises(tc.FileError, match="every high nibble"):
            tc.load(path, "int4", shape=shape)
    assert tc.load(path, "int4", packing="unpacked").tolist() == values.tolist()
    assert tc.load(path, "int4", packing="flat").size == 64
    values.astype(np.int8).tofile(path)
    assert tc.load(path, "int4", packing="unpacked").tolist() == values.tolist()
    with pytest.raises(tc.EncodingError, match=r"0xf8 at index \(0, 0\) is too wide"):
        tc.load(path, "uint4", packing="unpacked", shape=(2, 16))


def test_the_last_row_may_lack_its_padding(path):
    path.write_bytes(bytes([1, 2, 0, 0, 3, 4]))
    for shape in ("2x2", "-1x2"):
        assert tc.load(path, "u8", shape=shape, row_stride=4).tolist() == [[1, 2], [3, 4]]


def test_an_offset_and_a_shape_pick_an_excerpt(path):
    path.write_bytes(bytes(range(11)))
    assert tc.load(path, "u16", shape=2, offset=2).tolist() == [0x0302, 0x0504]
    assert tc.load(path, "u8", offset=9).tolist() == [9, 10]
    with pytest.raises(tc.FileError, match="after the offset, which does not fit the shape 5"):
        tc.load(path, "u16", shape=5, offset=2)


def test_save_pads_to_a_shape_and_zeroes_what_is_not_valid(path):
    array = np.arange(1, 7, dtype=np.uint8).reshape(2, 3)
    tc.save(path, array, shape=(3, 4))
    assert list(path.read_bytes()) == [1, 2, 3, 0, 4, 5, 6, 0, 0, 0, 0, 0]
    tc.save(path, array, valid=(1, 2))
    assert list(path.read_bytes()) == [1, 2, 0, 0, 0, 0]
    tc.save(path, array.astype(">u2").T)
    assert np.fromfile(path, "<u2").tolist() == [1, 4, 2, 5, 3, 6]


def test_a_large_array_is_arranged_in_a_scratch_file(path):
    array = random_array("u32", (1500, 1500))
    tc.save(path, array, layout="DN")
    assert path.read_bytes() == array.codes.T.tobytes()
    assert np.array_equal(tc.load(path, "u32", shape=array.shape, layout="DN").codes, array.codes)
    assert os.listdir(path.parent) == ["x.bin"]


@pytest.mark.parametrize("shape", [(), (5,), (4, 1), (3, 1, 5), (1, 4, 5)])
def test_a_source_broadcasts_as_numpy_does(shape):
    codes = random_array("u16", shape).codes
    pieces = array_source(codes).broadcast_to((3, 4, 5)).pieces(7)
    assert np.array_equal(np.concatenate(list(pieces)), np.broadcast_to(codes, (3, 4, 5)).ravel())


def test_a_pipe_is_read(path):
    os.mkfifo(path)
    writer = threading.Thread(target=path.write_bytes, args=(bytes(range(256)) * 1000,))
    writer.start()
    assert tc.load(path, "u8", shape=(-1, 256)).tolist() == [list(range(256))] * 1000
    writer.join()


def test_a_file_that_shrinks_is_noticed(path):
    path.write_bytes(bytes(100))
    with open_source(path, "u8") as source:
        os.truncate(path, 50)
        with pytest.raises(tc.FileError, match="became shorter"):
            source.load()


@pytest.mark.parametrize(
    ("fmt", "options", "message"),
    [
        (None, {}, "does not record its type; give the type"),
        ("fp64", {}, r"12 bytes, which is not a whole number of FP64 elements \(8 bytes each\)"),
        ("fp32", {"shape": "2x2"}, r"3 FP32 elements, which does not fit the shape 2x2 \(4 el"),
        ("fp32", {"shape": "1x2"}, "does not fit the shape 1x2"),
        ("fp32", {"shape": "-1x2"}, "does not fit the shape -1x2"),
        ("u8", {"shape": "3x4", "layout": "nz"}, "512 elements with its padding"),
        ("u8", {"shape": "3x4", "valid": "3x5"}, "3x5 does not lie within the shape 3x4"),
        ("u8", {"valid": "3x4"}, "does not lie within the shape 12"),
        ("u8", {"shape": "3x4", "row_stride": 3}, "less than the 4 elements"),
        ("u8", {"row_stride": 4}, "needs the length of a row"),
        ("u8", {"offset": 13}, "fewer than the offset"),
        ("u8", {"offset": -1}, "a whole number such as 64"),
        ("u8", {"shape": "3by4"}, "write it like 4x128"),
        ("u8", {"shape": (3.0, 4)}, "must be integers"),
        ("u8", {"shape": (-1, -1)}, "at most one -1"),
        ("u4", {"packing": "tight"}, "use flat, rows, unpacked"),
    ],
)
def test_what_does_not_fit_is_refused(path, fmt, options, message):
    path.write_bytes(bytes(12))
    with pytest.raises(tc.Error, match=message):
        tc.load(path, fmt, **options)


def test_what_is_no_file_is_refused(tmp_path):
    with pytest.raises(tc.FileAccessError, match="No such file"):
        tc.load(tmp_path / "absent.bin", "u8")
    with pytest.raises(tc.FileAccessError, match="a folder"):
        tc.load(tmp_path, "u8")
    with pytest.raises(tc.ArgumentTypeError, match="a path must be"):
        tc.load(3, "u8")


def test_blocks_are_not_saved_without_their_scales(path):
    with pytest.raises(tc.ArgumentTypeError, match="save_blocks"):
        tc.save(path, tc.block_quantize(np.ones(32, np.float32), "mxfp4"))


def test_elements_past_2_to_the_32_are_reached(path):
    rows = columns = 1 << 17
    with open(path, "wb") as stream:  # sparse
        stream.seek(rows * columns // 2 - 1)
        stream.write(b"\x21")
    with open_source(path, "u4", ReadOptions.parse(shape=(rows, columns), layout="nz")) as source:
        assert source.read(source.size - 3, source.size).tolist() == [0, 1, 2]


@pytest.mark.parametrize("shape", [np.array(2.5), [np.array([1, 2])], b"2", {1, 2}, (True, 2)])
def test_a_shape_is_a_sequence_of_integers(tmp_path, shape):
    (tmp_path / "x.bin").write_bytes(bytes(2))
    with pytest.raises(tc.Error, match="must be integers"):
        tc.load(tmp_path / "x.bin", "u8", shape=shape)
