"""The vector unit's arithmetic: worked values, NumPy, the twins, and the bounds."""

import itertools

import numpy as np
import pytest
from support.judge import assert_equals_exact
from support.operations import patterns

import tilecast as tc
from tilecast import ascend
from tilecast.exact import ascend as twins

FUNCTIONS = ["sqrt", "rsqrt", "reciprocal", "exp", "log"]
BINARY = ["add", "subtract", "multiply", "maximum", "minimum"]
A2, SATURATING = {"device": "a2"}, {"saturate": True}
EVERY_FP16 = np.arange(1 << 16, dtype=np.uint16).view(np.float16)


@pytest.mark.parametrize(
    ("name", "operands", "options", "expected"),
    [
        ("multiply_add", "44BD 4B76 D46A", {}, "2D0F"),
        ("multiply_add", "44BD 4B76 D46A", A2, "2C00"),
        ("multiply_add", "7BFF 7BFF FC00", {}, "FC00"),
        ("multiply_add", "7BFF 7BFF FC00", A2, "7E00"),
        ("multiply_add", "7F7FFFFF 7F7FFFFF FF800000", {}, "FF800000"),
        ("multiply_add", "7F7FFFFF 7F7FFFFF FF800000", A2, "7FC00000"),
        ("multiply_add", "7BFF 7BFF FBFF", A2 | SATURATING, "0000"),
        ("multiply_add", "7BFF 7BFF FBFF", SATURATING, "7BFF"),
        ("multiply_add", "44BD 4B76 C28D4000", A2, "3DA1E000"),  # the product stays exact
        ("maximum", "7E00 3C00", {}, "7E00"),
        ("minimum", "3C00 7E00", A2, "7E00"),
        ("maximum", "8000 0000", {}, "0000"),
        ("minimum", "0000 8000", {}, "8000"),
        ("maximum", "7E00 3C00", SATURATING, "0000"),
        ("maximum", "7C00 3C00", SATURATING, "7BFF"),
        ("add", "7C00 FC00", SATURATING, "0000"),
        ("add", "0001 0001", {}, "0002"),
        ("add", "7F7FFFFF 7F7FFFFF", SATURATING, "7F800000"),
        ("log", "0000", SATURATING, "FBFF"),
        ("exp", "7BFF", A2 | SATURATING, "7BFF"),
        ("sqrt", "00776672", {}, "00000000"),
        ("sqrt", "00776672", A2, "1FF7402B"),
        ("sqrt", "00776672", {"ftz": False}, "1FF7402B"),
        ("sqrt", "007FFFFF", {"ftz": False}, "00000000"),
        ("sqrt", "007FFFFF", {"high_precision": True}, "1FFFFFFF"),
        ("sqrt", "03FF", {"high_precision": True}, "0000"),
        ("log", "03FF", {"ftz": False}, "FC00"),
        ("exp", "C2B40000", {}, "00000000"),
        ("reciprocal", "8036A794", {}, "FF800000"),
        ("reciprocal", "8036A794", {"ftz": False}, "FF15E301"),
    ],
)
def test_worked_values(name, operands, options, expected):
    arrays = [tc.from_codes(int(x, 16), f"fp{4 * len(x)}") for x in operands.split()]
    result = getattr(ascend, name)(*arrays, **options)
    assert (result.format.bits, result.codes) == (4 * len(expected), int(expected, 16))


def test_the_bound_admits_the_vendors_inexact_roots():
    for x, printed, fmt in ((0x7BFF, 0x5C00, "fp16"), (0x00776672, 0x1FF7402C, "fp32")):
        golden = ascend.sqrt(tc.from_codes([x], fmt), ftz=False)
        dump, worse = (tc.from_codes([printed + step], fmt) for step in (0, 1))
        assert not tc.golden.verify(dump, golden)
        assert tc.golden.verify(dump, golden, max_ulp=ascend.max_ulp("sqrt"))
        assert not tc.golden.verify(worse, golden, max_ulp=ascend.max_ulp("sqrt"))
    assert (ascend.max_ulp("multiply_add", device="a2"), ascend.max_ulp("exp", device="a2")) == (
        0,
        None,
    )


