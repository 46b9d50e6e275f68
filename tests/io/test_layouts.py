import numpy as np
import pytest
from support.files import stored_by_formula
from support.shared import vector_rows

import tilecast as tc
from tilecast.placement.geometry import arrange
from tilecast.placement.layouts import Placement

LAYOUTS = ["ND", "DN", "NZ", "ZN", "ZZ", "NZT"]


def geometry_of(array, layout, bits, fractal=None):
    options = Placement.parse(layout=layout, fractal=fractal)
    return arrange(array.shape, tc.get_format(f"u{bits}"), options)


def to_layout(array, *arguments):
    geometry = geometry_of(array, *arguments)
    stored = geometry.store(array)
    assert np.array_equal(geometry.extract(stored), array)
    return stored


def test_the_specifications_indices(tmp_path):
    for row in vector_rows("layout.csv"):
        fmt = tc.get_format(row["type"])
        codes = np.zeros((int(row["rows"]), int(row["columns"])), fmt.code_dtype)
        codes[int(row["row"]), int(row["column"])] = 1
        index = [int(row["index"])]
        assert np.flatnonzero(to_layout(codes, row["layout"], fmt.bits)).tolist() == index
        tc.save(tmp_path / "x.bin", tc.from_codes(codes, fmt), layout=row["layout"])
        stored = tc.frombuffer((tmp_path / "x.bin").read_bytes(), fmt)
        assert np.flatnonzero(stored.codes).tolist() == index


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("bits", [4, 8, 16, 32, 64])
@pytest.mark.parametrize("shape", [(1, 1), (32, 64), (2, 17, 67), (2, 1, 3, 5), (0, 4), (0, 3, 4)])
def test_both_directions_follow_the_formulas(layout, bits, shape):
    array = np.arange(1, np.prod(shape) + 1).reshape(shape)
    stored = to_layout(array, layout, bits)
    assert stored.ravel().tolist() == stored_by_formula(array, layout, 256 // bits)


@pytest.mark.parametrize(("layout", "fractal", "width"), [("NZ", 16, 16), ("ZZ", "16x2", 2)])
def test_the_fractals_of_accumulators_and_of_mx_scales(layout, fractal, width):
    array = np.arange(20 * 35).reshape(20, 35)
    stored = to_layout(array, layout, 32, fractal)
    assert stored.ravel().tolist() == stored_by_formula(array, layout, width)


@pytest.mark.parametrize("bits", [4, 8, 16, 32])
def test_zn_is_the_nz_of_the_transpose_only_with_square_fractals(bits):
    array = np.arange(128 * 128).reshape(128, 128)
    transposed = to_layout(array.T, "NZ", bits).ravel()
    assert np.array_equal(to_layout(array, "NZT", bits).ravel(), transposed)
    assert np.array_equal(to_layout(array, "ZN", bits).ravel(), transposed) == (bits == 16)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((4, 4), {"layout": "NX"}, "use ND, DN, NZ, ZN, ZZ, NZT"),
        ((16,), {"layout": "NZ"}, "needs a shape of rows and columns"),
        ((4, 4), {"fractal": 16}, "ND has no fractals"),
        ((4, 4), {"layout": "NZ", "fractal": 0}, "a width such as 16"),
        ((4, 4), {"layout": "NZ", "row_stride": 8}, "applies to the layouts ND and DN"),
    ],
)
def test_bad_layouts_are_refused(tmp_path, shape, options, message):
    with pytest.raises(tc.ArgumentError, match=message):
        tc.save(tmp_path / "x.bin", np.zeros(shape, np.int8), **options)
    assert not list(tmp_path.iterdir())
