"""`explain` against faults planted by independent code, in the inputs of `generate`."""

import itertools
import zlib
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
from support import faults
from support.causes import CAUSES, reproduced
from support.command import tilecast
from support.edges import edge_codes, valid_codes

import tilecast as tc
from tilecast.program.elementwise import Conversion, Division
from tilecast.program.fixpipe import Fixpipe
from tilecast.program.quantization import Quantization
from tilecast.program.sums import Sum


class Kernel(NamedTuple):
    source: str
    to: str | None  # None for a division
    k: float | None = None
    z: int = 0
    saturate: bool = False
    shape: tuple = (32, 32)

    def __str__(self):
        scaling = f"*{self.k}{self.z:+}" if self.k else ""
        return f"{self.source}{scaling}-{self.to or 'divide'}{'-sat' * self.saturate}"

    @property
    def options(self):
        if self.k:
            return {"multiplier": self.k, "zero_point": self.z}
        return {"saturate": self.saturate} if self.to else {"operation": "divide"}

    @property
    def words(self):
        words = ["--from", self.source, "--shape", "x".join(map(str, self.shape))]
        words += ["--to", self.to] * bool(self.to) + ["--saturate"] * self.saturate
        return words + ["--multiplier", self.k, "--zero-point", self.z] * bool(self.k)

    @property
    def format(self):
        return tc.get_format(self.to or self.source)

    def case(self, seed):
        return tc.golden.generate(self.source, self.to, shape=self.shape, seed=seed, **self.options)

    def codes(self, inputs, planted=()):
        planted = frozenset(planted)
        if self.k:
            return faults.quantize(*inputs, self.source, self.to, self.k, self.z, planted)
        if self.to:
            return faults.convert(*inputs, self.source, self.to, planted, self.saturate)
        return faults.divide(*inputs, self.source, planted)

    def dump(self, case, planted=()):
        codes = self.codes([x.codes for x in case.inputs], planted)
        return faults.stored(codes, self.format.bits, frozenset(planted))

    def explain(self, case, dump):
        divisor = case.inputs[1] if self.to is None else None
        return tc.golden.explain(case.input, dump, format=self.to, divisor=divisor, **self.options)


BF16, HALF, HIF8 = Kernel("fp32", "bf16"), Kernel("fp32", "fp16"), Kernel("fp32", "hif8")
E4M3, E5M2, E2M1 = Kernel("fp32", "e4m3"), Kernel("fp16", "e5m2"), Kernel("bf16", "e2m1")
TIES, FINE = Kernel("fp32", "s8", 0.25, -3), Kernel("fp32", "s8", 12.3456, -3)
DIVISION, HALF_DIVISION = Kernel("fp32", None), Kernel("fp16", None)
OTHER_MODES = "rna rhb rtz rtm rtp rto"
FLUSHES = "flush-inputs flush-results flush-unrounded"

