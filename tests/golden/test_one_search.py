"""What every kind of operation gets from the one search: moves, dropped quirks, shared causes."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support.causes import check_pasted_back
from support.command import tilecast

import tilecast as tc

explain, generate = tc.golden.explain, tc.golden.generate
NORMAL = np.random.default_rng(0).standard_normal
X = NORMAL((64, 96)).astype(np.float32)
A, B = NORMAL((32, 24)).astype(np.float16), NORMAL((24, 32)).astype(np.float16)
PRODUCT = A.astype(float) @ B.astype(float)
TERMS = NORMAL((16, 16, 8)).astype(np.float32)
# For each kind of step: the inputs, the options, and the right result from NumPy.
KERNELS = {
    "convert": (X, {"format": "bf16"}, X.astype(ml_dtypes.bfloat16)),
    "multiply": ((X, X[::-1]), {"operation": "multiply"}, X * X[::-1]),
    "sum": (TERMS, {"operation": "sum"}, np.add.accumulate(TERMS, -1)[..., -1]),
    "matmul": ((A, B), {"operation": "matmul"}, PRODUCT.astype(np.float32)),
}


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_rotation_is_a_cause(kernel):
    inputs, options, golden = KERNELS[kernel]
    dump = np.roll(golden, 5, 0)
    explanation = explain(inputs, dump, **options)
    (cause,) = explanation.causes
    assert not explanation and cause.names == ("rotation",) and cause.command is None
    (move,) = cause.moves
    assert move.count == np.count_nonzero(dump != golden)
    assert np.array_equal(dump.flat[move.positions], golden.flat[move.sources])
    assert "No known cause" not in str(explanation) and "rotated" in str(explanation)
    assert explanation.to_dict()["causes"][0]["moves"][0]["name"] == "rotation"


def test_a_shift_is_a_cause_whatever_it_shifts_in():
    golden = X.astype(ml_dtypes.bfloat16).ravel()
    dump = np.concatenate([np.float32([77, -3e9, 1e-20]).astype(golden.dtype), golden[:-3]])
    explanation = explain(X, dump.reshape(X.shape))
    assert [cause.names for cause in explanation.causes] == [("shift",)]
    assert "no source for 3 elements" in str(explanation)


def test_a_move_beside_corruption_is_only_nearest():
    dump = np.roll(X.astype(ml_dtypes.bfloat16), 5, 0)
    dump[20, 30], dump[41, 7] = 1e30, -1e20
    explanation = explain(X, dump)
    assert not explanation.causes and explanation.nearest.names == ("rotation",)
    assert "It leaves 2 elements wrong" in str(explanation)


def test_rotated_scales_are_a_cause():
    x = (X * 2.0 ** np.random.default_rng(1).integers(-30, 30, (64, 1))).astype(np.float32)
    right = tc.block_quantize(x, "mxfp8")
    dump = tc.BlockArray(right.elements, np.roll(right.scales.codes, 5), "mxfp8")
    assert [cause.names for cause in explain(x, dump).causes] == [("scales:rotation",)]


@pytest.mark.parametrize(
    ("words", "given", "truth"),
    [
        ("--from fp32 --to e4m3", "via-fp16", []),
        ("--from fp32 --to e4m3", "via-fp16", ["via-bf16"]),
        ("--from fp32 --to e4m3", "ties=rtz", []),
        ("--from fp32 --to mxfp8 --shape 32x64", "scales:one-higher", []),
        ("--from fp32 --to mxfp8 --shape 32x64", "flush-inputs", []),
        ("--op matmul --from fp16 --shape 8x32x8", "k-tail=3", []),
    ],
)
def test_a_quirk_that_the_kernel_lacks_is_taken_back(words, given, truth):
    words = words.split()
    assert tilecast("generate", "case", *words, *(f"--quirk={x}" for x in truth)).status == 0
    files = [*sorted(Path("case").glob("input*")), "case/golden.bin"]
    command = "explain", *files, *words, "--quirk", given
    cause = tilecast(*command, "--json").json["causes"][0]
    assert cause["names"] == [f"without:{given}", *truth]
    check_pasted_back(command, cause, "case/golden.bin")


def test_only_a_given_quirk_can_be_taken_back():
    with pytest.raises(tc.ArgumentError, match="was not given before"):
        generate("fp32", "e4m3", quirks=["without:via-fp16"])


def test_causes_of_a_cast_serve_products_and_sums():
    small = A * np.float16(2**-9), B * np.float16(2**-8)
    dump = (small[0].astype(float) @ small[1].astype(float)).astype(np.float16)
    dump[abs(dump) < 2.0**-14] *= 0
    names = [cause.names for cause in explain(small, dump, operation="matmul").causes]
    assert ("flush-results",) in names
    dump = KERNELS["sum"][2].astype(ml_dtypes.bfloat16).astype(np.float32)
    assert explain(TERMS, dump, operation="sum").causes[0].names == ("via-bf16",)


ON_DEVICE = {
    "add": tc.ascend.add,
    "subtract": tc.ascend.subtract,
    "multiply": tc.ascend.multiply,
    "maximum": tc.ascend.maximum,
    "minimum": tc.ascend.minimum,
    "fma": tc.ascend.multiply_add,
    "sqrt": tc.ascend.sqrt,
    "rsqrt": tc.ascend.rsqrt,
    "reciprocal": tc.ascend.reciprocal,
    "exp": tc.ascend.exp,
    "log": tc.ascend.log,
}


@pytest.mark.parametrize("device", ["a2", "950"])
@pytest.mark.parametrize("operation", ON_DEVICE)
@pytest.mark.sweep(every=3)
def test_vector_arithmetic_follows_the_device(operation, device):
    words = "--op", operation, "--from", "fp16", "--device", device, "--shape", "256"
    assert tilecast("generate", "case", *words).status == 0
    files = sorted(Path("case").glob("input*"))
    wanted = ON_DEVICE[operation](*(np.fromfile(x, np.float16) for x in files), device=device)
    assert Path("case/golden.bin").read_bytes() == wanted.tobytes()
    assert tilecast("explain", *files, "case/golden.bin", *words).status == 0


def test_the_options_of_the_vector_unit_are_causes():
    x = generate("fp16", operation="reciprocal").input
    for dump, options in (
        (tc.ascend.reciprocal(x, ftz=False), ("--no-ftz",)),
        (tc.ascend.reciprocal(x, saturate=True), ("--saturate",)),
    ):
        assert explain(x, dump, operation="reciprocal", device="950").causes[0].options == options
    dump = tc.ascend.reciprocal(x, device="a2", ftz=True)
    assert explain(x, dump, operation="reciprocal", device="a2").causes[0].options == ("--ftz",)


def test_a_function_within_the_documented_bound_of_the_950():
    x = np.abs(X[0]) + 1
    dump = np.sqrt(x)
    dump[::7] = np.nextafter(dump[::7], np.float32(9))
    assert explain(x, dump, operation="sqrt", device="950").causes[0].names == ("within-bound",)
    assert not explain(x, dump, operation="sqrt", device="a2").causes


@pytest.mark.parametrize("suffix", ["bin", "npy"])
def test_the_padded_scales_of_dynamic_mx_quant_match(suffix):
    x = X[:4].astype(np.float16)
    elements, scales = tc.ascend.dynamic_mx_quant(x, dst_type="e4m3")
    tc.save(f"y.{suffix}", elements)
    tc.save(f"y.scales.{suffix}", scales)
    assert explain(x, f"y.{suffix}", format="mxfp8")
