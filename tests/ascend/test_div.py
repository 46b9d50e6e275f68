from functools import cache

import ml_dtypes
import numpy as np
import pytest
from support.softfloat import hard_pairs

import tilecast as tc
from tilecast.ascend import DivAlgo, div
from tilecast.exact import ascend as exact
from tilecast.exact.ascend import tdiv as tdiv_twin

WRAPPED, FLUSHED = "PRECISION_1ULP_FTZ_FALSE", "PRECISION_1ULP_FTZ_TRUE"


def div_codes(a, b, algo, fmt="fp32", **options):
    return div(tc.from_codes(a, fmt), tc.from_codes(b, fmt), algo, **options)


@pytest.mark.parametrize(
    ("x", "y", "wrapped", "flushed"),
    [
        (2**-126, 4, 0x00200000, 0x00000000),
        (2**-125, 2**-127, 0x40800000, 0x7F800000),
        (2**-130, 2, 0x00040000, 0x00000000),
        (2**-130, 2**-20, 0x08800000, 0x00000000),
        (2**-140, 2**-145, 0x42000000, 0x7FFFFFFF),
    ],
)
def test_the_table_of_the_subnormal_sample(engine, x, y, wrapped, flushed):
    assert div(x, y, algo=WRAPPED).codes == wrapped
    assert div(x, y, algo=FLUSHED).codes == flushed


@pytest.mark.parametrize(
    ("fmt", "a", "b", "wrapped", "ieee", "revised"),
    [
        ("fp32", 0x1CCD8618, 0x5BD6564B, 0x007ABC9E, 0x007ABC9F, 0x007ABC9E),
        ("fp32", 0x2BF7AFBF, 0x6B661E76, 0x0044E2C6, 0x0044E2C5, 0x0044E2C6),
        ("fp32", 0x007FFFFF, 0x3F800000, 0x00800000, 0x007FFFFF, 0x007FFFFF),
        ("fp16", 0x3CAB, 0x74FE, 0x03BE, 0x03BD, 0x03BE),
        ("fp16", 0x1922, 0x79F3, 0x0000, 0x0001, 0x0000),
        ("fp16", 0x03FF, 0x3C00, 0x0400, 0x03FF, 0x03FF),
        ("fp32", 0x3F800000, 0x8036A794, 0xFF15E301, 0xFF15E301, 0xFF15E301),
        ("fp32", 0x0014440B, 0x0053E3CF, 0x3E775FBC, 0x3E775FBC, 0x3E775FBC),
    ],
)
def test_the_wrapper_is_not_ieee_division(engine, fmt, a, b, wrapped, ieee, revised):
    assert div_codes(a, b, WRAPPED, fmt).codes == exact.div(a, b, fmt, wrapped=True) == wrapped
    assert tc.divide(tc.from_codes(a, fmt), tc.from_codes(b, fmt)).codes == ieee
    assert div_codes(a, b, WRAPPED, fmt, revised_wrapper=True).codes == revised
    if fmt == "fp32":
        assert div_codes(a, b, "PRECISION_0ULP_FTZ_FALSE").codes == wrapped


