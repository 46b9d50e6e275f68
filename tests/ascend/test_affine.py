"""NumPy's FP32 arithmetic, in the documented order, is the judge."""

import ml_dtypes
import numpy as np
import pytest

import tilecast as tc
from tilecast.ascend import anti_quant, dynamic_quant, quant

F32, BF16 = np.float32, ml_dtypes.bfloat16


def normal(*shape, dtype=F32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def whole(values, bits=8, function=np.rint):
    half = 1 << (bits - 1)
    return function(np.nan_to_num(values)).clip(-half, half - 1)


def near_ties(gain, offset):
    """Inputs that land next to a tie, where the order of operations shows."""
    ties = np.arange(-130, 130)[:, None] + 0.5
    return ((ties - offset) / gain.astype(float)).astype(F32)


@pytest.mark.parametrize(
    ("fmt", "rounding", "function"),
    [("s8", "round", np.rint), ("s8", "floor", np.floor), ("s4x2", "ceil", np.ceil)],
)
def test_quant_rounds_the_product_and_the_sum(engine, fmt, rounding, function):
    scale, offset = normal(33), normal(1, 33) * 9
    x = near_ties(scale, offset - 0.5 * (rounding != "round"))
    x[:3, 0] = np.nan, np.inf, -np.inf
    result = quant(x, scale, offset, format=fmt, rounding=rounding)
    assert np.array_equal(result, whole(x * scale + offset, result.format.bits, function))


def test_sqrt_mode_has_an_order_for_each_kernel():
    s = normal(33)
    x = near_ties(s * s, 1)
    twice, squared = whole(x * s * s + 1), whole(x * (s * s) + 1)
    assert not np.array_equal(twice, squared)
    assert np.array_equal(quant(x, s, 1, sqrt_mode=True), squared)
    assert np.array_equal(quant(x, s, 1, sqrt_mode=True, device="a2"), twice)
    assert np.array_equal(quant(x.T, s, 1, sqrt_mode=True, axis=-2), twice.T)


def test_quant_to_floats(engine):
    x = normal(500, dtype=BF16)
    wide = x.astype(F32) * F32(170.3) + F32(0.1)
    expected = wide.clip(-448, 448).astype(ml_dtypes.float8_e4m3fn)
    assert np.array_equal(quant(x, 170.3, 0.1, format="e4m3").codes, expected.view(np.uint8))
    assert quant([1.0625, 1e9, np.nan], 1, format="hif8").tolist() == [1.125, 32768, 0]
    assert quant([8], 2, format="hif8", rounding="hybrid").tolist() == [20]
    assert quant([2.75, -2.75], 1, rounding="trunc").tolist() == [2, -2]


def test_flags_cover_every_step():
    result = quant([2, 0.25, 100, np.inf], [1, 1, 2, 0], element_flags=True)
    assert [str(tc.Flags(f)) for f in result.element_flags] == ["none", "NX", "OF+NX", "NV"]


@pytest.mark.parametrize(("source", "fmt"), [(np.int8, np.float16), (ml_dtypes.int4, BF16)])
def test_anti_quant(engine, source, fmt):
    x = np.arange(-128, 128)[:, None].repeat(40, 1).astype(source)
    s, o = normal(40), normal(1, 40, dtype=BF16)
    expected = ((x.astype(F32) + o.astype(F32)) * s).astype(fmt)
    assert np.array_equal(anti_quant(x, s, o, format=fmt).codes, expected.view(np.uint16))


def test_anti_quant_versions_differ_in_sqrt_mode():
    x, s = np.arange(-128, 128, dtype=np.int8)[:, None].repeat(900, 1), normal(900)
    results = [(x * s * s).astype(np.float16), (x * (s * s)).astype(np.float16)]
    assert not np.array_equal(*results)
    for version, expected in enumerate(results, 1):
        assert np.array_equal(anti_quant(x, s, sqrt_mode=True, version=version), expected)


def test_anti_quant_of_floats_saturates():
    x = tc.convert([1.5, -32768], "hif8")
    assert anti_quant(x, 4, 0.5).tolist() == [8, -65504]
    assert anti_quant(x, 4, saturate=False).tolist() == [6, -np.inf]


def rows(dtype):
    x = normal(300, 37) * 3
    x[0], x[1], x[2], x[3] = 0, abs(x[1]), -abs(x[2]), 2.5
    return x.astype(dtype).reshape(3, 100, 37)


@pytest.mark.parametrize(("fmt", "top", "dtype"), [("s8", 127, np.float16), ("s4x2", 7, BF16)])
@pytest.mark.parametrize("device", ["950", "a2"])
@pytest.mark.parametrize("symmetric", [True, False])
def test_dynamic_quant(symmetric, device, fmt, top, dtype):
    x, smooth = rows(dtype), abs(normal(37, dtype=dtype)) if fmt == "s8" else None
    v = x.astype(F32) * (1 if smooth is None else smooth.astype(F32))
    high, low = v.max(-1, keepdims=True), v.min(-1, keepdims=True)
    amax, d, r, one = np.maximum(abs(high), abs(low)), F32(top), F32(2 * top + 1), F32(1)
    with np.errstate(all="ignore"):
        if symmetric:
            scale = amax * (one / d)
            y = v / scale if device == "950" else v * (d / amax)
        elif device == "950":
            scale = (high - low) * (one / r)
            y = v / scale + (offset := d - high / scale)
        else:
            scale = np.maximum((high - low) / r, F32(1e-12))
            y = v * (one / scale) + (offset := d - high / scale)
    with np.errstate(all="raise"):
        result = dynamic_quant(x, smooth, format=fmt, symmetric=symmetric, device=device)
    assert np.array_equal(result.y, whole(y, result.y.format.bits))
    assert np.array_equal(result.scale, scale[..., 0])
    if symmetric:
        assert result.offset is None and not result.y.codes[0, 0].any()
    else:
        assert np.array_equal(result.offset, offset[..., 0], equal_nan=True)


def test_dynamic_quant_by_reciprocal():
    x = rows(F32)[1]
    amax = abs(x).max(-1)
    scale = dynamic_quant(x, device="a3", scale_by_reciprocal=True).scale
    assert np.array_equal(scale, 1 / (127 / amax))
    assert not np.array_equal(scale, dynamic_quant(x, device="a3").scale)


def test_dynamic_quant_to_floats(engine):
    x = rows(F32)[1]
    high, low = x.max(-1, keepdims=True), x.min(-1, keepdims=True)
    scale = (high - low) * (1 / F32(2 * 57344))
    y = (x / scale + (57344 - high / scale)).clip(-57344, 57344).astype(ml_dtypes.float8_e5m2)
    assert np.array_equal(dynamic_quant(x, format="e5m2", symmetric=False).y.codes, y.view("u1"))
    assert dynamic_quant([1, -4], format="hif8").y.tolist() == [8192, -32768]
    y, scale, _ = dynamic_quant([1.0625, -4], format="hif8", dst_type_max=16)
    assert (y.tolist(), scale.item()) == ([4.5, -16], 0.25)


def test_dynamic_quant_at_the_edges():
    y, scale, _ = dynamic_quant([[1, -np.nan], [1, np.inf], [2**-130, 0]], element_flags=True)
    assert not y.codes.any()  # the 950's division flushes the last row
    assert scale.codes.tolist()[:2] == [0x7FC00000, 0x7F800000]
    assert y.element_flags[1:].tolist() == [[0, tc.Flags.NV], [tc.Flags.NV] * 2]
    assert dynamic_quant(np.zeros((0, 4), F32)).scale.shape == (0,)
    assert tc.Flags.OF in dynamic_quant([3e38], [2]).y.flags


@pytest.mark.parametrize(
    ("operator", "arguments", "options", "message"),
    [
        (quant, (np.ones(2), 1), {}, "x must be FP32, FP16 or BF16, not FP64"),
        (quant, ([1], 1), {"format": "hif8", "device": "a2"}, "must be S8 or S4X2, not HiF8"),
        (quant, ([1], 1), {"rounding": "CAST_ROUND"}, r"takes the rounding round \(RNE\), floor"),
        (quant, ([1], 1), {"format": "e4m3", "rounding": "floor"}, r"round \(RNE\), not floor"),
        (quant, ([1], [1, 2]), {}, "scale has the shape"),
        (quant, ([1, 2], 1, [[1], [2]]), {}, "offset has the shape"),
        (quant, ([1], 1), {"axis": 1}, "axis must be a whole number from -1 to 0"),
        (anti_quant, (np.uint8(1), 1), {}, "x must be S8, S4X2, E4M3, E5M2 or HiF8, not U8"),
        (anti_quant, (np.int8(1), 1), {"format": "s8"}, "FP16 or BF16"),
        (anti_quant, (np.int8(1), 1), {"version": 3}, "from 1 to 2"),
        (dynamic_quant, (1.0,), {}, "rows of at least one element"),
        (dynamic_quant, ([[]],), {}, "rows of at least one element"),
        (dynamic_quant, ([1, 2], [1]), {}, r"shape \(2,\)"),
        (dynamic_quant, ([1],), {"dst_type_max": 15}, "HiF8 only"),
        (dynamic_quant, ([1],), {"format": "hif8", "dst_type_max": 0}, "above 0"),
        (dynamic_quant, ([1],), {"scale_by_reciprocal": True}, "A2/A3 only"),
    ],
)
def test_refuses(operator, arguments, options, message):
    with pytest.raises(tc.Error, match=message):
        operator(*arguments, **options)


def test_anti_quant_takes_python_numbers_for_s8():
    assert tc.ascend.anti_quant([-128, 3], 0.5).tolist() == [-64, 1.5]
    for wrong in (128, 0.5, np.nan):
        with pytest.raises(tc.Error, match="x must hold whole numbers from -128 to 127"):
            tc.ascend.anti_quant([wrong], 1)
