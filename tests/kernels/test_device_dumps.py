"""Dumps of real Ascend devices, each against a golden at its kernel's precision."""

import numpy as np
import pytest
from support.shared import VECTORS

import tilecast as tc

torch = pytest.importorskip("torch")


def sinh(x):
    return (torch.exp(x) - torch.exp(-x)) * 0.5


def sinh_by_reciprocal(x):
    e = torch.exp(x)
    return (e - torch.reciprocal(e)) * 0.5


def sigmoid(x):
    return 1 / (torch.exp(-x) + 1)


def add(x, y):
    return (x.float() + y.float()).to(torch.bfloat16)


def addcmul(x, y, z, value):
    return x + y * z * value


def fast_gelu(x):
    size = x.abs()
    return x * torch.exp((x - size) * 0.851) / (torch.exp(size * -1.702) + 1)


def squared_error(x, y):
    return (x - y) ** 2


def softmax(x):
    return torch.softmax(x.float(), -1).to(x.dtype)


def pairwise_distances(x):
    i, j = torch.triu_indices(len(x), len(x), 1)
    squares = torch.exp(torch.log((x[i].float() - x[j].float()).abs()) * 2)
    return torch.exp(torch.log(squares.sum(-1)) * 0.5).half()


def gemm(a, b, c):
    return (a.float() @ b.float() * 2 + c.float()).half()


def product(a, b):
    return a.float() @ b.float()


RIGHT = {
    "sinh_exp_a2": sinh,
    "sigmoid_a3": sigmoid,
    "addcmul_310b": addcmul,
    "fast_gelu_310b": fast_gelu,
    "mse_loss_310b": squared_error,
    "softmax_fp32_310b": softmax,
    "softmax_fp16_310b": softmax,
    "pdist_a2": pairwise_distances,
    "gemm_910_1": gemm,
    "mmad_integers_a2": product,
}
# The first two use the 8-bit estimate of the reciprocal, and the last rounds ties away from zero.
WRONG = {
    "sinh_reciprocal_310b": (sinh_by_reciprocal, "estimate", "torch.reciprocal(e)"),
    "sinh_reciprocal_910_1": (sinh_by_reciprocal, "estimate", "torch.reciprocal(e)"),
    "add_bf16": (add, "rna", ".to(torch.bfloat16)"),
}


def read(name):
    """The inputs of a dump by name, and its outputs by name."""
    path = VECTORS / "device" / f"{name}.npz"
    if not path.is_file():
        pytest.skip(f"the dumps of real devices are not in {path.parent}")
    with np.load(path) as arrays:
        tensors = {
            key: tc.from_codes(x, "bf16").to_torch() if x.dtype == np.uint16 else torch.tensor(x)
            for key, x in arrays.items()
        }
    outputs = {key: tensors.pop(key) for key in ("output", "row_max", "row_sum") if key in tensors}
    return tensors, outputs


def judge(name, golden, quirks=()):
    inputs, outputs = read(name)
    return tc.golden.expect(golden, inputs, quirks).judge(outputs["output"])


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_kernel_passes(name):
    verdict = judge(name, RIGHT[name])
    assert verdict.status == "pass", verdict


@pytest.mark.parametrize("name", WRONG)
def test_an_estimate_or_another_rounding_fails_and_gets_its_line(name):
    golden, cause, call = WRONG[name]
    verdict = judge(name, golden)
    assert verdict.status == "fail", verdict
    assert verdict.causes[0].names == (cause,), verdict
    assert call in verdict.causes[0].step.source_line
    assert judge(name, golden, verdict.causes[0].options)


@pytest.mark.parametrize(
    ("name", "function"), [("sigmoid_a3", torch.sigmoid), ("sinh_exp_a2", torch.sinh)]
)
def test_a_kernel_in_fp16_fails_a_golden_in_fp32_and_gets_that_cause(name, function):
    def golden(x):
        return function(x.float()).half()

    (cause,) = judge(name, golden).causes
    assert cause.names == ("all-in-fp16",)
    assert judge(name, golden, cause.options)


def test_the_dumped_maxima_and_sums_of_a_softmax_serve_as_anchors():
    def golden(x):
        top = x.amax(-1, keepdim=True)
        e = torch.exp(x - top)
        total = e.sum(-1, keepdim=True)
        return e / total, top, total

    inputs, outputs = read("softmax_fp32_310b")
    dumps = outputs["output"], outputs["row_max"][:, :1], outputs["row_sum"][:, :1]
    verdict = tc.golden.expect(golden, inputs).judge(dumps)
    assert verdict.status == "pass", verdict
