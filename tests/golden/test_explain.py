import re
import shlex
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support import faults
from support.causes import CAUSES, check_pasted_back
from support.command import tilecast
from support.shared import ROOT

import tilecast as tc

explain, generate = tc.golden.explain, tc.golden.generate
TO_BF16 = "--from fp32 --to bf16"


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def bf16(x, *planted):
    return faults.convert(x.view(np.uint32), "fp32", "bf16", set(planted))


def diagnose(inputs, dump, words):
    """The first cause, after checking that its options and its command give the dump."""
    files = [f"x{number}.bin" for number in range(len(inputs))]
    for path, x in zip(files, inputs, strict=True):
        x.tofile(path)
    Path("dump.bin").write_bytes(dump := dump if isinstance(dump, bytes) else dump.tobytes())
    start = "explain", *files, "dump.bin", *words.split()
    outcome = tilecast(*start, "--json")
    assert outcome.status == 1, outcome.err
    cause = outcome.json["causes"][0]
    if not cause["caveats"]:
        check_pasted_back(start, cause, "dump.bin")
    return cause


def test_the_report_of_ties(engine):
    x = (np.arange(65536, dtype=np.uint32) << 13) + 0x30000000
    x.tofile("x.bin")
    (x + 0x8000 >> 16).astype(np.uint16).tofile("output.bin")
    outcome = tilecast("explain", "x.bin", "output.bin", *TO_BF16.split())
    assert outcome.status == 1
    assert "4,096 of 65,536 elements differ from RNE, all of them exact ties" in outcome.out
    assert "1. RNA matches every element" in outcome.out
    # Without a negative input, ties away from zero are ties upward.
    assert "cannot tell 2 causes apart" in outcome.out
    assert "2. RHB matches every element" in outcome.out
    assert "`tilecast generate` tell some of them apart" in outcome.out


def test_a_match_says_what_the_input_did_not_test():
    x = normal(512)
    explanation = explain(x, x.astype(ml_dtypes.bfloat16))
    assert explanation and explanation.causes == () and explanation.different == 0
    assert explanation.blind_spots == ("rna", "rhb", "saturate", "flush-results", "flush-inputs")
    case = generate("fp32", "bf16")
    assert explain(case.input, case.golden).blind_spots == ()


def test_one_element_outside_the_probe_decides():
    x = normal(1 << 16)
    x[54321] = np.float32(-1.00390625)
    x[12345] = np.float32(1e-39)
    assert [c.names for c in explain(x, bf16(x, "rna"), format="bf16").causes] == [("rna",)]
    causes = explain(x, bf16(x, "rtz", "flush-results"), format="bf16").causes
    assert ("rtz", "flush-results") in [cause.names for cause in causes]
    assert ("rtz",) not in [cause.names for cause in causes]

    dump = bf16(x, "rtz")
    dump[40000] ^= 0x100
    explanation = explain(x, dump, format="bf16")
    assert explanation.causes == ()
    assert explanation.nearest.options == ("--rounding", "rtz")
    assert "It leaves 1 element wrong" in str(explanation)


@pytest.mark.parametrize(
    ("spoil", "traits"),
    [
        (lambda x, y: np.where(np.arange(64) % 16 == 7, y ^ 0x8000, y), ["0x8000", "7 modulo 16"]),
        (lambda x, y: y + ((x < 0) & (y % 5 == 0)), ["negative inputs", "1 ulp away from zero"]),
        (lambda x, y: np.where(np.arange(64)[:, None] == 9, y ^ 0x100, y), ["0x0100", "in [9, :]"]),
        (lambda x, y: np.random.default_rng(1).permuted(y), ["wrong places"]),
    ],
)
def test_what_the_remaining_elements_share(spoil, traits):
    x = normal(64, 64)
    explanation = explain(x, spoil(x, bf16(x)).astype(np.uint16), format="bf16")
    assert explanation.causes == ()
    assert len(explanation.traits) == len(traits)
    assert all(part in trait for part, trait in zip(traits, explanation.traits, strict=True))


def test_special_inputs_are_a_trait():
    case = generate("fp32", "s8", rounding="rne")
    dump = np.where(np.isnan(case.input.to_numpy()), 0x55, case.golden.codes)
    assert "from NaN inputs" in explain(case.input, dump, format="s8", rounding="rne").traits


def test_an_unwritten_dump():
    assert "may not have written" in str(explain(normal(64), bytes(128), format="bf16"))


def test_a_layout_is_found_without_a_shape():
    x = normal(48, 80)
    cause = diagnose([x], faults.stored(bf16(x, "rtz"), 16, {"layout-nz"}), TO_BF16)
    assert cause["options"] == ["--rounding", "rtz", "--shape", "48x80", "--out-layout", "nz"]


