import os
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from support import faults
from support.command import tilecast

import tilecast as tc
from tilecast.formats.blocks import BLOCK_FORMATS

generate = tc.golden.generate
KINDS = [
    ("fp32", "bf16", {}),
    ("fp16", "s8", {"multiplier": 0.3}),
    ("fp32", None, {"operation": "divide"}),
]


def test_the_case_folder_holds_two_files_with_zero_padding():
    words = "--from", "fp32", "--to", "hif8", "--shape", "4x128", "--valid", "4x65"
    assert tilecast("generate", "new/case/", *words, "--rounding", "rna").status == 0
    assert sorted(os.listdir("new/case")) == ["golden.bin", "input.bin"]
    x = np.fromfile("new/case/input.bin", np.uint32).reshape(4, 128)
    golden = np.fromfile("new/case/golden.bin", np.uint8).reshape(4, 128)
    assert np.array_equal(golden, faults.convert(x, "fp32", "hif8", {"rna"}))
    assert not x[:, 65:].any()
    assert np.unique(x[:, :65]).size == 4 * 65


@pytest.mark.parametrize(("source", "to", "options"), KINDS)
def test_the_seed_decides_and_a_small_case_starts_a_large_one(source, to, options):
    def codes(**more):
        return generate(source, to, **options, **more).input.codes

    large = codes(shape=40_000, seed=3)
    assert np.array_equal(codes(shape=700, seed=3, rounding="rtz"), large[:700])
    assert not np.array_equal(codes(shape=700, seed=4), large[:700])


@pytest.mark.parametrize(("to", "size"), [("e4m3", 1024), ("hif8", 1024), ("fp16", 200_000)])
def test_every_tie_is_there_with_its_neighbours(to, size):
    every = faults.values_of(np.arange(1 << tc.get_format(to).bits), to)
    ladder = np.unique(every[np.isfinite(every)])
    ties = ((ladder[1:] + ladder[:-1]) / 2).astype(np.float32).view(np.uint32)
    wanted = np.concatenate([ties - 1, ties, ties + 1])
    assert np.isin(wanted, generate("fp32", to, shape=size).input.codes).all()


def test_a_narrow_source_is_covered_whole():
    assert np.unique(generate("hif8", "e2m1", shape=256).input.codes).size == 256
    assert np.unique(generate("fp16", "s8", shape=1 << 16).input.codes).size == 1 << 16


@pytest.mark.parametrize("to", ["bf16", "fp16", "hif8", "e4m3", "e2m1", "s8"])
def test_one_row_of_32_tells_the_modes_apart_and_has_the_special_values(to):
    case = generate("fp32", to, shape=32)
    results = {faults.convert(case.input.codes, "fp32", to, {m}).tobytes() for m in faults.MODES}
    assert len(results) == len(faults.MODES)
    classes = set(case.input.classify())
    assert classes >= set(tc.ValueClass) - {tc.ValueClass.INVALID, tc.ValueClass.SIGNALING_NAN}
    assert case.blind_spots == ()


def test_every_pair_of_types_has_a_case():
    for position, source in enumerate(tc.FORMATS):
        for to in tc.FORMATS[position % 5 :: 5]:
            with np.errstate(all="raise"):
                case = generate(source, to, shape=24)
            wanted = [tc.exact.convert(code, source, to).code for code in case.input.codes.tolist()]
            assert case.golden.codes.tolist() == wanted


def test_quantize_aims_at_the_ties_of_each_channel():
    k, z = np.float32([0.37, 12.5, 1e-30, 3e20]), np.int8([0, -3, 100, -128])
    case = generate("fp32", "s8", multiplier=k, zero_point=z, shape=(256, 4))
    for column, factor, offset in zip(case.input.codes.T, k.tolist(), z.tolist(), strict=True):
        values = faults.values_of(column, "fp32")
        sums = [Fraction(x) * Fraction(factor) + offset for x in values[np.isfinite(values)]]
        assert sum(abs(total % 1 - Fraction(1, 2)) < 1e-4 for total in sums) > 150
    assert np.array_equal(case.golden.codes, faults.quantize(case.input.codes, "fp32", "s8", k, z))


def test_divide_has_the_quotients_nearest_to_a_tie():
    a, b = (faults.values_of(x.codes, "fp32") for x in generate("fp32", operation="divide").inputs)
    usable = np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)
    steps = np.abs(np.frexp(a[usable] / b[usable])[0]) * 2**24
    assert np.count_nonzero(np.abs(steps % 1 - 0.5) < 2**-23) > 50


def test_blind_spots_are_told():
    outcome = tilecast("generate", "a", "--from", "fp32", "--to", "s8", "--multiplier", "0.25")
    assert "cannot show: fp19-multiplier." in outcome.out
    assert "saturate" in generate("fp32", "e4m3", shape=4).blind_spots


def test_storage_options_and_padding():
    words = "--from", "fp32", "--to", "e2m1", "--shape", "3x7", "--valid", "3x5"
    more = "--layout", "dn", "--out-packing", "rows", "--out-nibble-order", "high", "--pad", "0x7"
    assert tilecast("generate", "a", *words, *more).status == 0
    x = np.fromfile("a/input.bin", np.uint32).reshape(7, 3).T
    golden = np.full((3, 8), 7, np.uint8)
    golden[:, :5] = faults.convert(x[:, :5], "fp32", "e2m1")
    assert Path("a/golden.bin").read_bytes() == faults.stored(golden, 4, {"swapped-nibbles"})


