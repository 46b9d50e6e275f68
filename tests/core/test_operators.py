"""The operators and methods of Array, against NumPy's own FP16 and integers, and ml_dtypes."""

import operator

import ml_dtypes
import numpy as np
import pytest

import tilecast as tc

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv]
IN_PLACE = [operator.iadd, operator.isub, operator.imul, operator.itruediv]
FLOATS = [np.float16, np.float32, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2]
AXES = [None, 0, -1, (0, 2), (2, 1)]


def values(dtype, shape=(3, 4, 5), seed=0):
    rng = np.random.default_rng(seed)
    return (rng.uniform(1, 9, shape) * rng.choice([-1, 1], shape)).astype(dtype)


def assert_same(array, expected):
    expected = np.asarray(expected)
    assert (array.format, array.shape) == (tc.get_format(expected.dtype), expected.shape)
    assert array.tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("symbol", "in_place"), list(zip(ARITHMETIC, IN_PLACE, strict=True)))
def test_arithmetic_rounds_once_to_the_format(symbol, in_place, dtype):
    x, y = values(dtype), values(dtype, (4, 1), seed=1)
    a, b = tc.asarray(x), tc.asarray(y)
    assert_same(symbol(a, b), symbol(x, y))
    for number in (0.3, 3, np.float64(0.3), np.float32(0.3), np.int64(3)):
        assert_same(symbol(a, number), symbol(x, dtype(number)))
        assert_same(symbol(number, a), symbol(dtype(number), x))
    target = a.copy()
    assert in_place(target, b) is target
    assert_same(target, symbol(x, y))


def test_operators_give_the_same_once_they_are_compiled(engine):
    x = values(np.float16)
    a = tc.asarray(x)
    for step in range(40):
        number = 1.5 + step % 2
        assert_same((number - a) / a, (np.float16(number) - x) / x)


def test_operators_report_flags():
    a = tc.convert([60000, 1], "fp16")
    assert (a + a).flags == tc.Flags.OF | tc.Flags.NX
    assert (a / 0).flags == tc.Flags.DZ


def test_integers_wrap():
    x = np.int8([100, -128, 7])
    a = tc.asarray(x)
    assert_same(a * 3 - a + 100, x * np.int8(3) - x + np.int8(100))
    assert_same(-a, -x)
    assert_same(abs(a), abs(x))
    assert (a @ a).item() == 100**2 + 128**2 + 7**2


def test_a_matrix_product_is_exact_and_gives_fp32():
    x = values(np.float16, (4, 5))
    assert_same(tc.asarray(x) @ tc.asarray(x).T, np.float32(np.float64(x) @ np.float64(x).T))


def test_powers():
    x = abs(values(np.float32))
    a = tc.asarray(x)
    for power, expected in {2: x * x, 0.5: np.sqrt(x), -1: 1 / x}.items():
        assert_same(a**power, expected)
    assert_same(a**-0.5, np.float32(1 / np.sqrt(np.float64(x))))


@pytest.mark.parametrize("name", ["fp16", "bf16", "e4m3", "hif8", "e4m3fnuz", "e2m1"])
def test_negation_and_abs_of_every_code(name):
    a = tc.from_codes(np.arange(1 << tc.get_format(name).bits), name)
    for change in (operator.neg, abs):
        assert change(a).format == a.format
        np.testing.assert_array_equal(change(a).to_numpy(), change(a.to_numpy()))
    assert (-(-a)).tobytes() == a.tobytes()  # noqa: B002


def test_a_plain_numpy_array_computes_in_numpy():
    a, plain = tc.convert([0.3, 2], "bf16"), np.float32([0.1, 3])
    for symbol in (*ARITHMETIC, operator.matmul, operator.floordiv):
        for got, wanted in [
            (symbol(a, plain), symbol(a.to_numpy(), plain)),
            (symbol(plain, a), symbol(plain, a.to_numpy())),
        ]:
            assert (type(got), got.tobytes()) == (type(wanted), wanted.tobytes())


