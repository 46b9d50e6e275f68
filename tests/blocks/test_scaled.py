"""The kernels of float scales against their exact twin."""

import itertools

import numpy as np
import pytest

import tilecast as tc
from tilecast.exact.scaled import quantize_group, value_of
from tilecast.ops.scaled import Scales, dequantize_scaled, extents_of, quantize_scaled, scales_for
from tilecast.plans.conversion import resolve_conversion
from tilecast.plans.scaling import resolve_scaled_conversion

TOOLS = ("torchao", "compressed-tensors", "msmodelslim")
CASES = [
    ("fp32", "e4m3", {}),
    ("bf16", "hif8", {"rounding": "hybrid", "profile": "ascend"}),
    ("fp16", "e2m1", {"rounding": "stochastic", "scale_to": 5.1, "scale_format": "bf16"}),
    ("fp32", "int16", {"rounding": "rtz", "scale_format": "fp16", "profile": "ocp"}),
    ("fp32", "uint4", {"zero_point": True, "rounding": "stochastic"}),
    ("bf16", "int8", {"zero_point": True, "scale_format": "bf16"}),
    *[("bf16", "int8", {"preset": tool, "zero_point": True}) for tool in TOOLS],
    *[("fp16", "int4", {"preset": tool}) for tool in TOOLS],
    *[("fp16", "e4m3", {"preset": tool}) for tool in TOOLS],
]


def awkward(source, shape):
    """Rows of ordinary, tiny, huge, one-sided, zero and arbitrary values."""
    rng, fmt = np.random.default_rng(1), tc.get_format(source)
    x = np.clip(rng.standard_t(4, shape), -4, 4)
    x[1] *= fmt.smallest_positive * 9
    x[2] *= fmt.max / 4
    x[3], x[4], x[5] = abs(x[3]), -abs(x[4]), 0
    x[6, :4] = np.nan, np.inf, -np.inf, -0.0
    codes = tc.convert(x, fmt).codes.copy()
    codes[7] = rng.integers(0, 1 << fmt.bits, shape[1])
    return tc.from_codes(codes, fmt)


def check(source, fmt, options, shape, spans, destination):
    x = awkward(source, shape)
    plan = resolve_scaled_conversion(x.format, fmt, **options)
    seed = 5 if options.get("rounding") == "stochastic" else None
    scales = scales_for(extents_of(x, plan, spans), plan)
    elements = quantize_scaled(x, plan, scales, spans, seed, element_flags=True)
    back = resolve_conversion(fmt, destination, "rne")
    values = dequantize_scaled(elements, scales, spans, back)

    indices = np.arange(x.size).reshape(shape)
    for group in itertools.product(*map(range, scales.scales.shape)):
        box = tuple(slice(n * span, (n + 1) * span) for n, span in zip(group, spans, strict=True))
        codes, places = (part[box].ravel().tolist() for part in (x.codes, indices))
        scale, zero_point, results = quantize_group(codes, plan, seed, places)
        assert scales.scales[group] == scale
        assert zero_point is None or scales.zero_points[group] == zero_point
        got = zip(elements.codes[box].flat, elements.element_flags[box].flat, strict=True)
        assert list(got) == results
        expected = [value_of(code, scale, zero_point, back).code for code, _ in results]
        assert values.codes[box].ravel().tolist() == expected


@pytest.mark.parametrize("source, fmt, options", CASES)
def test_groups_equal_the_exact_rule(source, fmt, options):
    check(source, fmt, options, (8, 21), (1, 8), source)


@pytest.mark.parametrize("case, destination", [(0, "fp64"), (4, "fp64"), (6, "fp32")])
def test_runs_of_sixteen_on_both_executors(engine, case, destination):
    check(*CASES[case], (8, 48), (1, 32), destination)


@pytest.mark.parametrize("spans", [(8, 48), (8, 1), (1, 48), (3, 32), (3, 5), (99, 99)])
def test_tensors_channels_and_ragged_tiles(spans):
    check(*CASES[5], (8, 48), spans, "fp64")


@pytest.mark.parametrize("fmt, destination", [("int8", "fp64"), ("e5m2", "bf16"), ("fp16", "fp64")])
def test_any_stored_scale_gives_one_rounding(fmt, destination):
    rng, back = np.random.default_rng(2), resolve_conversion(fmt, destination, "rne")
    codes = rng.integers(0, 1 << back.source.bits, 300).astype(back.source.code_dtype)
    scales = rng.integers(0, 1 << 32, 300).astype(np.uint32)
    scales[:4] = 0, 1, 0x7F800000, 0x7FC00000
    values = dequantize_scaled(tc.from_codes(codes, fmt), Scales(scales), (1,), back)
    pairs = zip(codes.tolist(), scales.tolist(), strict=True)
    assert values.codes.tolist() == [value_of(q, scale, None, back).code for q, scale in pairs]
