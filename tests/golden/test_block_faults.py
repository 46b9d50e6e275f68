"""`explain` on block quantizations by an MX kernel in NumPy, which has faults on request."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support.causes import reproduced
from support.command import tilecast

import tilecast as tc

ELEMENTS = {
    "mxfp8": (ml_dtypes.float8_e4m3fn, 448, 8),
    "mxfp4": (ml_dtypes.float4_e2m1fn, 6, 2),
}
ROWS, COLUMNS = 32, 128


@np.errstate(all="ignore")
def kernel(x, name, faults):
    dtype, top, emax = ELEMENTS[name]
    blocks = x.astype(np.float64).reshape(-1, 32)
    if "flush-inputs" in faults:
        blocks = np.where(abs(blocks) < 2.0**-126, blocks * 0, blocks)
    sizes = blocks if "scales:signed-max" in faults else abs(blocks)
    largest = abs((np.fmax if "scales:ignores-nan" in faults else np.maximum).reduce(sizes, 1))
    is_void = np.isnan(largest) | (np.isinf(largest) & ("scales:infinity-as-number" not in faults))
    largest = np.nan_to_num(largest, posinf=2.0**128)
    if "scales:max-in-bf16" in faults:
        bits = largest.view(np.uint64)
        largest = (bits + (1 << 44) - 1 + (bits >> 45 & 1) >> 45 << 45).view(np.float64)
    power = np.log2(largest)
    if "scales:log2-in-fp32" in faults:
        power = power.astype(np.float32)
    power = np.ceil(power) if "scales:ceil" in faults else np.floor(power)
    used = np.clip(power - emax + 127 + ("scales:one-higher" in faults), 0, 254)
    scales = np.where(is_void, 255, used).astype(np.uint8)
    if "scales:zero-input=0x7f" in faults:
        scales[largest + is_void == 0] = 127
    if "stored-scale-only" in faults:
        used = np.clip(power - emax + 127, 0, 254)
    used = np.maximum(used, "lowest-scale-doubled" in faults)
    scaled = np.ldexp(blocks, (127 - used[:, None]).astype(int))
    if "via-bf16" in faults:
        scaled = scaled.astype(np.float32).astype(ml_dtypes.bfloat16).astype(np.float64)
    clipped = scaled if "no-saturate" in faults else scaled.clip(-top, top)
    codes = clipped.astype(np.float32).astype(dtype).view(np.uint8)
    if "rtz" in faults:
        codes -= abs(codes.view(dtype).astype(np.float64)) > abs(clipped)
    codes[is_void[:, None] | np.isnan(blocks)] = 0x7F if "nan-input=0x7f" in faults else 0
    if name == "mxfp4":
        low, high = codes.reshape(-1, 2).T[:: -1 if "swapped-nibbles" in faults else 1]
        codes = low | high << 4
    scales = scales.reshape(ROWS, -1)
    if "scales:layout-zz-pairs" in faults:
        scales = scales.reshape(-1, 16, scales.shape[1] // 2, 2).swapaxes(1, 2)
    return codes.tobytes(), (scales.T if "scales:layout-dn" in faults else scales).tobytes()


def explained(name, faults, folder, *more):
    words = ["--from", "fp32", "--to", name, "--shape", f"{ROWS}x{COLUMNS}"]
    tilecast("generate", folder, *words)
    elements, scales = kernel(np.fromfile(folder / "input.bin", np.float32), name, faults)
    (folder / "y.bin").write_bytes(elements)
    (folder / "scale.bin").write_bytes(scales)
    files = folder / "input.bin", folder / "y.bin", "--out-scale-file", folder / "scale.bin"
    return tilecast("explain", *files, *words, *more), (elements, scales)


@pytest.mark.parametrize(
    ("name", "planted"),
    [
        ("mxfp8", "scales:ceil"),
        ("mxfp8", "scales:max-in-bf16"),
        ("mxfp4", "scales:log2-in-fp32 swapped-nibbles"),
        ("mxfp4", "scales:one-higher rtz"),
        ("mxfp8", "scales:one-higher stored-scale-only"),
        ("mxfp8", "scales:signed-max scales:layout-dn"),
        ("mxfp4", "scales:layout-zz-pairs scales:ceil via-bf16"),
        ("mxfp8", "scales:ignores-nan nan-input=0x7f"),
        ("mxfp8", "scales:infinity-as-number lowest-scale-doubled"),
        ("mxfp4", "scales:zero-input=0x7f flush-inputs"),
    ],
)
@pytest.mark.sweep(every=3)
def test_it_is_named_and_reproduced(name, planted, tmp_path):
    outcome, dump = explained(name, planted.split(), tmp_path, "--json")
    causes = outcome.json["causes"]
    assert outcome.status == 1 and set(planted.split()) in [set(x["names"]) for x in causes]
    for cause in causes:
        assert (reproduced(cause), Path("reproduced/golden.scales.bin").read_bytes()) == dump
    assert explained(name, planted.split(), tmp_path, *causes[0]["options"])[0].status == 0


def test_a_sound_kernel_matches_and_a_cast_that_does_not_clamp_is_named(tmp_path):
    assert explained("mxfp8", [], tmp_path)[0].status == 0
    assert "no-saturate" in explained("mxfp8", ["no-saturate"], tmp_path)[0].out


def test_the_rules_of_the_device_are_named_as_such(tmp_path):
    faults = ["scales:infinity-as-number", "nan-input=0x7f"]
    outcome, _ = explained("mxfp8", faults, tmp_path, "--json")
    assert outcome.json["causes"][0]["options"] == ["--device", "950"]


def test_a_maximum_that_was_rounded_first():
    x = tc.from_codes([0x43FFFFFF, *[0x3F800000] * 31], "fp32")
    dump = tc.BlockArray(tc.convert(x.to_numpy() / 2, "e4m3"), np.uint8([128]), "mxfp8")
    report = str(tc.golden.explain(x, dump))
    assert "1 of 1 scales" in report and "the maximum is rounded first" in report


@pytest.mark.parametrize(
    ("name", "other", "options"),
    [
        ("mxfp4", {"axis": 0}, "--axis 0"),
        ("mxint8", {"block_size": 16, "scale_rule": "rceil"}, "--block-size 16 --scale-rule rceil"),
        ("nvfp4", {"scale_rule": "ceil", "rounding": "rna"}, "--scale-rule ceil --rounding rna"),
        ("nvfp4", {"tensor_scale": 0.5}, "--tensor-scale 0.5"),
        ("hif4", {"scale_rule": "pto"}, "--scale-rule pto"),
        ("hif4", {"rounding": "rtz"}, "--rounding rtz"),
    ],
)
def test_other_options(name, other, options):
    x = tc.golden.generate("fp32", name, shape=(64, 64)).input
    explanation = tc.golden.explain(x, tc.block_quantize(x, name, **other))
    assert options in [" ".join(cause.options) for cause in explanation.causes]


@pytest.mark.parametrize("source", ["fp32", "fp16", "bf16", "fp64"])
@pytest.mark.parametrize("fmt", tc.BLOCK_FORMATS, ids=str)
def test_a_quirk_that_changes_nothing_gives_the_plain_golden(fmt, source):
    """Quirks take another route, through a job of scales and one of elements."""
    rules = {"nvfp4": ["nearest", "ceil"], "hif4": ["reference", "pto"]}.get(fmt.name, ["ascend"])
    choices = [{"scale_rule": rule, "rounding": "rtp", "axis": 0} for rule in rules] + [{}]
    choices += [{"device": "950"}] * (fmt.name in ("mxfp4", "mxfp8_e4m3") and source[-2:] == "16")
    for options in choices:
        plain, other = (
            tc.golden.generate(source, fmt, shape=(70, 67), quirks=quirks, **options).golden.parts
            for quirks in ([], ["scales:all=keep"])
        )
        assert all(plain[part].tobytes() == other[part].tobytes() for part in plain), options


@pytest.mark.parametrize("part", ["scales", "elements", "micro4"])
def test_corruption_gets_no_cause(part):
    case, rng = tc.golden.generate("bf16", "hif4", shape=(32, 128)), np.random.default_rng(0)
    parts = {name: x.codes.copy() for name, x in case.golden.parts.items()}
    parts[part].flat[rng.permutation(64)[:9]] ^= rng.integers(1, 16, 9, np.uint8)
    explanation = tc.golden.explain(case.input, tc.BlockArray(format="hif4", **parts))
    assert not explanation and not explanation.causes and explanation.nearest is None
    assert "No known cause" in str(explanation)


def test_refusals(tmp_path):
    x = np.ones(64, np.float32)
    with pytest.raises(tc.Error, match="must be a BlockArray of mxfp8_e4m3 or its file"):
        tc.golden.explain(x, bytes(64), format="mxfp8")
    tc.save_blocks(tmp_path / "y.bin", tc.block_quantize(x, "mxfp8"))
    (tmp_path / "y.scales.bin").write_bytes(bytes(7))
    with pytest.raises(tc.Error, match=r"y\.scales\.bin holds 7 bytes"):
        tc.golden.explain(x, tmp_path / "y.bin", format="mxfp8")
    with pytest.raises(tc.Error, match="no quirk 'max'"):
        tc.golden.generate("fp32", "mxfp8", quirks=["scales:max"])


def test_right_elements_under_wrong_or_misplaced_scales():
    rng = np.random.default_rng(0)
    x = (rng.standard_normal((64, 128)) * 2.0 ** rng.integers(-30, 30, (64, 1))).astype("f4")
    right = tc.block_quantize(x, "mxfp8")
    raised = tc.BlockArray(right.elements, right.scales.codes + 1, "mxfp8")
    assert tc.golden.explain(x, raised).causes[0].names == (
        "scales:one-higher",
        "stored-scale-only",
    )
    rolled = tc.BlockArray(right.elements, np.roll(right.scales.codes, 5), "mxfp8")
    assert "Results are misplaced" in str(tc.golden.explain(x, rolled))
