"""Quantize, DynamicBlockQuant, DynamicQuant's modes and AscendQuant in FP16; and their twins."""

import numpy as np
import pytest
from support.judge import assert_equals_exact
from support.operations import patterns

import tilecast as tc
from tilecast.ascend import dynamic_block_quant, dynamic_quant, quant, quantize
from tilecast.exact import ascend as exact

SQUARE = np.float16([[1, -2], [4, 0.5]])


def hexes(array):
    return array.tobytes().hex(" ").upper()


def test_quantize_worked_values():
    assert quantize([7.0, -7.0], 2, 1, format="u8").tolist() == [4, 0]
    assert quantize([1e10], 2, np.int8(1), format="s32").codes.tolist() == [0x7FFFFFFF]
    assert quantize([-17.0, 1e9], 2, format="hif8").tolist() == [-9, 32768]
    x = np.full((1, 2, 3), 12, np.float32)
    assert quantize(x, [2, 3]).tolist() == [[[6] * 3, [4] * 3]]
    assert quantize(x, [2, 3, 4], [0, 0, 0.5], axis=-1).tolist() == [[[6, 4, 4]] * 2]
    with pytest.raises(tc.ArgumentError, match="for the 950 only"):
        quantize(x, 1, device="a2")


def test_ascend_quant_in_fp16():
    x = tc.from_codes([0x42C90F5C], "fp32")  # 100.53, which is 100.5 in FP16
    assert (hexes(quant(x, 1, 0, precision="fp16")), hexes(quant(x, 1, 0))) == ("64", "65")
    sample = np.float16([-1.7]), 2, 0.9  # the vendor's manual prints -2
    assert (quant(*sample, precision="fp16").item(), quant(*sample).item()) == (-2, -3)
    with pytest.raises(tc.ArgumentError, match="works in FP32"):
        quant(x, 1, format="e4m3", precision="fp16")
    with pytest.raises(tc.ArgumentError, match="precision"):
        quant(x, 1, precision="bf16")


def test_ascend_quant_in_fp16_equals_numpy(engine):
    x = np.random.default_rng(1).normal(0, 30, 500).astype(np.float32)
    scale, offset = np.float16(1.3), np.float16(0.3)
    expected = np.rint(x.astype(np.float16) * scale * scale + offset).clip(-128, 127)
    assert np.array_equal(quant(x, 1.3, 0.3, precision="fp16", sqrt_mode=True), expected)


def test_dynamic_block_quant_worked_values():
    row = np.float16([[3, 1, -0.5]])
    y, scale = dynamic_block_quant(row)
    assert (scale.codes.item(), hexes(y)) == (0x3BDB6DB7, "7E 71 E9")
    y, scale = dynamic_block_quant(row, min_scale=256)
    assert (scale.codes.item(), hexes(y)) == (0x3B800000, "7E 78 F0")
    for device, expected in (("950", 0x3D912245), ("a2", 0x3D912244)):
        y, scale = dynamic_block_quant(np.float16([[9]]), format="s8", device=device)
        assert (scale.codes.item(), y.item()) == (expected, 127)
    y, scale = dynamic_block_quant(np.float16([[0, 0], [np.inf, 1], [1, np.nan]]), min_scale=2)
    assert np.array_equal(scale, [[0], [np.inf], [np.nan]], equal_nan=True)
    assert y.tolist() == [[0, 0]] * 3


def test_edge_blocks_are_smaller():
    x = np.random.default_rng(2).normal(size=(2, 70, 130)).astype(np.float32)
    y, scale = dynamic_block_quant(x, format="s8", block=(64, 128))
    assert scale.shape == (2, 2, 2)
    for batch, i, j in np.ndindex(scale.shape):
        block = batch, slice(64 * i, 64 * i + 64), slice(128 * j, 128 * j + 128)
        expected = np.abs(x[block]).max() / np.float32(127)
        assert scale[batch, i, j].item() == expected
        assert np.array_equal(y[block], np.rint(x[block] / expected))
    assert dynamic_block_quant(x[:, :0]).scale.shape == (2, 0, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"block": (2, 128)}, "height must be 1, 64, 128, 256 or 512, not 2"),
        ({"block": (128,)}, "sides of a block"),
        ({"device": "a2"}, "format must be S8, not E4M3"),
        ({"min_scale": -1}, "min_scale must be one finite number from 0 up"),
        ({"dst_type_max": 15}, "dst_type_max for E4M3"),
    ],
)
def test_dynamic_block_quant_refuses(options, message):
    with pytest.raises(tc.ArgumentError, match=message):
        dynamic_block_quant(SQUARE, **options)


@pytest.mark.parametrize(
    ("mode", "expected", "shape", "smoothed"),
    [
        ("pertoken", "40 81 7F 10", (2,), [[1, -8], [4, 2]]),
        ("pertensor", "20 C0 7F 10", (1,), [[1, -8], [4, 2]]),
        ("perchannel", "20 81 7F 20", (2,), [[1, -2], [16, 2]]),
    ],
)
def test_dynamic_quant_modes(mode, expected, shape, smoothed):
    y, scale, offset = dynamic_quant(SQUARE, quant_mode=mode)
    assert (hexes(y), scale.shape, offset) == (expected, shape, None)
    y = dynamic_quant(SQUARE, [1, 4], quant_mode=mode).y
    assert hexes(y) == hexes(dynamic_quant(np.float16(smoothed), quant_mode=mode).y)


