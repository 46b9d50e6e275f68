import numpy as np
import pytest
from support.judge import assert_equals_exact

import tilecast as tc
from tilecast.ascend import fixpipe
from tilecast.exact import ascend as exact

ONE = 0x3F800000


@pytest.mark.parametrize(
    ("acc", "word", "fmt", "options", "expected"),
    [
        (1000, 0x00003E99999A, "fp16", {}, 0x5CAF),
        (1000, 0xFFFF80003E998000, "fp16", {}, 0x5CAF),  # bits 0 to 12 and 47 to 63 are ignored
        (5, 0x40203F000000, "s8", {}, 0x03),  # 2.5 goes to 2, and then the offset is added
        (400, 0x67003F800000, "s8", {}, 0x37),  # clamped to 255, and then 200 less
        (200, 0x00003F800000, "u8", {}, 0xC8),
        (200, 0x00003F800000, "s8", {}, 0xC8),  # the word decides, and not the type
        (200, 0x40003F800000, "s8", {}, 0x7F),
        (-100, 0x10003F800000, "u8", {}, 0x1C),
        (10, 0x3FA03F800000, "u8", {}, 0x07),
        (-7, 0x40A03F800000, "s8", {"relu": True}, 0x05),
        (7, 0x4000BF800000, "s8", {"relu": True}, 0xF9),
        (-7, 0x4000BF800000, "s8", {"relu": True}, 0x00),
        (-1001, 0x40133F800000, "s8", {"device": "a2"}, 0xC1),
        (-1001, 0x40133F800000, "s8", {}, 0x80),
        (-1001, 0x40033F800000, "s8", {"device": "a2"}, 0x80),  # no shift without bit 36
        (1 << 20, 0x00103F800000, "fp16", {"device": "a2"}, 0x7800),  # narrowed to 32767
        (-1001, 0x000300000000, "s16", {"device": "a2"}, 0xFFC1),
        (-1001, 0x000300000000, "s16", {"device": "a2", "relu": True}, 0),
        (1 << 20, 0x000000000000, "s16", {"device": "a2"}, 0x7FFF),
        (1 << 20, ONE, "fp16", {"saturate": False}, 0x7BFF),  # from S32 it always saturates
        (-8.5, ONE, "hif8", {}, 0xA9),
        (40960.0, ONE, "hif8", {}, 0x6F),
        (np.nan, ONE, "hif8", {}, 0),
        (17.0, ONE, "e4m3", {}, 0x58),
        (500.0, ONE, "e4m3", {}, 0x7E),
        (-500.0, ONE, "e4m3", {"saturate": False}, 0x7F),
        (1e6, None, "fp16", {}, 0x7BFF),
        (1e6, None, "fp16", {"saturate": False}, 0x7C00),
        (np.nan, None, "bf16", {"saturate": False}, 0x7FFF),
        (3e38, 0x40000000, "fp32", {}, 0x7F800000),
    ],
)
def test_worked_values(acc, word, fmt, options, expected):
    result = fixpipe([acc], fmt, word, **options)
    assert (result.format, result.codes.tolist()) == (tc.get_format(fmt), [expected])
    source = "s32" if isinstance(acc, int) else "fp32"
    code = tc.convert(acc, source).codes.item()
    assert exact.fixpipe(code, source, fmt, word, **options).code == expected


def test_each_column_has_its_word():
    words = tc.ascend.trans_quant_param([1, -0.5], [0, 3], format="s64")
    acc = np.int32([[10, 10], [20, 20]])
    assert fixpipe(acc, "s8", words).tolist() == [[10, -2], [20, -7]]
    assert fixpipe(acc, "s8", words[None]).tolist() == [[10, -2], [20, -7]]
    assert fixpipe(-acc, "s32", relu=True).tolist() == [[0, 0], [0, 0]]


@pytest.mark.parametrize(
    ("acc", "fmt", "words", "message"),
    [
        (np.float16([1]), "fp16", None, "an accumulator is FP32 or S32"),
        ([1], "fp16", None, "defines no fixpipe from S32 to FP16 without words"),
        ([1], "s16", 0, "950 defines no fixpipe from S32 to S16 with words"),
        ([1, 2, 3], "s8", [ONE, ONE], "one for each column"),
        ([1, 2], "s8", [ONE, 0x7F800000], "0x7f800000 at index 1 is subnormal, infinite or NaN"),
        ([1], "s8", 0x00400000, "defines no result"),
        ([1], "s8", -1, "cannot be negative"),
        ([1], "s8", 0.5, "words"),
    ],
)
def test_what_the_device_leaves_undefined_is_refused(acc, fmt, words, message):
    with pytest.raises(tc.Error, match=message):
        fixpipe(acc, fmt, words)


@pytest.mark.parametrize(
    "request_",
    [
        *("s32 s8 a2 relu", "s32 u8 950", "s32 fp16 a2", "s32 bf16 950 relu", "s32 s16 a2"),
        *("fp32 s8 a2", "fp32 hif8 950 relu", "fp32 e4m3 950 free", "fp32 fp32 950"),
        *("fp32 fp16 950", "fp32 bf16 a2 bare free relu", "fp32 fp32 a2 bare relu"),
    ],
)
def test_random_words_equal_the_twin(engine, request_):
    source, fmt, device, *more = request_.split()
    options = {"relu": "relu" in more, "saturate": "free" not in more, "device": device}
    rng, count = np.random.default_rng(len(request_)), 300
    values = rng.integers(-(2**31), 2**31, count) >> rng.integers(0, 31, count)
    specials = [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1e-40, 3e38, 40960, -8.5]
    acc = np.int32(values) if source == "s32" else np.float32([*specials, *values[10:] / 8])
    scales = np.ldexp(rng.choice([1, -1, 1.5, 1.337], count), rng.integers(-14, 3, count))
    words = np.uint64(rng.integers(0, 2**32, count) << 32) | np.float32(scales).view(np.uint32)
    each = [None] * count if "bare" in more else words.tolist()
    result = fixpipe(acc, fmt, None if "bare" in more else words, element_flags=True, **options)
    rows = list(zip(acc.view(np.uint32).tolist(), each, strict=True))
    expected = [exact.fixpipe(code, source, fmt, word, **options) for code, word in rows]
    assert_equals_exact(result, expected, [(code, word or 0) for code, word in rows], request_)


def test_quant_matmul_ends_in_the_fixpipe():
    a, b, shifting = np.int8([[-91]]), np.int8([[11]]), [0x40133F800000]
    assert tc.ascend.quant_matmul(a, b, shifting, "s8", device="a2").codes.item() == 0xC1
    assert tc.ascend.quant_matmul(a, b, shifting, "s8").codes.item() == 0x80


def test_a_u8_word_does_not_become_an_s8_word_of_the_specification():
    with pytest.raises(tc.pto.TileLegality, match="bit 46 clear.*asks for U8"):
        tc.pto.from_trans_quant_param(ONE, "REQ8")
    assert tc.pto.from_trans_quant_param(ONE, "DEQF16") == ONE


def test_a_scale_is_not_taken_for_a_word():
    with pytest.raises(tc.ArgumentError, match="2 is not a quantization word"):
        fixpipe([1.0], "fp16", 2)
    assert fixpipe([1.0], "fp16", 0).tolist() == [0]