# A "+" joins faults that are planted together.
PLAN = {
    BF16: f"{OTHER_MODES} {FLUSHES} saturate saturate-keep-nan saturate-finite positive-zero "
    "via-fp16 via-fp16-rtz unchecked-nan rtz+unchecked-nan rna+unchecked-nan nan=ones nan=signed "
    "rtz+flush-inputs rna+saturate rtz+layout-nz layout-dn layout-zn layout-zz row-stride "
    "rna+saturate-finite+flush-inputs rna+nan=ones",
    HALF: f"{OTHER_MODES} flush-results flush-unrounded saturate via-bf16 via-bf16-rtz "
    "rtp+flush-inputs flush-results+positive-zero rtm+layout-dn lost-carry masked-carry "
    "rna+lost-carry ties-to-zero ties-down ties-to-odd away-from-zero shift-wraps-32",
    HIF8: f"{OTHER_MODES} flush-results saturate via-fp16 via-bf16 rna+saturate rna+via-fp16 "
    "rna+via-fp16-alike rna+via-bf16-alike",
    HIF8._replace(shape=(24, 40)): "layout-nz layout-nz-16 layout-zn layout-zz layout-nzt "
    "layout-dn row-stride rna+row-stride",
    E4M3: f"{OTHER_MODES} flush-results saturate via-fp16 via-bf16 via-fp16-rtz nan=signed "
    "via-fp16+saturate saturate+flush-results unchecked-exponent shift-wraps-64 bias-one-more "
    "bias-one-less via-whole via-whole-odd",
    Kernel("e5m2", "fp32"): "specials-as-numbers",
    Kernel("s16", "s8", saturate=True): "clamp-to-ones unsigned-clamp",
    E4M3._replace(saturate=True): "no-saturate no-saturate+rna",
    E5M2: f"{OTHER_MODES} {FLUSHES} saturate via-bf16 saturate+rtz",
    E2M1._replace(shape=(31, 33)): f"{OTHER_MODES} flush-results positive-zero swapped-nibbles "
    "packing-rows packing-unpacked packing-rows+swapped-nibbles rna+swapped-nibbles "
    "layout-nz+swapped-nibbles rtz+packing-unpacked",
    Kernel("fp64", "fp16"): "rna rtz via-fp32 via-fp32-rtz rna+via-fp32-alike via-fp32+saturate",
    Kernel("fp16", "bf16"): "rna rtz flush-inputs",
    Kernel("fp64", "fp32"): "rna rto flush-results saturate",
    Kernel("s32", "bf16"): "rna rhb rtz via-fp32 via-fp16",
    Kernel("fp32", "s8"): "rne rna rhb rtm rtp rto saturate profile-ascend via-fp16 rne+saturate "
    "rne+via-fp16 add-half-truncate add-half-floor add-signed-half add-signed-half-floor "
    "sign-magnitude via-s32 via-s32-clamped via-s64-clamped",
    Kernel("fp16", "s4"): "rne saturate swapped-nibbles rne+swapped-nibbles offset-binary",
    Kernel("fp32", "s32"): "rne rtm saturate magic-number via-s64",
    TIES: f"{OTHER_MODES} no-saturate divide inverted-multiplier late-zero-point via-fp16 "
    "unsigned-offset unsigned-offset-9 unsigned-result offset-128 no-zero-point rtp+flush-inputs "
    "negated-zero-point rna+no-saturate narrow-range clamp-before-zero-point",
    FINE: "fp19-multiplier via-fp32 via-fp16 via-bf16 product-in-fp32 product-in-fp16 "
    "product-in-bf16 inputs-in-fp16 inputs-in-bf16 all-in-fp16 divide divide-by-reciprocal "
    "fp19-multiplier+rtz fp19-multiplier+via-fp16 fp19-multiplier+layout-zn "
    "bf16-multiplier early-zero-point",
    Kernel("fp16", "u8", 0.37, 200): "fp19-multiplier fp19-multiplier-rne unsigned-offset rtz",
    DIVISION: f"{OTHER_MODES} {FLUSHES} flush-subnormals times-reciprocal swapped-operands "
    "times-estimate all-in-fp16 inputs-in-fp16 via-fp16 rtz+flush-subnormals",
    HALF_DIVISION: "rna rtz rtp flush-subnormals times-reciprocal saturate-result nan=ones "
    "layout-nz",
    Kernel("bf16", None): "rna rtm flush-inputs times-reciprocal",
}
PLANTED = [(kernel, names) for kernel, plan in PLAN.items() for names in plan.split()]
# The causes of products and of blocks are planted in the files named after them.
OF_ELEMENTS = [
    cause
    for cause in CAUSES
    if any(
        issubclass(kind, cause.serves)
        for kind in (Conversion, Division, Quantization, Fixpipe, Sum)
    )
]
# Their own tests follow, or are in test_explain.py.
TESTED_APART = {"hybrid", "div-ftz-true", "div-ftz-false", "ieee", "keep-subnormals"}
TESTED_APART |= {"profile-pto", "profile-ocp", "via-fp64", "hif8-long-fractions"}
TESTED_APART |= {"unfused", "nan-ignore", "nan-propagate"}  # in test_arithmetic_cases.py
TESTED_APART |= {"root-first", "root-last"}  # in test_rules.py
TESTED_APART |= {"staged", "no-staged", "ftz", "no-ftz"}  # in test_device_option.py
TESTED_APART |= {
    "estimate",
    "no-estimate",
    "high-precision",
    "no-high-precision",
}  # in tests/ascend
# In test_fixpipe_faults.py:
TESTED_APART |= {"relu", "no-relu", "relu-last", "other-signedness", "low-half", "wraps"}
TESTED_APART |= {"no-offset", "negated-offset", "8-bit-offset", "no-shift", "shift-one-less"}
TESTED_APART |= {"no-scale", "rounded-scale", "whole-scale", "one-rounding"}
TESTED_APART |= {"offset-before-rounding", "clamp-before-offset"}
# In test_sum_faults.py:
TESTED_APART |= {
    cause.name for cause in OF_ELEMENTS if cause.replaces in ("order", "accumulator", "tail")
}
TESTED_APART |= {cause.name for cause in CAUSES if cause.name.startswith(("to-", "from-"))}


def seed_of(*parts):
    return zlib.crc32(repr(parts).encode())


def test_the_plan_covers_every_cause():
    planted = {name for _, names in PLANTED for name in names.split("+")}
    assert len(PLANTED) >= 200
    assert {cause.name for cause in OF_ELEMENTS} - planted == TESTED_APART


@pytest.mark.parametrize("kernel", PLAN, ids=str)
def test_a_sound_kernel_matches_its_golden(kernel):
    case = kernel.case(1)
    assert kernel.dump(case) == case.golden.tobytes()


