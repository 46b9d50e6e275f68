import en_dtypes
import numpy as np

import tilecast as tc

NAN, INF = float("nan"), float("inf")
# PTO's type code, bits; the codes of 1 and of the largest value; that value; the class of the
# smallest value; the code that a NaN gets. From IEEE 754, OCP FP8 and MX, and PTO's descriptors.
FLOATS = {
    "FP64": (0, 64, 0x3FF << 52, 0x7FEFFFFFFFFFFFFF, 1.7976931348623157e308, "sub", 0x7FF8 << 48),
    "FP32": (1, 32, 0x3F800000, 0x7F7FFFFF, 2.0**128 - 2.0**104, "sub", 0x7FC00000),
    "TF32": (2, 32, 0x3F800000, 0x7F7FE000, 2.0**128 - 2.0**117, "sub", 0x7FC00000),
    "HF32": (3, 32, 0x3F800000, 0x7F7FF000, 2.0**128 - 2.0**116, "sub", 0x7FC00000),
    "FP16": (4, 16, 0x3C00, 0x7BFF, 65504, "sub", 0x7E00),
    "BF16": (5, 16, 0x3F80, 0x7F7F, 2.0**128 - 2.0**120, "sub", 0x7FC0),
    "HiF8": (6, 8, 0x08, 0x6E, 32768, "sub", 0x80),
    "E4M3": (7, 8, 0x38, 0x7E, 448, "sub", 0x7F),
    "E5M2": (8, 8, 0x3C, 0x7B, 57344, "sub", 0x7E),
    "E3M2": (9, 8, 0x0C, 0x1F, 28, "sub", 0),
    "E2M3": (10, 8, 0x08, 0x1F, 7.5, "sub", 0),
    "E2M1X2": (11, 4, 0x2, 0x7, 6, "", 0),
    "E1M2X2": (12, 4, 0x4, 0x7, 1.75, "", 0),
    "E8M0": (13, 8, 0x7F, 0xFE, 2.0**127, "", 0xFF),
    "HiF4X2": (14, 4, 0x4, 0x7, 1.75, "", 0),
    "E6M2": (None, 8, 0xC0, 0xFE, 49152, "", 0xFF),
    "E4M3FNUZ": (None, 8, 0x40, 0x7F, 240, "sub", 0x80),
    "E5M2FNUZ": (None, 8, 0x40, 0x7F, 57344, "sub", 0x80),
    "E4M3B11FNUZ": (None, 8, 0x58, 0x7F, 30, "sub", 0x80),
}
# The type code, and the ends of the range.
INTEGERS = {
    "S64": (16, -(2**63), 2**63 - 1),
    "S32": (17, -(2**31), 2**31 - 1),
    "S16": (18, -32768, 32767),
    "S8": (19, -128, 127),
    "S4X2": (20, -8, 7),
    "U64": (24, 0, 2**64 - 1),
    "U32": (25, 0, 2**32 - 1),
    "U16": (26, 0, 65535),
    "U8": (27, 0, 255),
    "U4X2": (28, 0, 15),
}


def both(values, fmt, **options):
    """The codes that the kernel and the exact model agree on."""
    x = tc.asarray(np.float64(values))
    codes = tc.convert(x, fmt, **options).codes.tolist()
    assert codes == [tc.exact.convert(code, "fp64", fmt, **options).code for code in x.codes]
    return codes


def test_each_float_element_type_by_worked_values():
    for name, (type_code, bits, one, top, largest, smallest, nan) in FLOATS.items():
        fmt = tc.get_format(name)
        assert (fmt.name, fmt.type_code, fmt.bits) == (name, type_code, bits)
        assert both([1, largest, NAN], fmt) == [one, top, nan], name
        assert both([INF], fmt, saturate=True) == [top], name
        assert tc.from_codes([one, top], fmt).tolist() == [1, largest], name
        assert fmt.classify(both([fmt.smallest_positive], fmt)[0]) == f"+{smallest}normal", name


def test_each_integer_element_type_by_worked_values():
    for name, (type_code, lowest, highest) in INTEGERS.items():
        fmt = tc.get_format(name)
        assert (fmt.name, fmt.type_code) == (name, type_code)
        ends = tc.from_codes(both([-1e30, 1e30], fmt, saturate=True), fmt)
        assert ends.tolist() == [lowest, highest]


def test_no_element_type_is_left_out():
    assert {fmt.name for fmt in tc.FORMATS} <= {*FLOATS, *INTEGERS}


def test_every_hif8_code_is_what_en_dtypes_says():
    fmt, codes = tc.get_format("hif8"), np.arange(256, dtype=np.uint8)
    values = codes.view(en_dtypes.hifloat8).astype(np.float32)
    np.testing.assert_array_equal(tc.from_codes(codes, fmt).to_numpy(), values)
    assert both(values, fmt) == codes.tolist()
    assert fmt.is_nan(codes).tolist() == np.isnan(values).tolist()
    assert (fmt.smallest_positive, fmt.smallest_normal, fmt.max) == (2**-22, 2**-15, 2**15)
    assert (fmt.precision, fmt.min_exponent, fmt.max_exponent) == (4, -22, 15)
