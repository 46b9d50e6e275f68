"""Outputs of real NPUs that others have published, replayed step by step as a user's golden is.

docs/ascend-kernels.md names the repositories. The 310B and the first 910 are not devices of their
own in tilecast, so their steps are those of A2/A3.
"""

from functools import partial

import numpy as np
import pytest
from support.shared import VECTORS

import tilecast as tc
from tilecast import ascend

DUMPS = VECTORS / "device"
pytestmark = pytest.mark.skipif(not DUMPS.is_dir(), reason=f"the dumps are not in {DUMPS}")

exp, log, cast = (partial(x, device="a2") for x in (ascend.exp, ascend.log, ascend.cast))


def load(name):
    with np.load(DUMPS / f"{name}.npz") as arrays:
        return {
            key: tc.from_codes(x, "bf16") if x.dtype == np.uint16 else tc.asarray(x)
            for key, x in arrays.items()
        }


def sinh(x):
    return (exp(x) - exp(-x)) * 0.5


def sinh_by_reciprocal(x, estimate=True):
    return (exp(x) - ascend.reciprocal(exp(x), estimate=estimate, device="a2")) * 0.5


def add_bf16(x, y, rounding="CAST_ROUND"):
    return cast(x.astype("fp32") + y.astype("fp32"), "bf16", rounding)


def fast_gelu(x):
    return x * exp((x - abs(x)) * 0.851) / (exp(abs(x) * -1.702) + 1)


def exponentials(x):
    return exp(x - x.max(axis=-1, keepdims=True))


def softmax(x):
    e = exponentials(x)
    return e / tc.sum(e, order="lane-by-lane", keepdims=True)


def pdist(x):
    first, second = np.triu_indices(len(x), 1)
    x = x.astype("fp32")
    squares = exp(log(abs(x[first] - x[second])) * 2)
    return exp(log(ascend.row_sum(squares, "a2")) * 0.5).astype("fp16")


GOLDENS = {
    "sinh_exp_a2": sinh,
    "sinh_reciprocal_310b": sinh_by_reciprocal,
    "sinh_reciprocal_910_1": sinh_by_reciprocal,
    "sigmoid_a3": lambda x: 1 / (exp(-x) + 1),
    "add_bf16": add_bf16,
    "addcmul_310b": lambda x, y, z, value: x + y * z * value,
    "fast_gelu_310b": fast_gelu,
    "mse_loss_310b": lambda x, y: (x - y) * (x - y),
    "softmax_fp16_310b": lambda x: cast(softmax(x.astype("fp32")), "fp16", "CAST_ROUND"),
    "pdist_a2": pdist,
    "gemm_910_1": lambda a, b, c: (tc.matmul(a, b) * 2 + c.astype("fp32")).astype("fp16"),
    "mmad_integers_a2": tc.matmul,
}


def test_every_dump_is_replayed():
    assert {path.stem for path in DUMPS.glob("*.npz")} == {*GOLDENS, "softmax_fp32_310b"}


@pytest.mark.parametrize("name", GOLDENS)
def test_the_golden_equals_the_dump_in_every_bit(name):
    inputs = load(name)
    dump = inputs.pop("output")
    golden = GOLDENS[name](**inputs)
    assert (golden.format, golden.shape) == (dump.format, dump.shape)
    np.testing.assert_array_equal(golden.codes, dump.codes)


def equal_elements(golden, dump):
    return np.count_nonzero(golden.codes == dump.codes)


def test_the_dumps_rule_out_the_other_choices():
    dump = load("add_bf16")
    assert equal_elements(add_bf16(dump["x"], dump["y"], "CAST_RINT"), dump["output"]) == 14_653
    dump = load("addcmul_310b")
    fused = ascend.multiply_add(dump["y"] * dump["z"], dump["value"], dump["x"], device="950")
    assert equal_elements(fused, dump["output"]) == 12_732
    dump = load("sinh_reciprocal_910_1")
    assert equal_elements(sinh_by_reciprocal(dump["x"], estimate=False), dump["output"]) == 9_450


def test_the_fp32_softmax_is_near_and_shows_the_order_of_its_sums():
    dump = load("softmax_fp32_310b")
    x, sums = dump["x"], dump["row_sum"][:, 0]
    assert equal_elements(x.max(axis=-1, keepdims=True), dump["row_max"]) == dump["row_max"].size
    assert equal_elements(softmax(x), dump["output"]) == 13_789
    assert tc.golden.verify(dump["output"], softmax(x), max_ulp=4)
    matches = {"lane-by-lane": 61, "exact": 54, "a2-row": 51, "950-row": 36}
    for order, count in matches.items():
        assert equal_elements(tc.sum(exponentials(x), order=order), sums) == count, order


def test_the_bounds_of_exp_and_div_cover_the_fp32_softmax():
    """The dump holds its divisors but not its exponentials, so all within the bound are tried."""
    dump = load("softmax_fp32_310b")
    reach = ascend.max_ulp("exp", "310b")
    e, wanted = exponentials(dump["x"]).codes.astype(int), dump["output"].codes.astype(int)
    quotients = (
        tc.from_codes(e + step, "fp32") / dump["row_sum"][:, :1]
        for step in range(-reach, reach + 1)
    )
    least_errors = np.min([abs(x.codes - wanted) for x in quotients], axis=0)
    assert least_errors.max() == ascend.max_ulp("div", "310b")