def test_padding_is_found_without_a_shape():
    x = normal(8, 65)
    cause = diagnose([x], np.pad(bf16(x), ((0, 0), (0, 15))), TO_BF16)
    assert cause["options"] == ["--shape", "8x65", "--out-row-stride", "80"]
    x = normal(24, 96)
    cause = diagnose([x], np.pad(bf16(x)[:, :64], ((0, 0), (0, 32))), TO_BF16)
    assert cause["options"] == ["--shape", "24x96", "--valid", "24x64"]


def test_a_text_dump_is_not_rounded_into_a_match():
    Path("dump.txt").write_text("1.03\n2\n")
    with pytest.raises(tc.FileError, match="not a value of E4M3"):
        explain(np.float32([1, 2]), "dump.txt", format="e4m3")


def test_an_input_in_another_layout_or_nibble_order():
    x = normal(32, 32)
    nz = np.frombuffer(faults.stored(x, 32, {"layout-nz"}), np.float32)
    assert diagnose([nz], bf16(x), f"{TO_BF16} --shape 32x32")["options"] == ["--layout", "nz"]
    codes = np.arange(64, dtype=np.uint8).reshape(1, -1) * 7 % 16
    swapped = np.frombuffer(faults.stored(codes, 4, {"swapped-nibbles"}), np.uint8)
    dump = faults.convert(codes, "e2m1", "bf16")
    assert diagnose([swapped], dump, "--from e2m1 --to bf16")["names"] == ["swapped-input-nibbles"]


def test_a_kernel_that_ignores_the_layout_it_was_given():
    x = normal(32, 32)
    words = f"{TO_BF16} --shape 32x32 --out-layout nz"
    assert diagnose([x], bf16(x), words)["options"] == ["--out-layout", "nd"]


class TestPadding:
    x = normal(4, 128)
    words = f"{TO_BF16} --shape 4x128"

    def padded(self, fill, columns=65, *planted):
        return np.where(np.arange(128) < columns, bf16(self.x, *planted), fill).astype(np.uint16)

    def test_a_pad_value(self):
        cause = diagnose([self.x], self.padded(0x7F7F, 65, "rtz"), f"{self.words} --valid 4x65")
        assert cause["names"] == ["rtz", "padding"]

    def test_other_data(self):
        cause = diagnose([self.x], bf16(self.x), f"{self.words} --valid 4x65")
        assert cause["names"] == ["padding"]
        assert "--valid" in cause["caveats"][0]

    def test_a_lost_tail_column(self):
        cause = diagnose([self.x], self.padded(0, 64), f"{self.words} --valid 4x65")
        assert cause["options"] == ["--valid", "4x64"]

    def test_a_valid_region_that_was_not_given(self):
        cause = diagnose([self.x], self.padded(0xFFFF), self.words)
        assert cause["options"] == ["--valid", "4x65", "--pad", "0xffff"]

    def test_no_padding(self):
        cause = diagnose([self.x], bf16(self.x)[:, :65], f"{self.words} --valid 4x65")
        assert cause["options"] == ["--out-shape", "4x65"]
        assert explain(self.x, bf16(self.x)[:, :65], format="bf16", valid=(4, 65))

    @pytest.mark.parametrize("stride", [65, 80])
    def test_rows_closer_together_in_a_buffer_of_full_size(self, stride):
        dump = np.zeros(512, np.uint16)
        dump[: 4 * stride] = self.padded(0)[:, :stride].ravel()
        cause = diagnose([self.x], dump, f"{self.words} --valid 4x65")
        assert cause["options"] == ["--out-shape", f"4x{stride}"]


def test_nan_payloads_are_told_apart_from_faults():
    case = generate("fp32", "fp16")
    with np.errstate(all="ignore"):
        dump = case.input.to_numpy().astype(np.float16)
    cause = diagnose([case.input.codes], dump, "--from fp32 --to fp16")
    assert cause["names"][0] in ("nan-result=payload", "nan-result=raw-payload")

    nans = np.isnan(dump)
    dump.view(np.uint16)[nans] = 0x7C01 + np.random.default_rng(0).integers(0, 1000, nans.sum())
    (cause,) = explain(case.input, dump).causes
    assert cause.names == ("nan-bits",)
    assert "--equal-nan" in cause.caveats[0]