HALF, BRAIN, BYTES = (tc.convert([1, 2], name) for name in ("fp16", "bf16", "s8"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: HALF + BRAIN, "a is FP16 and b is BF16.*astype"),
        (lambda: HALF @ BRAIN, "a is FP16 and b is BF16.*astype"),
        (lambda: HALF / 1e5, "beyond FP16"),
        (lambda: HALF * 1e-10, "too small for FP16"),
        (lambda: np.float32(1e-10) + HALF, "too small for FP16"),
        (lambda: tc.multiply(HALF, -1e-10), "too small for FP16"),
        (lambda: BYTES / 2, "gives fractions"),
        (lambda: BYTES * 0.5, "convert the array first"),
        (lambda: BYTES + 300, "from -128 to 127"),
        (lambda: HALF**3, "only the powers"),
        (lambda: HALF % 2, "to_numpy"),
        (lambda: -tc.convert([1], "e8m0"), "no negative values"),
        (lambda: HALF.copy().__setitem__(0, 1e5), "beyond FP16"),
        (lambda: BYTES.copy().__setitem__(0, 0.5), "whole numbers"),
        (lambda: tc.convert([1], "e2m1").__setitem__(0, np.nan), "no such value"),
        (lambda: tc.frombuffer(bytes(2), "fp16").__setitem__(0, 1), "read-only"),
        (HALF[:0].max, "zero-size"),
    ],
)
def test_what_would_be_silently_wrong_is_refused(call, message):
    with pytest.raises(tc.Error, match=message):
        call()


@pytest.mark.parametrize("dtype", [*FLOATS, np.float64, np.int8, np.uint64])
def test_max_and_min(dtype):
    x = values(np.int64).astype(dtype)
    for axis in AXES:
        for keepdims in (False, True):
            assert_same(tc.asarray(x).max(axis, keepdims=keepdims), x.max(axis, keepdims=keepdims))
            assert_same(tc.asarray(x).min(axis, keepdims=keepdims), x.min(axis, keepdims=keepdims))


def test_one_element_is_a_number():
    largest = np.max(tc.convert([0.3, 2.71], "bf16"))
    assert (float(largest), round(largest, 1), round(largest)) == (2.703125, 2.7, 3)


def test_max_and_min_of_zeros_and_nans():
    a = tc.from_codes([[0x8000, 0], [0, 0x8000], [0xFE01, 0x3C00], [0x0001, 0x8001]], "fp16")
    assert a.max(1).codes.tolist() == [0, 0, 0x7E00, 0x0001]
    assert a.min(1).codes.tolist() == [0x8000, 0x8000, 0x7E00, 0x8001]


@pytest.mark.parametrize("axis", AXES)
def test_sum_has_numpys_axes(axis):
    whole = values(np.int8) * np.int8(14)
    for x in (whole, whole.astype(np.float32)):
        for keepdims in (False, True):
            assert_same(tc.asarray(x).sum(axis, keepdims=keepdims), x.sum(axis, keepdims=keepdims))


def test_sum_and_astype_take_the_options_of_their_functions():
    a = tc.convert([2048, 1, 1, 1], "fp16")
    assert (a.sum().item(), a.sum(format="fp32").item()) == (2048, 2051)
    assert a.astype("s8", saturate=True).tolist() == [127, 1, 1, 1]
    assert tc.convert(1.00390625, "fp32").astype("bf16", rounding="rna").item() == 1.0078125


def test_assignment_rounds_and_writes_through_views():
    x = values(np.float16)
    a = tc.asarray(x.copy())
    for target in (a, x):
        target[0] = 0.3
        target[1][:, 2] = [1, 2, 3, 4]
        target[target < -5] = -np.inf
        target[2, [0, 3]] = target[1, :2]
    assert_same(a, x)
    assert_same(a.T.flatten(), x.T.flatten())
    assert bytes(a) == x.tobytes()


def test_dlpack_shares_the_memory():
    a = tc.convert([1, 2], "fp16")
    lent = np.from_dlpack(a)
    assert lent.dtype == np.float16 and np.shares_memory(lent, a.codes)
    with pytest.raises(tc.ArgumentTypeError, match="not packed"):
        np.from_dlpack(a.astype("s4"))


def test_torch_takes_an_array_or_is_pointed_to_to_torch():
    torch = pytest.importorskip("torch")
    tensor = torch.from_dlpack(BRAIN)
    assert (tensor.dtype, tensor.tolist()) == (torch.bfloat16, [1, 2])
    try:
        assert torch.tensor(BRAIN).tolist() == [1, 2]
    except tc.ArgumentTypeError as error:  # which it does depends on the version of torch
        assert "to_torch" in str(error)
    with pytest.raises(tc.ArgumentTypeError, match="to_torch"):
        BRAIN + tensor