def test_an_own_input_is_left_alone():
    np.save("x.npy", np.float32([1e-40, 1.00390625]))
    words = "--input", "x.npy", "--to", "bf16", "--quirk", "flush-inputs", "--rounding", "rna"
    assert tilecast("generate", "a", *words).status == 0
    assert os.listdir("a") == ["golden.bin"]
    assert np.fromfile("a/golden.bin", np.uint16).tolist() == [0, 0x3F81]
    again = tilecast("generate", "a", "--input", "a/golden.bin", "--from", "bf16", "--to", "fp16")
    assert (again.status, "also an input" in again.err) == (2, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--to bf16", "type of the input"),
        ("--from fp32", "type of its result"),
        ("--from fp32 --to bf16 --shape 0x4", "with elements"),
        ("--from fp32 --to bf16 --shape -1x4", "with elements"),
        ("--from fp32 --to bf16 --shape 4x4 --valid 5x4", "does not lie within"),
        ("--from fp32 --to bf16 --shape 16 --out-layout nz", "rows and columns"),
        ("--from fp32 --to bf16 --seed -1", "seed must be"),
        ("--from fp32 --op remainder", "unknown operation 'remainder'; use convert, quantize,"),
        ("--from fp32 --to bf16 --op add", "add of FP32 gives FP32, not BF16"),
        ("--from fp32 --op add --nan ignore", "goes with maximum or minimum, not with add"),
        ("--from fp32 --to bf16 --op convert --multiplier 2", "goes with quantize"),
        ("--from fp32 --to bf16 --multiplier 2", "S8 or U8"),
        ("--from fp32 --to bf16 --rounding stochastic", "no one golden"),
        ("--from fp32 --to bf16 --quirk divide", "there are positive-zero"),
        ("--from fp32 --to bf16 --quirk nan=0x1", "must be a NaN"),
        ("--from fp32 --to bf16 --pad 0x10000", "65535"),
        ("--from fp32 --to bf16 --block-size 32", "block format"),
        ("--from fp32 --to bf16 --offset 4", "--input"),
        ("--from e2m1 --op divide", "NaN"),
        ("--from fp32 --algo fastest", "PRECISION_1ULP_FTZ_TRUE"),
        ("--from fp32 --to mxfp4 --profile ocp", "but not profile"),
        ("--from fp32 --to mxfp4 --quirk via-fp99", "no quirk 'via-fp99'"),
        ("--from s8 --to mxfp4", "FP32, FP16, BF16 or FP64"),
    ],
)
def test_bad_usage_writes_nothing(words, message):
    outcome = tilecast("generate", "case", *words.split())
    assert outcome.status == 2
    assert message in outcome.err
    assert os.listdir() == []


@pytest.mark.parametrize("fmt", BLOCK_FORMATS, ids=str)
def test_block_cases_verify_against_convert_and_expose_its_variants(fmt):
    words = "--from", "bf16", "--to", fmt.name, "--shape", "8x192", "--valid", "8x130"
    assert tilecast("generate", "case", *words).status == 0
    parts = {f"golden.{name}.bin" for name in fmt.part_formats if name != "elements"}
    assert set(os.listdir("case")) == {"input.bin", "golden.bin", *parts}

    def failing_parts(*options):
        assert tilecast("convert", "case/input.bin", "out.bin", *words, *options).status == 0
        checked = "out.bin", "case/golden.bin", "--format", fmt.name, *words[4:], "--json"
        outcome = tilecast("verify", *checked)
        failed = {name for name, part in outcome.json["parts"].items() if not part["passed"]}
        assert outcome.status == bool(failed)
        return failed

    assert failing_parts() == set()
    assert failing_parts("--rounding", "rhb") == {"elements"}
    rules = {"nvfp4": ["ceil"], "hif4": []}.get(fmt.name, ["ceil", "even", "rceil"])
    for rule in rules:
        assert "scales" in failing_parts("--scale-rule", rule)


def test_edge_blocks_follow_the_axis_and_hold_the_special_blocks():
    case = generate("fp32", "mxfp8_e4m3", shape=(64, 8), axis=0)
    blocks = faults.values_of(case.input.codes, "fp32").T.reshape(-1, 32)
    largest = np.abs(blocks).max(axis=1)
    assert np.isnan(largest).any() and np.isinf(largest).any() and (largest == 0).any()
    assert ((largest > 0) & (largest < 2**-126)).any()
    usable = np.isfinite(largest) & (largest > 0)
    wanted = np.clip(np.frexp(largest[usable])[1] - 1 - 8 + 127, 0, 254)
    assert np.array_equal(case.golden.scales.codes.T.ravel()[usable], wanted)


def test_a_wrong_or_missing_scale_fails_even_when_the_elements_match():
    case = generate("fp32", "mxfp4", shape=(4, 64))
    case.save("a")
    case.save("b")
    tc.testing.assert_matches("a/golden.bin", case.golden)
    scales = case.golden.scales.codes.copy()
    scales[1, 0] += 1
    wrong = tc.BlockArray(case.golden.elements.copy(), scales, "mxfp4")
    with pytest.raises(AssertionError, match="FAIL in scales\n"):
        tc.testing.assert_matches(wrong, case.golden, max_ulp=1)
    with pytest.raises(tc.ArgumentError, match="same memory"):
        tc.golden.verify(case.golden, case.golden)

    os.remove("a/golden.scales.bin")
    words = "verify", "a/golden.bin", "b/golden.bin", "--format", "mxfp4"
    assert (tilecast(*words).status, "golden.scales.bin" in tilecast(*words).err) == (2, True)
    os.link("b/golden.scales.bin", "a/golden.scales.bin")
    assert "the same file" in tilecast(*words).err


def test_hif4_is_the_block_format_and_hif4x2_its_element():
    assert isinstance(generate("fp32", "hif4").golden, tc.BlockArray)
    assert generate("fp32", "hif4x2").golden.format.name == "HiF4X2"
