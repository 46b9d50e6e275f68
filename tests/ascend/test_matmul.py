import ml_dtypes
import numpy as np
import pytest
from support.judge import assert_equals_exact

import tilecast as tc
from tilecast.ascend import StatusError, quant_matmul, trans_quant_param, trans_quant_param_v1
from tilecast.exact import ascend as exact

BF16 = ml_dtypes.bfloat16


def integers(*shape, bits=8):
    half = 1 << (bits - 1)
    return np.random.default_rng(shape).integers(-half, half, shape, np.int8)


def floats(*shape, dtype=np.float32):
    return (np.random.default_rng(shape).standard_normal(shape) / 50).astype(dtype)


def product(a, b):
    return a.astype(np.int64) @ b.astype(np.int64)


def scaled(accumulator, scale, fmt, **options):
    """The result for one accumulator, which comes in as the bias."""
    return quant_matmul([[0]], [[0]], scale, fmt, bias=[accumulator], **options)[0, 0]


@pytest.mark.parametrize("round_mode", [0, 1])
@pytest.mark.parametrize("fmt", ["s8", "fp16", "bf16"])
def test_packing_and_applying_equal_the_exact_model(engine, fmt, round_mode):
    rng, a, b = np.random.default_rng(round_mode), integers(6, 70), integers(70, 40)
    scale = (rng.standard_normal(40) * 2.0 ** rng.integers(-11, -5, 40)).astype(np.float32)
    scale[:8] = 2**-9, -0.5, 3, 1e36, 2**-38, 2**-126, 0, 2**-20
    offset = (rng.integers(-600, 600, 40) / 2).astype(np.float32)
    bias = (rng.integers(-1 << 30, 1 << 30, 40) >> rng.integers(0, 30, 40)).astype(np.int32)
    words = trans_quant_param(scale, offset, round_mode)
    result = quant_matmul(a, b, words, fmt, bias=bias, element_flags=True)

    pairs = zip(scale.view(np.uint32), offset.view(np.uint32), strict=True)
    model_words = [exact.trans_quant_param(*pair, round_mode) for pair in pairs]
    sums = product(a, b) + bias
    expected = [
        exact.scale_accumulator(total, word, fmt)
        for row in sums
        for total, word in zip(row, model_words, strict=True)
    ]
    assert_equals_exact(result, expected, sums.ravel())


@pytest.mark.parametrize(
    ("accumulator", "scale", "offset", "expected"),
    [
        (5, 0.5, 1, 3),  # 2.5 goes to 2 before the offset is added
        (10, 1, -3, 7),  # the offset is signed
        (1000, 1, -200, 55),  # the 9-bit clamp comes first
        (-1000, 1, 200, -56),
        (100, 1, 100, 127),
        (-100, 1, -100, -128),
        (4010, 0.01, 0, 40),
        (2**24 + 1, 2**-25, 0, 0),  # the accumulator rounds to FP32 first, which makes this a tie
    ],
)
def test_int8_worked_values(engine, accumulator, scale, offset, expected):
    assert scaled(accumulator, trans_quant_param(scale, offset), "s8").item() == expected


def test_packed_floats_ignore_the_offset_and_the_low_bits_and_saturate():
    assert scaled(3, trans_quant_param(0.5, 100), "fp16").item() == 1.5
    assert scaled(3, trans_quant_param_v1(1 + 2**-10 - 2**-23), "fp16").item() == 3
    assert scaled(3, 0x40003F000000, "fp16").item() == 1.5
    assert scaled(-70000, trans_quant_param(1), "fp16").item() == -65504
    assert scaled(-70000, trans_quant_param(1), "fp16", saturate=False).item() == -np.inf
    assert scaled(70000, trans_quant_param(3e38, dtype="int64"), "bf16").codes == 0x7F7F


