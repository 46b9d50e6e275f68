"""What the operations take, and what they refuse."""

import numpy as np
import pytest

import tilecast as tc


def test_three_operands_broadcast_into_one_of_them():
    a = np.arange(6, dtype=np.float64).reshape(2, 3)
    expected = a * a[0] + 0.1
    tc.fma(a, a[0], 0.1, out=a)
    assert np.array_equal(a, expected)


def test_python_numbers_alone_are_fp32():
    assert (tc.add(1, 2).format.name, tc.maximum([1, 5], 2.5).tolist()) == ("FP32", [2.5, 5])


@pytest.mark.parametrize(
    ("fmt", "reason"),
    [
        ("e8m0", "E8M0 has no arithmetic, since it is a scale type"),
        ("e6m2", "E6M2 has no arithmetic, since it is a scale type"),
        ("e3m2", "E3M2 has no arithmetic, since it has no NaN"),
        ("e2m1x2", "E2M1X2 has no arithmetic, since it has no NaN"),
    ],
)
def test_types_without_arithmetic(fmt, reason):
    with pytest.raises(tc.ArgumentError, match=reason):
        tc.add(-1e9, tc.from_codes(1, fmt))
    with pytest.raises(tc.ArgumentError, match=reason):
        tc.exact.multiply(1, 1, fmt)


@pytest.mark.parametrize(
    ("operation", "operands", "options", "message"),
    [
        ("add", (np.float16(1), np.float32(1)), {}, "a is FP16 and b is FP32"),
        ("fma", (np.int8(1), 2, np.uint8(1)), {}, "a is S8 and c is U8"),
        (
            "divide",
            (np.float16(1), 1e5),
            {},
            "b holds a number beyond FP16, whose largest is 65504",
        ),
        ("divide", ([1, 2], [1, 2, 3]), {}, "do not broadcast"),
        ("divide", (1, 1), {"rounding": "hybrid"}, "no HYBRID"),
        ("divide", (1, 1), {"flush_subnormals": "off"}, "True or False"),
        ("maximum", (1, 1), {"nan": "omit"}, "unknown rule for nan 'omit'; use ignore, propagate"),
        ("minimum", (1, 1), {"nan": True}, "must be a name"),
        ("add", (tc.from_codes(1, "tf32"), 1), {}, "invalid TF32 encoding"),
    ],
)
def test_refuses(operation, operands, options, message):
    with pytest.raises(tc.Error, match=message):
        getattr(tc, operation)(*operands, **options)


@pytest.mark.parametrize("module", [tc, tc.exact])
def test_round_is_public_but_does_not_hide_the_builtin(module):
    names = {}
    exec(f"from {module.__name__} import *", names)
    assert "add" in names and "round" not in names
    assert "round" in dir(module)


@pytest.mark.parametrize("shape", [(9, 3), (4096, 3), (8, 514, 16), (4097, 16), (4096, 65)])
def test_a_value_for_each_of_a_few_channels(shape, engine):
    rng = np.random.default_rng(5)
    x, channels = rng.integers(-99, 99, shape).astype(np.float32), np.arange(shape[-1], dtype="f4")
    for factors in (channels, channels[::-1], channels.astype(">f4"), x[..., :1]):
        np.testing.assert_array_equal(tc.multiply(x, factors), x * factors)
    out = x.copy()
    flags = tc.divide(out, channels, out=out, element_flags=True).element_flags
    np.testing.assert_array_equal(out[..., 1:], x[..., 1:] / channels[1:])
    np.testing.assert_array_equal(flags == tc.Flags.DZ, (channels == 0) & (x != 0))
