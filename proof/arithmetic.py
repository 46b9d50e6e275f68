"""Every pair or triple of operands of an arithmetic operation.

The sign and exponent of a result, its first p + 1 bits and whether it has more decide its code and
flags in a format of precision p. The host's FP64 has all of these right:

- Sums and products of FP16 or 8-bit operands are exact in it.
- A quotient of two 11-bit significands either has at most 12 bits, or differs from all such
  numbers by more than 2**-23 of itself.
- A fused sum is rounded to odd, from its exact error.

They make a key, which serves all seven modes, into tables that `doubles.rounded` fills. A result
that is zero, infinite or NaN depends only on the operands' classes, and comes from the exact model.
That also checks one case of each row, a row being all the cases with one first operand.

Some kernels have a quick path for vectors of ordinary numbers. So each case runs twice: in order,
and shuffled with a NaN in every vector, which forces the general path.
"""

import operator
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial

import numpy as np

import tilecast as tc
from proof import doubles
from proof.judge import MODES, Expected, MismatchError, check
from tilecast.ops.registry import OPERATIONS

_CLASSES = list(tc.ValueClass)
_EXPONENT_BITS = 7  # results lie between 2**-48 and 2**40
_SHORTEST_VECTOR = 16


def _fused(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    product = a * b
    total = product + c
    from_c = total - product
    error = (product - (total - from_c)) + (c - from_c)  # Knuth's TwoSum
    moves = (np.abs(error) > 0) & (total.view(np.int64) & 1 == 0)
    return np.where(moves, np.nextafter(total, error * np.inf), total)


IN_DOUBLES = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "fma": _fused,
}
IN_INTEGERS = IN_DOUBLES | {
    "divide": lambda a, b: np.abs(a) // np.abs(b) * np.sign(a) * np.sign(b),
    "fma": lambda a, b, c: a * b + c,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "round": operator.pos,
}


def sweep(
    name: str, format: str, flush: bool = False, firsts: Iterable[int] = (), stride: int = 1
) -> int:
    """One of `IN_DOUBLES` in all modes, for these first operands or all. Returns the count."""
    fmt, exact = tc.get_format(format), getattr(tc.exact, name)
    every = np.arange(1 << fmt.bits).astype(fmt.code_dtype)
    kinds, values = fmt.classify(every), doubles.values_of(every, fmt)
    class_of = np.array([_CLASSES.index(kind) for kind in kinds])
    if flush:
        values[_is_subnormal(every, fmt)] *= 0

    rest = _all_cases(fmt, len(OPERATIONS[name].operands) - 1)[:, ::stride].copy()
    rng, rest_values = np.random.default_rng(0), values[rest]
    rest_classes = np.ravel_multi_index(class_of[rest], (len(_CLASSES),) * len(rest))
    gaps = np.arange(0, rest.shape[1], _SHORTEST_VECTOR - 1)
    a_nan = np.argmax(np.isnan(rest_values[-1]))
    mixed = np.insert(rng.permutation(rest.shape[1]), gaps, a_nan)
    mixed_rest = rest.take(mixed, axis=1)
    modes, count = list(tc.Rounding), 0
    options = [{"rounding": mode, "flush_subnormals": flush} for mode in modes]
    # An entry is a code with its flags above it. The last ones change from row to row.
    tables = np.pad([_table(fmt, x, flush) for x in MODES], ((0, 0), (0, rest_classes.max() + 1)))
    by_classes: dict[tuple[int, int], list[int]] = {}
    plain = _table(fmt, "rne", flush).size

    def exactly(first: int, case: int) -> list[int]:
        answers = (exact(first, *rest[:, case].tolist(), fmt, **x) for x in options)
        return [code | int(flags) << 16 for code, flags in answers]

    for first in firsts or range(1 << fmt.bits):
        with np.errstate(all="ignore"):
            results = IN_DOUBLES[name](values[first], *rest_values)
        keys = _keys(results, fmt)
        special = np.flatnonzero(~np.isfinite(results) | (results == 0))
        found = rest_classes[special]
        keys[special] = plain + found
        for classes in np.flatnonzero(np.bincount(found)).tolist():
            if (known := (class_of[first], classes)) not in by_classes:
                by_classes[known] = exactly(first, special[np.argmax(found == classes)])
            tables[:, plain + classes] = by_classes[known]
        sampled = rng.integers(keys.size)
        if tables[:, keys[sampled]].tolist() != exactly(first, sampled):
            raise MismatchError(f"the judges differ on {name} of {first}, {rest[:, sampled]}")
        in_order, shuffled = (_operands(first, x, fmt) for x in (rest, mixed_rest))
        for table, chosen in zip(tables, options, strict=True):
            row = table.take(keys, mode="wrap")
            for operands, entries in ((in_order, row), (shuffled, row.take(mixed, mode="wrap"))):
                expected = entries.astype(fmt.code_dtype), (entries >> 16).astype(np.uint8)
                _check(name, operands, chosen, expected)
        count += keys.size * len(modes)
    return count


