"""Shapes, block arrays, special values, and what is refused."""

import dataclasses
import inspect
import pickle
import tracemalloc

import numpy as np
import pytest

import tilecast as tc
from tilecast.ops.matmul.api import MATMUL

each_kind = pytest.mark.parametrize("accumulation", ["exact", "pto", "block=4,fraction_bits=25"])
INF, NAN = np.inf, np.nan


def whole(*shape):
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(np.float16)


@each_kind
@pytest.mark.parametrize(
    "left, right",
    [
        ((3,), (3,)),
        ((3,), (2, 3, 4)),
        ((2, 5, 3), (3,)),
        ((2, 5, 3), (3, 4)),
        ((5, 3), (2, 3, 4)),
        ((2, 1, 5, 3), (4, 3, 2)),
        ((67, 3), (3, 1)),
        ((2, 67, 3), (2, 3, 65)),
        ((0, 3), (3, 4)),
        ((2, 0), (0, 4)),
        ((2, 3), (3, 0)),
        ((0, 2, 3), (1, 3, 4)),
    ],
)
def test_shapes_are_numpys(left, right, accumulation):
    a, b = whole(*left), whole(*right)
    expected = np.asarray(a @ b)
    for c in (None, 2, whole(*expected.shape[-1:]), whole(*expected.shape)):
        result = tc.matmul(a, b, c, accumulation)
        assert result.shape == expected.shape
        np.testing.assert_array_equal(result.to_numpy(), expected + (0 if c is None else c))


@each_kind
def test_any_strides_and_an_out_that_is_also_c(accumulation):
    a, b = whole(6, 5).astype(">f4")[::-2], np.asfortranarray(whole(5, 8))[:, ::2]
    room = whole(4, 6).astype(np.float32)
    c = room.T[::2]
    expected = a @ b + c
    result = tc.matmul(a, b, c, accumulation, out=c, element_flags=True)
    np.testing.assert_array_equal(room.T[::2], expected)
    assert result.element_flags.shape == expected.shape


@each_kind
def test_c_is_left_as_it_was(accumulation):
    c = whole(2, 4).astype(np.float32)
    tc.matmul(whole(2, 3), whole(3, 4), c, accumulation)
    np.testing.assert_array_equal(c, whole(2, 4))


def test_a_long_exact_sum_of_the_largest_significands():
    """Its slices are as wide as FP64 allows, and it takes several layers of k."""
    k, odd = 40_000, 2**24 - 1
    a = np.full(k, odd, np.float32)
    b = np.concatenate([a[1:], np.float32([2**-3])])
    total = (k - 1) * odd**2 * 8 + odd
    leading = float(total >> 20 << 20) / 8
    assert tc.matmul(a, b, np.float64(-leading), format="fp64").item() * 8 == total % 2**20
    b[-2] = -np.inf
    assert tc.matmul(a, b).item() == -INF


def test_an_exact_sum_keeps_every_exponent():
    a, b = np.array([1e300, 5e-324, -1e300]), np.array([1e300, 0.5, 1e300])
    assert tc.matmul(a, b, format="fp64").codes == 0  # a tie, to even
    assert tc.matmul(a, b, format="fp64", rounding="rna").codes == 1
    assert tc.matmul(a, b, np.float64(-1), format="fp64", rounding="rtz").item() == -1 + 2**-53
    tie = np.float32([1, 2**-24, 2**-140])
    assert tc.matmul(tie, np.float32([1, 1, 2**-140])).codes == 0x3F800001


