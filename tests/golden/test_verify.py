import itertools
import math
import os
from collections import Counter
from fractions import Fraction
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import faults
from support.command import tilecast
from support.files import random_array

import tilecast as tc

verify = tc.golden.verify
BOUNDS = [
    [],
    ["--max-ulp", 10**12],
    ["--rtol", 1e30, "--atol", 1e30],
    ["--standard", "ascend-float"],
]


def run(actual, golden, fmt, *options):
    np.asarray(actual).tofile("output.bin")
    np.asarray(golden).tofile("golden.bin")
    return tilecast("verify", "output.bin", "golden.bin", "--format", fmt, *options)


class TestFalsePassesOfOtherScripts:
    @pytest.mark.parametrize("bound", BOUNDS, ids=str)
    @pytest.mark.parametrize("wrong", [1.0, 3.4028235e38, -np.inf])
    def test_a_number_where_the_golden_is_infinity(self, wrong, bound):
        golden = np.arange(1000, dtype=np.float32)
        actual = golden.copy()
        golden[7], actual[7] = np.inf, wrong
        outcome = run(actual, golden, "fp32", *bound, "--json")
        assert outcome.status == 1
        assert outcome.json["kinds"]["infinity"] == 1

    @pytest.mark.parametrize("bound", BOUNDS, ids=str)
    def test_an_output_of_nans(self, bound):
        golden = np.arange(64, dtype=np.float16)
        outcome = run(np.full_like(golden, np.nan), golden, "fp16", *bound, "--equal-nan", "--json")
        assert (outcome.status, outcome.json["kinds"]["nan"]) == (1, 64)

    def test_a_missing_output(self):
        np.ones(4, np.float32).tofile("golden.bin")
        outcome = tilecast("verify", "output.bin", "golden.bin", "--format", "fp32")
        assert (outcome.status, outcome.out) == (2, "")
        assert "output.bin: No such file" in outcome.err

    @pytest.mark.parametrize("bound", [[], ["--rtol", 0, "--atol", 0], ["--max-ulp", 0]], ids=str)
    @pytest.mark.parametrize(("fmt", "dtype", "power"), [("s32", "i4", 24), ("s64", "i8", 53)])
    def test_integers_that_are_equal_as_floats(self, fmt, dtype, power, bound):
        actual, golden = np.array([[(1 << power) + 1], [1 << power]], dtype)
        assert run(actual, golden, fmt, *bound).status == 1

    @pytest.mark.parametrize("bound", [[], ["--rtol", 0.5], ["--max-ulp", 2]], ids=str)
    def test_every_subnormal_flushed(self, bound):
        golden = np.arange(1024, dtype=np.uint16)
        outcome = run(0 * golden, golden, "fp16", *bound, "--json")
        assert (outcome.status, outcome.json["kinds"]["flushed"]) == (1, 1023)

    def test_two_million_wrong_elements(self):
        golden = np.arange(2_000_000, dtype=np.uint8)
        outcome = run(golden ^ 1, golden, "u8")
        assert outcome.status == 1
        assert "2,000,000 of 2,000,000" in outcome.out

    def test_a_printed_failure_with_status_0(self):
        for options in ([], ["--json"], ["--show", 0]):
            assert run(np.int8([1, 2]), np.int8([1, 3]), "s8", *options).status == 1
        assert not verify(np.int8([1, 2]), np.int8([1, 3]))

    @pytest.mark.parametrize("alias", ["golden.bin", "./golden.bin", "soft.bin", "hard.bin"])
    def test_the_golden_compared_with_itself(self, alias):
        np.arange(4, dtype=np.float32).tofile("golden.bin")
        os.symlink("golden.bin", "soft.bin")
        os.link("golden.bin", "hard.bin")
        outcome = tilecast("verify", alias, "golden.bin", "--format", "fp32")
        assert outcome.status == 2
        assert "the same file" in outcome.err

    @pytest.mark.parametrize(
        ("name", "words"),
        [
            ("x.safetensors", "--out-tensor x"),
            ("x.bin", "--out-tensor a --golden-tensor b"),
            ("x.npy", "--out-kind raw --out-offset 128"),
            ("x.csv", "--out-column v"),
            ("x.csv", "--out-column v --golden-column V"),
            ("x.csv", "--out-column v --golden-column 1"),
        ],
    )
    def test_one_place_under_two_names(self, name, words):
        tc.save(name, np.float32([1, 2]), **({"tensor": "x"} if "safe" in name else {}))
        Path("x.csv").write_text("v\n1\n2\n")
        outcome = tilecast("verify", name, name, "--format", "fp32", *words.split())
        assert outcome.status == 2
        assert "the same file" in outcome.err

    def test_two_places_of_one_file_are_compared(self):
        Path("x.csv").write_text("npu,cpu\n1,1\n2,3\n")
        np.float32([1, 2, 1, 3]).tofile("x.bin")
        for name, words in (
            ("x.csv", "--out-column npu --golden-column cpu"),
            ("x.bin", "--shape 2 --out-offset 0 --golden-offset 8"),
        ):
            assert tilecast("verify", name, name, "--format", "fp32", *words.split()).status == 1

    def test_an_array_compared_with_itself(self):
        golden = np.arange(4.0)
        for alias in (golden, golden[:], tc.asarray(golden), golden[None], golden.reshape(2, 2)):
            with pytest.raises(tc.ArgumentError, match="same memory"):
                tc.testing.assert_matches(alias, golden, shape=4)
        square = golden.reshape(2, 2)
        assert not verify(square.T, square)

    @pytest.mark.parametrize(
        ("text", "value", "fmt"),
        [
            ("16777217", 16777216, "fp32"),
            ("1.03", 1, "e4m3"),
            ("1.0004", 1, "fp16"),
            ("1e-30", 0, "fp16"),
            ("1.3", 1, "e8m0"),
        ],
    )
    def test_text_that_only_rounds_to_the_golden(self, text, value, fmt):
        Path("output.txt").write_text(f"{text}\n2\n")
        for pair in itertools.permutations(("output.txt", tc.convert([value, 2.0], fmt))):
            with pytest.raises(tc.FileError, match="to the digits written"):
                verify(*pair)

    @pytest.mark.parametrize("spell", [str, "{:g}".format, "{:.18e}".format], ids=["str", "g", "e"])
    @pytest.mark.parametrize("fmt", ["fp16", "bf16", "e4m3", "e5m2"])
    def test_but_any_print_of_the_golden_matches(self, fmt, spell):
        codes = np.arange(1 << tc.get_format(fmt).bits)[:: 1 + 6 * ("16" in fmt)]
        values = faults.values_of(codes, fmt)
        values = values[~np.isnan(values)]
        golden = values.astype(faults.DTYPES[fmt])
        Path("output.txt").write_text("\n".join(map(spell, golden if spell is str else values)))
        assert verify("output.txt", golden)

    def test_block_files_whose_format_was_left_out(self):
        x = np.linspace(-1, 1, 64, dtype=np.float32)
        tc.save_blocks("output.safetensors", tc.block_quantize(2 * x, "mxfp4"))
        tc.save_blocks("golden.safetensors", golden := tc.block_quantize(x, "mxfp4"))
        with pytest.raises(tc.FileError, match="block scales beside it"):
            verify("output.safetensors", "golden.safetensors")
        assert not verify("output.safetensors", "golden.safetensors", format="mxfp4")
        with pytest.raises(tc.FileError, match="the elements match, but"):
            verify("output.safetensors", "golden.safetensors", format="e2m1")
        assert verify("output.safetensors", "golden.safetensors", format="e2m1", elements_only=True)
        with pytest.raises(tc.ArgumentError, match="blocks of 32"):
            verify("golden.safetensors", golden, block_size=16)

    def test_a_bound_beyond_any_float(self):
        with pytest.raises(tc.ArgumentError, match="finite"):
            verify([1.0], [2.0], atol=10**400)

    def test_hif8_codes_that_are_neighbours_as_integers(self):
        outcome = run(np.uint8([7]), np.uint8([8]), "hif8", "--max-ulp", 1, "--json")
        every = faults.values_of(np.arange(128), "hif8")
        assert outcome.status == 1
        assert outcome.json["worst"][0]["ulp"] == np.count_nonzero((every > 2**-16) & (every <= 1))

    def test_truncation_passes_the_standard_but_is_called_a_bias(self):
        x = np.random.default_rng(0).normal(size=4096).astype(np.float32)
        cut, golden = (x.view(np.uint32) >> 16).astype(np.uint16), x.astype(ml_dtypes.bfloat16)
        assert run(cut, golden, "bf16").status == 1
        lenient = run(cut, golden, "bf16", "--standard", "ascend-float")
        assert lenient.status == 0
        assert "toward zero: that is a bias" in lenient.out


