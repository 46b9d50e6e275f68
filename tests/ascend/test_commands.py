import runpy
import sys

import numpy as np
import pytest
from support.command import tilecast
from support.shared import ROOT


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.float32([2**-130, 1, -6, 0]).tofile("x.bin")
    np.float32([2, 3, 2**-140, 0]).tofile("y.bin")
    return tmp_path


def codes(name, dtype="<u4"):
    return np.fromfile(name, dtype).tolist()


def test_div_of_numbers():
    result = tilecast("div", "-2^-130", "2", "--algo", "PRECISION_1ULP_FTZ_FALSE", "--json").json
    assert result["quotient"] == {
        "code": "0x80040000",
        "value": repr(-(2.0**-131)),
        "class": "-subnormal",
    }
    out = tilecast("div", "0x3cab", "0x74fe", "--format", "fp16").out
    assert "IEEE 754, RNE; flags UF+NX" in out and "0x03bd" in out
    assert "0x7fffffff" in tilecast("div", "2^-140", "2**-145", "--algo", "intrinsic").out


def test_div_takes_every_type_that_divide_does():
    assert tilecast("div", "1", "3", "--from", "hif8", "--json").json["quotient"]["code"] == "0x33"
    out = tilecast("div", "7", "-2", "--from", "s8").out
    assert "S8 toward zero" in out and "0xfd" in out


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--algo 0", [0, 0x3EAAAAAB, 0xFF800000, 0x7FFFFFFF]),
        ("--algo 0 --no-ftz", [0x00040000, 0x3EAAAAAB, 0xFF800000, 0x7FFFFFFF]),
        ("--algo 5 --mask m.bin", [0x00040000, 0, 0xFF800000, 0]),
        ("--algo 2 --shape 2x2 --valid 2x1 --mask m.bin", [0, 0, 0xFF800000, 0]),
        ("--rounding rtz", [0x00040000, 0x3EAAAAAA, 0xFF7FFFFF, 0x7FC00000]),
        ("--flush-subnormals", [0, 0x3EAAAAAB, 0xFF800000, 0x7FC00000]),
    ],
)
def test_div_of_files(options, expected):
    np.uint8([1, 0, 1, 0]).tofile("m.bin")
    outcome = tilecast("div", "x.bin", "y.bin", "z.bin", "--format", "fp32", *options.split())
    assert (outcome.status, outcome.err, codes("z.bin")) == (0, "", expected)


@pytest.mark.parametrize("divisor", ["-2", "0xc0000000"])
def test_div_of_a_file_by_a_number(divisor):
    assert tilecast("div", "x.bin", divisor, "z.bin", "--from", "fp32").status == 0
    assert codes("z.bin") == [0x80040000, 0xBF000000, 0x40400000, 0x80000000]


def test_div_prefers_a_file_to_a_number_of_the_same_name():
    np.float32([-1]).tofile("2")
    assert tilecast("div", "x.bin", "2", "z.bin", "--from", "fp32").status == 0
    assert codes("z.bin", "<f4") == [-(2**-130), -1, 6, 0]


def test_div_takes_a_mask_of_booleans():
    np.save("m.npy", [False, True, False, False])
    tilecast("div", "x.bin", "1", "z.bin", "--from", "fp32", "--algo", 0, "--mask", "m.npy")
    assert codes("z.bin", "<f4") == [0, 1, 0, 0]


def test_div_broadcasts_typed_files():
    np.save("a.npy", np.float16([[1, 2], [3, 4]]))
    np.save("b.npy", np.float16([[2], [0]]))
    summary = tilecast("div", "a.npy", "b.npy", "c.npy", "--algo", 0, "--saturate", "--json").json
    assert (summary["format"], summary["shape"], summary["flags"]) == ("FP16", [2, 2], "DZ")
    assert np.load("c.npy").tolist() == [[0.5, 1], [65504, 65504]]


def test_quant_param_packs_and_explains():
    (row,) = tilecast(
        "quant-param", "--scale", -0.3, "--offset", -1, "--round-mode", 1, "--json"
    ).json
    assert (row["word"], row["offset"], row["output"]) == ("0x00007fe0be99a000", -1, "S8")
    assert tilecast("quant-param", row["word"], row["decimal"], "--json").json == [row, row]
    heading, line = tilecast("quant-param", "--scale", "0x3f8ccccd", "--v1").out.splitlines()
    assert heading.split()[:3] == ["word", "decimal", "scale"]
    assert line.split()[1:4] == ["70369810369741", "1.099609375", "0x3f8cc000"]
    assert line.endswith("0xccd")
    assert "inf" in tilecast("quant-param", "--scale", "inf", "--allow-nonfinite").out


def test_quant_param_files():
    assert tilecast("quant-param", "--scale", "1", "--offset", "y.bin", "-o", "w.bin").status == 0
    words = [0x40403F800000, 0x40603F800000, 0x40003F800000, 0x40003F800000]
    assert codes("w.bin", "<u8") == words
    assert [row["decimal"] for row in tilecast("quant-param", "w.bin", "--json").json] == words
    tilecast("quant-param", "--scale", "y.bin", "--shape", "2x2", "--int64", "-o", "w.npy")
    assert (np.load("w.npy").dtype, np.load("w.npy").shape) == (np.int64, (2, 2))


