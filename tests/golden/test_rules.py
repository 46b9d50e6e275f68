"""Rules region by region: their spelling, the idioms of the field, and a real simulator's dumps."""

import json

import numpy as np
import pytest
from support import faults
from support.command import tilecast
from support.shared import VECTORS

import tilecast as tc

explain, generate = tc.golden.explain, tc.golden.generate
NAN, INF = np.nan, np.inf
X = np.float32([NAN, INF, -INF, -0.0, 1.0625, -1.0625, 1.99, 500, -500, 0.003, -3])
RIGHT = [0x7F, 0x7F, 0x7F, 0x80, 0x38, 0xB8, 0x40, 0x7F, 0x7F, 0x02, 0xC4]  # in E4M3


def reproduces(finding, inputs, dump, words):
    files = [f"x{number}.bin" for number in range(len(inputs))]
    for path, x in zip(files, inputs, strict=True):
        x.tofile(path)
    given = [word for path in files for word in ("--input", path)]
    outcome = tilecast("generate", "again", *given, *words.split(), *finding.options)
    assert outcome.status == 0, outcome.err
    with open("again/golden.bin", "rb") as golden:
        return golden.read() == dump


@pytest.mark.parametrize(
    ("rules", "changed"),
    [
        ("nan-input=0x3c", {0: 0x3C}),
        ("negative,infinite-input=largest", {2: 0xFE}),
        ("overflow=saturate", {7: 0x7E, 8: 0xFE}),
        ("out-of-range=plus-minus:0x77", {1: 0x77, 2: 0xF7, 7: 0x77, 8: 0xF7}),
        ("zero-input=abs", {3: 0}),
        ("ties=rna", {4: 0x39, 5: 0xB9}),
        ("ties=up:1", {4: 0x39, 5: 0xB7}),
        ("ties=away:-2", {4: 0x36, 5: 0xB6}),
        ("carry=add:-8", {6: 0x38}),
        ("tiny=rtz", {9: 0x01}),
        ("subnormal-result=zero", {9: 0}),
        ("negative,rest=clear:0x84", {10: 0x40}),
        ("exact=set:0x01", {10: 0xC5}),
        ("ordinary,not-ties=flip:0x80", {6: 0xC0, 10: 0x44}),
        ("in-range,exponent-from:1=negate", {10: 0x44}),
        ("all=limit:0x3c", {6: 0x3C, 10: 0xBC}),
        ("nan=signed", {2: 0xFF, 8: 0xFF}),
        ("negative=keep ties=0x11", {4: 0x11}),
        ("ties=0x11 negative=keep", {4: 0x11, 5: 0x11}),
        ("ties=add:1 ties=rna", {4: 0x3A, 5: 0xBA}),
    ],
)
def test_what_a_rule_does(rules, changed):
    golden = generate(inputs=[X], format="e4m3", quirks=rules.split()).golden
    assert golden.codes.tolist() == [changed.get(at, code) for at, code in enumerate(RIGHT)]


@pytest.mark.parametrize(
    ("quirks", "message"),
    [
        ("tie=rna", "'tie' is not a region; there are all, negative"),
        ("=rna", "'' is not a region"),
        ("exponent-from:x=zero", "is not a region"),
        ("ties=", "is not an action"),
        ("ties=up", "is not an action"),
        ("ties=up:one", "whole number of steps"),
        ("ties=0x100", "from 0x0 to 0xff"),
        ("ties=payload", "payload does not apply; here there are keep, CODE"),
        ("ties=via-s32", "does not apply"),
        ("lost-carry masked-carry", "exclude each other"),
    ],
)
def test_a_bad_rule(quirks, message):
    with pytest.raises(tc.ArgumentError, match=message):
        generate("fp32", "e4m3", quirks=quirks.split())


def test_the_report_has_a_line_for_each_rule():
    x = generate("fp32", "e4m3").input
    values = x.to_numpy()
    dump = faults.convert(x.codes, "fp32", "e4m3", {"rtz"})
    dump[np.isnan(values)], dump[values == 0] = 0x3C, 0
    explanation = explain(x, dump, format="e4m3")
    (cause,) = explanation.causes
    assert cause.rules == (
        "it truncates toward zero",
        f"NaN inputs give 0x3c = 1.5 ({np.isnan(values).sum()} elements)",
        "zero inputs give 0x00 = 0 (6 elements)",
    )
    assert "3 rules match every element:\n  - it truncates" in str(explanation)
    assert reproduces(cause, [x], dump.tobytes(), "--from fp32 --to e4m3")

    dump[20, 5] ^= 0x14
    explanation = explain(x, dump, format="e4m3")
    assert explanation.causes == ()
    assert "nan-input=0x3c" in explanation.nearest.options
    assert explanation.to_dict()["remaining"] in (1, 2)


