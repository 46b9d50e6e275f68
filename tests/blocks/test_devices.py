"""DynamicMxQuant and PTO's TQUANT: their scale formulas, edge cases and layouts."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from support.blocks import edge_blocks

import tilecast as tc
from tilecast.ascend import dynamic_mx_quant
from tilecast.exact.blocks import quantize_block
from tilecast.plans.blocks import MxDialect, resolve_block_conversion
from tilecast.pto import hif4_cube_scales, mx_quantize

EMAX = {"e2m1": 2, "e1m2": 0, "e4m3": 8, "e5m2": 15}
LARGEST = {"e2m1": 6, "e4m3": 448, "e5m2": 57344}
BLOCKS = {"e2m1": "mxfp4", "e1m2": "mxfp4_e1m2", "e4m3": "mxfp8_e4m3", "e5m2": "mxfp8_e5m2"}
MODES = {"rint": "rne", "round": "rna", "floor": "rtm"}


def bits(value):
    return np.float32(value).view(np.uint32).astype(np.int64)


def rounded_up(amax, largest, rounds_subnormals=True):
    field, fraction = np.divmod(bits(amax * (np.float32(1) / np.float32(largest))), 1 << 23)
    up = np.where(
        field > 0, (fraction > 0) & (field < 254), (fraction > 1 << 22) & rounds_subnormals
    )
    return np.where(amax == 0, 0, field + up)


def ascend_scales(x, element, algorithm, dst_type_max, max_low_bound):
    """The kernel's steps on host floats."""
    amax = np.abs(x.to_numpy()).max(axis=1)
    if algorithm == 0:
        scale = np.maximum((bits(amax) >> 23) - EMAX[element], 0)
    elif algorithm == 1:
        raised = np.where(amax == 0, amax, np.maximum(amax, np.float32(max_low_bound)))
        scale = rounded_up(raised, LARGEST[element])
    elif dst_type_max in (0, 6, 7):
        held = amax.astype(ml_dtypes.bfloat16) if x.format.name == "FP16" else amax
        half = bits(held) >> 16
        scale = np.where(half >> 7 < 2, 0, (half + (0x1F if dst_type_max == 7 else 0x3F) >> 7) - 2)
    else:
        scale = rounded_up(amax, dst_type_max, rounds_subnormals=False)
    return np.where(np.isfinite(amax), scale, 255)


def assert_equals_twin(x, elements, scales, request):
    for row, codes, flags, scale in zip(
        x.codes.tolist(), elements.codes.tolist(), elements.element_flags.tolist(), scales,
        strict=True,
    ):  # fmt: skip
        exact = quantize_block(row, request)
        assert (list(zip(codes, flags, strict=True)), scale) == exact[:2], list(map(hex, row))


