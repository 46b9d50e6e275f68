"""A pass must have compared everything, and must have been able to fail."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from support.command import tilecast

import tilecast as tc

verify, verify_tree = tc.golden.verify, tc.golden.verify_tree
RIGHT = np.linspace(-3, 3, 128, dtype=np.float32).reshape(2, 64)
WRONG = RIGHT + 1
TESTS_NOTHING = "zeros would meet this bound"


def write(folder, files):
    for name, values in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        np.save(path, values) if name.endswith(".npy") else values.tofile(path)


def softmax(columns=16384):
    powers = np.exp(np.random.default_rng(0).normal(size=(2, columns)))
    return np.float32(powers / powers.sum(-1, keepdims=True))


@pytest.mark.parametrize("config", [False, True])
def test_case_folders_that_look_like_models_are_trees(config):
    write("ref", {"golden.bin": RIGHT})
    safetensors.numpy.save_file({"a": RIGHT, "b": WRONG}, "ref/inputs.safetensors")
    if config:
        Path("ref/config.json").write_text("{}")
    shutil.copytree("ref", "run")
    command = "verify", "run", "ref", "--format", "fp32"
    assert tilecast(*command).status == 1
    write("run", {"output.bin": WRONG})
    assert tilecast(*command).status == 1
    write("run", {"output.bin": RIGHT})
    outcome = tilecast(*command)
    assert outcome.status == 0 and "inputs.safetensors" in outcome.out.partition("Not compared")[2]
    assert tilecast("verify", "run").status == 0


@pytest.mark.parametrize(
    "stray",
    [
        {"output_1.bin": RIGHT},
        {"output_1.npy": RIGHT},
        {"output.npy": WRONG},
        {"output.bin": WRONG, "output.npy": RIGHT},
        {"output_z.dat": WRONG},
        {"golden.npy": WRONG},
        {"output.scales.bin": RIGHT},
        {"golden_1.lower.bin": RIGHT},
        {"golden_1.dat": RIGHT, "output_1.dat": WRONG},
        {"golden.pt": RIGHT},
        {"y.bin": RIGHT},
        {"x_out.bin": RIGHT},
        {"expected.bin": RIGHT},
        {"core1/result.bin": RIGHT},
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("trees", [["case"], ["run", "ref"]], ids=" ".join)
def test_no_array_of_a_tree_is_passed_over(stray, trees):
    def put(files):
        for name, values in files.items():
            write(trees[-1] if name.startswith(("golden", "expect")) else trees[0], {name: values})

    put({"golden.bin": RIGHT, "output.bin": RIGHT})
    assert verify_tree(*trees, format="fp32")
    put(stray)
    assert not verify_tree(*trees, format="fp32")
    assert tilecast("verify", *trees).status in (1, 2)


def test_inputs_are_named_and_do_not_prevent_a_pass():
    names = ["input.bin", "input_y.npy", "x1_gm.bin", "srcA.bin", "bias.bin", "gen_golden.py"]
    names += ["golden.lower.bin", "output.log", "CMakeCache.txt", "build/compiler.bin"]
    write("case", dict.fromkeys(["golden.bin", "output.bin", *names], RIGHT))
    result = verify_tree("case")
    assert result and sorted(result.not_compared) == sorted(names)
    assert "Not compared: bias.bin" in str(result)
    assert tilecast("verify", "case", "--json").json["not_compared"] == [*result.not_compared]


def test_files_can_be_left_out_by_name():
    write("case", {"golden.bin": RIGHT, "output.bin": RIGHT, "tmp_1.bin": WRONG})
    assert "--exclude tmp_1.bin" in tilecast("verify", "case").out
    outcome = tilecast("verify", "case", "--exclude", "tmp_*")
    assert outcome.status == 0 and "Not compared: tmp_1.bin" in outcome.out
    assert tilecast("verify", "case", "--exclude", "output.bin", "--exclude", "tmp*").status == 1
    assert "no file matches" in tilecast("verify", "case", "--exclude", "temp_*").err


def test_an_unknown_file_that_both_trees_have_must_be_equal():
    write("run", {"output.bin": RIGHT, "lut.bin": RIGHT})
    write("ref", {"golden.bin": RIGHT, "lut.bin": RIGHT})
    assert verify_tree("run", "ref")
    write("run", {"lut.bin": WRONG})
    assert not verify_tree("run", "ref")


@pytest.mark.parametrize("suffix", ["bin", "safetensors"])
@pytest.mark.parametrize("fmt", [None, "e4m3", "mxfp8_e4m3"])
@pytest.mark.parametrize("output", ["output", "dst"])
def test_a_named_golden_brings_its_scales(suffix, fmt, output):
    names = {"golden_name": f"golden.{suffix}"}
    names |= {"output_name": f"dst.{suffix}"} if output == "dst" else {}
    tc.save_blocks(f"golden.{suffix}", tc.block_quantize(RIGHT, "mxfp8_e4m3"))
    for factor in (4, 1):
        tc.save_blocks(f"{output}.{suffix}", tc.block_quantize(factor * RIGHT, "mxfp8_e4m3"))
        assert verify_tree(".", format=fmt, **names).passed == (factor == 1)
    os.remove(f"golden.scales.{suffix}")
    assert not verify_tree(".", format=fmt, **names)


def test_a_named_golden_brings_its_zero_points_and_leaves_out_the_rest():
    write(".", {"golden.bin": RIGHT, "output.bin": RIGHT, "golden_idx.bin": RIGHT})
    assert verify_tree(".", golden_name="golden.bin").not_compared == ("golden_idx.bin",)
    write(".", {"golden_zero_point.bin": RIGHT, "output_zero_point.bin": WRONG})
    assert not verify_tree(".", golden_name="golden.bin", format="fp32", atol=2)


@pytest.mark.parametrize(
    ("blocks", "elements", "part"), [("mxfp8", "e4m3", "scales"), ("nvfp4", "e2m1", "tensor_scale")]
)
def test_elements_pass_only_with_equal_scales(blocks, elements, part):
    command = ["verify", "output.bin", "golden.bin", "--format", elements]
    for name in ("output.bin", "golden.bin"):
        tc.save_blocks(name, tc.block_quantize(RIGHT, blocks))
    assert tilecast(*command).status == 0
    tc.save_blocks("output.bin", tc.block_quantize(4 * RIGHT, blocks))
    with pytest.raises(tc.FileError, match=f"output.{part}.bin differs from golden.{part}.bin"):
        verify("output.bin", "golden.bin", format=elements)
    os.remove("output.scales.bin")
    outcome = tilecast(*command)
    assert outcome.status == 2 and "only one side has scales" in outcome.err
    outcome = tilecast(*command, "--elements-only")
    assert outcome.status == 0 and "golden.scales.bin" in outcome.out.partition("Not compared")[2]


def test_scales_that_a_tuple_lists_are_compared_there():
    for factor in (4, 1):
        tc.save_blocks("golden.bin", tc.block_quantize(RIGHT, "mxfp8"))
        tc.save_blocks("y.bin", tc.block_quantize(factor * RIGHT, "mxfp8"), scale_file="s.bin")
        sides = ("y.bin", "s.bin"), ("golden.bin", "golden.scales.bin")
        assert verify(*sides, format={0: "e4m3", 1: "e8m0"}).passed == (factor == 1)


def test_one_quantized_weight_does_not_pass_without_its_scales():
    for name, scale in (("a.safetensors", 1), ("b.safetensors", 500)):
        safetensors.numpy.save_file({"w": np.int8(RIGHT), "w_scale": np.float32([scale])}, name)
    sides, options = ("a.safetensors", "b.safetensors"), {"tensor": "w", "format": "s8"}
    with pytest.raises(tc.FileError, match="also has scales"):
        verify(*sides, **options)
    result = verify(*sides, **options, elements_only=True)
    assert result and "Not compared" in str(result)


def test_scales_in_a_tuple_take_no_bound_however_they_are_given():
    golden, doubled = (tc.ascend.dynamic_mx_quant(np.float16(x * RIGHT)) for x in (1, 2))
    words = [tuple(part.codes.copy() for part in x) for x in (doubled, golden)]
    assert not verify(*words, format={0: golden.y.format, 1: "e8m0"}, max_ulp=1)
    for name, result in (("output", doubled), ("golden", golden)):
        tc.save(f"{name}.safetensors", result.mxscale)
    assert not verify(
        (doubled.y, "output.safetensors"), (golden.y, "golden.safetensors"), max_ulp=1
    )


def test_an_offset_does_not_hide_the_end_of_a_longer_dump():
    np.save("golden.npy", RIGHT)
    Path("output.bin").write_bytes(bytes(16) + RIGHT.tobytes())
    command = "verify", "output.bin", "golden.npy", "--out-offset", 16
    assert tilecast(*command).status == 0
    Path("output.bin").write_bytes(bytes(16) + RIGHT.tobytes() + WRONG.tobytes())
    outcome = tilecast(*command)
    assert outcome.status == 2 and "512 more bytes" in outcome.err
    assert tilecast(*command, "--shape", "2x64").status == 0


@pytest.mark.parametrize(
    "bounds",
    [
        {"rtol": 0.01, "atol": 0.01},
        {"rtol": 1},
        {"max_ulp": 2**32},
        {"standard": "ascend-float"},
        {"standard": "pto-resultcmp"},
        {"enclosure": (np.zeros((2, 400), "f4"), np.ones((2, 400), "f4"))},
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_a_dump_of_zeros_fails_under_every_bound(bounds, zero):
    golden = softmax(400) / 1000
    zeros = np.full_like(golden, zero)
    result = verify(zeros, golden, **bounds)
    assert not result and "never written" in str(result)
    for dump, options in ((zeros, {"allow_zeros": True}), (golden.copy(), {})):
        result = verify(dump, golden, **bounds, **options)
        assert result and TESTS_NOTHING in str(result)


def test_zeros_in_files_trees_blocks_and_tuples():
    golden, bounds = softmax(), ["--format", "fp32", "--rtol", 0.01, "--atol", 0.01]
    write("case", {"golden.bin": golden, "output.bin": 0 * golden})
    for paths in (["case"], ["case/output.bin", "case/golden.bin"]):
        outcome = tilecast("verify", *paths, *bounds)
        assert outcome.status == 1 and "--allow-zeros" in outcome.out
        outcome = tilecast("verify", *paths, *bounds, "--allow-zeros")
        assert outcome.status == 0 and TESTS_NOTHING in outcome.out
    blocks = tc.block_quantize(RIGHT, "mxfp4")
    tc.save_blocks("output.bin", blocks)
    Path("output.bin").write_bytes(bytes(64))
    assert not verify("output.bin", blocks, max_ulp=8)
    assert verify("output.bin", blocks, max_ulp=8, allow_zeros=True)
    assert not verify((RIGHT.copy(), 0 * golden), (RIGHT, golden), atol=0.01)
    assert not verify(np.zeros(4, "i1"), np.int8([1, -1, 1, 0]), standard="ascend-quantize")
    assert not verify(np.zeros(4, "i1"), np.int8([1, 2, 3, 0]), mismatch_share=0.8)


def test_zeros_are_right_where_the_golden_is_mostly_zero_in_the_dumps_type():
    assert verify(np.zeros(8, "f2"), np.full(8, 1e-30), atol=1e-20)
    assert verify(np.zeros(4, "f2"), np.float16([0, 0, 1e-4, 1e-4]), atol=1e-3)
    assert not verify(np.zeros(4, "f2"), np.float16([0, 1e-4, 1e-4, 1e-4]), atol=1e-3)


def test_the_warning_appears_exactly_where_zeros_would_pass():
    seeded, seen = np.random.default_rng(0), set()
    for _ in range(60):
        golden = np.float32(seeded.uniform(-1, 1, 3000))
        golden[seeded.integers(0, 3000, seeded.integers(0, 6))] = seeded.choice([-3, 9, np.inf])
        atol, spared = seeded.choice([0.5, 1, 4]), seeded.choice([0, 3])
        expected = (np.abs(golden) > atol).sum() <= spared and np.isfinite(golden).all()
        result = verify(golden.copy(), golden, atol=atol, mismatch_share=spared / 3000)
        assert result and (TESTS_NOTHING in str(result)) == expected
        seen.add(bool(expected))
    assert seen == {False, True}


def test_assert_matches_refuses_zeros_and_warns_of_a_bound_that_they_meet():
    golden = softmax()
    with pytest.raises(AssertionError, match="only zeros"):
        tc.testing.assert_matches(0 * golden, golden, atol=0.01)
    with pytest.warns(UserWarning, match=TESTS_NOTHING):
        tc.testing.assert_matches(golden.copy(), golden, atol=0.01)


@pytest.mark.parametrize("size", [64, (1 << 21) + 64])
@pytest.mark.parametrize("options", [[], ["--format", "fp32"]], ids=" ".join)
def test_a_constant_golden_is_remarked_in_trees_and_large_files(size, options):
    golden = np.full(size, 1.5, np.float32)
    for last, is_constant in ((1.5, True), (2, False)):
        golden[-1] = last
        write("case", {"golden.bin": golden, "output.bin": golden})
        assert ("tests little" in tilecast("verify", "case", *options).out) == is_constant
        result = verify("case/output.bin", "case/golden.bin", format="fp32")
        assert bool(result.warnings) == is_constant


def test_errors_advise_only_options_that_verify_has():
    write(".", {"output.bin": RIGHT, "golden.bin": RIGHT})
    outcome = tilecast("verify", "output.bin", "golden.bin")
    assert "--format" in outcome.err and "--from" not in outcome.err


def test_a_right_result_does_not_hide_an_unwritten_one_of_its_shape():
    small = np.full((4, 8), 1e-3, np.float32)
    result = verify((small.copy(), np.zeros_like(small)), (small, small), atol=0.01)
    assert not result and [bool(part) for part in result.parts.values()] == [True, False]