def test_one_odd_code_for_one_special_value_is_not_called_proved():
    case = generate("fp32", "fp16")
    dump = np.where(case.input.to_numpy() == INF, 0x1234, case.golden.codes)
    assert explain(case.input, dump, format="fp16").causes  # it has three, for this reason
    explanation = explain(case.input[:8], dump[:8], format="fp16")
    assert explanation.causes == ()
    assert explanation.nearest.options == ("--quirk", "positive,infinite-input=0x1234")
    assert "may be chance" in str(explanation)


def test_rules_hold_beyond_the_sample():
    x = np.random.default_rng(0).normal(size=1 << 15).astype(np.float32)
    x[[9001, 20002, 30003]] = NAN
    dump = faults.convert(x.view(np.uint32), "fp32", "bf16") + (x < 0)
    dump[np.isnan(x)] = 0x1234
    (cause,) = explain(x, dump, format="bf16").causes
    assert set(cause.names) == {"negative=up:-1", "nan-input=0x1234"}


def test_rules_in_another_layout():
    x = generate("fp32", "fp16").input
    codes = faults.convert(x.codes, "fp32", "fp16")
    codes[np.isinf(x.to_numpy())] = 0
    dump = faults.stored(codes, 16, {"layout-nz"})
    assert explain(x, dump, format="fp16").causes[0].names == ("infinite-input=0x0000", "layout-nz")


@pytest.mark.parametrize(
    ("x", "dump", "options", "says"),
    [
        (np.float32([0.124992706]), np.float16([0.0625]), {}, "the carry is lost"),
        (np.int16([-39, 300]), np.int8([-1, -1]), {"saturate": True}, "a wrong clamp"),
        (np.float32([-8, -1, 0, 7]), b"\x70\xf8", {"format": "s4"}, "value + 8"),
        (
            np.int64([2**53 + 2**29 + 1, 2**30 - 1, 2**24 + 3, 2**30 + 65]),
            np.float32([2**53, 2**30, 2**24 + 4, 2**30 + 128]),
            {},
            "a hop through FP64",
        ),
        (tc.from_codes([0x09, 0x1F], "hif8"), np.float32([1 + 1 / 32, 3.875]), {}, "5 and 4"),
        (np.float32([1.04, 3.85, 0.9]), b"\x09\x1f\x08", {"format": "hif8"}, "5 and 4"),
    ],
)
def test_idioms_from_the_field(x, dump, options, says):
    assert says in explain(x, dump, **options).causes[0].text


@pytest.mark.parametrize(
    ("name", "kernel"),
    [("root-first", lambda x: 1 / np.sqrt(x)), ("root-last", lambda x: np.sqrt(1 / x))],
)
def test_rsqrt_in_two_steps(name, kernel):
    x = np.linspace(1, 4, 200, dtype=np.float32)
    assert explain(x, kernel(x), operation="rsqrt").causes[0].names == (name,)


def test_a_division_within_the_documented_bound():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 4096)).astype(np.float32)
    dump = (a / b).view(np.int32) + rng.choice([0, 1, -1], a.size, p=[0.94, 0.03, 0.03])
    dump = dump.astype(np.uint32)

    def causes(**options):
        return explain(a, dump, divisor=b, format="fp32", **options).causes

    (cause,) = causes(algo="intrinsic")
    assert "off by at most 1 ulp, which is within the device's documented bound" in cause.text
    assert causes() == causes(algo="PRECISION_0ULP_FTZ_TRUE") == ()
    dump[7] += 3
    assert causes(algo="intrinsic") == ()


def test_a_period_of_the_inputs_is_no_pattern_of_the_dump():
    x = np.tile(np.float32([1.5, NAN, 2.5]), 100)
    noise = np.random.default_rng(0).integers(0, 0x7F00, x.size, np.uint16)
    dump = np.where(np.isnan(x), noise, faults.convert(x.view(np.uint32), "fp32", "bf16"))
    assert explain(x, dump, format="bf16").traits == ("from NaN inputs",)


def _simulator_cases():
    path = VECTORS / "faulty-dumps.npz"
    if not path.exists():
        return []
    with np.load(path) as held:
        cases = json.loads(held["meta"].tobytes()).items()
        return [pytest.param(held[f"{n}:input"], held[f"{n}:dump"], o, id=n) for n, o in cases]


@pytest.mark.parametrize(("x", "dump", "options"), _simulator_cases())
def test_the_dumps_of_a_real_simulator(x, dump, options):
    cause = explain(x, dump, **options).causes[0]
    assert len(cause.names) <= 4 and not cause.caveats
    words = "--from {source} --to {format} --rounding {rounding} --profile {profile}"
    words = words.format(**options) + " --saturate" * options["saturate"]
    stored = faults.stored(dump, tc.get_format(options["format"]).bits, set())
    assert reproduces(cause, [x], stored, words)