@pytest.mark.parametrize(
    ("actual", "golden", "options", "message"),
    [
        (b"", b"\1\2", [], "output.bin is empty"),
        (b"", b"", [], "is empty"),
        (b"\1\2", b"\1\2\3\4", [], "sizes and shapes must be equal"),
        (b"\1\2\3\4", b"\1\2", [], "sizes and shapes must be equal"),
        (b"\1\2\3", b"\1\2\3", [], "3 bytes"),
        (b"\1\2", b"\1\2", ["--shape", "2x2"], "does not fit the shape"),
        (b"\1\2", b"\1\2", ["--valid", "0"], "empty valid region"),
        (b"\1\2", b"\1\2", ["--rtol", "nan"], "rtol must be finite"),
        (b"\1\2", b"\1\2", ["--atol", "inf"], "atol must be finite"),
        (b"\1\2", b"\1\2", ["--max-ulp", "-1"], "max_ulp must be"),
        (b"\1\2", b"\1\2", ["--standard", "mine"], "ascend-float"),
        (b"\1\2", b"\1\2", ["--standard", "ascend-quantize"], "integer results"),
        (b"\1\2", b"\1\2", ["--standard", "ascend-cast", "--atol", "1"], "its own bounds"),
        (b"\1\2", b"\1\2", ["--plot", "where.txt"], ".png"),
        (b"\1\2", b"\1\2", ["--axis", "0"], "block format"),
    ],
)
def test_what_cannot_be_compared_exits_2(actual, golden, options, message):
    outcome = run(np.frombuffer(actual, "u1"), np.frombuffer(golden, "u1"), "fp16", *options)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def test_kinds_are_counted_apart_and_allowed_apart():
    golden = tc.from_codes([0x3C00, 0x7E00, 0x7E00, 0x7C00, 0x8000, 0x0003, 0x3C00], "fp16")
    actual = tc.from_codes([0x3C00, 0x7FFF, 0x3C00, 0x7BFF, 0x0000, 0x0000, 0x3C02], "fp16")
    exact = verify(actual, golden)
    assert exact.kinds == dict.fromkeys(exact.kinds, 1) | {"invalid": 0}
    assert [found.kind for found in exact.worst[:3]] == ["nan", "infinity", "value"]
    assert exact.histogram == {(2, 2): 1, (3, 4): 1}
    assert verify(actual, golden, equal_nan=True).mismatches == 5
    loose = verify(actual, golden, equal_nan=True, max_ulp=2)
    assert [found.index for found in loose.first] == [(2,), (3,), (5,)]
    assert loose.different == 6


