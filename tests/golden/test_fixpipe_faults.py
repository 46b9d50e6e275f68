"""`generate` and `explain` for the fixpipe, against a requantization in NumPy."""

import numpy as np
import pytest
from support.causes import check_pasted_back
from support.command import tilecast

import tilecast as tc

SCALE, OFFSET = np.float32(0.3), -40


def word(scale=SCALE, offset=OFFSET):
    return int(np.float32(scale).view(np.uint32)) | (offset & 511) << 37 | 1 << 46


@np.errstate(all="ignore")
def kernel(acc, faults, scale=SCALE, offset=OFFSET):
    bits = np.asarray(scale, np.float32).view(np.uint32)
    bits = bits + np.uint32(0x1000 * ("rounded-scale" in faults))
    scale = (bits if "whole-scale" in faults else bits & np.uint32(0xFFFFE000)).view(np.float32)
    scale = np.float32(1) if "no-scale" in faults else scale
    acc = np.maximum(acc, 0) if "relu" in faults else acc
    offset = -offset if "negated-offset" in faults else 0 if "low-half" in faults else offset
    offset = (offset + 128) % 256 - 128 if "8-bit-offset" in faults else offset
    offset = 0 if "no-offset" in faults else offset & 255 if "unsigned-offset" in faults else offset
    t = acc.astype(np.float32) * scale
    whole = np.trunc if "rtz" in faults else np.rint
    if "offset-before-rounding" in faults:
        total = whole(t + np.float32(offset))
    elif "one-rounding" in faults:
        total = whole(acc.astype(np.float64) * scale + offset)
    else:
        reach = 128 if "clamp-before-offset" in faults else 256
        total = np.clip(whole(t), -reach, reach - 1) + offset
    total = np.where(np.isnan(t), offset, total)
    total = np.maximum(total, 0) if "relu-last" in faults else total
    low = 0 if {"other-signedness", "low-half"} & {*faults} else -128
    return (total if "wraps" in faults else total.clip(low, low + 255)).astype(int).astype(np.uint8)


@pytest.mark.parametrize(
    "planted",
    [
        "relu",
        "rtz",
        "whole-scale",
        "rounded-scale no-offset",
        "unsigned-offset",
        "other-signedness rtz",
        "offset-before-rounding",
        "wraps whole-scale",
    ],
)
def test_it_is_named_and_its_options_paste_back(planted, tmp_path):
    words = ["--from", "fp32", "--to", "s8", "--words", hex(word())]
    assert tilecast("generate", ".", *words).status == 0
    acc = np.fromfile("input.bin", np.float32)
    assert (tmp_path / "golden.bin").read_bytes() == kernel(acc, []).tobytes()
    kernel(acc, planted.split()).tofile("y.bin")
    causes = tilecast("explain", "input.bin", "y.bin", *words, "--json").json["causes"]
    assert set(planted.split()) in [set(cause["names"]) for cause in causes]
    for cause in causes:
        check_pasted_back(["explain", "input.bin", "y.bin", *words], cause, "y.bin")


@pytest.mark.parametrize(
    ("planted", "offset", "relu"),
    [
        *((name, -40, False) for name in ("negated-offset", "low-half", "no-scale")),
        *((name, -41, False) for name in ("one-rounding", "clamp-before-offset")),
        ("8-bit-offset", -140, False),
        *((name, -40, True) for name in ("relu-last", "no-relu")),
    ],
)
def test_it_is_named(planted, offset, relu):
    options = {"operation": "fixpipe", "words": word(offset=offset), "relu": relu}
    acc = tc.golden.generate("fp32", "s8", **options).input.to_numpy()
    dump = kernel(acc, [planted], offset=offset).view(np.int8)
    assert (planted,) in [x.names for x in tc.golden.explain(acc, dump, **options).causes]


def test_a_shift_that_is_not_switched_on():
    options = {"operation": "fixpipe", "words": word(0.25) | 0x13 << 32, "device": "a2"}
    acc = tc.golden.generate("s32", "s8", **options).input.to_numpy()
    dump = kernel(acc, [], 0.25).view(np.int8)
    assert [x.names for x in tc.golden.explain(acc, dump, **options).causes] == [("no-shift",)]


@pytest.mark.parametrize("planted", ["first-channel", "no-offset"])
def test_a_word_for_each_column(planted, tmp_path):
    scales, offsets = np.linspace(0.01, 0.4, 32, dtype=np.float32), np.arange(32) - 9
    np.uint64([word(x, int(y)) for x, y in zip(scales, offsets, strict=True)]).tofile("w.bin")
    words = ["--from", "s32", "--to", "s8", "--words-file", "w.bin", "--shape", "16x32"]
    assert tilecast("generate", ".", *words).status == 0
    acc = np.fromfile("input.bin", np.int32).reshape(16, 32)
    assert (tmp_path / "golden.bin").read_bytes() == kernel(acc, [], scales, offsets).tobytes()
    used = slice(1 if planted == "first-channel" else None)
    kernel(acc, [planted], scales[used], offsets[used]).tofile("y.bin")
    (cause,) = tilecast("explain", "input.bin", "y.bin", *words, "--json").json["causes"]
    assert cause["options"] == ["--quirk", planted]
    check_pasted_back(["explain", "input.bin", "y.bin", *words], cause, "y.bin")


def test_a_shift_by_one_less():
    options = {"operation": "fixpipe", "words": 4 << 32, "device": "a2"}
    case = tc.golden.generate("s32", "s16", **options)
    acc = case.input.to_numpy()
    assert np.array_equal(case.golden, (acc >> 5).clip(-32768, 32767))
    dump = (acc >> 4).clip(-32768, 32767).astype(np.int16)
    assert [x.names for x in tc.golden.explain(acc, dump, **options).causes] == [
        ("shift-one-less",)
    ]


def test_without_words_a_truncating_cast():
    words = ["--op", "fixpipe", "--from", "fp32", "--to", "bf16", "--relu"]
    tilecast("generate", ".", *words)
    acc = np.fromfile("input.bin", np.float32)
    bits = np.where(acc > 0, acc, 0).astype(np.float32).view(np.uint32) >> 16
    np.minimum(bits, 0x7F7F).astype(np.uint16).tofile("y.bin")
    causes = tilecast("explain", "input.bin", "y.bin", *words, "--json").json["causes"]
    assert [x["options"][1] for x in causes] == ["rtz", "rtm"]  # alike after ReLU
    assert "words" not in causes[0]["command"]


@pytest.mark.parametrize(
    ("source", "to", "device"),
    [
        *(("fp32", to, "950") for to in ("s8", "u8", "fp16", "bf16", "e4m3", "hif8", "fp32")),
        *(("s32", to, device) for to in ("s8", "fp16") for device in ("950", "a2")),
    ],
)
@pytest.mark.parametrize("scale", [0.375, -3.0])
def test_a_quirk_that_changes_nothing_gives_the_plain_golden(source, to, device, scale):
    """Quirks take another route, step by step. This scale has no low bits to count."""
    for switch in (False, True):
        options = {"words": word(scale, 7) | 0x13 << 32, "relu": switch, "device": device}
        options["saturate"] = switch or source == "s32"
        plain, other = (
            tc.golden.generate(source, to, quirks=quirks, **options).golden.tobytes()
            for quirks in ([], ["whole-scale"])
        )
        assert plain == other, options


def test_an_undefined_word_is_refused(tmp_path):
    outcome = tilecast("generate", tmp_path, "--from", "s32", "--to", "s8", "--words", "0x7f800000")
    assert outcome.status == 2 and "defines no result" in outcome.err