def test_quant_param_gives_typed_scales_their_shape():
    assert (
        tilecast("quant-param", "--scale", "1,2,3,4", "--shape", "2x2", "-o", "w.npy").status == 0
    )
    assert np.load("w.npy").shape == (2, 2)


def test_quant_param_reads_two_columns(folder):
    (folder / "p.csv").write_text("scale,zero\n1,1\n0.5,-1\n")
    line = "--scale p.csv --column scale --offset p.csv --offset-column zero --json"
    rows = tilecast("quant-param", *line.split()).json
    assert [(row["scale"], row["offset"]) for row in rows] == [("1.0", 1), ("0.5", -1)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("div x.bin y.bin", "name an OUTPUT"),
        ("div x.bin y.bin --jsn", "No such option"),
        ("div 1 3 -x", "No such option"),
        ("div 1 0 --from s8", "S8 division by zero"),
        ("div 1 3 --from e2m1", "E2M1X2 has no arithmetic"),
        ("quant-param --scale 1 --v1 --device a9", "unknown device"),
        ("quant-param 0x40003f800000 --int64", "only words"),
        ("div x.bin y.bin z.bin", "type"),
        ("div x.bin y.bin y.bin --format fp32", "y.bin"),
        ("div x.bin none.bin z.bin --format fp32", "none.bin"),
        ("div x.bin y.bin z.bin --from bf16 --algo 0", "FP32 or FP16, not BF16"),
        ("div x.bin y.bin z.bin --format fp16 --algo 1", "FP32 only"),
        ("div 1 3 --rounding rtz --algo 0", "not for --algo"),
        ("div 7 2 --from s32 --rounding rtp", "always divided toward zero"),
        ("div 1 3 --out-layout nz", "--out-layout is for files"),
        ("div 1 3 --high-precision", "needs --device"),
        ("quant-param --scale 1,2,3 --shape 2x2", "shape"),
        ("div x.bin 100000 z.bin --from fp16", "beyond FP16"),
        ("div x.bin 1e-10 z.bin --from fp16", "would become 0"),
        ("div x.bin 2.5 z.bin --from s32", "not a whole number"),
        ("div 300 2 --from s8", "from -128 to 127"),
        ("quant-param --scale 1e-50", "would become 0"),
        ("div 1 3 --no-ftz", "need --algo"),
        ("div 1 3 --algo 0 --mask x.bin", "for files"),
        ("div 0x10000 3 --format fp16", "codes run from"),
        ("quant-param", "give --scale"),
        ("quant-param 1 --scale 1", "not both"),
        ("quant-param 0.3", "neither a file nor a word"),
        ("quant-param 0x10000000000000000", "64-bit"),
        ("quant-param --scale nan", "161002"),
        ("quant-param --scale none.bin", "no file 'none.bin'"),
        ("quant-param --scale 1,2 --offset 1,2,3", "does not fit"),
        ("quant-param --scale 1 --round-mode 2", "round_mode must be"),
        ("quant-param --scale 1 --round-mode 1 --v1", "no --round-mode"),
        ("quant-param --scale y.bin --shape 2x2 --device a2", "needs the 950"),
        ("quant-param --scale 1 --offset y.bin -o y.bin", "y.bin"),
    ],
)
def test_refusals_write_nothing(folder, line, message):
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    outcome = tilecast(*line.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert before == {path.name: path.read_bytes() for path in folder.iterdir()}


def subnormal_example(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["subnormal.py", *arguments])
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(str(ROOT / "examples" / "subnormal.py"), run_name="__main__")
    return stop.value.code


def test_the_subnormal_example_runs_both_scenarios(monkeypatch, capsys):
    assert subnormal_example(monkeypatch) == 0
    out = capsys.readouterr().out
    assert out.count("1024 of 1024 elements as expected") == 2
    assert "2^-125  +normal     2^-127  +subnormal  40800000  7F800000" in out


@pytest.mark.parametrize(
    ("scenario", "first"),
    [
        ("1", [0x00200000, 0x40800000, 0x00040000, 0x08800000, 0x42000000]),
        ("2", [0, 0x7F800000, 0, 0, 0x7FFFFFFF]),
    ],
)
def test_the_subnormal_example_writes_the_samples_files(monkeypatch, folder, scenario, first):
    assert subnormal_example(monkeypatch, "--scenario", scenario, "--folder", "case") == 0
    assert codes("case/output/output.bin")[:5] == first
    x, y = (np.fromfile(f"case/input/input_{name}.bin", "<f4") for name in "xy")
    assert x.size == 1024 and np.array_equal(np.fromfile("case/output/golden.bin", "<f4"), x / y)

    with open("case/output/output.bin", "r+b") as stream:
        stream.seek(4 * 1023)
        stream.write(b"\x55" * 4)
    check = runpy.run_path(str(ROOT / "examples" / "subnormal.py"))["check"]
    assert not check(folder / "case", int(scenario))


@pytest.mark.parametrize("length", ["1000", "0"])
def test_the_subnormal_example_needs_whole_vectors(monkeypatch, capsys, length):
    assert subnormal_example(monkeypatch, "--length", length) == 2
    assert "multiple of 64" in capsys.readouterr().err