def test_an_invalid_encoding_is_a_mismatch_under_any_bound():
    actual, golden = tc.from_codes([0x3F800001], "tf32"), tc.from_codes([0x3F800000], "tf32")
    comparison = verify(actual, golden, rtol=1)
    assert not comparison
    assert "0x3f800001 = invalid" in str(comparison)


def test_the_widest_distances_do_not_wrap():
    for dtype in (np.int64, np.uint64):
        ends = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
        comparison = verify(ends, ends[::-1], max_ulp=2**64 - 2)
        assert [found.ulp for found in comparison.first] == [2**64 - 1] * 2
        assert verify(ends, ends[::-1], max_ulp=2**64 - 1)


@pytest.mark.parametrize("name", ["fp16", "bf16", "hif8", "e4m3", "e2m1", "s4", "s16"])
def test_counts_equal_those_of_a_plain_loop(name):
    shape = (3, 7, 11)
    actual, golden = random_array(name, shape, 1), random_array(name, shape, 2)
    got, wanted = (faults.values_of(array.codes, name) for array in (actual, golden))
    every = faults.values_of(np.arange(1 << actual.format.bits), name)
    ladder = np.unique(every[np.isfinite(every)])
    limit, failed, steps = ladder.size // 5, [], Counter()
    for index in np.ndindex(shape):
        if actual.codes[index] == golden.codes[index]:
            continue
        finite = math.isfinite(got[index]) and math.isfinite(wanted[index])
        ulp = int(abs(ladder.searchsorted(got[index]) - ladder.searchsorted(wanted[index])))
        if finite and ulp:
            steps[1 << (ulp - 1).bit_length()] += 1
        if not finite or ulp > limit:
            failed.append((index, ulp if finite else None))

    comparison = verify(actual, golden, max_ulp=limit, show=1000)
    assert [(found.index, found.ulp) for found in comparison.first] == failed
    assert comparison.mismatches == len(failed)
    assert {high: count for (_, high), count in comparison.histogram.items()} == steps
    assert max(found.ulp or 0 for found in comparison.worst) == max(u or 0 for _, u in failed)


finite = st.floats(allow_nan=False, allow_infinity=False)


