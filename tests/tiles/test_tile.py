"""Tiles: shapes, definedness, padding, layouts and device bytes."""

import copy
import warnings

import numpy as np
import pytest
from support.shared import vector_rows
from support.vectors_by import column, grouped

import tilecast as tc
from tilecast import pto
from tilecast.pto import Tile

STARRED = {"HiF8", "E3M2", "E2M3", "E2M1X2", "E1M2X2", "E8M0", "HiF4X2", "S4X2"}


def random_array(fmt, shape, seed=0):
    codes = np.random.default_rng(seed).integers(0, 1 << fmt.bits, shape, dtype=np.uint64)
    return tc.from_codes(codes & ~np.uint64(fmt.reserved_bits), fmt)


def test_the_specifications_indices_hold_in_device_bytes():
    keys = ("type", "layout", "rows", "columns")
    for (name, layout, *axes), rows in grouped("layout.csv", *keys):
        fmt, shape = tc.get_format(name), tuple(map(int, axes))
        x = random_array(fmt, shape)
        tile = Tile.from_array(x, shape=shape, layout=layout)
        stored = tc.frombuffer(tile.tobytes(), fmt).codes
        r, c, index = (column(rows, key) for key in ("row", "column", "index"))
        assert list(map(tile.index, r, c)) == index
        assert np.array_equal(stored[index], x.codes[r, c])


@pytest.mark.parametrize("pad", ["zero", "max", "min"])
def test_the_specifications_pad_values(pad, engine):
    for row in vector_rows("descriptors.csv"):
        fmt, code = tc.get_format(row["type"]), int(row[f"pad_{pad}"], 0)
        machine = pto.Machine()
        machine["T0"] = Tile.from_array(np.float32([[1]]), shape=(16, 16))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            tile = machine.tcvt("U", "T0", fmt, pad=pad).tile
        assert pto.pad_code(fmt, pad) == code
        assert set(tile[:].codes.ravel()[1:].tolist()) == {code}
        assert machine.status == 0
        warned = pad != "zero" and fmt.name in STARRED
        assert [(w.category, w.filename) for w in caught] == [
            (pto.PaddingWarning, __file__)
        ] * warned


def test_the_warning_says_what_the_padding_is_worth():
    with pytest.warns(pto.PaddingWarning, match=r"0xf \(-6\).*largest value has the code 0x7") as w:
        Tile.from_array(tc.convert([1.0], "e2m1"), pad="max")
    assert w[0].filename == __file__


@pytest.mark.parametrize("layout", ["ND", "DN", "ZN", "NZ"])
@pytest.mark.parametrize("fmt", tc.FORMATS, ids=str)
def test_arrays_and_bytes_round_trip(fmt, layout):
    x = random_array(fmt, (19, 67))
    tile = Tile.from_array(x, layout=layout)
    assert (tile.shape, tile.valid, tile.capacity) == ((32, 128), (19, 67), 512 * fmt.bits)
    assert tile.to_array().tobytes() == x.tobytes()
    data = tile.tobytes()
    assert Tile.frombuffer(data, fmt, tile.shape, valid=tile.valid, layout=layout) == tile
    assert tc.frombuffer(data, fmt).codes[tile.index(18, 66)] == x.codes[18, 66]


def test_nibbles_pair_along_the_linear_index():
    x = tc.from_codes([[1, 2, 3], [4, 5, 6]], "u4")
    assert Tile.from_array(x).tobytes()[:5] == bytes([0x21, 0x03, 0x54, 0x06, 0])
    by_columns = Tile.from_array(x, layout="DN").tobytes()
    assert by_columns[0:96:32] == bytes([0x41, 0x52, 0x63])
    assert Tile.from_array(x[:, :1]).tobytes()[:2] == bytes([0x41, 0])


@pytest.mark.parametrize(
    ("values", "options", "shape", "capacity"),
    [
        (np.ones((3, 5), np.float32), {}, (4, 8), 128),
        (np.ones((9, 8), np.float32), {}, (16, 8), 512),
        (np.ones((9, 8), np.float32), {"shape": (9, 8)}, (12, 8), 384),
        (np.ones((3, 5), np.float32), {"capacity": 1024}, (32, 8), 1024),
        (np.ones(3, np.int8), {}, (32, 4), 128),
        (np.ones((3, 5), np.int8), {"layout": "nz"}, (16, 32), 512),
        (np.ones((128, 128), np.float32), {}, (128, 128), 65536),
        (np.ones((40000, 1), np.int8), {}, (40064, 1), 40064),  # 64 KiB would be 65536 rows
        (np.ones((0, 0), np.int8), {}, (128, 1), 128),
    ],
)
def test_the_capacity_is_worked_out(values, options, shape, capacity):
    tile = Tile.from_array(values, **options)
    assert (tile.shape, tile.capacity, len(tile.tobytes())) == (shape, capacity, capacity)