@pytest.mark.parametrize(
    ("source", "to", "taken_as", "written_as"),
    [
        ("fp32", "fp16", "fp32", "bf16"),
        ("fp32", "hif8", "fp32", "e4m3"),
        ("fp16", "e4m3", "bf16", "e4m3"),
        ("e4m3", "bf16", "e5m2", "bf16"),
    ],
)
def test_a_mistaken_type(source, to, taken_as, written_as):
    x = generate(source, to).input.codes
    cause = diagnose([x], faults.convert(x, taken_as, written_as), f"--from {source} --to {to}")
    assert cause["names"] == [f"to-{written_as}" if to != written_as else f"from-{taken_as}"]


def test_profiles_and_hybrid():
    x = generate("fp32", "hif8").input.codes
    words = "--from fp32 --to hif8"
    keeping = faults.convert(x, "fp32", "hif8", {"saturate-keep-nan"})
    assert diagnose([x], keeping, f"{words} --saturate")["names"] == ["profile-ocp"]
    dropping = faults.convert(x, "fp32", "hif8", {"saturate"})
    assert diagnose([x], dropping, f"{words} --saturate --profile ocp")["names"] == ["profile-pto"]
    each = [
        tc.exact.convert(c, "fp32", "hif8", rounding="hybrid", profile="ascend") for c in x.flat
    ]
    assert diagnose([x], np.uint8([result.code for result in each]), words)["names"] == ["hybrid"]


def test_the_divisions_of_ascend():
    a, b = (x.codes for x in generate("fp32", operation="divide").inputs)
    device = faults.divide(a, b, "fp32", {"flush-subnormals", "nan=ones"})
    assert diagnose([a, b], device, "--from fp32")["names"] == ["div-ftz-true"]
    ieee = faults.divide(a, b, "fp32")
    assert diagnose([a, b], ieee, "--from fp32 --algo intrinsic")["names"] == ["ieee"]
    assert diagnose([a, b], ieee, "--from fp32 --flush-subnormals")["names"] == ["keep-subnormals"]

    # The wrapper's results, as worked out from the vendor's source.
    a, b, wrapped = np.uint32(
        [
            [0x1CCD8618, 0x5BD6564B, 0x007ABC9E],
            [0x2BF7AFBF, 0x6B661E76, 0x0044E2C6],
            [0x007FFFFF, 0x3F800000, 0x00800000],
        ]
    ).T
    assert diagnose([a, b], wrapped, "--from fp32")["names"] == ["div-ftz-false"]


@pytest.mark.parametrize("fault", ["rtz", "fp19-multiplier", "offset-128"])
def test_parameters_per_channel(fault):
    k, z = np.abs(normal(16, 1)) + 1, np.arange(-8, 8, dtype=np.int8)[:, None]
    np.save("k.npy", k.ravel())
    np.save("z.npy", z.ravel())
    x = generate("fp32", "s8", multiplier=k, zero_point=z, shape=(16, 32)).input.codes
    words = "--from fp32 --to s8 --shape 16x32 --multiplier-file k.npy --zero-point-file z.npy"
    dump = faults.quantize(x, "fp32", "s8", k, z, {fault})
    assert diagnose([x], dump, f"{words} --axis 0")["names"] == [fault]


def test_files_that_know_their_type_and_have_awkward_names():
    x = normal(8, 8)
    np.save("my x.npy", x)
    np.save("y.npy", faults.convert(x.view("u4"), "fp32", "fp16", {"rtm"}).view(np.float16))
    (cause,) = explain("my x.npy", "y.npy").causes
    assert tilecast(*shlex.split(cause.command)[1:]).status == 0
    assert Path("reproduced.bin").read_bytes() == np.load("y.npy").tobytes()


@pytest.mark.parametrize(
    ("size", "words", "message"),
    [
        (0, TO_BF16, "dump.bin is empty"),
        (127, TO_BF16, "not a whole number of BF16 elements"),
        (126, TO_BF16, "holds 126 bytes, but 64 BF16 elements take 128"),
        (256, TO_BF16, "holds 256 bytes, but 64 BF16 elements take 128"),
        (128, "--from fp32", "type of its result"),
        (128, "--from fp32 --to mxfp4", "dump.scales.bin"),
        (256, "--from fp32 --op divide", "two inputs"),
    ],
)
def test_bad_usage(size, words, message):
    normal(64).tofile("x.bin")
    Path("dump.bin").write_bytes(bytes(range(size)))
    outcome = tilecast("explain", "x.bin", "dump.bin", *words.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def test_the_input_is_not_its_own_dump():
    normal(64).tofile("x.bin")
    assert tilecast("explain", "x.bin", "x.bin", "--from", "fp32", "--to", "fp32").status == 2


def test_the_manual_lists_every_quirk():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    listed = set(re.findall(r"`(?:scales:)?([\w-]+)[`=]", manual))
    quirks = {cause.name.partition("=")[0] for cause in CAUSES if not cause.has_options}
    assert quirks - listed == set()
