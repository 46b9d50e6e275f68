"""Products of integers, against Python's own integers and against the twin."""

import numpy as np
import pytest
from support.operations import patterns

import tilecast as tc


@pytest.mark.parametrize(
    ("left", "right"), [("s8", "s8"), ("u8", "u8"), ("s4x2", "u8"), ("s16", "u16"), ("u16", "s8")]
)
def test_the_sum_is_exact_and_then_converted(left, right):
    a, b = patterns(left, 0, 2200).reshape(2, 1100), patterns(right, 1, 3300).reshape(1100, 3)
    c = np.int32([2**31 - 1, -(2**31), 7])
    true = a.to_numpy().astype(object) @ b.to_numpy().astype(object) + c.astype(object)
    assert tc.matmul(a, b, c, format="s64").tolist() == true.tolist()
    assert tc.matmul(a, b, c).tolist() == ((true + 2**31) % 2**32 - 2**31).tolist()
    assert tc.matmul(a, b, c, saturate=True).tolist() == true.clip(-(2**31), 2**31 - 1).tolist()
    for options in ({}, {"format": "s8", "saturate": True}, {"format": "bf16", "rounding": "rtz"}):
        result = tc.matmul(a, b, c, element_flags=True, **options)
        twin = tc.exact.matmul(a.codes[0], b.codes[:, 0], left, right, 2**31 - 1, **options)
        assert (result.codes[0, 0], result.element_flags[0, 0]) == twin


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
def test_long_sums_of_the_largest_terms_lose_nothing(dtype):
    x = np.full(140_001, np.iinfo(dtype).min or np.iinfo(dtype).max, dtype)
    x[::7] = 1
    assert tc.matmul(x, x, format="s64").item() == sum(n * n for n in x.tolist())


@pytest.mark.parametrize(
    "shapes",
    [
        ((4,), (4,)),
        ((2, 3, 4), (4,)),
        ((4,), (2, 4, 5)),
        ((2, 1, 3, 4), (6, 4, 5)),
        ((3, 0), (0, 2)),
    ],
)
def test_shapes_are_those_of_numpy(shapes):
    a, b = (np.random.default_rng(0).integers(-128, 128, shape, np.int8) for shape in shapes)
    expected = np.asarray(a.astype(np.int32) @ b + np.int32(5))
    np.testing.assert_array_equal(tc.matmul(a, b, 5).to_numpy(), expected, strict=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": np.ones(3, np.int32)}, "a holds S32, but .* up to 16 bits"),
        ({"c": np.float32(1)}, "c holds FP32, but .* up to 32 bits"),
        ({"c": 0.5}, "0.5"),
        ({"c": np.ones(2, np.int32)}, "does not broadcast"),
        ({"accumulation": "a2-cube"}, "added exactly; leave out accumulation"),
    ],
)
def test_what_is_refused(change, message):
    with pytest.raises(tc.Error, match=message):
        tc.matmul(**{"a": np.ones(3, np.int8), "b": np.ones(3, np.int8), **change})
