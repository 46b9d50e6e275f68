"""The table of B.FPATR in PTO v0.58.3, with values worked out from its rules."""

import numpy as np
import pytest

import tilecast as tc
from tilecast import pto

HALF = 0x3F000000
TYPES = {"FP32": np.float32, "S32": np.int32, "U32": np.uint32}
# In last places above an even value, and what the two nearest modes in the table make of them.
STEPS = np.array([0.5, 1.5, 0.25, 0.75, -0.5])
EVEN, UP = [0, 2, 0, 1, 0], [1, 2, 0, 1, 0]
# The scalar and vector codes, source and destination; a value and the last place there; the
# rounding, whether it is fixed, and the offset's bits.
SCALING = {
    "REQ8": (3, 2, "S32", "S8", 2, 1, EVEN, False, 9),
    "DEQF16": (5, 4, "S32", "FP16", 4096, 4, EVEN, False, 0),
    "REQ4": (17, 18, "S32", "S4X2", 2, 1, EVEN, False, 5),
    "DEQS16": (19, 20, "S32", "S16", 2, 1, EVEN, False, 17),
    "QF322B8_PRE": (24, 23, "FP32", "S8", 2, 1, EVEN, False, 9),
    "QF322HIF8_PRE": (25, 28, "FP32", "HiF8", 8, 1, UP, True, 0),
    "QF322FP8_PRE": (26, 37, "FP32", "E4M3", 8, 1, EVEN, True, 0),
    "QF322F32_PRE": (27, 38, "FP32", "FP32", 8, 1, abs(STEPS), False, 0),
    "QF322F16_PRE": (32, 33, "FP32", "FP16", 1024, 1, EVEN, True, 0),
    "QF322BF16_PRE": (34, 36, "FP32", "BF16", 128, 1, EVEN, True, 0),
    "QS322BF16_PRE": (35, 39, "S32", "BF16", 512, 4, EVEN, False, 0),
}
# A product beyond the offset's range is clamped to it first: an offset, and the result.
OFFSETS = {5: (-10, 15 - 10), 9: (-200, 255 - 200), 17: (-60000, 65535 - 60000)}


def run(acc, source, name, code, word=None, **options):
    """By name and by code, in the kernel and in the exact model."""
    acc = tc.asarray(np.array(acc).astype(TYPES[source]))
    words = [word] * acc.size if name.startswith("V") else word
    result = pto.postprocess(acc, name, quant_word=words, **options)
    exact = [
        tc.exact.postprocess(x, source, code, quant_word=word or 0, **options).code
        for x in acc.codes
    ]
    assert exact == result.codes.tolist()
    return result


def accepts(*arguments, **options):
    try:
        run(*arguments, **options)
    except pto.TileLegality:
        return False
    return True


def check_what_it_takes(sources, name, code, word, fixed):
    assert [x for x in TYPES if accepts([1, 2], x, name, code, word)] == sources, name
    assert accepts([1, 2], sources[0], name, code, word, rounding="rtp") != fixed, name
    (mode,) = (mode for mode in pto.PREQUANT_MODES if mode.code == code)
    assert (mode.name, mode.per_column) == (name, name.startswith("V"))
    return mode


def test_each_scaling_mode():
    for name, (*codes, source, fmt, base, place, steps, fixed, bits) in SCALING.items():
        for mode in zip((name, f"V{name}"), codes, strict=True):
            acc = np.copysign(base + abs(STEPS) * place, STEPS) * 4
            result = run(acc, source, *mode, 0x3E800000)
            assert result.format.name == fmt
            assert result.tolist() == list(np.copysign(base + np.array(steps) * place, STEPS))
            check_what_it_takes([source], *mode, HALF, fixed)
            assert not accepts([1], source, *mode, HALF | 1 << 37 + bits)
            if bits:
                offset, expected = OFFSETS[bits]
                word = HALF | offset % (1 << bits) << 37
                assert run([1 << 20], source, *mode, word).tolist() == [expected]


def test_the_modes_without_a_scale():
    for name, code, fmt, base in (("F322F16", 1, "FP16", 1024), ("F322BF16", 16, "BF16", 128)):
        result = run(np.copysign(base + abs(STEPS), STEPS), "FP32", name, code)
        assert result.format.name == fmt
        assert result.tolist() == [base, base + 2, base, base + 1, -base]
        assert check_what_it_takes(["FP32"], name, code, None, True).offset_bits == 0
    for source in TYPES:
        assert run([2**30 + 128], source, "NoQuant", 0).tolist() == [2**30 + 128]
    # No result shows these fields, but users read them.
    plain = check_what_it_takes(list(TYPES), "NoQuant", 0, None, True)
    assert (plain.fixed_rounding, plain.offset_bits) == (tc.Rounding.RNE, 0)
    for mode in (("SHIFTS322S16", 13), ("VSHIFTS322S16", 12)):
        result = run([-1001, 1001, 1 << 30], "S32", *mode, 3 << 32)
        assert (result.format.name, result.tolist()) == ("S16", [-63, 62, 32767])
        shift = check_what_it_takes(["S32"], *mode, 3 << 32, True)
        assert (shift.fixed_rounding, shift.offset_bits) == (tc.Rounding.RTM, 0)
    assert len(pto.PREQUANT_MODES) == 2 * len(SCALING) + 5


@pytest.mark.parametrize(
    ("code", "name", "slope", "expected"),
    [(0, "none", 0, -8), (1, "relu", 0, 0), (2, "leaky", 0.5, -4), (3, "prelu", 0.25, -2)],
)
def test_each_relu_mode(code, name, slope, expected):
    for relu in (code, name):
        word = pto.relu_word(slope)
        assert run([-8], "FP32", "F322F16", 1, relu=relu, relu_word=word).tolist() == [expected]
