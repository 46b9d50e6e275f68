import math

import numpy as np
import pytest
import softfloatpy as sf
from support.edges import edge_codes
from support.judge import assert_equals_exact
from support.softfloat import call

import tilecast as tc
from tilecast.ascend import cast, cast_modes
from tilecast.exact import ascend as exact

FIVE = {"CAST_RINT", "CAST_FLOOR", "CAST_CEIL", "CAST_ROUND", "CAST_TRUNC"}
# For each source: what both families cast it to, and what the 950 adds.
TARGETS = {
    "FP32": ("FP16 BF16 S16 S32 S64 FP32", "E4M3 E5M2 HiF8"),
    "FP16": ("FP32 S4X2 S8 U8 S16 S32", "BF16 HiF8"),
    "BF16": ("FP32 S32", "FP16 E2M1X2 E1M2X2 E8M0"),
    "S4X2": ("FP16", "S16 BF16"),
    "S8": ("FP16", "S16 S32"),
    "U8": ("FP16", "U16 U32"),
    "S16": ("FP16 FP32", "S4X2 U8 S32 U32"),
    "S32": ("FP32 S16 S64 FP16", "U8 U16"),
    "S64": ("FP32 S32", "FP64"),
    "U16": ("", "U8 U32"),
    "U32": ("", "U8 S16 U16"),
    "HiF8": ("", "FP16 FP32"),
    "FP64": ("", "FP32 BF16 S32 S64"),
    **dict.fromkeys(["E4M3", "E5M2"], ("", "FP32")),
    **dict.fromkeys(["E2M1X2", "E1M2X2", "E8M0"], ("", "BF16")),
}
SPECIAL = np.float32([1e30, -1e30, np.inf, -np.inf, np.nan])


def test_each_device_has_its_pairs_and_every_mode_runs():
    for source in tc.FORMATS:
        both, added = TARGETS.get(source.name, ("", ""))
        for device, expected in (("a2", both), ("950", f"{both} {added}")):
            offered = {fmt.name for fmt in tc.FORMATS if cast_modes(source, fmt, device=device)}
            assert offered == set(expected.split())
        one = tc.convert([1.0], source)
        for fmt in tc.FORMATS:
            for mode in cast_modes(source, fmt):
                assert cast(one, fmt, mode).tolist() == [1]


def test_modes():
    assert set(cast_modes("fp32", "fp16")) == FIVE | {"CAST_ODD", "CAST_NONE"}
    assert set(cast_modes("fp32", "bf16", device="a3")) == FIVE
    for pair in (
        ("fp16", "s4x2"),
        ("fp16", "s8"),
        ("fp16", "u8"),
        ("s16", "fp16"),
        ("s32", "fp32"),
    ):
        assert set(cast_modes(*pair)) == FIVE | {"CAST_NONE"}
        assert set(cast_modes(*pair, device="a2")) == FIVE | {"CAST_NONE"}
    assert cast_modes("fp32", "e4m3") == ("CAST_RINT",)
    assert cast_modes("fp16", "hif8") == ("CAST_ROUND", "CAST_HYBRID")
    assert cast_modes("fp64", "s64") == ("CAST_TRUNC",)
    assert cast_modes("s8", "fp16") == ("CAST_NONE",)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (None, [2, 4, -2, 1]),
        ("CAST_NONE", [2, 4, -2, 1]),
        ("CAST_RINT", [2, 4, -2, 1]),
        ("CAST_ROUND", [3, 4, -3, 1]),
        ("CAST_FLOOR", [2, 3, -3, 0]),
        ("CAST_CEIL", [3, 4, -2, 1]),
        (tc.Rounding.RTZ, [2, 3, -2, 0]),
    ],
)
def test_mode_names(mode, expected):
    assert cast(np.float16([2.5, 3.5, -2.5, 0.75]), "s8", mode, device="a2").tolist() == expected