@pytest.mark.parametrize(
    "a, b, c, rounding, code, flags",
    [
        ([INF, 1], [0, 1], 0, "rne", 0x7FC00000, "NV"),
        ([INF, INF], [1, -1], 0, "rne", 0x7FC00000, "NV"),
        ([INF], [1], -INF, "rne", 0x7FC00000, "NV"),
        ([NAN], [0], 0, "rne", 0x7FC00000, "none"),
        ([3e38, INF], [3e38, -1], 0, "rne", 0xFF800000, "none"),
        ([3e38], [2], 0, "rtz", 0x7F7FFFFF, "OF+NX"),
        ([0], [-1], -0.0, "rne", 0x80000000, "none"),
        ([0], [-1], None, "rne", 0, "none"),
        ([1, 1], [1, -1], -0.0, "rne", 0, "none"),
        ([1, 1], [1, -1], None, "rtm", 0x80000000, "none"),
        ([0], [1], None, "rtm", 0, "none"),
    ],
)
def test_special_values_of_an_exact_sum(a, b, c, rounding, code, flags):
    result = tc.matmul(a, b, c, rounding=rounding)
    assert (result.codes, str(result.flags)) == (code, flags)


def test_special_values_of_a_block():
    unit = tc.Accumulation(2, 25)
    assert tc.matmul([INF], [0], None, unit).codes == 0x7FFFFFFF
    assert tc.matmul(np.float16([INF]), np.float16([0]), None, unit, "fp16").codes == 0x7FFF
    assert tc.matmul([0], [-1], -0.0, unit).codes == 0
    assert tc.matmul([3e38, 3e38], [2, -2], None, unit).codes == 0
    assert tc.matmul([3e38, 0, 3e38], [2, 0, -2], None, unit).item() == INF


def test_an_fp16_result_is_summed_in_fp16_unless_told_otherwise():
    a, b = np.float16([2048, 0, 0, 0, *[0.25] * 8]), np.ones(12, np.float16)
    assert tc.matmul(a, b, None, "v100", "fp16").item() == 2048
    assert tc.matmul(a, b, None, "v100", "fp16", accumulator="fp32").item() == 2050
    assert tc.matmul(a, b, None, "pto", "fp16").item() == 2050
    assert tc.matmul(a, b, None, "pto", "fp16", accumulator="fp16").item() == 2048


@pytest.mark.parametrize("fmt", tc.BLOCK_FORMATS, ids=str)
def test_a_block_array_is_its_values(fmt):
    rng = np.random.default_rng(3)
    x, y = (rng.standard_normal(shape, np.float32) for shape in ((2, 70), (70, 2)))
    a = tc.block_quantize(x * np.float32([[2.0**-9], [1]]), fmt)
    b = tc.block_quantize(y, fmt, axis=0)
    values = a.dequantize("fp64"), b.dequantize("fp64")
    stored = fmt.name.startswith("mxfp")
    for accumulation in ("exact", "pto", tc.Accumulation(32, 13)):
        result = tc.matmul(a, b, accumulation=accumulation)
        for i, j in np.ndindex(2, 2):
            row, column, name, scales = values[0][i], values[1][:, j], "fp64", {}
            if stored:
                row, column, name = a.elements[i], b.elements[:, j], fmt.element
                scales["a_scales"] = a.scales.codes[i].repeat(32)[:70].tolist()
                scales["b_scales"] = b.scales.codes[:, j].repeat(32)[:70].tolist()
            codes = row.codes.tolist(), column.codes.tolist()
            expected = tc.exact.matmul(*codes, name, accumulation=accumulation, **scales)
            assert result.codes[i, j] == expected.code


@each_kind
def test_mx_scales_neither_overflow_nor_hide_a_nan(accumulation):
    elements = tc.convert([[448, 0], [2**-9, 0], [0, 0]], "e4m3")
    a = tc.BlockArray(elements, np.uint8([[254], [0], [255]]), "mxfp8")
    b = tc.BlockArray(elements[:2].T, np.uint8([[0, 254]]), "mxfp8", axis=0)
    result = tc.matmul(a, b, accumulation=accumulation).to_numpy()
    np.testing.assert_array_equal(result, [[448**2, INF], [0, 2**-18], [NAN, NAN]])