def short_blocks(source):
    """Rows of 32 of which only the first four need the slow twin."""
    codes = edge_blocks(source, 4, 60)
    return tc.from_codes(np.pad(codes, [(0, 0), (0, 28)]), source)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("source", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize(
    ("element", "round_mode", "algorithm", "dst_type_max", "max_low_bound"),
    [
        ("e2m1", "floor", 0, 0, 0),
        ("e1m2", "round", 0, 0, 0),
        ("e4m3", "rint", 0, 0, 0),
        ("e4m3", "rint", 1, 0, 0),
        ("e5m2", "rint", 1, 0, 0.3),
        ("e2m1", "rint", 2, 0, 0),
        ("e2m1", "floor", 2, 7, 0),
        ("e2m1", "rint", 2, 10.5, 0),
    ],
)
def test_dynamic_mx_quant(
    source, element, round_mode, algorithm, dst_type_max, max_low_bound, monkeypatch
):
    monkeypatch.setenv("TILECAST_ENGINE", "llvm" if source == "bf16" else "numpy")
    x = short_blocks(source)
    y, scales = dynamic_mx_quant(
        x, dst_type=element, round_mode=round_mode, scale_alg=algorithm,
        dst_type_max=dst_type_max, max_low_bound=max_low_bound, element_flags=True,
    )  # fmt: skip
    expected = ascend_scales(x, element, algorithm, dst_type_max, max_low_bound)
    assert scales.codes.tolist() == [[[scale, 0]] for scale in expected]

    rule = "ascend" if algorithm == 1 or dst_type_max == 10.5 else "floor"
    request = replace(
        resolve_block_conversion(x.format, BLOCKS[element], 32, rule, MODES[round_mode]),
        device=MxDialect.ASCEND,
        target_max=int(bits(dst_type_max)) if algorithm == 2 else None,
        low_bound=int(bits(max_low_bound)),
    )
    assert_equals_twin(x[:, :4], y[:, :4], expected, request)


def test_the_vendors_example():
    x = tc.convert([[0, 8, 64, 512]], "bf16")
    y, mxscale = dynamic_mx_quant(x, dst_type=36, scale_alg=1, max_low_bound=0.5)
    assert y.codes.tolist() == [[0, 72, 96, 120]]
    assert mxscale.codes.tolist() == [[[128, 0]]]


def test_tiny_blocks_vanish_on_ascend_alone():
    x = tc.convert([[2.0**-125, -(2.0**-126)]], "bf16")
    assert dynamic_mx_quant(x).y.codes.tolist() == [[0, 8]]
    assert mx_quantize(x, "mxfp4").elements.tolist() == [[4, -2]]
    assert tc.block_quantize(x, "mxfp4").elements.tolist() == [[4, -2]]


def test_a_product_that_underflows_does_not_round_down():
    x = tc.convert([2.0**100, -(2.0**-20), -(2.0**-60), 0], "bf16")
    assert dynamic_mx_quant(x, round_mode="floor").y.codes.tolist() == [6, 9, 8, 0]


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_scales_lie_in_pairs(axis):
    shape = [2, 3, 4]
    shape[axis] = 130
    x = tc.convert(2.0 ** np.random.default_rng(0).normal(0, 20, shape), "bf16")
    plain = np.moveaxis(
        tc.block_quantize(x, "mxfp4", axis=axis, block_size=64).scales.codes, axis, 0
    )
    paired = np.moveaxis(dynamic_mx_quant(x, axis=axis, block_size=64).mxscale.codes, axis % 3, 0)
    assert paired.shape == (2, *plain.shape[1:], 2)
    for block in range(3):
        assert np.array_equal(paired[block // 2, ..., block % 2], plain[block])
    assert not paired[1, ..., 1].any()


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "message"),
    [
        ((32,), "f8", {}, "x must be FP32, FP16 or BF16"),
        ((30,), "f4", {}, "32 elements or more"),
        ((64,), "f4", {"block_size": 64}, "must be 32"),
        ((64,), "f2", {"block_size": 64, "scale_alg": 2}, "must be 32"),
        ((64,), "f2", {"block_size": 48}, "multiple of 32"),
        ((64,), "f2", {"block_size": 2048}, "from 32 to 1024"),
        ((33,), "f2", {}, "even last axis"),
        ((2,) * 8, "f2", {}, "1 to 7 axes"),
        ((32,), "f2", {"dst_type": 42}, r"E2M1X2 \(40\)"),
        ((32,), "f2", {"dst_type": "e4m3", "round_mode": "floor"}, "round_mode rint"),
        ((32,), "f2", {"round_mode": np.arange(2)}, "use rint, round, floor"),
        ((32,), "f2", {"scale_alg": 1}, "scale_alg 0 or 2"),
        ((32,), "f2", {"dst_type_max": 7}, "dst_type_max"),
        ((32,), "f2", {"scale_alg": 2, "dst_type_max": 13}, "from 6 to 12"),
        ((32,), "f2", {"max_low_bound": 1}, "max_low_bound"),
        ((32,), "f2", {"dst_type": 36, "scale_alg": 1, "max_low_bound": -1}, "max_low_bound"),
    ],
)
def test_dynamic_mx_quant_refuses(shape, dtype, options, message):
    with pytest.raises(tc.ascend.StatusError, match=f"{message}.*161002"):
        dynamic_mx_quant(np.ones(shape, dtype), **options)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("algorithm", ["ocp", "nv"])
@pytest.mark.parametrize(
    ("source", "element"),
    [("fp32", "e4m3"), ("bf16", "e4m3"), ("fp16", "e4m3"), ("bf16", "e2m1"), ("fp16", "e2m1")],
)
def test_pto_mx_quantize(source, element, algorithm, monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "llvm" if source == "bf16" else "numpy")
    x = short_blocks(source)
    blocks = mx_quantize(x, BLOCKS[element], algorithm=algorithm, element_flags=True)
    amax = np.abs(x.to_numpy()).max(axis=1)
    if algorithm == "ocp":
        expected = np.maximum((bits(amax) >> 23) - EMAX[element], 0)
    else:
        expected = np.minimum(rounded_up(amax, LARGEST[element]), 254)
    expected = np.where(np.isnan(amax), 255, expected)
    assert blocks.scales.codes.tolist() == expected[:, None].tolist()
    assert (blocks.elements.codes[np.isnan(amax)] == (0x7F if element == "e4m3" else 7)).all()
    assert (abs(blocks.elements.to_numpy()[np.isinf(x.to_numpy())]) >= LARGEST[element]).all()

    rule = "floor" if algorithm == "ocp" else "ascend"
    request = resolve_block_conversion(x.format, BLOCKS[element], 32, rule)
    request = replace(request, device=MxDialect.PTO)
    assert_equals_twin(x[:, :4], blocks.elements[:, :4], expected, request)


def test_pto_groups_along_columns():
    x = tc.convert(np.random.default_rng(0).normal(size=(64, 3)), "fp16")
    down, across = mx_quantize(x, "mxfp8", axis=0), mx_quantize(x.T, "mxfp8")
    assert down.scales.shape == (2, 3)
    assert down.scales.tobytes() == across.scales.T.tobytes()


@pytest.mark.parametrize(
    ("x", "format", "options", "message"),
    [
        (np.ones((1, 32), "f4"), "mxfp4", {}, "BF16 or FP16"),
        (np.ones((1, 32), "f2"), "hif4", {}, 'scale_rule="pto"'),
        (np.ones((1, 32), "f2"), "mxfp8", {"algorithm": "ceil"}, "use ocp, nv"),
        (np.ones(32, "f2"), "mxfp8", {}, "rows and columns"),
    ],
)
def test_pto_refuses(x, format, options, message):
    with pytest.raises(tc.Error, match=message):
        mx_quantize(x, format, **options)


def test_hif4_scale_layouts():
    blocks = tc.block_quantize(np.random.default_rng(0).normal(size=(16, 128)), "hif4")
    scales, b, c = (blocks.parts[name].codes.ravel() for name in ("scales", "micro8", "micro4"))
    assert (
        blocks.scale_words().tobytes()
        == np.stack([scales, b, c % 256, c >> 8], 1).astype("u1").tobytes()
    )
    cube = hif4_cube_scales(blocks).codes
    assert cube.shape == (2, 64)
    assert cube[:, 0:32:2].tobytes() == scales.tobytes()
    assert cube[:, 1:32:2].tobytes() == b.tobytes()
    assert cube[:, 32:].tobytes() == c.astype("<u2").tobytes()
    with pytest.raises(tc.ArgumentError, match="16 at a time"):
        hif4_cube_scales(tc.block_quantize(np.ones(64), "hif4"))
