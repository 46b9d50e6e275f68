"""The vendor's two models of the Cube, against the same steps in NumPy's doubles."""

import numpy as np
import pytest

import tilecast as tc

each_model = pytest.mark.parametrize(
    ("name", "fmt", "group"), [("a2-cube", "fp32", 4), ("950-cube", "bf16", 16)]
)


def operands(fmt, m=24, k=96, n=16):
    rng = np.random.default_rng(0)
    return (tc.convert(rng.standard_normal(shape), fmt) for shape in ((m, k), (k, n)))


def in_groups(a, b, group):
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    total = np.float32(0)
    for k in range(0, len(b), group):
        total = (a[:, k : k + group] @ b[k : k + group] + total).astype(np.float32)
    return total


@each_model
def test_each_group_of_products_is_rounded_once(name, fmt, group):
    a, b = operands(fmt)
    result = tc.matmul(a, b, accumulation=name)
    assert result.tobytes() == in_groups(a, b, group).tobytes()
    assert result.tobytes() != in_groups(a, b, 2 * group).tobytes()
    assert tc.exact.matmul(a.codes[0], b.codes[:, 0], fmt, None, 0, name).code == result.codes[0, 0]
    halved = tc.matmul(a, b, accumulation=name, format="fp16")
    assert halved.tobytes() == result.to_numpy().astype(np.float16).tobytes()


@each_model
def test_other_types_are_sent_to_the_probe(name, fmt, group):
    a, b = operands(fmt, 1, 32, 1)
    for pair, options in (
        (operands("fp16"), {}),
        ((a, tc.convert(b, "fp16")), {}),
        ((tc.block_quantize(a, "mxfp8"), b), {}),
        ((a, b), {"operand_format": "hf32"}),
        ((a, b), {"accumulator": "fp16"}),
    ):
        with pytest.raises(tc.ArgumentError, match=r"the vendor's model for .* --probe"):
            tc.matmul(*pair, accumulation=name, **options)


@each_model
@pytest.mark.sweep(every=2)
def test_explain_names_the_model(name, fmt, group):
    a, b = operands(fmt)
    best = tc.golden.explain([a, b], in_groups(a, b, group), operation="matmul").causes[0]
    assert best.options == ("--accumulation", name)