@pytest.mark.parametrize(
    ("fmt", "scale_type", "bias_type", "per_token"),
    [
        (BF16, np.float32, None, False),
        (BF16, BF16, BF16, False),
        (BF16, np.float32, np.int32, True),
        (BF16, BF16, np.float32, True),
        (np.float16, np.float32, np.float16, True),
        (np.float16, np.float32, None, True),
    ],
)
def test_float_scales_equal_numpy_in_fp32(engine, fmt, scale_type, bias_type, per_token):
    a, b, scale = integers(3, 50, 90), integers(90, 301), floats(301, dtype=scale_type)
    bias = bias_type and (floats(3, 1, 301) * 9000).astype(bias_type)
    tokens = floats(50) if per_token else None
    expected = product(a, b) + (bias if bias_type is np.int32 else 0)
    expected = expected.astype(np.float32) * scale.astype(np.float32)
    if per_token:
        expected *= tokens[:, None]
    if bias_type not in (None, np.int32):
        expected += bias.astype(np.float32)
    with np.errstate(all="raise"):
        result = quant_matmul(a, b, scale, fmt, bias=bias, pertoken_scale=tokens)
    assert np.array_equal(result.codes, expected.astype(fmt).view(np.uint16))


def test_the_950_cuts_a_lone_float_scale_to_19_bits():
    scale = np.float32([1 + 2**-8 + 2**-11])  # just past a BF16 tie
    assert scaled(1, scale, "bf16").item() == 1
    for options in ({"device": "a2"}, {"pertoken_scale": [1]}):
        assert scaled(1, scale, "bf16", **options).item() == 1 + 2**-7
    assert quant_matmul([[1]], [[1]], scale, "bf16", bias=[0.0]).item() == 1 + 2**-7
    assert quant_matmul([[1]], [[1, 1]], scale.repeat(2), "bf16").tolist() == [[1 + 2**-7] * 2]


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((5, 7), (7, 3)),
        ((2, 5, 1025), (1025, 3)),
        ((5, 7), (2, 7, 3)),
        ((2, 1, 3, 1, 5, 7), (4, 1, 2, 7, 3)),
        ((0, 7), (7, 3)),
        ((2, 5, 7), (7, 0)),
    ],
)
def test_batches_and_transposes(left, right):
    a, b = integers(*left), integers(*right)
    for first, second in ((0, 0), (0, 1), (1, 0), (1, 1)):
        x1, x2 = (x.swapaxes(-1, -2).copy() if t else x for x, t in ((a, first), (b, second)))
        result = quant_matmul(x1, x2, None, "s32", transpose_x1=first, transpose_x2=second)
        assert np.array_equal(result.to_numpy(), product(a, b))


@pytest.mark.parametrize(
    ("left", "right", "device"),
    [
        ((2, 5, 0), (0, 3), "950"),
        ((0, 5, 7), (7, 3), "950"),
        ((5, 0), (0, 3), "a2"),
        ((0, 7), (7, 3), "a2"),
        ((5, 7), (7, 0), "a3"),
    ],
)
def test_empty_operands_are_refused_but_for_the_950s_m_and_n(left, right, device):
    with pytest.raises(StatusError, match=r"is empty.*161002"):
        quant_matmul(integers(*left), integers(*right), None, "s32", device=device)


def test_long_sums_stay_exact_and_an_overflow_saturates_with_a_flag():
    a = np.full((2, 140_001), -128, np.int8)
    a[0, 1::2], a[:, 0] = 127, 1
    result = quant_matmul(a, a[1:].T, [7.0], "s32", element_flags=True)
    assert np.array_equal(result.to_numpy(), product(a, a[1:].T).clip(max=2**31 - 1))
    assert result.element_flags.tolist() == [[0], [tc.Flags.OF | tc.Flags.NX]]
    b = a[1:, :5001]
    assert quant_matmul(b, b.T, None, "s32").item() == 5000 * 2**14 + 1
    for term, end in ((1, 2**31 - 1), (-1, -(2**31))):
        clamped = quant_matmul([[1]], [[term]], None, "s32", bias=[end])
        assert (clamped.item(), str(clamped.flags)) == (end, "OF+NX")