def _in_half(function, x, step=0):
    """Through doubles, which is correct rounding for FP16; then so many codes further."""
    rounded = function(x.astype(np.float64)).astype(np.float16)
    return (rounded.view(np.int16) + np.int16(step)).view(np.float16)


@np.errstate(all="ignore")
def test_the_bounds_of_several_steps_hold_and_are_reached():
    def worst(golden, dumps):
        steps = golden.codes.view(np.int16).astype(int)
        return max(abs(dump.view(np.int16) - steps).max() for dump in dumps)

    x, errors = EVERY_FP16[0x400:0x7C00], (-1, 0, 1)
    pairs = itertools.product(errors, errors)
    roots = (_in_half(np.reciprocal, _in_half(np.sqrt, x, a), b) for a, b in pairs)
    assert worst(ascend.rsqrt(x), roots) == ascend.max_ulp("rsqrt")
    x = EVERY_FP16[(EVERY_FP16 < -9.71) & (EVERY_FP16 > -19)]
    squares = [np.square(_in_half(np.exp, x / np.float16(2), step)) for step in errors]
    assert worst(ascend.exp(x, ftz=False), squares) == ascend.max_ulp("exp")
    assert worst(ascend.exp(x, ftz=False), squares[1:2]) == 0
    x = EVERY_FP16[1:0x3FF]
    logs = [_in_half(np.log, x * np.float16(1024), n) + np.float16(-6.9314718) for n in errors]
    assert worst(ascend.log(x, ftz=False), logs) == ascend.max_ulp("log")
    assert worst(ascend.log(x, ftz=False), logs[1:2]) == 0


@np.errstate(all="ignore")
def test_a2_multiply_add_equals_numpy():
    for fmt, dtype in (("fp16", np.float16), ("fp32", np.float32)):
        a, b, c = (patterns(fmt, seed).codes.view(dtype) for seed in range(3))
        np.testing.assert_array_equal(ascend.multiply_add(a, b, c, device="a2"), a * b + c)


def check(name, fmt, **options):
    count = 1 if name in FUNCTIONS else 3 if name == "multiply_add" else 2
    inputs = [patterns(fmt, seed, 128) for seed in range(count)]
    if not inputs[0].format.is_integer:
        kind = inputs[0].format
        low = [np.log(float(x)) for x in (kind.smallest_normal, kind.smallest_positive)]
        edges = tc.convert([0, -0.0, np.inf, -np.inf, np.nan, -1, *np.linspace(*low, 9)], fmt).codes
        ranks = [1, kind.normal_rank - 2, kind.normal_rank - 1, kind.normal_rank, kind.max_code]
        inputs[0].codes[:20] = [*edges, *ranks]
    rows = list(zip(*(x.codes.tolist() for x in inputs), strict=True))
    expected = [getattr(twins, name)(*row, fmt, **options) for row in rows]
    result = getattr(ascend, name)(*inputs, element_flags=True, **options)
    assert_equals_exact(result, expected, rows, f"{name} {fmt} {options}")


