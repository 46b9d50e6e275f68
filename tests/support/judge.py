"""Comparing array results with the exact model."""

import numpy as np

import tilecast as tc
from tilecast.exact.conversion import convert_value
from tilecast.exact.values import decode
from tilecast.plans.conversion import resolve_conversion


def assert_equals_exact(result, expected, inputs, context=""):
    """`expected` lists a (code, flags) pair for each element of a result with element flags."""
    actual = zip(result.codes.ravel().tolist(), result.element_flags.ravel().tolist(), strict=True)
    wrong = [
        f"{np.vectorize(hex)(given)}: {got[0]:#x} {tc.Flags(got[1])}, not {want[0]:#x} {want[1]}"
        for given, got, want in zip(inputs, actual, expected, strict=True)
        if got != tuple(want)
    ]
    assert not wrong, f"{context}: {len(wrong)} wrong, first {wrong[:5]}"
    assert result.flags == np.bitwise_or.reduce(result.element_flags, axis=None)


def check_conversion(codes, source, destination, **options):
    x = tc.from_codes(codes, source)
    result = tc.convert(x, destination, element_flags=True, **options)
    # What tc.exact.convert does, without resolving the names again for every code.
    conversion = resolve_conversion(source, destination, **options)
    expected = [convert_value(decode(code, x.format), conversion, code) for code in codes.tolist()]
    assert_equals_exact(result, expected, codes, f"{source} to {destination} {options}")
    summed = tc.convert(x, destination, **options)
    assert summed.flags == result.flags
    assert np.array_equal(summed.codes, result.codes)