@settings(max_examples=150)
@given(finite, finite, st.sampled_from([0, 2**-10, 0.1, 1, 3]), st.integers(-1, 1), st.booleans())
def test_a_tolerance_is_decided_exactly(actual, golden, rtol, nudge, near):
    actual = math.nextafter(golden, 0) if near else actual
    needed = abs(Fraction(actual) - Fraction(golden)) - Fraction(rtol) * abs(Fraction(golden))
    atol = float(min(max(needed, 0), Fraction(1e308)))
    atol = max(math.nextafter(atol, nudge * math.inf), 0) if nudge else atol
    with np.errstate(all="raise"):
        comparison = verify(np.array([actual, 1]), np.array([golden, 1]), rtol=rtol, atol=atol)
    assert comparison.passed == (needed <= Fraction(atol))


def test_the_relative_tolerance_is_of_the_golden_and_both_bounds_must_hold():
    assert verify(np.int64([1]), np.int64([2]), rtol=0.5)
    assert not verify(np.int64([2]), np.int64([1]), rtol=0.5)
    assert not verify(np.int64([2**62 + 2**61 + 1]), np.int64([2**62]), rtol=0.5)
    assert not verify(np.int8([5]), np.int8([1]), atol=10, max_ulp=3)


def test_ascend_float_spares_one_percent_under_its_cap():
    golden = np.ones(1000, np.float32)

    def passes(count, error):
        actual = golden.copy()
        actual[:count] += error
        return verify(actual, golden, standard="ascend-float").passed

    assert passes(1000, 2**-12) and not passes(1000, 2**-12 + 2**-23)
    assert passes(10, 0.009) and not passes(11, 0.009)
    assert not passes(1, 0.011) and not passes(1, np.nan)
    golden *= 2**20  # here 32 ulp is the wider cap, and rtol is wider still
    assert passes(1000, 4) and not passes(1, 4.125)


def test_ascend_quantize_allows_one_step_but_no_wrap():
    assert verify(np.int8([1, -128]), np.int8([2, -127]), standard="ascend-quantize")
    assert not verify(np.int8([-128]), np.int8([127]), standard="ascend-quantize")


def test_only_the_valid_region_counts():
    golden = np.arange(24, dtype=np.int16).reshape(4, 6)
    actual = golden.copy()
    actual[3], actual[:, 5] = -1, -1
    assert run(actual, golden, "s16", "--shape", "4x6", "--valid", "3x5").status == 0
    passed = verify(actual, golden, valid=(3, 5))
    assert passed and "Not compared: 9 elements outside the valid region" in str(passed)
    outcome = run(actual, golden, "s16", "--shape", "4x6", "--valid", "3x6")
    assert outcome.status == 1
    assert "Every mismatch lies in [:, 5]" in outcome.out
    dense = ["--shape", "4x6", "--valid", "3x5", "--golden-shape", "3x5"]
    assert run(actual, golden[:3, :5], "s16", *dense).status == 0


def test_each_file_has_its_own_storage_and_may_tell_the_other_its_type_and_shape():
    golden = np.arange(32 * 32, dtype=np.float16).reshape(32, 32)
    np.save("golden.npy", golden)
    golden.reshape(2, 16, 2, 16).transpose(2, 0, 1, 3).tofile("output.bin")
    assert tilecast("verify", "output.bin", "golden.npy", "--out-layout", "nz").status == 0
    assert tilecast("verify", "output.bin", "golden.npy", "--json").json["shape"] == [32, 32]
    golden.tofile("golden_float16__shape_32x32.bin")
    assert verify("golden_float16__shape_32x32.bin", golden)
    assert not verify("output.bin", "golden_float16__shape_32x32.bin")
    np.save("wide.npy", golden.astype(np.float32))
    with pytest.raises(tc.FileError, match="convert the golden to FP16"):
        verify("golden.npy", "wide.npy")


@pytest.mark.parametrize(("name", "per_byte"), [("u8", 1), ("u4", 2)])
def test_one_wrong_byte_anywhere_in_a_large_file_is_found(name, per_byte):
    stretch = 1 << 23
    golden = np.arange(2 * stretch + 1001, dtype=np.uint8)
    assert run(golden, golden, name).status == 0
    for place in (stretch - 1, stretch, golden.size - 1):
        with open("output.bin", "r+b") as stream:
            stream.seek(place)
            stream.write(bytes([golden[place] ^ 1]))
            stream.flush()
            comparison = verify("output.bin", "golden.bin", format=name)
            stream.seek(place)
            stream.write(bytes([golden[place]]))
        assert [found.index for found in comparison.first] == [(place * per_byte,)]