@pytest.mark.parametrize(
    ("a", "b", "algo", "code", "flags"),
    [
        (0x3F800000, 0x8036A794, FLUSHED, 0xFF800000, "DZ"),
        (0x80800000, 0x40000000, FLUSHED, 0x80000000, "UF+NX"),
        (0, 0, FLUSHED, 0x7FFFFFFF, "NV"),
        (0xFFC00000, 0x3F800000, FLUSHED, 0x7FFFFFFF, "none"),
        (0, 0x80000000, WRAPPED, 0x7FFFFFFF, "NV"),
        (0x7F800000, 0x7F800000, WRAPPED, 0x7FFFFFFF, "NV"),
        (0xFFFFFFFF, 0, WRAPPED, 0x7FC00000, "none"),
        (0x3F800000, 0x7F800001, WRAPPED, 0x7FC00000, "NV"),
        (0x80000001, 0, WRAPPED, 0xFF800000, "DZ"),
        (0x007FFFFF, 0, WRAPPED, 0x7FFFFFFF, "NV"),
        (0x3F800000, 0x40400000, WRAPPED, 0x3EAAAAAB, "NX"),
        (0x00800000, 0x40400000, WRAPPED, 0x002AAAAB, "UF+NX"),
        (0x00800000, 0x40800000, WRAPPED, 0x00200000, "none"),
        (0x7F000000, 0x00000001, WRAPPED, 0x7F800000, "OF+NX"),
    ],
)
def test_special_results_and_flags(engine, a, b, algo, code, flags):
    result = div_codes(a, b, algo)
    assert (result.codes, str(result.flags)) == (code, flags)


@cache
def modelled(fmt, wrapped):
    return [exact.div(a, b, fmt, wrapped=wrapped) for a, b in hard_pairs(fmt).T.tolist()]


@pytest.mark.parametrize("algo", [WRAPPED, FLUSHED])
@pytest.mark.parametrize("fmt", ["fp32", "fp16"])
def test_equals_the_vendors_steps(engine, fmt, algo):
    assert div_codes(*hard_pairs(fmt), algo, fmt).codes.tolist() == modelled(fmt, algo == WRAPPED)


@pytest.mark.parametrize("revised", [False, True])
@pytest.mark.parametrize("fmt", ["fp32", "fp16"])
def test_the_wrappers_quick_path_changes_nothing(monkeypatch, fmt, revised):
    """A vector of one pair takes the quick path if that pair allows it. A mixed array cannot."""
    options = {"revised_wrapper": revised, "element_flags": True}
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    mixed = div_codes(*hard_pairs(fmt), WRAPPED, fmt, **options)
    monkeypatch.setenv("TILECAST_ENGINE", "llvm")
    alone = div_codes(*hard_pairs(fmt).repeat(64, 1), WRAPPED, fmt, **options)
    assert np.array_equal(alone.codes[::64], mixed.codes)
    assert np.array_equal(alone.element_flags[::64], mixed.element_flags)


def test_the_revised_wrapper_rounds_twice_or_with_0_ulp_once():
    a, b = hard_pairs("fp32").view(np.float32)
    with np.errstate(all="ignore"):
        once = a / b
        significand, exponent = np.frexp(a.astype(float) / b)
        twice = np.ldexp(significand.astype(np.float32), exponent)
    assert not np.array_equal(once, twice, equal_nan=True)
    for algo, expected in ((WRAPPED, twice), ("PRECISION_0ULP_FTZ_FALSE", once)):
        assert np.array_equal(div(a, b, algo, revised_wrapper=True), expected, equal_nan=True)


@pytest.mark.parametrize(
    ("options", "routes"),  # for the algos 0 to 5: H and C flush, W and V wrap H and C
    [
        ({}, "HCHCVW"),
        ({"ftz": False}, "WVHCVW"),
        ({"precision_mode": True}, "CCCCVC"),
        ({"precision_mode": True, "ftz": False}, "VVVCVV"),
    ],
)
def test_every_algo_takes_its_route(options, routes):
    for algo, route in zip(DivAlgo, routes, strict=True):
        for revised in (False, True):
            wrapped = 0x007ABC9F if revised and route == "V" else 0x007ABC9E
            result = div_codes(0x1CCD8618, 0x5BD6564B, algo, revised_wrapper=revised, **options)
            assert result.codes == (wrapped if route in "WV" else 0), algo


def test_algo_spellings_and_default():
    for algo in (
        5,
        "5",
        "DivAlgo." + WRAPPED,
        "precision-1ulp-ftz-false",
        "AscendC::DivAlgo::" + WRAPPED,
    ):
        assert div(2**-130, 2, algo).codes == 0x00040000
    assert div(2**-130, 2).codes == 0
    assert div(np.float16(2**-20), 2, ftz=False).codes == 0x0008