def test_each_expert_has_its_smoothing():
    x, table = np.ones((2, 2, 2), np.float16), [[1, 0], [9, 9], [0, 2]]
    y, scale, _ = dynamic_quant(x, table, group_index=[1, 1, 4])
    assert y.tolist() == [[[127, 0], [0, 127]], [[0, 127], [0, 127]]] and scale.shape == (2, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group_index": [1, 2], "smooth_scales": None}, "smooth_scales, which is missing"),
        ({"group_index": [3, 2]}, "cannot fall to 2 at index 1"),
        ({"group_index": [0, 1]}, "must end at the 2 rows"),
        ({"group_index": [2]}, r"the shape \(1, 2\)"),
        ({"group_index": [0.5, 2]}, "row numbers"),
        ({"group_index": [2] * 1025}, "1 to 1024 experts"),
        ({"group_index": [1, 2], "quant_mode": "pertensor"}, "takes no group_index"),
        ({"quant_mode": "perchannel", "device": "a2"}, "needs the 950"),
        ({"quant_mode": "perrow"}, "pertoken"),
    ],
)
def test_dynamic_quant_refuses(options, message):
    with pytest.raises(tc.Error, match=message):
        dynamic_quant(SQUARE, **{"smooth_scales": SQUARE, **options})


@pytest.mark.parametrize(
    ("name", "source", "fmt", "options"),
    [
        ("quantize", "bf16", "u8", {}),
        ("quantize", "fp32", "e5m2", {}),
        ("quant", "fp32", "s8", {"precision": "fp16", "sqrt_mode": True, "rounding": "floor"}),
        ("quant", "fp16", "hif8", {"precision": "fp16"}),
        ("quant", "fp32", "s4x2", {"sqrt_mode": True, "device": "a2"}),
        ("quant", "bf16", "e4m3", {"sqrt_mode": True}),
        ("anti_quant", "s8", "bf16", {"sqrt_mode": True, "version": 2}),
        ("anti_quant", "hif8", "fp16", {"sqrt_mode": True, "saturate": False}),
    ],
)
def test_the_affine_operators_equal_their_twins(engine, name, source, fmt, options):
    rng = np.random.default_rng(3)
    ordinary = tc.convert(rng.integers(-500, 500, 100) / 4, source, saturate=True)
    x = tc.from_codes(np.append(patterns(source, size=100).codes, ordinary.codes), source)
    scale, offset = np.float32(rng.choice([1, -2, 0.3, 1.7, 0, 7e4, 1e-39], (2, 200)))
    result = getattr(tc.ascend, name)(x, scale, offset, format=fmt, element_flags=True, **options)
    rows = list(zip(*(tc.asarray(a).codes.tolist() for a in (x, scale, offset)), strict=True))
    expected = [getattr(exact, name)(row[0], source, fmt, *row[1:], **options) for row in rows]
    if options.get("precision") or options.get("version") or fmt == "e4m3":
        # What is done to the parameters beforehand raises no flag.
        assert result.codes.tolist() == [code for code, _ in expected]
    else:
        assert_equals_exact(result, expected, rows)


def hard_rows(source):
    rows = np.random.default_rng(4).normal(size=(12, 6)) * 10.0 ** np.arange(-6, 6)[:, None]
    rows[:4, 0] = np.inf, np.nan, -np.inf, -np.nan
    rows[4:7] = [[0], [-3], [1e-39]]
    return tc.convert(rows, source)


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize(("device", "fmt"), [("a2", "s8"), ("950", "s8"), ("950", "hif8")])
def test_dynamic_quant_equals_its_twin(engine, device, fmt, symmetric):
    x, options = hard_rows("bf16"), {"symmetric": symmetric, "device": device}
    y, scale, offset = dynamic_quant(x, format=fmt, element_flags=True, **options)
    twins = [exact.dynamic_quant(row, "bf16", fmt, **options) for row in x.codes.tolist()]
    ys, scales, offsets = zip(*twins, strict=True)
    assert_equals_exact(y, [each for row in ys for each in row], x.codes.ravel())
    assert scale.codes.tolist() == list(scales)
    assert symmetric or offset.codes.tolist() == list(offsets)


@pytest.mark.parametrize("min_scale", [0, 0.3])
@pytest.mark.parametrize(("device", "fmt"), [("a2", "s8"), ("950", "e4m3"), ("950", "hif8")])
def test_dynamic_block_quant_equals_its_twin(engine, device, fmt, min_scale):
    x, options = hard_rows("bf16"), {"min_scale": min_scale, "device": device}
    y, scale = dynamic_block_quant(x, format=fmt, element_flags=True, **options)
    twins = [exact.dynamic_block_quant(row, "bf16", fmt, **options) for row in x.codes.tolist()]
    assert_equals_exact(y, [each for row, _ in twins for each in row], x.codes.ravel())
    assert scale.codes.ravel().tolist() == [code for _, code in twins]


@pytest.mark.parametrize("arguments", [["s8"], [0.5, "s8"]])
def test_quantize_says_where_its_format_goes(arguments):
    with pytest.raises(tc.ArgumentTypeError, match="zero_point and then format"):
        quantize([1.0], *arguments)