@pytest.mark.parametrize(("kernel", "names"), PLANTED, ids=str)
@pytest.mark.sweep(every=5)
def test_explain_names_the_planted_fault_and_its_command_reproduces_it(kernel, names, tmp_path):
    planted = names.split("+")
    case = kernel.case(seed_of(kernel, names))
    dump = kernel.dump(case, planted)
    assert dump != case.golden.tobytes(), "the inputs do not expose the fault"
    (tmp_path / "dump.bin").write_bytes(dump)
    inputs = case.save(".")[:-1]

    outcome = tilecast("explain", *inputs, "dump.bin", *kernel.words, "--json")
    assert outcome.status == 1, outcome.err
    ones = f"nan={(1 << kernel.format.bits - 1) - 1:#x}"
    wanted = {ones if name == "nan=ones" else name for name in planted}
    causes = outcome.json["causes"]
    assert wanted in [set(cause["names"]) for cause in causes]

    for cause in causes:
        assert not cause["caveats"]
        assert reproduced(cause) == dump


def _corrupt(codes, how, rng, bits):
    flat = codes.ravel().copy()
    noise = rng.integers(1, 1 << bits, flat.size).astype(flat.dtype)
    count = {"all": flat.size, "one": 1, "few": 5}.get(how, 50)
    at = rng.choice(flat.size, count, replace=False)
    if how == "shuffled":
        flat[at] = np.roll(flat[at], 1)
    else:
        flat[at] ^= 1 if how == "last-bit" else noise[at]
    return flat.reshape(codes.shape)


@pytest.mark.parametrize("how", ["one", "few", "last-bit", "shuffled", "all"])
@pytest.mark.parametrize(
    "kernel", [BF16, HIF8, E2M1, Kernel("fp32", "s8"), TIES, HALF_DIVISION], ids=str
)
@pytest.mark.sweep(every=3)
def test_explain_claims_no_cause_for_random_corruption(kernel, how):
    rng = np.random.default_rng(seed_of(kernel, how))
    case = kernel.case(seed_of(how))
    codes = _corrupt(case.golden.codes, how, rng, kernel.format.bits)
    explanation = kernel.explain(case, faults.stored(codes, kernel.format.bits, frozenset()))
    assert not explanation.matches
    assert explanation.causes == ()
    assert explanation.nearest is None
    assert "No known cause" in str(explanation)


@cache
def _wide_search(kernel):
    """Inputs that owe nothing to `generate`, and are far more."""
    rng, source = np.random.default_rng(0), tc.get_format(kernel.source)
    drawn = rng.integers(0, 1 << source.bits, (2, 1 << 14), source.code_dtype)
    if kernel.to is None:
        return list(drawn)
    if kernel.k:
        near = (rng.integers(-600, 600, 1500) / 2 / kernel.k).astype(faults.DTYPES[kernel.source])
        steps = rng.integers(0, 3, near.size, source.code_dtype)
        return [np.concatenate([near.view(source.code_dtype) + steps - 1, drawn[0, :500]])]
    if source.bits <= 16:
        return [valid_codes(source)[:: 1 + 2 * (source.bits == 16)]]
    return [np.concatenate([edge_codes(source, kernel.format), drawn[0, :2000]])]


FLOATS = ("fp32", "fp16", "bf16", "e4m3", "e5m2", "hif8", "e3m2", "e2m1")
CONVERSIONS = [
    Kernel(source, to)
    for source, to in itertools.product(
        ("fp64", "fp32", "fp16", "bf16", "hif8", "s32", "s16"),
        (*FLOATS, "s32", "s16", "s8", "u8", "s4"),
    )
    if source != to and not (faults.is_integer(source) and faults.is_integer(to))
]
OTHERS = [kernel for kernel in PLAN if kernel.k or kernel.to is None]


def _numeric_faults(kernel):
    if kernel in OTHERS:
        alike = [other for other in OTHERS if bool(other.k) == bool(kernel.k)]
        names = {name for other in alike for name in PLAN[other].split()}
        return sorted(name for name in names if "layout" not in name)
    names = [*faults.MODES, "saturate", *(f"via-{hop}" for hop in faults.HOPS), "via-fp16-rtz"]
    names += ["flush-inputs", "rtp+flush-inputs"] * (not faults.is_integer(kernel.source))
    of_floats = "flush-results flush-unrounded positive-zero saturate-finite"
    return names + ([] if faults.is_integer(kernel.to) else of_floats.split())


@pytest.mark.parametrize("kernel", CONVERSIONS + OTHERS, ids=str)
@pytest.mark.sweep(every=3)
def test_the_first_1024_elements_expose_every_fault_that_any_input_does(kernel):
    case = kernel.case(seed_of(kernel))
    ours = [x.codes.ravel() for x in case.inputs]
    assert np.array_equal(kernel.codes(ours), case.golden.codes.ravel())

    def shows(inputs, names):
        *context, _ = planted = names.split("+")
        return not np.array_equal(kernel.codes(inputs, planted), kernel.codes(inputs, context))

    hidden = [names for names in _numeric_faults(kernel) if not shows(ours, names)]
    assert [names for names in hidden if shows(_wide_search(kernel), names)] == []