def test_int4_as_elements_and_packed_in_int32():
    a, b, words = integers(2, 3, 16, bits=4), integers(16, 8, bits=4), trans_quant_param(0.25)
    expected = product(a, b) / 4
    result = quant_matmul(a.astype(ml_dtypes.int4), tc.convert(b, "s4x2"), words, "fp16")
    assert np.array_equal(result, expected)

    def packed(x):
        nibbles = (x.astype(np.int64) & 15).reshape(*x.shape[:-1], -1, 8)
        return (nibbles << 4 * np.arange(8)).sum(-1).astype(np.int32)

    for x2, swap in ((packed(b), False), (packed(b.T), True)):
        result = quant_matmul(packed(a), x2, words, "fp16", transpose_x2=swap, device="a3")
        assert np.array_equal(result, expected)


def test_writes_to_a_strided_out():
    room = np.zeros((2, 4), np.int8)
    quant_matmul([[1], [2]], [[3, 4]], trans_quant_param(1), "s8", out=room[:, ::2])
    assert room.tolist() == [[3, 0, 4, 0], [6, 0, 8, 0]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x1": None}, "x1 is required.*161001"),
        ({"scale": None}, "scale is required.*161001"),
        ({"x1": np.ones((2, 3), np.int32)}, "x1 must be S8, S4X2, .* or E2M1X2, not S32"),
        ({"x1": [[1, 2, 200]]}, "whole numbers from -128 to 127"),
        ({"x2": integers(3, 4, bits=4).astype(ml_dtypes.int4)}, "must have the same type"),
        ({"x1": [[1, 2, 0.5]]}, "whole numbers from -128 to 127"),
        ({"bias": [1, 2, 3, 1 << 31]}, "bias must hold whole numbers"),
        ({"x1": integers(3)}, "2 to 6 axes"),
        ({"transpose_x2": True}, r"x2 is \(4, 3\)"),
        ({"x1": integers(2, 2, 3), "x2": integers(3, 3, 4)}, "do not broadcast"),
        ({"scale": trans_quant_param([1, 1])}, r"\(1,\) or \(4,\)"),
        ({"scale": np.ones(4)}, "not FP64"),
        ({"scale": [0.5]}, "for FP16 the 950 takes packed scales.*; or FP32 scales, a per-token"),
        ({"scale": [-2]}, "got FP32 scales"),
        ({"format": "fp32"}, "S8, FP16, BF16 or S32"),
        ({"format": "bf16", "device": "a2"}, "got packed scales"),
        ({"bias": floats(4)}, "a bias in FP32"),
        ({"bias": [1]}, r"bias must have the shape \(4,\)"),
        ({"pertoken_scale": floats(2)}, "got packed scales, a per-token"),
        ({"pertoken_scale": floats(3), "scale": [0.5]}, r"shape \(2,\)"),
        ({"format": "s8", "scale": np.uint64([0x3F800000])}, "bit 46 clear"),
        ({"out": np.zeros((4, 2), np.float16)}, "out has the shape"),
    ],
)
def test_refuses(change, message):
    arguments = {"x1": integers(2, 3), "x2": integers(3, 4), "format": "fp16"}
    with pytest.raises(StatusError, match=message):
        quant_matmul(**arguments | {"scale": trans_quant_param(1)} | change)


@pytest.mark.parametrize("code", [0x00002000, 0x7F800000, 0x7FC00000])
def test_a_scale_that_the_fixpipe_does_not_define_is_refused(code):
    for scale, fmt in ((np.uint64([code]), "fp16"), (tc.from_codes([code], "fp32"), "bf16")):
        with pytest.raises(StatusError, match="subnormal, infinite or NaN"):
            scaled(1, scale, fmt)


def test_a_packed_group_size_has_only_three_fields():
    with pytest.raises(StatusError, match="group_size"):
        scaled(1, 2.0, "bf16", group_size=1 << 48)
