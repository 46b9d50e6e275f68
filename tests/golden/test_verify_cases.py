"""Trees of case folders, tuples of results, and scale files under other names."""

import os
from pathlib import Path

import numpy as np
import pytest
from support.command import tilecast

import tilecast as tc

VALUES = np.linspace(-3, 3, 128, dtype=np.float32).reshape(2, 64)
OFF = np.nextafter(VALUES, np.float32(9))


def write(folder, **files):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, values in files.items():
        values.tofile(f"{folder}/{name}.bin")


def statuses(*folders, **options):
    return {case.name: case.status for case in tc.golden.verify_tree(*folders, **options).cases}


@pytest.mark.parametrize(
    ("golden", "output"),
    [
        ("golden", "output"),
        ("golden", "output_z"),
        ("golden_output", "output"),
        ("golden_output", "output_z"),
        ("golden_out", "output"),
        ("golden_val", "output_val"),
        ("goldenIdx", "outputIdx"),
        ("golden1", "output1"),
        ("golden_0_float32__shape_2x64", "output_0_float32__shape_2x64"),
        ("float32_golden_t", "float32_output_t"),
    ],
)
def test_the_vendors_names(golden, output):
    write("cases/a", **{golden: VALUES, output: VALUES, "input": OFF})
    write("cases/b", **{golden: VALUES, output: OFF})
    write("cases/c", **{golden: VALUES, "input": VALUES})
    assert statuses("cases") == {"a": "pass", "b": "fail", "c": "missing"}


def test_a_line_for_each_case_and_the_exit_status():
    write("cases/T.case2", golden=VALUES, output=VALUES)
    assert tilecast("verify", "cases").status == tilecast("verify", "cases/T.case2").status == 0
    write("cases/T.case3", golden=VALUES, output=VALUES[:1])
    assert tilecast("verify", "cases", "cases").status == 2
    write("cases/T.case10_float", golden=VALUES, output=OFF)
    write("cases/deep/er", golden_idx=VALUES, output_idx=VALUES, golden_val=VALUES)
    write("cases/lost", output=VALUES)
    outcome = tilecast("verify", "cases")
    assert outcome.status == 1
    assert [line.split(": ")[0].split() for line in outcome.out.splitlines()[:6]] == [
        ["PASS", "T.case2"],
        ["ERROR", "T.case3"],
        ["FAIL", "T.case10_float"],
        ["PASS", "deep/er/output_idx.bin"],
        ["MISSING", "deep/er/output_val.bin"],
        ["MISSING", "lost"],
    ]
    assert "128 of 128 FP32 elements differ" in outcome.out
    assert outcome.out == f"{tc.golden.verify_tree('cases')}\n"
    counts = tilecast("verify", "cases", "--json").json["counts"]
    assert counts == {"pass": 2, "fail": 1, "missing": 2, "error": 1}


def test_a_folders_name_decides_no_verdict_unless_asked():
    write("cases/case_float_2x64", golden=VALUES, output=OFF)
    write("cases/case_fp32_fp16", golden=VALUES, output=OFF)
    write("cases/case_same", golden=VALUES, output=VALUES)
    assert list(statuses("cases", max_ulp=1).values()) == ["error", "error", "pass"]
    assert list(statuses("cases", max_ulp=1, format="folder").values()) == ["pass", "error", "pass"]
    assert tc.golden.verify_tree("cases", max_ulp=1, format="fp32")


def test_two_trees_links_and_given_names():
    write("goldens/a", golden=VALUES, expect=VALUES)
    write("goldens/b", golden=VALUES, expect=VALUES)
    write("elsewhere", output=VALUES, dst=OFF)
    os.mkdir("run")
    os.symlink("../elsewhere", "run/a")
    os.symlink("..", "goldens/a/up")
    assert statuses("run", "goldens", exclude=["expect.bin", "dst.bin"]) == {
        "a": "pass",
        "b": "missing",
    }
    names = {"golden_name": "expect.bin", "output_name": "dst.bin"}
    assert statuses("run", "goldens", **names) == {"a": "fail", "b": "missing"}
    os.symlink("golden.bin", "goldens/b/output.bin")
    assert statuses("goldens")["b/output.bin"] == "error"