@pytest.mark.parametrize(
    ("fmt", "saturated", "otherwise"),
    [
        ("s16", [0x7FFF, 0x8000, 0x7FFF, 0x8000, 0], [0, 0, 0x7FFF, 0x8000, 0]),
        ("fp16", [0x7BFF, 0xFBFF, 0x7BFF, 0xFBFF, 0], [0x7C00, 0xFC00, 0x7C00, 0xFC00, 0x7E00]),
        ("e5m2", [0x7B, 0xFB, 0x7B, 0xFB, 0], [0x7C, 0xFC, 0x7C, 0xFC, 0x7E]),
        ("e4m3", [0x7E, 0xFE, 0x7E, 0xFE, 0], [0x7F] * 5),
        ("hif8", [0x6E, 0xEE, 0x6E, 0xEE, 0], [0x6F, 0xEF, 0x6F, 0xEF, 0x80]),
    ],
)
def test_saturation_is_on_by_default(engine, fmt, saturated, otherwise):
    assert cast(SPECIAL, fmt).codes.tolist() == saturated
    assert cast(SPECIAL, fmt, saturate=False).codes.tolist() == otherwise
    nan = otherwise[-1] if fmt in ("e4m3", "e5m2") else 0
    assert cast(SPECIAL, fmt, keep_nan=True).codes.tolist() == [*saturated[:-1], nan]


@pytest.mark.parametrize("saturate", [False, True])
def test_what_saturation_does_not_change(saturate):
    wide = cast(SPECIAL.astype(float) * 1e100, "fp32", saturate=saturate)
    assert wide.codes.tolist() == [0x7F800000, 0xFF800000] * 2 + [0x7F800001]
    special = tc.convert(SPECIAL, "bf16")
    assert cast(special, "e2m1x2", saturate=saturate).codes.tolist() == [7, 15, 7, 15, 0]
    assert cast(np.int16([-5, 5]), "u32", saturate=saturate).tolist() == [0, 5]
    every = tc.from_codes(np.arange(1 << 16), "bf16")
    assert np.array_equal(cast(every, "e8m0", saturate=saturate).codes, every.codes >> 7 & 0xFF)


def test_without_saturation_low_bits_stay():
    assert cast(np.float16([257, -np.inf]), "u8", saturate=False).tolist() == [1, 0]
    assert cast(np.int32([256, -1]), "u8", saturate=False).tolist() == [0, 255]
    assert cast(np.int32([256, -1]), "u8").tolist() == [255, 0]


@pytest.mark.parametrize("mode", ["rne", "rna", "rtz", "rtm", "rtp"])
def test_fp32_to_fp32_equals_softfloats_rounding_to_a_whole_number(engine, mode):
    rng = np.random.default_rng(2)
    halves = np.float32([*np.arange(-12, 13) / 4, -0.0, 2**23 - 0.5, 2**24 - 1, 1e-45, *SPECIAL])
    spread = np.ldexp(rng.standard_normal(500, np.float32), rng.integers(-3, 27, 500))
    x = np.concatenate([halves, np.nextafter(halves, np.float32(0)), spread])
    result = cast(x, "fp32", mode, element_flags=True)
    expected = [
        call(lambda v: sf.f32_round_to_int(v, sf.get_rounding_mode(), True), mode, value)
        for value in (sf.Float32.from_float(v or 0.0) for v in x.tolist())  # -0 counts as +0
    ]
    assert list(zip(result.codes.tolist(), result.element_flags.tolist(), strict=True)) == expected


def test_s32_to_fp16_takes_the_dequantization_scale(engine):
    x, scale = np.random.default_rng(3).integers(-1 << 26, 1 << 26, 999, np.int32), np.float16(3e-4)
    expected = (x.astype(np.float32) * np.float32(scale)).astype(np.float16)
    assert np.array_equal(cast(x, "fp16", "CAST_FLOOR", deq_scale=scale), expected)
    assert cast(np.int32([3, 1 << 20]), "fp16").tolist() == [3, 65504]