@pytest.mark.parametrize(
    ("fmt", "shape", "options", "rule"),
    [
        ("fp32", (4, 24), {}, "columns"),
        ("fp32", (4, 0), {}, "columns"),
        ("u8", (1, 65536), {}, "columns"),
        ("fp32", (0, 8), {}, "rows"),
        ("fp32", (5, 8), {"capacity": 128}, "rows"),
        ("fp32", (1, 64), {"capacity": 384}, "rows"),
        ("u8", (1, 1), {"capacity": 65536}, "rows"),
        ("fp32", (1, 8), {"capacity": 192}, "capacity"),
        ("fp32", (1, 8), {"capacity": 0}, "capacity"),
        ("fp32", (1, 8), {"capacity": 65664}, "capacity"),
        ("fp32", (129, 128), {}, "capacity"),
        ("fp32", (4, 8), {"valid": (5, 8)}, "valid-region"),
        ("fp32", (4, 8), {"valid": (4, 9)}, "valid-region"),
        ("fp32", (8, 8), {"layout": "NZ"}, "fractal-shape"),
        ("fp16", (16, 8), {"layout": "ZN"}, "fractal-shape"),
        ("fp32", (16, 8), {"layout": "CUBE_M16"}, "layout"),
        ("fp32", (16, 8), {"layout": "ZZ"}, "layout"),
    ],
)
def test_illegal_tiles_name_their_rule(fmt, shape, options, rule):
    with pytest.raises(pto.TileLegality, match=rf"\[{rule}\]"):
        Tile(fmt, shape, **options)


def test_a_write_defines_one_element():
    tile = Tile("fp16", (4, 16), valid=(1, 2))
    tile[0, 0] = 1.5
    assert (tile[0, 0].item(), tile.defined.sum(), tile.contents_defined) == (1.5, 1, False)
    for read in (tile.to_array, tile.tobytes, lambda: tile[0, 1], lambda: tile[0]):
        with pytest.raises(pto.UndefinedElementError, match=r"element \(0, 1\) is undefined"):
            read()
    tile[0, 1] = tc.from_codes(0x7C01, "fp16")
    assert tile.contents_defined
    assert tile.to_array().codes.tolist() == [[0x3E00, 0x7C01]]
    assert tile.tobytes(fill=0xABCD)[:6] == bytes.fromhex("003e017ccdab")


@pytest.mark.parametrize(
    ("fmt", "value"),
    [
        *[("fp32", 0.1), ("fp32", 2**24 + 1), ("fp16", 1e9), ("fp16", 1e-30), ("e8m0", 0.0)],
        *[("s8", 128), ("u64", -1), ("s8", 1.5), ("u8", -1.0), ("s8", 128.0), ("e8m0", -2)],
        *[("e2m1", np.nan), ("s8", np.nan), ("e4m3", np.inf), ("e2m1", np.inf), ("s8", np.inf)],
    ],
)
def test_a_write_never_rounds(fmt, value):
    tile = Tile(fmt, (1, 8))
    with pytest.raises(tc.ArgumentError, match="is not a value of"):
        tile[0, 0] = value
    assert not tile.defined.any()


@pytest.mark.parametrize(
    ("fmt", "value", "code"),
    [("s8", -0.0, 0), ("hif8", -0.0, 0), ("fp16", -0.0, 0x8000), ("e8m0", np.nan, 0xFF)],
)
def test_zero_and_nan_are_written_as_the_type_spells_them(fmt, value, code):
    tile = Tile(fmt, (1, 8))
    tile[0, 0] = value
    assert tile[0, 0].codes == code


def test_a_tile_shares_no_memory():
    values = np.ones((4, 8), np.float32)
    tile = Tile.from_array(values)
    values[0, 0] = 2
    tile.to_array().codes[0, 0] = 0
    tile.defined[0, 0] = False
    copy.copy(tile)[0, 0] = 3
    assert tile[0, 0].item() == 1


def test_other_mistakes_are_explained():
    tile = Tile("fp32", (4, 8))
    for mistake, message in [
        (lambda: tile[4, 0], "out of bounds"),
        (lambda: tile.index(0, 8), "outside a 4x8 tile"),
        (lambda: tile.__setitem__(0, [1, 2]), "do not fit"),
        (lambda: tile.tobytes(fill=1 << 32), "too wide"),
        (lambda: tc.convert(tile, "fp16"), "to_array"),
        (lambda: Tile("fp32", 32), r"\(rows, columns\)"),
        (lambda: Tile("fp32", (4, 8), location="cube"), "Vector, Matrix, Memory, Any"),
        (lambda: Tile.from_array(np.ones((2, 2, 2))), "a matrix or one row"),
        (lambda: Tile.from_array(np.ones((300, 300))), "split them"),
        (lambda: Tile.from_array([1.0], pad="none"), "3 \\(null\\)"),
        (lambda: Tile.frombuffer(bytes(100), "fp32", (4, 8)), "100 bytes"),
    ]:
        with pytest.raises(tc.Error, match=message):
            mistake()


@pytest.mark.parametrize("fmt", tc.FORMATS, ids=str)
def test_a_write_takes_just_the_values_that_a_conversion_keeps(fmt):
    tile = Tile(fmt, (1, 8))
    for value in (0, 1, -1, 7, 255, -129, 2**53 + 1, 2**64 - 1, 0.25, -6.0, 3e9, 2.0**-130, np.inf):
        if tc.convert(value, fmt).item() == value:
            tile[0, 0] = value
            assert tile[0, 0].item() == value
        else:
            with pytest.raises(tc.ArgumentError, match="is not a value of"):
                tile[0, 0] = value