def test_a_constant_golden_is_remarked():
    assert "tests little" in str(verify(np.zeros(8), np.zeros(8)))
    assert "tests little" not in str(verify(np.arange(8), np.arange(8)))


def test_assert_matches_raises_the_report_of_the_command():
    actual, golden = np.float16([[1, 2, np.nan]]), np.float16([[1, 3, 4]])
    with pytest.raises(AssertionError) as raised:
        tc.testing.assert_matches(actual, golden)
    assert f"{raised.value}\n" == run(actual, golden, "fp16", "--shape", "1x3").out
    assert "[0, 1]  0x4000 = 2    0x4200 = 3  512 ulp" in str(raised.value)


def test_arguments_of_assert_matches():
    y = tc.convert([1.0, 0.3], "e4m3")
    tc.testing.assert_matches(y, [1, 0.3125])
    tc.testing.assert_matches(y.codes.copy(), y, format="e4m3")
    tc.testing.assert_matches(np.float32(2), 2)
    for actual, golden, options, message in [
        (y, [1, 0.3], {}, "must hold E4M3 values"),
        (tc.convert([0.0], "e2m1"), [math.nan], {}, "must hold E2M1X2 values"),
        (np.int8([1]), [257], {}, "must hold S8 values"),
        (y, np.float32([1, 0.3125]), {}, "convert the golden to E4M3"),
        (np.ones((2, 1)), np.ones(2), {}, "shapes must be equal"),
        (np.ones(0), np.ones(0), {}, "no elements"),
        (np.ones(2), np.ones(2), {"format": "bf16"}, "must hold BF16"),
        (np.ones(2), np.ones(2), {"layout": "nz"}, "applies to files"),
        (np.ones(2), np.ones(2), {"ulp": 1}, "Did you mean max_ulp"),
        (np.ones(2), np.ones(2), {"equal_nan": "no"}, "True or False"),
    ]:
        with pytest.raises(tc.Error, match=message):
            tc.testing.assert_matches(actual, golden, **options)


@pytest.mark.parametrize("shape", [(3,), (1000,), (2, 300, 300)])
def test_the_plot_shows_a_lone_mismatch_where_it_lies(shape):
    image = pytest.importorskip("matplotlib.image")
    golden = np.arange(math.prod(shape), dtype=np.int32)
    pictures = []
    for place in (0, -1):
        actual = golden.copy()
        actual[place] += 1
        options = "--shape", "x".join(map(str, shape)), "--plot", "where.png"
        assert run(actual, golden, "s32", *options).status == 1
        pixels = image.imread("where.png")[:-80]  # without the legend
        pictures.append(np.argwhere(pixels[..., 0] - pixels[..., 2] > 0.2).mean(axis=0))
    assert pictures[1][1] > pictures[0][1] + 100
    assert Path("where.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i2", "i8", "u8"])
def test_errors_on_and_beside_the_bound_are_judged_like_fractions(dtype):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    bounds = [
        (0, 0.25),
        (0, 0.1),
        (0.5, 0),
        (0.1, 0),
        (0.1, 1),
        (2**-7, 2**-7),
        (3, 1e-300),
        (1e-30, 2),
    ]
    for rtol, atol in bounds:
        if dtype.kind == "f":
            golden = rng.integers(-50, 50, 200) * 10 * 2.0 ** rng.integers(-8, 4, 200)
            golden[:100] = rng.normal(size=100) * 2.0 ** rng.choice([0, -20, -70, -1040], 100)
            golden = golden.astype(dtype)
            actual = golden + rng.choice([-1, 1], 200) * (atol + rtol * np.abs(golden.astype("f8")))
            actual = actual.astype(dtype)
            actual[::3] = np.nextafter(actual[::3], rng.choice([-9, 9], 67).astype(dtype))
        else:
            info = np.iinfo(dtype)
            golden = rng.integers(info.min // 80, info.max // 80, 200, dtype) * dtype.type(10)
            reach = [int(Fraction(atol) + Fraction(rtol) * abs(g)) for g in golden.tolist()]
            actual = golden + np.array(reach, dtype) + rng.integers(0, 2, 200, dtype)
        pairs = zip(*(map(Fraction, x.tolist()) for x in (actual, golden)), strict=True)
        wrong = [abs(a - g) > Fraction(atol) + Fraction(rtol) * abs(g) for a, g in pairs]
        comparison = verify(actual, golden, rtol=rtol, atol=atol, show=200)
        assert [found.index[0] for found in comparison.first] == np.flatnonzero(wrong).tolist()