def hif8_by_the_manual(code, value, hybrid):
    """The rounded value of an FP32 or FP16 input, from the bit fields of the vendor's rule."""
    fraction, exponent = math.frexp(abs(value))
    exponent, bits = exponent - 1, int(fraction * 2**24) << 16  # the leading 1 is bit 39
    if value == 0 or exponent < -23:
        return 0.0
    sizes = ((3, 3), (7, 2), (15, 1), (22, 0), (23, -1))
    kept = next((size for reach, size in sizes if abs(exponent) <= reach), 0)
    steps, dropped = divmod(bits, 1 << (39 - kept))
    width, threshold = (14, code & 0x3FFF) if hybrid == "fp32" else (2, 2 * (code & 1) + 1)
    if not hybrid or abs(exponent) < 4:
        width, threshold = 1, 1
    magnitude = math.ldexp(steps + (dropped >> (39 - kept - width) >= threshold), exponent - kept)
    return math.copysign(magnitude if magnitude <= 32768 else math.inf, value)


@pytest.mark.parametrize("mode", ["CAST_ROUND", "CAST_HYBRID"])
@pytest.mark.parametrize("source", ["fp32", "fp16"])
def test_hif8_follows_the_manual(engine, source, mode):
    rng = np.random.default_rng(5)
    if source == "fp16":
        codes = np.concatenate([np.arange(300), np.arange(300, 0x7C00, 7)])
    else:  # also with the threshold next to the dropped bits that it is compared with
        codes = rng.integers(100 << 23, 145 << 23, 6000)
        near = (codes >> rng.integers(7, 11, 6000)) + rng.integers(-1, 2, 6000)
        codes = np.concatenate([codes, codes & ~0x3FFF | near & 0x3FFF, codes & ~0x1FFFFF])
    x = tc.from_codes(codes | rng.integers(0, 2, codes.size) << int(source[2:]) - 1, source)
    hybrid = source if mode == "CAST_HYBRID" else None
    pairs = zip(x.codes.tolist(), x.tolist(), strict=True)
    expected = [hif8_by_the_manual(code, value, hybrid) for code, value in pairs]
    assert cast(x, "hif8", mode, saturate=False).tolist() == expected


def test_hif8_worked_values(engine):
    x = np.float32([16, 8, 2**-4, 32768, 2**-23, 0.99 * 2**-23, -0.0])
    assert cast(x, "hif8", "CAST_HYBRID").tolist() == [20, 8, 0.078125, 32768, 2**-22, 0, 0]
    assert cast(x, "hif8").tolist() == [16, 8, 2**-4, 32768, 2**-22, 0, 0]
    assert cast(np.float16(16), "hif8", "CAST_HYBRID").item() == 16
    assert cast(np.float32([40959, 40960]), "hif8", saturate=False).codes.tolist() == [0x6E, 0x6F]


@pytest.mark.parametrize(
    ("x", "fmt", "options", "message"),
    [
        (np.float32(1), "s8", {}, "950 has no cast from FP32 to S8; it casts FP32 to FP16, .*HiF8"),
        (np.float32(1), "hif8", {"device": "a2"}, "A2/A3 has no .* to FP16, FP32, .* or S64$"),
        (np.float64(1), "fp32", {"device": "a3"}, "from FP64 to FP32; it casts from FP32, FP16"),
        (np.float16(1), "fp16", {}, "no cast"),
        (np.float32(1), "e4m3", {"rounding": "CAST_ROUND"}, "with CAST_RINT, not CAST_ROUND"),
        (np.float32(1), "hif8", {"rounding": "rne"}, "CAST_ROUND or CAST_HYBRID, not CAST_RINT"),
        (np.float32(1), "bf16", {"rounding": "CAST_ODD"}, "CAST_TRUNC, not CAST_ODD"),
        (np.float16(1), "s16", {"rounding": "CAST_NONE"}, "not CAST_NONE"),
        (np.float16(1), "fp32", {"rounding": "CAST_RINT"}, "with CAST_NONE"),
        (np.float32(1), "fp16", {"rounding": 1}, "three different ways"),
        (np.float32(1), "fp16", {"deq_scale": 2}, "for S32 to FP16"),
        (np.int32(1), "fp16", {"deq_scale": [1, 2]}, "one number"),
    ],
)
def test_an_illegal_request_lists_what_is_offered(x, fmt, options, message):
    with pytest.raises(tc.Error, match=message):
        cast(x, fmt, **options)