@pytest.mark.parametrize("name", [*FUNCTIONS, *BINARY, "multiply_add"])
def test_kernels_equal_their_twins(name, monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    modes = [{}]
    if name in FUNCTIONS:
        modes = [{"ftz": True}, {"ftz": False}, {"high_precision": True}]
    for device, mode in itertools.product(("950", "a2"), modes):
        for fmt, saturate in (("fp32", False), ("fp16", False), ("fp16", True)):
            check(name, fmt, device=device, saturate=saturate, **mode)
    for fmt, saturate in itertools.product(
        ("bf16", "s16", "u32") * (name in BINARY), (False, True)
    ):
        check(name, fmt, saturate=saturate)


@pytest.mark.parametrize("name", ["rsqrt", "exp", "log"])
def test_compiled_wrappers_equal_their_twins(name, monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "llvm")
    check(name, "fp32", ftz=False)


def test_integers_saturate_on_the_950_alone():
    x = np.array([30000, -30000, 7], np.int16)
    assert ascend.add(x, x).tolist() == (x + x).tolist()
    assert ascend.add(x, x, saturate=True).tolist() == [32767, -32768, 14]
    with pytest.raises(tc.ArgumentError, match="always wrap on A2/A3"):
        ascend.add(x, x, saturate=True, device="a2")


def test_types_that_a_device_lacks_are_refused():
    x = tc.convert([1.0], "bf16")
    with pytest.raises(tc.ArgumentTypeError, match="on the 950, exp takes FP32 or FP16, not BF16"):
        ascend.exp(x)
    with pytest.raises(tc.ArgumentTypeError, match="on the A2/A3, add takes"):
        ascend.add(x, x, device="a2")


@pytest.mark.parametrize("name", ["div", "divide"])
def test_the_bound_of_a_division(name):
    assert [ascend.max_ulp(name, device) for device in ("950", "a3", "310b")] == [1, 1, 1]


def test_the_310b_has_bounds_but_is_not_a_device_of_its_own():
    assert (ascend.max_ulp("exp", "Ascend310B"), ascend.max_ulp("log", "310b")) == (1, None)
    with pytest.raises(tc.ArgumentError, match="310B is not modelled as a device of its own"):
        ascend.exp([1.0], device="310b")


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_the_950_computes_in_64_bits(dtype):
    a, b = (patterns("u64", seed, 128).codes.view(dtype).reshape(2, 64) for seed in (0, 1))
    for name in BINARY:
        assert getattr(ascend, name)(a, b).tolist() == getattr(np, name)(a, b).tolist()
        check(name, dtype)
    assert ascend.row_sum(a).tolist() == a.sum(1).tolist()
    with pytest.raises(tc.ArgumentError, match="only the first 64 columns, and x has 128"):
        ascend.row_sum(a.ravel())
    with pytest.raises(tc.ArgumentError, match="cannot saturate"):
        ascend.add(a, b, saturate=True)
    with pytest.raises(tc.ArgumentTypeError, match="on the A2/A3, row_sum takes"):
        ascend.row_sum(a, device="a2")


def _refined_root(x, sqrt_error, div_error):
    """The steps of the library's high-precision root, with its Sqrt and its Div so many ulp off."""

    def moved(y, steps):
        return (y.view(np.int32) + np.int32(steps)).view(np.float32)

    def fma(*operands):
        return tc.fma(*operands).to_numpy()

    scale = np.where(x < 1, np.float32(2**12), np.float32(1))
    x = x * scale * scale
    inverse = moved(1 / moved(np.sqrt(x), sqrt_error), div_error)
    inverse = fma(fma(inverse * x, -inverse, np.ones_like(x)), inverse / 2, inverse)
    root = inverse * x
    return fma(inverse / 2, fma(root, -root, x), root) / scale


def test_the_high_precision_root_is_what_the_librarys_steps_give():
    codes = np.append(np.random.default_rng(0).integers(1, 0x7F800000, 2000), [1, 0x7FFFFF])
    x = codes.astype(np.uint32).view(np.float32)
    root = ascend.sqrt(x, high_precision=True)
    for errors in itertools.product((-1, 0, 1), repeat=2):
        assert root.tobytes() == _refined_root(x, *errors).tobytes()
    assert ascend.rsqrt(x, high_precision=True).tobytes() == (1 / np.sqrt(x)).tobytes()
    with pytest.raises(tc.ArgumentError, match="cannot be combined with ftz"):
        ascend.sqrt(x, high_precision=True, ftz=True)