@pytest.mark.parametrize("algo", [WRAPPED, FLUSHED])
def test_inactive_lanes_are_zero_and_raise_nothing(engine, algo):
    out = np.full((2, 3), 9, np.float32)
    result = div([[-1], [3]], [1, 0, 2], algo, mask=[1, 0, 1], element_flags=True, out=out)
    assert (
        out.view(np.uint32).tolist() == np.float32([[-1, 0, -0.5], [3, 0, 1.5]]).view("u4").tolist()
    )
    assert not result.flags and not result.element_flags.any()
    assert div([1, 2], 0, algo, mask=False).codes.tolist() == [0, 0]


def test_only_fp16_saturates():
    x, y = np.float16([-60000, 1, 0, np.nan, 60000]), np.float16([0.5, 0, 0, 1, 2**-10])
    assert div(x, y).codes.tolist() == [0xFC00, 0x7C00, 0x7FFF, 0x7FFF, 0x7C00]
    assert div(x, y, saturate=True).codes.tolist() == [0xFBFF, 0x7BFF, 0, 0, 0x7BFF]
    assert div(x, y, WRAPPED, saturate=True).codes.tolist() == [0xFBFF, 0x7BFF, 0, 0x7E00, 0x7C00]
    assert div(1, 0, saturate=True).codes == 0x7F800000


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.ones(2, ml_dtypes.bfloat16), {}, "x must be FP32 or FP16, not BF16"),
        (np.float16(1), {"algo": 1}, "DIFF_COMPENSATION is for FP32 only; FP16 takes INTRINSIC"),
        (np.float16(1), {"algo": 3}, "FP32 only"),
        (np.float16(1), {"algo": 4}, "FP32 only"),
        (np.float16(1), {"precision_mode": True}, "precision_mode is for FP32 only"),
        (1, {"algo": "fast"}, r"use INTRINSIC \(0\)"),
        (1, {"algo": True}, "unknown algo"),
        (1, {"ftz": "false"}, "True or False"),
        ([1, 2], {"mask": [True] * 3}, "mask"),
        ([1, 2], {"mask": [[True], [False]]}, "mask"),
        ([1, 2], {"mask": 3}, "a boolean"),
        ([1, 2], {"mask": [0.5, 1]}, "a boolean"),
    ],
)
def test_refuses(x, options, message):
    with pytest.raises(tc.Error, match=message):
        div(x, 1, **options)


def test_tdiv_worked_values():
    tiny = np.float16([2**-14]), np.float16([4])
    assert tc.ascend.tdiv(*tiny).item() == 0
    assert tc.ascend.tdiv(*tiny, high_precision=True).item() == 2**-16
    assert tc.ascend.tdiv(*tiny, device="a2").item() == 2**-16
    assert tc.ascend.tdiv([2.0**-126], 4, high_precision=True).item() == 0
    a, b = np.int64([-(2**63), -7, 7]), np.int64([-1, 3, 0])
    assert tc.ascend.tdiv(a, b).tolist() == [-(2**63), -2, 0]
    with pytest.raises(tc.ArgumentError, match="zero"):
        tc.ascend.tdiv(np.int32([7]), np.int32([0]))


@pytest.mark.parametrize("request_", ["fp32 950", "fp16 950", "fp16 a2", "u64 950", "s16 950"])
def test_tdiv_equals_its_twin(engine, request_):
    fmt, device = request_.split()
    a, b = tc.golden.generate(fmt, operation="divide", shape=200).inputs
    b.codes[:2] *= fmt == "s16"
    options = {"high_precision": True, "device": device}
    rows = zip(a.codes.tolist(), b.codes.tolist(), strict=True)
    expected = [tdiv_twin(*row, fmt, **options) for row in rows]
    assert tc.ascend.tdiv(a, b, **options).codes.tolist() == expected
