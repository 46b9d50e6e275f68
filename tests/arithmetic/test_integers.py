"""Python's integers are the judge."""

import itertools
import operator
import random

import numpy as np
import pytest

import tilecast as tc

JUDGES = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "fma": lambda a, b, c: a * b + c,
    "maximum": max,
    "minimum": min,
    "round": int,
}
INTEGERS = [fmt for fmt in tc.FORMATS if fmt.is_integer]


def cases_of(operation, fmt):
    rng = random.Random(fmt.name)
    edges = [fmt.min, fmt.min + 1, -1, 0, 1, 2, 3, fmt.max // 2, fmt.max // 2 + 1, fmt.max]
    pairs = list(itertools.product(edges, repeat=2))
    for _ in range(200):  # multiples of the divisor, and their neighbours
        a, b = (rng.randint(fmt.min, fmt.max) >> rng.randrange(n) for n in (3, fmt.bits))
        pairs += [(a - a % (b or 1) + step, b) for step in (-1, 0)] + [(a, b)]
    if operation == "fma":
        pairs = [(*pair, rng.choice(edges)) for pair in pairs]
    if operation == "round":
        pairs = [pair[:1] for pair in pairs]
    valid = [x for x in pairs if fmt.min <= min(x) and max(x) <= fmt.max]
    return [x for x in valid if x[-1] or operation != "divide"]


def check(operation, fmt):
    cases, modulus = cases_of(operation, fmt), 1 << fmt.bits
    codes = [[value % modulus for value in case] for case in cases]
    operands = [tc.from_codes(row, fmt) for row in np.array(codes, fmt.code_dtype).T]
    result = getattr(tc, operation)(*operands)
    expected = [JUDGES[operation](*case) % modulus for case in cases]
    assert (result.format, result.codes.tolist(), result.flags) == (fmt, expected, 0)
    exact = getattr(tc.exact, operation)
    assert [exact(*case, fmt) for case in codes[::5]] == [(code, 0) for code in expected[::5]]


@pytest.mark.parametrize("fmt", INTEGERS, ids=str)
def test_every_operation(monkeypatch, fmt):
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    for operation in JUDGES:
        check(operation, fmt)


@pytest.mark.parametrize("fmt", INTEGERS, ids=str)
def test_compiled(monkeypatch, fmt):
    monkeypatch.setenv("TILECAST_ENGINE", "llvm")
    for operation in ("divide", list(JUDGES)[INTEGERS.index(fmt) % len(JUDGES)]):
        check(operation, fmt)


def test_division_by_zero_is_refused_before_out_is_written():
    a, b = np.full((2, 2), 7, np.int32), np.array([[1, 2], [0, 0]], np.int32)
    with pytest.raises(tc.ArgumentError, match=r"b\[1, 0\] is 0, and S32 division by zero"):
        tc.divide(a, b, out=a)
    assert (a == 7).all()
    with pytest.raises(tc.ArgumentError, match="b is 0, and S32 division by zero"):
        tc.divide(a, 0)
    with pytest.raises(tc.ArgumentError, match="division by zero"):
        tc.exact.divide(7, 0, "s32")


def test_division_refuses_a_mode_that_it_would_ignore(engine):
    n = np.int32([7, -7])
    for _ in range(20):  # floats of the same width teach the native entry these options
        tc.divide(np.float32(n), 2, rounding="rtm")
    assert tc.divide(n, 2).tolist() == tc.divide(n, 2, rounding="CAST_TRUNC").tolist() == [3, -3]
    for mode in {*tc.Rounding} - {tc.Rounding.RTZ}:
        with pytest.raises(tc.ArgumentError, match="S32 is always divided toward zero"):
            tc.divide(n, 2, rounding=mode)


def test_generate_and_explain_know_the_one_mode_of_division():
    with pytest.raises(tc.ArgumentError, match="always divided toward zero"):
        tc.golden.generate("s32", operation="divide", rounding="rna")
    a, b = np.int32([7, -7, 9, -9]), np.int32([2, 2, 4, 4])
    for device in (None, "950"):
        report = str(tc.golden.explain(a, a // b, divisor=b, device=device))
        assert "2 of 4 elements differ from RTZ" in report
    assert tc.golden.generate("fp32", operation="divide", device="950", rounding="rne")


def test_python_numbers_take_the_type_of_the_array():
    assert tc.add(np.array([1, 2], np.uint64), 2**64 - 1).codes.tolist() == [0, 1]
    assert tc.divide(-7, np.array([2, -2], np.int8)).tolist() == [-3, 3]
    for number in (0.5, 128):
        with pytest.raises(tc.ArgumentError, match="b must hold whole numbers from -128 to 127"):
            tc.multiply(np.int8(1), number)
