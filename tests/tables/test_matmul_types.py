"""The type tables of aclnnQuantMatmulV5, written out again, against what `quant_matmul` takes."""

import itertools

import numpy as np
import pytest

import tilecast as tc

FP8 = "E4M3*E4M3 E4M3*E5M2 E5M2*E4M3 E5M2*E5M2"
BYTES, INTEGERS, FLOATS = f"{FP8} HiF8*HiF8", "S8*S8 S4X2*S4X2", "FP16 BF16 FP32"
# Devices, operands, results, scales, biases, and whether x1 has a scale.
TABLES = {
    "whole": [
        ("a2 950", INTEGERS, "S8 FP16", "U64", "none S32", "no"),
        ("950", INTEGERS, "BF16", "U64", "none S32", "no"),
        ("a2 950", INTEGERS, "S32", "FP32 BF16", "none S32", "no"),
        ("a2 950", INTEGERS, "BF16", "FP32 BF16", "none S32 BF16 FP32", "no yes"),
        ("a2 950", INTEGERS, "FP16", "FP32", "none S32 FP16 FP32", "yes"),
        ("950", BYTES, FLOATS, "U64", "none FP32", "no"),
        ("950", BYTES, FLOATS, "FP32", "none FP32", "yes"),
    ],
    "blocks": [
        ("a2 950", "S8*S8", "BF16", "FP32", "none FP32", "yes"),
        ("950", BYTES, FLOATS, "FP32", "none", "yes"),
    ],
    "mx": [
        ("950", f"{FP8} E2M1X2*E2M1X2", FLOATS, "E8M0", "none FP32", "yes"),
        ("950", "E4M3*E2M1X2", "FP16", "E8M0", "none FP16", "yes"),
        ("950", "E4M3*E2M1X2", "BF16", "E8M0", "none BF16", "yes"),
    ],
    "offset": [
        ("a2 950", "S4X2*S4X2", "BF16", "FP32", "none", "yes"),
        ("950", "S4X2*S4X2", "FP16", "FP32", "none", "yes"),
    ],
    "y_scale": [
        ("950", "E4M3*E2M1X2", "FP16", "FP16", "none", "no"),
        ("950", "E4M3*E2M1X2", "BF16", "BF16", "none", "no"),
    ],
}
PAIRS = f"{BYTES} {INTEGERS} E2M1X2*E2M1X2 E4M3*E2M1X2 E2M1X2*E4M3 E4M3*HiF8 S8*S4X2"
CHOICES = (
    "a2 950",
    PAIRS,
    f"S8 S32 {FLOATS}",
    f"U64 E8M0 {FLOATS}",
    f"none S32 {FLOATS}",
    "no yes",
)
ONE_AS_WORD = 0x40003F800000
ONES = {
    name: tc.convert(np.full(2, ONE_AS_WORD if name == "U64" else 1), name)
    for name in f"U64 E8M0 S32 S8 S4X2 E4M3 E5M2 HiF8 E2M1X2 {FLOATS}".split()
}


def result(kind, device, pair, fmt, scale, bias, has_x1_scale):
    def scales(name):
        return ONES[name].reshape(1, 1, 2) if kind == "mx" else ONES[name][:1].reshape(shape)

    shape = (1,) if kind == "whole" else (1, 1)
    options = {
        "blocks": {"group_size": (1, 128, 128)},
        "offset": {"offset": [[0]]},
        "y_scale": {"y_scale": [ONE_AS_WORD]},
    }.get(kind, {})
    if has_x1_scale == "yes":
        options["pertoken_scale"] = scales("E8M0" if kind == "mx" else "FP32")
    x1, x2 = (ONES[name][:1].reshape(1, 1) for name in pair.split("*"))
    start = None if bias == "none" else ONES[bias][:1]
    try:
        y = tc.ascend.quant_matmul(x1, x2, scales(scale), fmt, bias=start, device=device, **options)
    except tc.ascend.StatusError:
        return None
    return y.item()


@pytest.mark.parametrize("kind", TABLES)
def test_each_row_works_and_its_neighbours_are_refused(kind, monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
    rows = [[column.split() for column in row] for row in TABLES[kind]]
    offered = {key for row in rows for key in itertools.product(*row)}
    for row, (place, choices) in itertools.product(rows, enumerate(CHOICES)):
        first = [column[0] for column in row]
        for choice in choices.split():
            key = (*first[:place], choice, *first[place + 1 :])
            if (kind == "mx") == (key[3] == "E8M0"):
                expected = 1 + (key[4] != "none") if key in offered else None
                assert result(kind, *key) == expected, key
