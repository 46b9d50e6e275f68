"""The pairs and modes of the vendor's pages on Cast, read by source type."""

import itertools

import pytest

import tilecast as tc

FIVE = "RINT FLOOR CEIL ROUND TRUNC"
BOTH = {
    "FP32": {"FP16": f"{FIVE} ODD NONE", "FP32 BF16 S16 S32 S64": FIVE},
    "FP16": {"FP32": "NONE", "S4X2 S8 U8": f"{FIVE} NONE", "S16 S32": FIVE},
    "BF16": {"FP32": "NONE", "S32": FIVE},
    "S4X2 S8 U8": {"FP16": "NONE"},
    "S16": {"FP16": f"{FIVE} NONE", "FP32": "NONE"},
    "S32": {"FP32": f"{FIVE} NONE", "S16 S64": "NONE", "FP16": f"NONE {FIVE} ODD"},
    "S64": {"FP32": FIVE, "S32": "NONE"},
}
ADDED = {
    "a2": {},
    "950": {
        "FP32": {"E4M3 E5M2": "RINT", "HiF8": "ROUND HYBRID"},
        "FP16": {"BF16": FIVE, "HiF8": "ROUND HYBRID"},
        "BF16": {"FP16 E2M1X2 E1M2X2": FIVE, "E8M0": "NONE"},
        "FP64": {"FP32 BF16": FIVE, "S32 S64": "TRUNC"},
        "S4X2": {"S16 BF16": "NONE"},
        "S8": {"S16 S32": "NONE"},
        "U8": {"U16 U32": "NONE"},
        "S16": {"S4X2 U8 S32 U32": "NONE"},
        "S32": {"U8 U16": "NONE"},
        "S64": {"FP64": FIVE},
        "U16": {"U8 U32": "NONE"},
        "U32": {"U8 S16 U16": "NONE"},
        "HiF8": {"FP16 FP32": "NONE"},
        "E4M3 E5M2": {"FP32": "NONE"},
        "E2M1X2 E1M2X2 E8M0": {"BF16": "NONE"},
    },
}


def pairs(table):
    return {
        (source, fmt): modes
        for sources, row in table.items()
        for source in sources.split()
        for formats, modes in row.items()
        for fmt in formats.split()
    }


def test_cast_has_the_pairs_and_modes_of_the_manual():
    for device, added in ADDED.items():
        offered = {
            (source.name, fmt.name): " ".join(modes).replace("CAST_", "")
            for source in tc.FORMATS
            for fmt in tc.FORMATS
            if (modes := tc.ascend.cast_modes(source, fmt, device=device))
        }
        assert offered == pairs(BOTH) | pairs(added)


# From the overloads of the tile library's two files TCvt.hpp: both chips, A2/A3 only, the 950 only.
TCVT = {
    "FP32": ("FP32 FP16 BF16 S16 S32 S64", "", "E4M3 E5M2 HiF8"),
    "FP16": ("FP32 S32 S16 S8 U8", "S4X2", "HiF8"),
    "BF16": ("FP32 S32", "", "FP16 E2M1X2 E1M2X2"),
    "S8": ("FP16", "", "S16 S32"),
    "U8": ("FP16", "", "U16"),
    "S4X2": ("", "FP16", ""),
    "S16": ("FP16 FP32", "", "U8 S32 U32"),
    "S32": ("FP32 S16 S64", "FP16", "U8 U16"),
    "S64": ("FP32 S32", "", ""),
    "U32": ("", "", "U8 S16 U16"),
    **dict.fromkeys(("E4M3", "E5M2", "HiF8"), ("", "", "FP32")),
    **dict.fromkeys(("E2M1X2", "E1M2X2"), ("", "", "BF16")),
}


def tcvt_pairs(device):
    for source, (both, *only) in TCVT.items():
        for fmt in f"{both} {only[device == '950']}".split():
            yield tc.get_format(source), tc.get_format(fmt)


@pytest.mark.parametrize("device", ["a2", "950"])
def test_tcvt_has_the_pairs_of_the_library(device):
    offered = set(tcvt_pairs(device))
    for source, fmt in itertools.product(tc.FORMATS, repeat=2):
        ones = tc.convert([1, 1], source)
        if (source, fmt) in offered:
            assert tc.ascend.tcvt(ones, fmt, device=device).tolist() == [1, 1]
        else:
            with pytest.raises(tc.ArgumentError, match="has no TCVT"):
                tc.ascend.tcvt(ones, fmt, device=device)


@pytest.mark.parametrize("device", ["a2", "950"])
def test_tcvt_wraps_six_pairs_by_default(device):
    wrapping = set()
    for source, fmt in tcvt_pairs(device):
        if fmt.is_integer and source.max > fmt.max:
            large = tc.convert(int(fmt.max) + 1, source)
            if tc.ascend.tcvt(large, fmt, device=device).item() != fmt.max:
                wrapping.add(f"{source} {fmt}")
    assert wrapping == {"FP16 S8", "FP16 U8", "FP16 S16", "FP32 S16", "S32 S16", "S64 S32"}


@pytest.mark.parametrize("device", ["a2", "950"])
def test_tcvt_stages_three_pairs(device):
    def run(values, source, fmt):
        x = tc.convert(values, source)
        return tc.ascend.tcvt(x, fmt, saturate=False, staged=True, device=device).tolist()

    staged = {
        f"{source} {fmt}"
        for source, fmt in tcvt_pairs(device)
        if fmt.is_integer and not source.is_integer
        if run([float("inf")], source, fmt) != [fmt.max]
    }
    assert staged == {"FP32 S16", "FP16 S16", "FP16 S8"}
    for pair in staged:
        assert run([float("inf"), float("-inf")], *pair.split()) == [-1, 0]
    # A first step to S16 would clamp these on A2/A3, and one to S64 would wrap 3e9.
    assert run([40000], "fp16", "s16") == [-25536] and run([40000], "fp16", "s8") == [64]
    assert run([3e9], "fp32", "s16") == [-1 if device == "a2" else 0x5E00]
