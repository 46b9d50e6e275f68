"""The pairs and modes of the vendor's pages on Cast, read by source type."""

import tilecast as tc

FIVE = "RINT FLOOR CEIL ROUND TRUNC"
BOTH = {
    "FP32": {"FP16": f"{FIVE} ODD NONE", "FP32 BF16 S16 S32 S64": FIVE},
    "FP16": {"FP32": "NONE", "S4X2 S8 U8 S16 S32": FIVE},
    "BF16": {"FP32": "NONE", "S32": FIVE},
    "S4X2 S8 U8": {"FP16": "NONE"},
    "S16": {"FP16": FIVE, "FP32": "NONE"},
    "S32": {"FP32": FIVE, "S16 S64": "NONE", "FP16": f"NONE {FIVE} ODD"},
    "S64": {"FP32": FIVE, "S32": "NONE"},
}
ADDED = {
    "a2": {
        "FP16": {"S4X2 S8 U8": f"{FIVE} NONE"},
        "S16": {"FP16": f"{FIVE} NONE"},
        "S32": {"FP32": f"{FIVE} NONE"},
    },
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
