"""Every pair of causes: together they do what independent code does, and apart they differ."""

import itertools

import numpy as np
import pytest
from support import faults
from support.causes import CAUSES
from support.edges import edge_codes

import tilecast as tc
from tilecast.golden.causes.cause import agree
from tilecast.program.elementwise import Conversion, Division
from tilecast.program.quantization import Quantization

generate = tc.golden.generate
SETTINGS = {mode: {"rounding": mode} for mode in faults.MODES}
SETTINGS |= {"saturate": {"saturate": True}, "no-saturate": {"saturate": False}}
KERNELS = {
    "fp32-fp16": ("convert", "fp32", "fp16", {}),
    "fp32-e4m3": ("convert", "fp32", "e4m3", {}),
    "fp16-e4m3": ("convert", "fp16", "e4m3", {}),
    "fp32-s8": ("convert", "fp32", "s8", {}),
    "quantize": ("quantize", "fp32", "s8", {"multiplier": 12.3456, "zero_point": -3}),
    "divide": ("divide", "fp32", None, {}),
}
# These build codes by hand, and the independent kernel gives those no further treatment.
BY_HAND = {"unchecked-exponent", "shift-wraps-32", "shift-wraps-64"}
ON_RESULTS = {"positive-zero", "flush-results", "flush-unrounded"}
SPARED = {"rne", "rhb", "rtm", "rto"}  # three modes stand for the seven


def golden(kernel, inputs, names):
    operation, _, to, options = kernel
    for name in names:
        options = options | SETTINGS.get(name, {})
    quirks = [name for name in names if name not in SETTINGS]
    return generate(None, to, inputs=inputs, operation=operation, quirks=quirks, **options).golden


def independent(kernel, inputs, names):
    (operation, source, to, options), codes = kernel, [x.codes for x in inputs]
    if operation == "quantize":
        return faults.quantize(*codes, source, to, *options.values(), set(names))
    if operation == "divide":
        return faults.divide(*codes, source, set(names))
    return faults.convert(*codes, source, to, set(names))


def case_of(kernel, size):
    operation, source, to, options = kernel
    return generate(source, to, operation=operation, shape=size, **options)


def causes_of(kernel, inputs):
    """The quirks that `generate` accepts for it, the modes and saturation."""
    found = {}
    kind = {"convert": Conversion, "quantize": Quantization, "divide": Division}[kernel[0]]
    for cause in (cause for cause in CAUSES if issubclass(kind, cause.serves)):
        try:
            golden(kernel, inputs, [cause.name])
        except tc.ArgumentError:
            continue
        found[cause.name] = cause
    return found


@pytest.mark.parametrize("name", KERNELS)
def test_two_causes_act_together_as_in_independent_code(name):
    kernel = KERNELS[name]
    inputs = list(case_of(kernel, 96 if name == "quantize" else 256).inputs)
    causes, wrong = causes_of(kernel, inputs), []
    for pair in itertools.combinations(causes, 2):
        is_unmodelled = BY_HAND & {*pair} and ON_RESULTS & {*pair}
        if not agree(*map(causes.get, pair)) or is_unmodelled or SPARED & {*pair}:
            continue
        try:
            ours = golden(kernel, inputs, pair).codes
        except tc.ArgumentError:  # a quirk that needs the other setting
            continue
        if not np.array_equal(ours, independent(kernel, inputs, pair)):
            wrong.append("+".join(pair))
    assert len(causes) > 20
    assert wrong == []


def test_an_early_zero_point_is_not_lost_under_a_rounded_product():
    options = {"format": "s8", "multiplier": 10, "zero_point": 3}
    quirks = ["product-in-fp32", "early-zero-point"]
    assert generate(inputs=[np.float32([1])], quirks=quirks, **options).golden.tolist() == [40]


CONVERSIONS = [
    ("convert", source, to, {})
    for source, destinations in {
        "fp32": ("e4m3", "e5m2", "hif8", "e2m1", "fp16", "bf16", "s8", "s32"),
        "fp64": ("fp16", "e4m3"),
        "fp16": ("e4m3", "s8"),
        "bf16": ("e5m2",),
        "s32": ("fp16", "e4m3"),
    }.items()
    for to in destinations
]


@pytest.mark.parametrize("kernel", [*CONVERSIONS, KERNELS["quantize"], KERNELS["divide"]], ids=str)
def test_the_first_1024_elements_tell_apart_any_two_causes_that_some_input_does(kernel):
    operation, source, to, options = kernel
    fmt, rng = tc.get_format(source), np.random.default_rng(0)
    wide = list(rng.integers(0, 1 << fmt.bits, (1 + (to is None), 1 << 13), fmt.code_dtype))
    if operation == "convert":
        near = rng.choice(edge_codes(fmt, tc.get_format(to)), 1 << 13)
        nudge = rng.integers(0, 1 << fmt.bits - 8, near.size) >> rng.integers(
            0, fmt.bits, near.size
        )
        nudge = nudge.astype(near.dtype)
        wide = [np.concatenate([*wide, near, near + nudge, near - nudge])]
    elif operation == "quantize":
        sums = rng.integers(-300, 300, 1 << 14) / 2 + rng.normal(size=1 << 14) ** 9 * 1e-4
        wide = [np.append(wide, np.float32(sums / options["multiplier"]).view(np.uint32))]
    ours, wide = list(case_of(kernel, 1024).inputs), [tc.from_codes(x, fmt) for x in wide]

    alike = {}
    for name in causes_of(kernel, ours):
        alike.setdefault(golden(kernel, ours, [name]).tobytes(), []).append(name)
    for names in (names for names in alike.values() if len(names) > 1):
        results = {name: golden(kernel, wide, [name]).tobytes() for name in names}
        assert [name for name in names if results[name] != results[names[0]]] == [], names
