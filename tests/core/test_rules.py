"""The documented rules, with expected values worked out from them and not from any code of ours."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tilecast as tc

NV, OF, UF, NX = tc.Flags.NV, tc.Flags.OF, tc.Flags.UF, tc.Flags.NX
INF, NAN = math.inf, math.nan
FLOATS = [fmt for fmt in tc.FORMATS if fmt.descriptor.has_zero]
NARROW_FLOATS = [fmt for fmt in FLOATS if fmt.bits <= 16]
SATURATE, OCP, ASCEND = {"saturate": True}, {"profile": "ocp"}, {"profile": "ascend"}


def one(value, destination, **options):
    y = tc.convert(value, destination, **options)
    x = tc.asarray(value)
    assert tc.exact.convert(x.codes, x.format, destination, **options) == (y.codes, y.flags)
    return int(y.codes), y.flags


@pytest.mark.parametrize(
    ("value", "destination", "options", "code", "flags"),
    [
        (300, "s8", {}, 44, 0),
        (300, "s8", SATURATE, 127, 0),
        (-1, "u64", SATURATE, 0, 0),
        (2**64 - 1, "s64", SATURATE, 2**63 - 1, 0),
        (2.9, "s8", {}, 2, NX),
        (300.0, "s8", {}, 44, OF | NX),
        (-0.7, "u8", {"rounding": "rne"}, 0xFF, OF | NX),
        (-0.3, "u8", {"rounding": "rne"}, 0, NX),
        (2.0**64 + 4096, "u64", {}, 4096, OF | NX),
        (INF, "s8", {}, 0x80, NV),
        (-INF, "u8", {}, 0xFF, NV),
        (INF, "s8", SATURATE, 0x7F, OF | NX),
        (NAN, "s16", {}, 0x8000, NV),
        (NAN, "s16", SATURATE, 0, NV),
        (464.0, "e4m3", {}, 0x7E, NX),
        (-465.0, "e4m3", {}, 0x7F, OF | NX),
        (-465.0, "e4m3", SATURATE, 0xFE, OF | NX),
        (449.0, "e4m3", {"rounding": "rto"}, 0x7E, OF | NX),
        (-INF, "e4m3", {"rounding": "rtz"}, 0x7F, OF | NX),
        (-INF, "fp16", {"rounding": "rtz"}, 0xFC00, 0),
        (-INF, "fp16", SATURATE, 0xFBFF, OF | NX),
        (65535.0, "fp16", {"rounding": "rtz"}, 0x7BFF, NX),
        (65536.0, "fp16", {"rounding": "rtz"}, 0x7BFF, OF | NX),
        (-1e9, "fp16", {"rounding": "rtp"}, 0xFBFF, OF | NX),
        (-INF, "e2m3", {}, 0x3F, OF | NX),
        (NAN, "fp16", SATURATE, 0, 0),
        (NAN, "e2m1", {}, 0, 0),
        (NAN, "e4m3", SATURATE | OCP, 0x7F, 0),
        (-1e-30, "e4m3", {}, 0x80, UF | NX),
        (-1e-30, "hif8", {}, 0, UF | NX),
        (-0.0, "hif8", {}, 0, 0),
        (0.1, "e2m1", {}, 0, NX),
        (2.0**-14 - 2.0**-26, "fp16", {}, 0x0400, NX),
        (2.0**-14 - 2.0**-25, "fp16", {}, 0x0400, UF | NX),
        (0.75 * 2.0**-15, "hif8", {}, 0x7E, NX),
        (1.5 * 2.0**-22, "hif8", {}, 0x02, UF | NX),
        (1.5 * 2.0**-21, "hif8", {}, 0x02, UF | NX),
        (40960.0, "hif8", {}, 0x6E, NX),
        (49151.0, "hif8", {"rounding": "rtz"}, 0x6E, NX),
        (49152.0, "hif8", {"rounding": "rtz"}, 0x6E, OF | NX),
        (1.42, "e8m0", {}, 128, NX),
        (0.3, "e8m0", {"rounding": "rtz"}, 126, NX),
        (-2.0, "e8m0", {}, 0xFF, NV),
        (2.5, "s8", ASCEND, 2, NX),
        (2.9, "s8", ASCEND, 3, NX),
        (NAN, "s8", ASCEND, 0, NV),
        (-INF, "s8", ASCEND, 0x80, OF | NX),
        (40960.0, "hif8", ASCEND, 0x6F, OF | NX),
        (1e300, "fp32", SATURATE | ASCEND, 0x7F800000, OF | NX),
        (-3.0, "e8m0", ASCEND, 128, NX),
        (np.float32(16), "hif8", ASCEND | {"rounding": "hybrid"}, 0x41, NX),
    ],
)
def test_rule(value, destination, options, code, flags, engine):
    assert one(value, destination, **options) == (code, flags)


def test_each_mode_on_ties_and_between_them(engine):
    values = [2.5, 3.5, -2.5, -3.5, 2.25, -2.25, 2.75]
    assert {
        mode.name: tc.convert(values, "s8", rounding=mode).tolist() for mode in tc.Rounding
    } == {
        "RNE": [2, 4, -2, -4, 2, -2, 3],
        "RNA": [3, 4, -3, -4, 2, -2, 3],
        "RHB": [3, 4, -2, -3, 2, -2, 3],
        "RTZ": [2, 3, -2, -3, 2, -2, 2],
        "RTM": [2, 3, -3, -4, 2, -3, 2],
        "RTP": [3, 4, -2, -3, 3, -2, 3],
        "RTO": [3, 3, -3, -3, 3, -3, 3],
    }


@pytest.mark.parametrize("fmt", NARROW_FLOATS, ids=str)
def test_ties_and_the_doubles_beside_them_are_rounded_once(fmt):
    ordinals = np.arange(fmt.ordinal(fmt.min_code), fmt.ordinal(fmt.max_code))
    codes = fmt.from_ordinal(ordinals), fmt.from_ordinal(ordinals + 1)
    lower, upper = (np.asarray(tc.from_codes(side, fmt), np.float64) for side in codes)
    ties, even_below = (lower + upper) / 2, codes[0] % 2 == 0
    for rounding, values, expected in (
        ("rne", ties, np.where(even_below, lower, upper)),
        ("rna", ties, np.where(ties < 0, lower, upper)),
        ("rhb", ties, upper),
        ("rto", (3 * lower + upper) / 4, np.where(even_below, upper, lower)),
        *((mode, np.nextafter(ties, -INF), lower) for mode in ("rne", "rna", "rhb")),
        *((mode, np.nextafter(ties, INF), upper) for mode in ("rne", "rna", "rhb")),
    ):
        np.testing.assert_array_equal(tc.convert(values, fmt, rounding=rounding), expected)


@pytest.mark.parametrize(("destination", "precision"), [("bf16", 8), ("fp32", 24), ("fp64", 53)])
def test_large_integers_are_rounded_once(destination, precision, engine):
    tops = range(precision + 1, 64)
    just_past_ties = np.array([2**top + 2 ** (top - precision) + 1 for top in tops], np.uint64)
    expected = [2**top + 2 ** (top - precision + 1) for top in tops]
    assert tc.convert(just_past_ties, destination).tolist() == expected


@pytest.mark.parametrize("fmt", FLOATS, ids=str)
def test_no_nan_payload_leaks(fmt, engine):
    payloads = np.array([1 << bit for bit in range(23)] + [0x3FFFFF, 0x7FFFFF], np.uint32)
    for sign in (0x7F800000, 0xFF800000):
        y = tc.convert(tc.from_codes(payloads | sign, "fp32"), fmt, element_flags=True)
        assert set(y.codes.tolist()) == {fmt.canonical_nan or 0}
        assert y.element_flags.tolist() == [0 if code >> 22 else NV for code in payloads]


@pytest.mark.parametrize("fmt", [fmt for fmt in tc.FORMATS if fmt.bits <= 16], ids=str)
def test_saturation_holds_however_far_out(fmt):
    far = np.ldexp(1.5 * float(fmt.max), np.arange(1, 800))
    assert set(tc.convert(far, fmt, saturate=True).codes.tolist()) == {fmt.max_code}


@given(st.floats(allow_nan=False, allow_infinity=False), st.sampled_from(FLOATS))
def test_directed_modes_bracket_the_value_with_neighbours(value, fmt):
    value = min(max(value, fmt.min), fmt.max)
    down, up = (int(tc.convert(value, fmt, rounding=mode).codes) for mode in ("rtm", "rtp"))
    assert fmt.value(down) <= Fraction(value) <= fmt.value(up)
    assert fmt.ordinal(up) - fmt.ordinal(down) == (fmt.value(down) != Fraction(value))


@given(
    st.sampled_from(tc.FORMATS),
    st.sampled_from(tc.FORMATS),
    st.sampled_from(tc.Rounding),
    st.data(),
)
def test_any_code_converts_as_the_exact_model_says(source, destination, rounding, data):
    code = data.draw(st.integers(0, (1 << source.bits) - 1)) & ~source.reserved_bits
    saturate = data.draw(st.booleans())
    y = tc.convert(tc.from_codes(code, source), destination, rounding=rounding, saturate=saturate)
    expected = tc.exact.convert(code, source, destination, rounding=rounding, saturate=saturate)
    assert (y.codes, y.flags) == expected
