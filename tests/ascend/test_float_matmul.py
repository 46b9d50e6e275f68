"""The products beyond plain integers, against their documented steps in NumPy's FP32.

The operands have so few bits that NumPy's FP64 product of them is exact.
"""

import ml_dtypes
import numpy as np
import pytest

import tilecast as tc
from tilecast.ascend import StatusError, quant_matmul, trans_quant_param, weight_quant_matmul

F32 = np.float32
DTYPES = {"fp32": F32, "fp16": np.float16, "bf16": ml_dtypes.bfloat16}
S1, S2 = (tc.from_codes([code], "fp32") for code in (0x3DCCCCCD, 0x3E99999A))


def matrix(name, *shape):
    values = np.random.default_rng(shape).standard_normal(shape)
    spread = {"s8": 40, "s4x2": 3, "e2m1x2": 2}.get(name, 1)
    return tc.convert(np.round(values * spread * 256) / 256, name, saturate=True)


def scales(*shape):
    return np.random.default_rng([7, *shape]).uniform(0.01, 2, shape).astype(F32)


def powers(*shape):
    return np.random.default_rng([9, *shape]).integers(122, 132, shape, np.uint8)


def wide(x):
    return np.asarray(x, np.float64)


def sums(a, b):
    return (wide(a) @ wide(b)).astype(F32)


def flipped(x, first=-2, second=-1):
    array = tc.asarray(x)
    return tc.from_codes(array.codes.swapaxes(first, second).copy(), array.format)


def assert_same(result, expected, name):
    assert result.format == tc.get_format(name)
    assert expected.dtype == F32
    np.testing.assert_array_equal(result.codes, tc.asarray(expected.astype(DTYPES[name])).codes)


def test_the_three_orders_give_three_results_for_one_sum():
    a, b = tc.convert([[10]], "e4m3"), tc.convert([[10]], "e4m3")
    assert quant_matmul(a, b, S2, "fp32", pertoken_scale=S1).codes == 0x403FFE00
    assert quant_matmul(a, b, np.uint64([0x3CF5C000]), "fp32").codes == 0x403FFE00
    assert quant_matmul(a, b, S2, "fp32", pertoken_scale=S1, bias=[0]).codes == 0x40400001
    s1, s2 = S1.reshape(1, 1), S2.reshape(1, 1)
    result = quant_matmul(a, b, s2, "fp32", pertoken_scale=s1, group_size=(1, 128, 128))
    assert result.codes == 0x40400000


@pytest.mark.parametrize(
    "left, right, name",
    [("e4m3", "e5m2", "fp32"), ("hif8", "hif8", "bf16"), ("e5m2", "e4m3", "fp16")],
)
def test_scales_for_tensors_rows_and_columns(left, right, name):
    a, b, bias = matrix(left, 2, 5, 70), matrix(right, 70, 9), scales(2, 1, 9)
    for s1, s2 in ((scales(5), scales(9)), (scales(1), scales(9)), (scales(5), scales(1))):
        scaled = sums(a, b) * s2 * s1[:, None]
        assert_same(quant_matmul(a, b, s2, name, pertoken_scale=s1), scaled, name)
        assert_same(quant_matmul(a, b, s2, name, pertoken_scale=s1, bias=bias), scaled + bias, name)
    cut = (scales(9).view(np.uint32) & 0xFFFFE000).view(F32)
    expected = (wide(a) @ wide(b) + bias).astype(F32) * cut
    assert_same(quant_matmul(a, b, trans_quant_param(cut), name, bias=bias), expected, name)


