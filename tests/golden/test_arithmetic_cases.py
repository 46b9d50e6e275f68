"""`generate` and `explain` on arithmetic, against kernels written in plain NumPy."""

import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support.command import tilecast

import tilecast as tc

explain, generate = tc.golden.explain, tc.golden.generate
F16, F64 = np.float16, np.float64
# FP64 holds each of these exactly for FP16 operands.
EXACT = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply}


def operands(case):
    return [x.to_numpy().astype(F16) for x in case.inputs]


def canonical(y):
    return np.where(np.isnan(y), F16("nan"), y).astype(F16)


def flushed(x):
    return np.where(np.abs(x) < 2.0**-14, np.copysign(F16(0), x), x).astype(F16)


def truncated(exact):
    nearest = exact.astype(F16)
    return np.where(np.abs(nearest) > np.abs(exact), np.nextafter(nearest, F16(0)), nearest)


def in_bf16(x):
    return x.astype(np.float32).astype(ml_dtypes.bfloat16).astype(F16)


FAULTS = {
    "rtz": lambda f, a, b: truncated(f(a.astype(F64), b)),
    "flush-inputs": lambda f, a, b: f(flushed(a), flushed(b)),
    "flush-results": lambda f, a, b: flushed(f(a, b)),
    "flush-subnormals": lambda f, a, b: flushed(f(flushed(a), flushed(b))),
    "positive-zero": lambda f, a, b: f(a, b) + F16(0),
    "saturate-result": lambda f, a, b: np.nan_to_num(f(a, b)),
    "inputs-in-bf16": lambda f, a, b: f(in_bf16(a), in_bf16(b)),
    "via-bf16": lambda f, a, b: in_bf16(f(a.astype(np.float32), b)),
}


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", EXACT)
@pytest.mark.sweep(every=3)
def test_the_first_128_elements_name_a_fault(name, fault):
    case = generate("fp16", operation=name, shape=128, seed=len(fault))
    a, b = operands(case)
    assert canonical(EXACT[name](a, b)).tobytes() == case.golden.tobytes()
    dump = canonical(FAULTS[fault](EXACT[name], a, b))
    assert explain(case.inputs, dump, operation=name).causes[0].names == (fault,)


@pytest.mark.parametrize(
    ("name", "kernel", "options"),
    [
        ("subtract", lambda a, b: b - a, ("--quirk", "swapped-operands")),
        ("fma", lambda a, b, c: a * b + c, ("--quirk", "unfused")),
        ("round", np.trunc, ("--rounding", "rtz")),
        ("round", np.floor, ("--rounding", "rtm")),
        ("round", lambda x: np.trunc(x.astype(F64) + np.copysign(0.5, x)), ("--rounding", "rna")),
    ],
)
def test_the_faults_of_single_operations(name, kernel, options):
    case = generate("fp16", operation=name)
    dump = canonical(kernel(*operands(case)))
    inputs = case.inputs if len(case.inputs) > 1 else case.input
    assert explain(inputs, dump, operation=name).causes[0].options == options


@pytest.mark.parametrize(("name", "function"), [("maximum", np.fmax), ("minimum", np.fmin)])
def test_the_other_nan_rule_is_found(name, function):
    a, b = F16([1, "nan", 3, "nan", -2, 7]), F16([2, 5, "nan", "nan", -3, "nan"])
    ignoring = function(a, b)
    propagating = np.where(np.isnan(a + b), F16("nan"), ignoring)
    assert explain((a, b), propagating, operation=name).causes[0].options == ("--nan", "propagate")
    found = explain((a, b), ignoring, operation=name, nan="propagate")
    assert found.causes[0].options == ("--nan", "ignore")


@pytest.mark.parametrize("source", ["fp64", "fp32", "tf32", "bf16", "hif8", "e4m3", "e5m2"])
@pytest.mark.parametrize("name", ["add", "multiply", "divide", "fma", "round"])
@pytest.mark.sweep(every=3)
def test_a_default_case_tells_the_seven_modes_apart(name, source):
    case = generate(source, operation=name)
    goldens = {getattr(tc, name)(*case.inputs, rounding=mode).tobytes() for mode in tc.Rounding}
    assert len(goldens) == 7
    assert generate(source, operation=name, rounding="rtz").input.tobytes() == case.input.tobytes()


def test_ties_are_named_as_ties():
    case = generate("fp16", operation="multiply")
    found = explain(case.inputs, tc.multiply(*case.inputs, rounding="rna"), operation="multiply")
    assert "exact ties" in found.traits


def test_an_integer_division_gets_no_zero_divisor():
    a, b = (x.to_numpy().astype(np.int32) for x in generate("s8", operation="divide").inputs)
    golden = generate("s8", operation="divide").golden
    assert golden.tolist() == np.trunc(a / b).astype(np.int32).astype(np.int8).tolist()


def test_the_number_of_inputs_must_fit():
    with pytest.raises(tc.ArgumentError, match="fma takes three inputs"):
        generate(inputs=[F16([1]), F16([2])], operation="fma")
    with pytest.raises(tc.ArgumentError, match="add takes one type, not FP16 and FP32"):
        generate(inputs=[F16([1]), np.float32([2])], operation="add")


@pytest.mark.skipif(os.name != "posix", reason="the line is for a POSIX shell")
@pytest.mark.parametrize(
    "name",
    ["-x.bin", "a b'c\"$HOME`.bin", "two\nlines\t%s\\.bin", "\udcff.bin", "reproduced.bin", "é\n"],
)
def test_a_reproduce_line_survives_any_file_name(name):
    x = F16([0.3, 1.0625, -1.0625, 2.125, 4.25])
    x.tofile(name)
    tc.convert(x, "e4m3", rounding="rna").tofile("dump.bin")
    report = tilecast("explain", "--from", "fp16", "--to", "e4m3", "--", name, "dump.bin").out
    line = next(line for line in report.split("\n") if "reproduce " in line).split("reproduce ")[1]
    before = set(os.listdir())
    definition = 'tilecast() { "$0" -m tilecast "$@"; }'
    subprocess.run(["bash", "-c", f"{definition}; {line}", sys.executable], check=True)
    (written,) = set(os.listdir()) - before
    assert Path(written).read_bytes() == Path("dump.bin").read_bytes()