def test_python_floats_are_fp32_and_ints_s32():
    assert cast([2.5, -0.5], "fp32", "CAST_FLOOR").tolist() == [2, -1]
    assert cast([1.5, 1e9], "fp16", device="a2").tolist() == [1.5, 65504]
    assert cast([7, 1 << 20], "s16").tolist() == [7, 32767]
    with pytest.raises(tc.Error, match="x must hold whole numbers"):
        cast(1 << 40, "fp32")


@pytest.mark.parametrize("saturate", [False, True])
def test_from_e8m0_the_code_is_shifted(engine, saturate):
    scales = tc.from_codes([0xFF, 0xFE, 0x01, 0x00], "e8m0")
    assert cast(scales, "bf16", saturate=saturate).codes.tolist() == [0x7FC0, 0x7F00, 0x0080, 0]
    assert cast(tc.from_codes(0x7F80, "bf16"), "e8m0", saturate=saturate).codes == 0xFF


def test_fp16_to_bf16_obeys_saturation():
    x = tc.from_codes([0x7C00, 0xFC00, 0x7E00], "fp16")
    assert cast(x, "bf16").codes.tolist() == [0x7F7F, 0xFF7F, 0]
    assert cast(x, "bf16", saturate=False).codes.tolist() == [0x7F80, 0xFF80, 0x7FC0]


def test_the_950_reads_none_as_rint():
    for fmt in ("s8", "u8", "s4x2"):
        assert cast(np.float16([3.5, 2.5]), fmt, "CAST_NONE").tolist() == [4, 2]
    assert cast(np.int16([2051]), "fp16", "CAST_NONE").item() == 2052
    assert cast(np.int32([2**24 + 3]), "fp32", "CAST_NONE").item() == 2**24 + 4


@pytest.mark.parametrize("saturate", [False, True])
def test_from_fp64_is_the_vendors_software(engine, saturate):
    def codes(values, fmt, mode=None):
        return cast(np.array(values, np.float64), fmt, mode, saturate=saturate).codes.tolist()

    # Between 2^-127 and 2^-126 the exponent field becomes 0, which drops the leading 1.
    small = [-0.0, 2.0**-130, -(2.0**-130), -(2.0**-127), 1.5 * 2.0**-127, 2.0**-126]
    assert codes(small, "fp32") == [0, 0, 0, 0x80000000, 0x00400000, 0x00800000]
    assert codes([np.nan, -np.nan, np.inf, -np.inf], "bf16") == [0x7F81, 0x7F81, 0x7F80, 0xFF80]
    assert codes([2.0**128, 2.0**128 - 2.0**80], "fp32", "CAST_TRUNC") == [0x7F800000, 0x7F7FFFFF]
    low_payload = np.uint64([0xFFF0000000000001]).view(np.float64)
    assert codes(low_payload, "fp32") + codes(low_payload, "bf16") == [0xFF800000, 0x7F81]
    assert codes([3e9, -3e9, np.nan, -1.9], "s32") == [0x7FFFFFFF, 0x80000000, 0, 0xFFFFFFFF]
    assert codes([1e19, -np.inf], "s64") == [2**63 - 1, 2**63]


@pytest.mark.parametrize(
    "pair", ["fp64 fp32", "fp64 bf16", "fp64 s32", "fp32 fp32", "e8m0 bf16", "s32 fp16", "s16 u32"]
)
def test_the_casts_that_are_not_ieee_equal_their_twin(engine, pair):
    source, fmt = pair.split()
    codes = edge_codes(source, "s32" if source == fmt else fmt)
    if source == "fp64":
        codes = np.append(
            codes, np.uint64([0x3800000000000001, 0xB80FFFFFFFFFFFFF, 0x7FF0 << 48 | 9])
        )
    for mode in cast_modes(source, fmt)[: 5 if engine == "numpy" else 1]:
        options = {"rounding": mode, "saturate": engine == "llvm"}
        result = cast(tc.from_codes(codes, source), fmt, element_flags=True, **options)
        expected = [exact.cast(code, source, fmt, **options) for code in codes.tolist()]
        assert_equals_exact(result, expected, codes, options)