def test_an_accumulation_is_data():
    unit = tc.Accumulation(16, 25, "RNE", "rtm", "last", 13, -20, 2, "fp16")
    assert unit == eval(repr(unit), vars(tc)) == pickle.loads(pickle.dumps(unit))
    assert MATMUL.options[0].parse(str(unit)) == unit
    assert MATMUL.options[0].parse("Block = 16, fraction-bits=25") == tc.Accumulation(16, 25)
    assert {dataclasses.replace(tc.Accumulation(16, 25), floor=-133)} == {
        tc.Accumulation.of("H100", "bf16")
    }


def test_the_function_has_the_arguments_of_its_record():
    arguments = inspect.signature(tc.matmul).parameters
    for option in MATMUL.options:
        assert option.parse(arguments[option.name].default) == option.parse(option.default)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"a": np.ones((2, 3), np.int8)}, "b holds FP.., but in a product of integers"),
        ({"c": np.ones(4, np.int32)}, "c holds S32"),
        ({"c": "h100"}, "pass that as accumulation="),
        ({"a": [[1e39, 0, 0]]}, "a holds a number beyond FP32"),
        ({"a": whole(2, 4)}, r"\(\.\.\., m, k\)"),
        ({"b": np.float16(1)}, r"b has \(\)"),
        ({"a": whole(2, 2, 3), "b": whole(3, 3, 4)}, "batch axes do not broadcast"),
        ({"c": whole(3)}, r"does not broadcast to the product's \(2, 4\)"),
        ({"format": "s32"}, "format must be a float type"),
        ({"operand_format": "e8m0"}, "operand_format must be a float type"),
        ({"accumulation": "ascend"}, "unknown accumulation 'ascend'; use exact, pto, v100"),
        ({"accumulation": 16}, "must be a name"),
        ({"accumulation": "block=16"}, "lacks fraction_bits"),
        ({"accumulation": "block=16,bits=25"}, "unknown field"),
        ({"accumulation": "block=1,block=2"}, "must give block one value"),
        ({"accumulation": "block=0,fraction_bits=25"}, "block must be a whole number from 1"),
        ({"accumulation": "block=4,fraction_bits=49"}, "from 1 to 48"),
        ({"accumulation": "block=4,fraction_bits=9,interleave=3"}, "must divide"),
        ({"accumulation": "block=4,fraction_bits=9,c=first"}, "unknown place of c"),
        ({"accumulator": "fp32"}, "an exact sum has no accumulator"),
        ({"accumulation": "pto", "accumulator": "e4m3"}, "FP32, FP16, BF16 or FP64"),
        ({"accumulation": "h100", "accumulator": "bf16"}, "FP32 or FP16, not BF16"),
        ({"accumulation": "v100", "operand_format": "bf16"}, "the v100 multiplies FP16, not BF16"),
        ({"accumulation": "h100", "a": [[1, 2, 3]]}, 'operand_format="tf32"'),
        ({"accumulation": "h100", "a": tc.convert(whole(2, 3), "bf16")}, "only its FP8 types mix"),
        ({"accumulation": "a100", "operand_format": "tf32", "accumulator": "fp16"}, "FP32 only"),
        ({"accumulation": "b200", "a": tc.block_quantize(whole(2, 3), "mxfp8")}, "no recording"),
        ({"out": np.zeros((4, 2), np.float32)}, "out has the shape"),
    ],
)
def test_refuses(change, message):
    with pytest.raises((tc.ArgumentError, tc.ArgumentTypeError), match=message):
        tc.matmul(**{"a": whole(2, 3), "b": whole(3, 4)} | change)


def test_a_c_of_any_exponents_takes_bounded_memory():
    a, b = whole(256, 2), whole(2, 256)
    c = np.ldexp(1.0, np.random.default_rng(0).integers(-1000, 1000, (256, 256)))
    tracemalloc.start()
    result = tc.matmul(a, b, c, format="fp64")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(result.to_numpy(), a @ b + c)
    assert peak < 32 << 20
