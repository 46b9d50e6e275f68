"""The arithmetic that operators are built from, against SoftFloat and the exact model."""

import itertools
from functools import cache, partial

import pytest
from support.judge import assert_equals_exact
from support.softfloat import hard_pairs, softfloat

import tilecast as tc
from tilecast.engine import Kernel
from tilecast.exact import arithmetic as exact
from tilecast.kernels.convert import port
from tilecast.kernels.core import arithmetic
from tilecast.ops.elementwise import apply

OPERATIONS = {"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide"}
FORMATS = ["fp32", "fp16", "bf16"]


@cache
def judged(operation, fmt, mode):
    return [softfloat(operation, a, b, fmt, mode) for a, b in hard_pairs(fmt).T.tolist()]


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("operation", ["add", "sub", "mul"])
def test_lanes_equal_softfloat(engine, operation, fmt):
    f = tc.get_format(fmt)
    for mode in ["rne", "rtm", "rto"] if engine == "numpy" else ["rne"]:
        body = partial(getattr(arithmetic, OPERATIONS[operation]), fmt=f, mode=tc.Rounding(mode))
        result = apply(Kernel(body, [port(f)] * 2, [port(f)]), list(hard_pairs(fmt)), f, True)
        assert_equals_exact(result, judged(operation, fmt, mode), hard_pairs(fmt).T, mode)


@pytest.mark.parametrize(("operation", "fmt"), list(itertools.product(["mul", "div"], FORMATS)))
def test_the_quick_path_for_whole_vectors_of_normal_numbers(monkeypatch, operation, fmt):
    """Each pair fills a vector, and so chooses its own path."""
    monkeypatch.setenv("TILECAST_ENGINE", "llvm")
    f, pairs = tc.get_format(fmt), hard_pairs(fmt)
    for mode in ("rne", "rtm", "rto"):
        body = partial(getattr(arithmetic, OPERATIONS[operation]), fmt=f, mode=tc.Rounding(mode))
        result = apply(Kernel(body, [port(f)] * 2, [port(f)]), list(pairs.repeat(64, 1)), f, True)
        assert_equals_exact(result[::64], judged(operation, fmt, mode), pairs.T, mode)


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize(("fmt", "mode"), [("fp32", "rne"), ("fp16", "rtm"), ("bf16", "rto")])
def test_exact_model_equals_softfloat(operation, fmt, mode):
    function = getattr(exact, OPERATIONS[operation])
    results = [function(a, b, fmt, rounding=mode) for a, b in hard_pairs(fmt).T.tolist()]
    assert results == judged(operation, fmt, mode)
