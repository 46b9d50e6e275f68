"""Faults in parameters per channel, and misplaced data beside a known operation."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from support import misplacing
from support.causes import reproduced
from support.command import tilecast

import tilecast as tc

SEEDED = np.random.default_rng(0)
# So few bits that the product and the sum are exact in FP64.
MULTIPLIERS = np.float32(SEEDED.integers(20, 200, 24) / 8)
ZERO_POINTS = np.int8(SEEDED.integers(-9, 9, 24))


def quantized(x, multiplier, zero_point, rounding=np.rint):
    return np.int8(np.clip(rounding(np.float64(x) * multiplier + zero_point), -128, 127))


def inputs(*shape):
    return np.float16(np.random.default_rng(1).normal(size=shape))


def explained(x, dump, **options):
    return tc.golden.explain(x, dump, multiplier=MULTIPLIERS, zero_point=ZERO_POINTS, **options)


@pytest.mark.parametrize(
    ("name", "shape", "multiplier", "zero_point"),
    [
        ("first-channel", (24, 24), MULTIPLIERS[0], ZERO_POINTS[0]),
        ("first-multiplier", (24, 24), MULTIPLIERS[0], ZERO_POINTS),
        ("first-zero-point", (24, 24), MULTIPLIERS, ZERO_POINTS[0]),
        ("wrong-axis", (24, 24), MULTIPLIERS[:, None], ZERO_POINTS[:, None]),
        ("wrong-axis", (10, 24), MULTIPLIERS[:10, None], ZERO_POINTS[:10, None]),
        ("zero-point-wrong-axis", (24, 24), MULTIPLIERS, ZERO_POINTS[:, None]),
        ("wrong-axis-0", (3, 5, 24), MULTIPLIERS[:3, None, None], ZERO_POINTS[:3, None, None]),
    ],
)
def test_each_cause_is_named_and_its_quirk_gives_the_dump(name, shape, multiplier, zero_point):
    x = inputs(*shape)
    dump = quantized(x, multiplier, zero_point)
    cause = explained(x, dump).causes[0]
    assert (cause.names, cause.options) == ((name,), ("--quirk", name))
    given = {"multiplier": MULTIPLIERS, "zero_point": ZERO_POINTS, "quirks": [name]}
    case = pickle.loads(pickle.dumps(tc.golden.generate(inputs=[x], format="s8", **given)))
    tc.testing.assert_matches(dump, case.golden)


def test_beside_another_cause_and_in_a_valid_region():
    x = inputs(24, 24)
    dump = quantized(x, MULTIPLIERS[:, None], ZERO_POINTS[:, None], np.floor)
    assert set(explained(x, dump).causes[0].names) == {"wrong-axis", "rtm"}
    dump[:, 10:] = 0
    assert set(explained(x, dump, valid=(24, 10)).causes[0].names) == {"wrong-axis", "rtm"}


def test_the_printed_command_writes_the_dump_again():
    x = inputs(24, 24)
    np.save("x.npy", x)
    np.save("m.npy", MULTIPLIERS)
    quantized(x, MULTIPLIERS, 0).tofile("output.bin")
    words = ["x.npy", "output.bin", "--to", "s8", "--multiplier-file", "m.npy", "--axis", "0"]
    (cause, *_) = tilecast("explain", *words, "--json").json["causes"]
    assert cause["names"] == ["wrong-axis"]
    assert reproduced(cause) == Path("output.bin").read_bytes()


def test_a_quirk_of_channels_leaves_the_generated_inputs_alone():
    options = {"multiplier": MULTIPLIERS, "shape": (24, 24)}
    right = tc.golden.generate("fp16", "s8", **options)
    wrong = tc.golden.generate("fp16", "s8", **options, quirks=["first-channel"])
    assert tc.golden.verify(wrong.input.codes.copy(), right.input.codes)
    assert not tc.golden.verify(wrong.golden, right.golden)
    with pytest.raises(tc.ArgumentError, match="no quirk 'first-channel'"):
        tc.golden.generate("fp16", "s8", multiplier=2, quirks=["first-channel"])


def test_explain_traces_what_no_cause_gives():
    x = np.float32(np.random.default_rng(2).normal(size=(64, 96)))
    dump = np.float16(x)
    dump[16:32, 32:64] = dump[:16, 32:64]
    explanation = tc.golden.explain(x, dump)
    (cause,) = explanation.causes
    assert cause.names == ("repeat",) and cause.moves[0].where == "in [16:32, 32:64]"
    assert "a stale or repeated copy of golden[0:16, 32:64]" in str(explanation)
    truncated = tc.convert(x, "fp16", rounding="rtz").codes.view(np.float16)
    (cause,) = tc.golden.explain(x, misplacing.late(truncated, 8).reshape(x.shape)).causes
    assert cause.names[:2] == ("rtz", "shift") and "shifted 8 elements" in cause.text
    assert cause.options == ("--rounding", "rtz")