def test_enclosures_and_block_parts_in_a_tree():
    write("a", **{"golden": VALUES, "output": OFF, "golden.lower": VALUES, "golden.upper": OFF})
    assert statuses("a", format="fp32") == {".": "fail"}
    assert statuses("a", format="fp32", enclosure=True) == {".": "pass"}
    os.mkdir("b")
    tc.save_blocks("b/golden.bin", tc.block_quantize(VALUES, "mxfp4"))
    tc.save_blocks("b/output.bin", tc.block_quantize(2 * VALUES, "mxfp4"))
    assert statuses("b", format="mxfp4", shape=(2, 64)) == {".": "fail"}
    for options in ({}, {"format": "e2m1", "max_ulp": 1}):
        assert statuses("b", **options) == {"output.bin": "pass", "output.scales.bin": "fail"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("empty", "no file such as golden.bin"),
        ("a --rtol -1", "rtol must be"),
        ("a --format fp7", "fp7"),
        ("a --plot x.png", "not with a tree"),
        ("a --out-name x.bin", "that of the golden too"),
        ("a/output.bin", "GOLDEN"),
        ("a a/golden.bin", "folder"),
    ],
)
def test_bad_usage_is_said_once(words, message):
    write("a", golden=VALUES, output=VALUES)
    write("empty")
    outcome = tilecast("verify", *words.split())
    assert (outcome.status, outcome.out) == (2, "") and message in outcome.err


def test_the_tuples_of_our_operators():
    x = np.float16(VALUES)
    for operator in (tc.ascend.dynamic_quant, tc.ascend.dynamic_mx_quant):
        golden = operator(x)
        tc.testing.assert_matches(operator(x), golden)
        tc.testing.assert_matches(tuple(operator(x))[:2], golden)
        with pytest.raises(AssertionError, match=f"FAIL in {golden._fields[1]}"):
            tc.testing.assert_matches(operator(2 * x), golden)
    y, scale, _ = golden = tc.ascend.dynamic_quant(x)
    tc.save("y.npy", y)
    tc.testing.assert_matches(["y.npy", scale.to_numpy().copy()], golden)


def test_options_by_part_and_scales_that_take_no_bound():
    golden = tc.ascend.dynamic_mx_quant(np.float16(VALUES))
    doubled = tc.ascend.dynamic_mx_quant(np.float16(2 * VALUES))
    assert not tc.golden.verify(doubled, golden, max_ulp=1)
    assert tc.golden.verify(doubled, golden, max_ulp={"mxscale": 1})
    assert not tc.golden.verify(doubled, golden, max_ulp={0: 1})
    words = tuple(part.codes.copy() for part in golden)
    assert tc.golden.verify(words, golden, format={"y": golden.y.format, 1: "e8m0"})
    for actual, options, message in [
        (golden.y, {}, "compared with another"),
        (doubled[:1], {}, "must be the same"),
        (words, {}, "in the part y: .* holds U8"),
        (doubled, {"rtol": {"z": 1}}, "names no part"),
        (golden, {}, "same memory"),
        (tc.ascend.dynamic_quant(np.float16(VALUES)), {}, "the parts are"),
    ]:
        with pytest.raises(tc.Error, match=message):
            tc.golden.verify(actual, golden, **options)


def test_a_tuple_of_numbers_or_rows_is_still_one_array():
    assert not tc.golden.verify((1.0, 2.0), np.float32([1, 2])).parts
    assert tc.golden.verify(tuple(VALUES), VALUES.copy()).shape == (2, 64)


def test_scale_files_under_other_names():
    blocks = tc.block_quantize(VALUES, "mxfp8_e4m3")
    np.save("x.npy", VALUES)
    tc.save_blocks("golden_fp8.bin", blocks, scale_file="golden_e8m0.bin")
    convert = ["convert", "x.npy", "output_fp8.bin", "--to", "mxfp8_e4m3", "--scale-file"]
    assert tilecast(*convert, "output_e8m0.bin").status == 0
    assert Path("output_e8m0.bin").read_bytes() == blocks.scales.tobytes()
    assert not list(Path().glob("*.scales.*"))
    loaded = tc.load_blocks("output_fp8.bin", "mxfp8_e4m3", (2, 64), scale_file="output_e8m0.bin")
    assert tc.golden.verify("golden_fp8.bin", loaded, scale_files=("golden_e8m0.bin", None))
    options = [
        "--format",
        "mxfp8_e4m3",
        "--shape",
        "2x64",
        "--golden-scale-file",
        "golden_e8m0.bin",
    ]
    pair = ["verify", "output_fp8.bin", "golden_fp8.bin", *options, "--out-scale-file"]
    tree = ["verify", ".", "--golden-name", "golden_fp8.bin", *options, "--out-scale-file"]
    Path("zeros.bin").write_bytes(bytes(4))
    for command in (pair, tree):
        for name, status in (("output_e8m0.bin", 0), ("zeros.bin", 1), ("golden_e8m0.bin", 2)):
            assert tilecast(*command, name).status == status
    for name in ("output_fp8.bin", "x.npy"):
        assert tilecast(*convert, name).status == 2
    assert tilecast("convert", "x.npy", "y.bin", "--to", "fp16", "--scale-file", "s").status == 2