@pytest.mark.parametrize(
    "kind, rows, name", [("e4m3", 1, "fp32"), ("hif8", 128, "fp16"), ("s8", 1, "bf16")]
)
def test_scales_for_blocks(kind, rows, name):
    m, k, n = 130, 300, 140
    a, b = matrix(kind, 2, m, k), matrix(kind, k, n)
    s1, s2, bias = scales(2, -(-m // rows), 3), scales(3, 2), scales(n) if kind == "s8" else None
    expected = np.zeros((2, m, n), F32)
    for j in range(3):
        both = s1[:, np.arange(m) // rows, j, None] * s2[j, np.arange(n) // 128]
        expected += sums(a[..., 128 * j : 128 * j + 128], b[128 * j : 128 * j + 128]) * both
    if bias is not None:
        expected += bias
    for size in (None, (rows, 128, 128), (0, 0, 128), rows << 32 | 128 << 16 | 128):
        result = quant_matmul(a, b, s2, name, pertoken_scale=s1, bias=bias, group_size=size)
        assert_same(result, expected, name)
    x1, x2, t1, t2 = map(flipped, (a, b, s1, s2))
    options = {"transpose_x1": True, "transpose_x2": True, "element_flags": True}
    result = quant_matmul(x1, x2, t2, name, pertoken_scale=t1, bias=bias, **options)
    assert_same(result, expected, name)
    assert result.flags == np.bitwise_or.reduce(result.element_flags, axis=None) == tc.Flags.NX


@pytest.mark.parametrize(
    "left, right, name",
    [("e4m3", "e5m2", "fp32"), ("e2m1x2", "e2m1x2", "bf16"), ("e4m3", "e2m1x2", "bf16")],
)
def test_mx_scales_lie_in_pairs(left, right, name):
    m, k, n = 5, 150, 6
    a, b, s1, s2 = matrix(left, m, k), matrix(right, k, n), powers(m, 3, 2), powers(3, n, 2)
    s1[:, 2, 1] = s2[2, :, 1] = 0xFF  # padding, which nothing reads
    bias = scales(n).astype(DTYPES[name] if (left, right) == ("e4m3", "e2m1x2") else F32)
    pair, half = np.arange(k) // 64, np.arange(k) // 32 % 2
    x = wide(a) * 2.0 ** (s1[:, pair, half] - 127.0)
    y = wide(b) * 2.0 ** (s2[pair, :, half] - 127.0)
    expected = sums(x, y) + bias.astype(F32)
    e1, e2 = tc.from_codes(s1, "e8m0"), tc.from_codes(s2, "e8m0")
    assert_same(quant_matmul(a, b, e2, name, pertoken_scale=e1, bias=bias), expected, name)
    options = {"transpose_x1": True, "transpose_x2": True, "group_size": 4295032864, "bias": bias}
    t1, t2 = flipped(s1, 0, 1), flipped(s2, 0, 1)
    result = quant_matmul(flipped(a), flipped(b), t2, name, pertoken_scale=t1, **options)
    assert_same(result, expected, name)


def test_what_dynamic_mx_quant_gives_can_be_multiplied():
    x, w = (tc.convert(matrix("fp32", rows, 128), "bf16") for rows in (4, 6))
    (a, s1), (b, s2) = (tc.ascend.dynamic_mx_quant(each, dst_type="e4m3") for each in (x, w))
    result = quant_matmul(a, b, s2, "fp32", pertoken_scale=s1, transpose_x2=True)
    blocks = tc.block_quantize(x, "mxfp8"), tc.block_quantize(w.T, "mxfp8", axis=0)
    np.testing.assert_array_equal(result.codes, tc.matmul(*blocks).codes)


def test_a_saturating_mx_product_clamps_its_operands_and_its_sum():
    def product(codes, scale, **options):
        a, b = tc.from_codes([codes], "e5m2"), tc.convert([[1], [1]], "e5m2")
        s = np.full((1, 1, 2), scale, np.uint8)
        return quant_matmul(a, b, s, "fp32", pertoken_scale=s, **options).codes.item()

    assert product([0x7C, 0x7E], 127) == F32(57344).view(np.uint32)
    assert product([0x3C, 0], 127, bias=[np.nan]) == 0x3F800000
    assert (product([0x3C, 0], 254), product([0xBC, 0], 254)) == (0x7F7FFFFF, 0xFF7FFFFF)
    assert product([0x7C, 0], 127, saturate=False) == 0x7F800000
    assert product([0x7C, 0x7E], 127, saturate=False) == 0x7FC00000


def test_int4_in_groups_with_an_offset():
    a, b = matrix("s4x2", 5, 600), matrix("s4x2", 600, 7)
    s1, s2, offset = scales(5, 1), scales(3, 7), (scales(3, 7) * 3).astype(np.float16)
    total = np.zeros((5, 7), F32)
    for j in range(3):
        x, y = a[:, 256 * j : 256 * j + 256], b[256 * j : 256 * j + 256]
        total += (sums(x, y) - wide(x).sum(1, keepdims=True).astype(F32) * offset[j]) * s2[j]
    options = {"pertoken_scale": s1, "offset": offset, "transpose_x2": True}
    assert_same(quant_matmul(a, flipped(b), s2, "bf16", device="a2", **options), total * s1, "bf16")
    assert_same(quant_matmul(a, flipped(b), s2, "fp16", **options), total * s1, "fp16")


@pytest.mark.parametrize("name", ["fp16", "bf16"])
def test_fp4_weights_are_scaled_and_rounded_twice(name):
    a, b, s2 = matrix("e4m3", 5, 96), matrix("e2m1x2", 96, 7), scales(3, 7).astype(DTYPES[name])
    weights = wide(b).astype(F32) * s2.repeat(32, 0).astype(F32)
    weights = weights.astype(DTYPES[name]).astype(F32).astype(ml_dtypes.float8_e4m3fn)
    words = trans_quant_param([0.75] * 7)
    result = quant_matmul(a, flipped(b), flipped(s2), name, y_scale=words, transpose_x2=True)
    assert_same(result, sums(a, weights) * F32(0.75), name)


def test_the_sum_follows_the_given_accumulation():
    a, b, one = matrix("e4m3", 4, 96), matrix("e4m3", 96, 5), trans_quant_param(1)
    unit = tc.Accumulation(32, 13)
    expected = tc.matmul(a, b, scales(5), unit, "fp16", accumulator="fp32")
    result = quant_matmul(a, b, one, "fp16", bias=scales(5), accumulation=unit)
    np.testing.assert_array_equal(result.codes, expected.codes)
    assert (result.codes != quant_matmul(a, b, one, "fp16", bias=scales(5)).codes).any()


@pytest.mark.parametrize(
    "change, message",
    [
        ({"device": "a2"}, "x1 must be S8, S4X2 or S32, not E4M3"),
        ({"x2": matrix("hif8", 200, 4)}, "must have the same type"),
        ({"format": "s8"}, "must be FP16, BF16 or FP32, not S8"),
        ({"bias": scales(4)}, "takes FP32 scales, a per-token scale and no bias"),
        ({"group_size": (1, 64, 64)}, r"group_size must be \(1, 128, 128\) or \(128, 128, 128\)"),
        ({"group_size": (1, 128)}, r"\(m, n, k\)"),
        ({"scale": scales(1, 2)}, r"scale must have the shape \(2, 1\), not \(1, 2\)"),
        ({"pertoken_scale": scales(2, 2)}, r"pertoken_scale must have the shape \(3, 2\)"),
        ({"pertoken_scale": None, "scale": [1.0]}, "got FP32 scales, no per-token"),
        ({"scale": powers(4, 4, 2)}, "pertoken_scale must be E8M0"),
        ({"scale": powers(7, 4), "pertoken_scale": powers(3, 7)}, r"shape \(3, 4, 2\)"),
        ({"offset": scales(2, 1)}, "for E4M3 by E4M3 the 950 takes scales for tensors"),
        ({"offset": scales(2, 1), "y_scale": [1]}, "exclude each other"),
        ({"accumulation": "cube"}, "unknown accumulation"),
    ],
)
def test_refuses(change, message):
    arguments = {"x1": matrix("e4m3", 3, 200), "x2": matrix("e4m3", 200, 4), "format": "fp16"}
    with pytest.raises(StatusError, match=message):
        quant_matmul(**arguments | {"scale": scales(2, 1), "pertoken_scale": scales(3, 2)} | change)


def test_a2_rounds_bf16_weights_once_and_the_950_twice():
    x, (offset, scale) = tc.convert([[1]], "bf16"), tc.from_codes([[0x3E9A], [0x4040]], "bf16")
    assert weight_quant_matmul(x, [[100]], scale, offset).codes == 0x4397
    assert weight_quant_matmul(x, [[100]], scale, offset, device="a2").codes == 0x4396


@pytest.mark.parametrize("device", ["950", "a2"])
@pytest.mark.parametrize("name, kind", [("fp16", "s8"), ("bf16", "s4x2")])
@pytest.mark.parametrize("shape, size", [((1,), 0), ((7,), 0), ((2, 7), 64)])
def test_weights_are_dequantized_first(name, kind, device, shape, size):
    dtype = DTYPES[name]
    x, w = matrix(name, 5, 100), matrix(kind, 100, 7)
    scale, offset = (
        (scales(*shape) / 8).astype(dtype),
        (scales(*shape)[..., ::-1] * 3).astype(dtype),
    )
    bias = scales(7).astype(F32 if name == "bf16" else dtype)
    s, o = (y.repeat(size, 0)[:100] if size else y for y in (scale.astype(F32), offset.astype(F32)))
    shifted = wide(w).astype(F32) + o
    if (name, device) != ("bf16", "a2"):
        shifted = shifted.astype(dtype).astype(F32)
    expected = sums(x, (shifted * s).astype(dtype)) + bias
    options = {"bias": bias, "group_size": size, "device": device}
    assert_same(weight_quant_matmul(x, w, scale, offset, **options), expected, name)
    result = weight_quant_matmul(x, flipped(w), scale.T, offset.T, transpose_weight=True, **options)
    assert_same(result, expected, name)


def test_float_mx_and_packed_weights():
    x, scale = matrix("fp16", 5, 70), scales(7).astype(np.float16)
    w = matrix("hif8", 70, 7)
    expected = sums(x, (wide(w).astype(F32) * scale).astype(np.float16))
    assert_same(weight_quant_matmul(x, w, scale), expected, "fp16")

    w, exponents = matrix("e2m1x2", 70, 7), powers(3, 7)
    exponents[0] -= 20  # into FP16's subnormals, where w * s is rounded
    weights = (wide(w) * 2.0 ** (exponents.repeat(32, 0)[:70] - 127.0)).astype(np.float16)
    assert_same(weight_quant_matmul(x, w, exponents, group_size=32), sums(x, weights), "fp16")

    w, offset = matrix("s8", 70, 7), np.arange(-3, 4, dtype=np.int32)
    words = trans_quant_param(scale.astype(F32))
    result = weight_quant_matmul(x, w, words, offset, bias=scale, device="a2")
    assert_same(result, sums(x, wide(w) + offset) * scale + scale, "fp16")


@pytest.mark.parametrize(
    "change, message",
    [
        ({"scale": None}, "scale is required.*161001"),
        ({"x": matrix("fp32", 3, 64)}, "x must be FP16 or BF16"),
        ({"x": matrix("fp16", 2, 3, 64)}, "x must have 2 axes"),
        ({"x": matrix("fp16", 0, 64)}, "x is empty"),
        ({"weight": matrix("e4m3", 64, 4), "device": "a2"}, "weight must be S8, S4X2 or S32"),
        ({"weight": matrix("e4m3", 64, 4), "offset": [1]}, "take no offset"),
        ({"weight": matrix("e4m3", 64, 4), "group_size": 32}, "take no group_size"),
        ({"weight": matrix("e2m1x2", 64, 4), "scale": powers(1, 4), "group_size": 64}, "be 32"),
        ({"scale": scales(4)}, "scale must be FP16, not FP32"),
        ({"scale": trans_quant_param(1)}, "scale must be FP16, not U64"),
        ({"scale": trans_quant_param(1), "offset": [200], "device": "a2"}, "-128 to 127"),
        ({"offset": [1, 2]}, r"offset must have the shape \(1,\)"),
        ({"group_size": 48}, "a multiple of 32 below k = 64"),
        ({"group_size": 64}, "a multiple of 32 below k = 64"),
        ({"group_size": 32}, r"scale must have the shape \(2, 4\)"),
        ({"bias": scales(4)}, "bias must be FP16"),
    ],
)
def test_the_weight_only_product_refuses(change, message):
    arguments = {"x": matrix("fp16", 3, 64), "weight": matrix("s8", 64, 4), "scale": [0.5]}
    with pytest.raises(StatusError, match=message):
        weight_quant_matmul(**arguments | change)


@pytest.mark.parametrize("scale", [1e-9, 1e5])
def test_a_python_scale_that_its_format_would_lose_is_refused(scale):
    x = np.float16([[1]])
    with pytest.raises(tc.ascend.StatusError, match="out of the range of FP16"):
        tc.ascend.weight_quant_matmul(x, [[1, 1]], [1.0, scale])
    assert tc.ascend.weight_quant_matmul(x, [[1, 1]], [0.0, 1e-7]).tolist() == [[0, 2**-23]]