def sweep_exactly(name: str, format: str, stride: int = 1, **options: object) -> int:
    """Puts every case to the exact model. Returns the count."""
    fmt, exact = tc.get_format(format), getattr(tc.exact, name)
    cases = _all_cases(fmt, len(OPERATIONS[name].operands))[:, ::stride]
    cases = np.random.default_rng(0).permutation(cases, axis=1)
    codes, flags = np.array([exact(*case, fmt, **options) for case in cases.T.tolist()]).T
    _check(name, [tc.from_codes(row.copy(), fmt) for row in cases], options, (codes, flags))
    return codes.size


def sweep_integers(name: str, format: str) -> int:
    """Every case but a division by zero, against NumPy's 64-bit integers. Returns the count."""
    fmt = tc.get_format(format)
    cases = _all_cases(fmt, len(OPERATIONS[name].operands))
    if name == "divide":
        cases = cases[:, cases[1] != 0]
    values = np.roll(np.arange(fmt.min, fmt.max + 1), fmt.min)
    for part in np.array_split(cases, max(cases.shape[1] >> 16, 1), axis=1):
        codes = IN_INTEGERS[name](*values[part]) % (1 << fmt.bits)
        operands = [tc.from_codes(row.copy(), fmt) for row in part]
        _check(name, operands, {}, (codes, np.zeros(codes.size, np.uint8)))
    return cases.shape[1]


def _all_cases(fmt: tc.Format, operands: int) -> np.ndarray:
    return np.indices((1 << fmt.bits,) * operands, fmt.code_dtype).reshape(operands, -1)


def _operands(first: int, rest: np.ndarray, fmt: tc.Format) -> list[tc.Array]:
    return [tc.from_codes(codes, fmt) for codes in (np.full_like(rest[0], first), *rest)]


def _check(name: str, operands: Sequence[tc.Array], options: dict, expected: Expected) -> None:
    def describe(index: int) -> str:
        codes = ", ".join(x.format.hex(x.codes[index]) for x in operands)
        return f"{name} with {options} of {operands[0].format} {codes}"

    check(partial(getattr(tc, name), *operands, **options), expected, describe)


def _is_subnormal(codes: np.ndarray, fmt: tc.Format) -> np.ndarray:
    magnitudes = np.abs(doubles.values_of(codes, fmt))
    return (magnitudes > 0) & (magnitudes < fmt.smallest_normal)


def _keys(results: np.ndarray, fmt: tc.Format) -> np.ndarray:
    """The exponent's low bits and p fraction bits, then a sticky bit and the sign."""
    bits, dropped = results.view(np.int64), 52 - fmt.precision
    leading = bits >> dropped & ((1 << (_EXPONENT_BITS + fmt.precision)) - 1)
    return leading << 2 | (bits << (64 - dropped) != 0) << 1 | (bits < 0)


@lru_cache(maxsize=len(MODES))
def _table(fmt: tc.Format, mode: str, flush: bool) -> np.ndarray:
    """For each key the code, and from bit 16 the flags."""
    exponents = np.arange(1 << _EXPONENT_BITS) - (1 << (_EXPONENT_BITS - 1))
    significands = 1 + np.arange(2 << fmt.precision) / (2 << fmt.precision)
    magnitudes = np.ldexp(significands, exponents[:, None].astype(np.int32)).ravel()
    values = np.concatenate([magnitudes, -magnitudes])
    codes, flags = doubles.rounded(values[np.argsort(_keys(values, fmt))], fmt, mode)
    if flush:
        subnormal = _is_subnormal(codes, fmt)
        codes[subnormal] &= fmt.descriptor.has_signed_zero << fmt.sign_bit
        flags[subnormal] = doubles.UF | doubles.NX
    return codes | flags.astype(np.uint32) << 16
