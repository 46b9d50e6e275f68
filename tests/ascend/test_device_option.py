"""`--device` makes a command give what the function of `tc.ascend` gives."""

import shlex

import numpy as np
import pytest
from support.command import tilecast

import tilecast as tc
from tilecast import ascend


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")


CASES = {
    "convert --from fp16 --to s8 --device 950": lambda x: ascend.tcvt(x, "s8"),
    "convert --from fp32 --to s16 --device a2 --staged --rounding CAST_NONE": (
        lambda x: ascend.tcvt(x, "s16", "CAST_NONE", staged=True, device="a2")
    ),
    "convert --from fp32 --to fp32 --device a3": lambda x: ascend.tcvt(x, "fp32"),
    "convert --from fp32 --to hif8 --device a5 --rounding rne": lambda x: ascend.tcvt(x, "hif8"),
    "cast --from fp32 --to e4m3 --keep-nan": lambda x: ascend.cast(x, "e4m3", keep_nan=True),
    "cast --from fp16 --to fp32 --device a2": lambda x: ascend.cast(x, "fp32"),
    "quantize --from fp32 --to s8 --multiplier 10 --device 950": lambda x: ascend.tquant(x, 10),
    "quantize --from fp32 --to u8 --multiplier -0.3 --zero-point 7.25 --device a2": (
        lambda x: ascend.tquant(x, -0.3, 7.25)
    ),
    "dequantize --from s16 --multiplier 0.3 --zero-point 0.1 --device 950": (
        lambda q: ascend.tdequant(q, 0.3, 0.1)
    ),
    "divide --from fp32 --device 950": ascend.div,
    "divide --from fp16 --device 950 --high-precision": lambda a, b: ascend.div(a, b, ftz=False),
    "divide --from fp16 --device a2": tc.divide,
    "divide --from s32 --device 950": tc.divide,
}


@pytest.mark.parametrize("line", CASES)
def test_generate_explain_and_the_command_agree_with_the_function(line):
    operation, *words = line.split()
    words += ["--shape", "4x32"]
    *inputs, golden = tilecast("generate", "case", "--op", operation, *words, "--json").json[
        "files"
    ]
    expected = CASES[line](*(tc.load(path, words[1]) for path in inputs))
    assert tc.load(golden, expected.format).tobytes() == expected.tobytes()
    assert tilecast("explain", *inputs, golden, "--op", operation, *words).status == 0
    if operation != "cast":
        command = "div" if operation == "divide" else operation
        assert tilecast(command, *inputs, "y.bin", *words, "--json").json["device"]
        assert tc.load("y.bin", expected.format).tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("line", "kernel", "options"),
    [
        (
            "--from fp32 --to s16 --device a2",
            lambda x: ascend.tcvt(x, "s16", "CAST_FLOOR", staged=True, device="a2"),
            "--rounding rtm --staged",
        ),
        (
            "--op cast --from fp16 --to s8",
            lambda x: ascend.cast(x, "s8", saturate=False),
            "--no-saturate",
        ),
        (
            "--from fp32 --to u8 --multiplier 0.3 --zero-point 5 --device 950",
            lambda x: ascend.tquant(x, 0.3, 0),
            "--zero-point 0",
        ),
        (
            "--from fp32 --to s8 --multiplier 0.3 --device 950",
            lambda x: ascend.quant(tc.multiply(x, 0.3), 1, precision="fp16"),
            "--quirk via-fp16",
        ),
    ],
)
def test_explain_finds_a_fault_under_the_devices_rules(line, kernel, options):
    words = line.split()
    x, _ = tilecast("generate", "case", *words, "--json").json["files"]
    dump = kernel(tc.load(x, words[words.index("--from") + 1]))
    dump.tofile("dump.bin")
    best = tilecast("explain", x, "dump.bin", *words, "--json").json["causes"][0]
    assert " ".join(best["options"]) == options
    written = tilecast(*shlex.split(best["command"])[1:], "--json").json
    path = written["files"][-1] if "files" in written else written["output"]
    assert tc.load(path, dump.format).tobytes() == dump.tobytes()


def test_parameters_for_each_row_come_from_fp32_files():
    q, scale, offset = np.int16([[1000, 3], [-7, 9]]), np.float32([0.3, -2]), np.float32([0.1, 4])
    for name, values in (("q", q), ("s", scale), ("o", offset)):
        values.tofile(f"{name}.bin")
    line = "dequantize q.bin y.bin --from s16 --shape 2x2 --device a2 --axis 0"
    assert not tilecast(*line.split(), "--multiplier-file=s.bin", "--zero-point-file=o.bin").status
    assert tc.load("y.bin", "fp32").tobytes() == ((q - offset[:, None]) * scale[:, None]).tobytes()


def test_a_block_with_an_infinity_has_the_librarys_scale():
    x = np.float16([[np.inf, 1, *[0] * 30]])
    assert tc.golden.generate(format="mxfp4", inputs=[x]).golden.scales.codes.item() == 0xFF
    golden = tc.golden.generate(format="mxfp4", inputs=[x], device="950").golden
    assert (golden.scales.codes.item(), golden.elements[0, 0].item()) == (0xFD, 6)


@pytest.mark.parametrize(("rule", "algorithm", "axis"), [("floor", "ocp", 1), ("ascend", "nv", 0)])
def test_block_commands_give_the_librarys_tquant(rule, algorithm, axis):
    words = f"--from bf16 --to mxfp8 --shape 64x64 --device 950 --scale-rule {rule} --axis {axis}"
    assert not tilecast("generate", ".", *words.split()).status
    assert not tilecast("convert", "input.bin", "y.bin", *words.split()).status
    x = tc.load("input.bin", "bf16", shape=(64, 64))
    expected = tc.pto.mx_quantize(x, "mxfp8", algorithm=algorithm, axis=axis)
    for path in ("golden.bin", "y.bin"):
        parts = tc.load_blocks(path, "mxfp8", (64, 64), axis=axis).parts
        assert all(parts[name].tobytes() == part.tobytes() for name, part in expected.parts.items())


def test_the_scales_of_a_right_operand_in_nn():
    """Five groups of k and 20 columns, against the formula of the vendor's MX product."""
    words = "--from fp16 --to mxfp8 --shape 160x20 --axis 0 --scale-layout nn"
    assert not tilecast("generate", ".", *words.split()).status
    scales = tc.block_quantize(
        tc.load("input.bin", "fp16", shape=(160, 20)), "mxfp8", axis=0
    ).scales
    expected = np.zeros(2 * 3 * 32, np.uint8)
    for g, n in np.ndindex(5, 20):
        expected[(n // 16 * 3 + g // 2) * 32 + n % 16 * 2 + g % 2] = scales.codes[g, n]
    assert np.array_equal(np.fromfile("golden.scales.bin", np.uint8), expected)
    restored = tc.load("golden.scales.bin", "e8m0", shape=(5, 20), layout="nn")
    assert restored.tobytes() == scales.tobytes()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("generate c --from fp32 --to s8 --device a2", "no TCVT from FP32 to S8"),
        ("generate c --from fp32 --to fp16 --device h100", "unknown device"),
        ("generate c --from fp32 --to s16 --staged", "staged needs a device"),
        ("generate c --from fp32 --to fp16 --device 950 --profile ocp", "no choice of profile"),
        ("generate c --from fp32 --to s8 --zero-point 3 --device 950", "adds no offset"),
        ("generate c --op dequantize --from u8 --device 950", "takes S8 or S16"),
        ("generate c --from bf16 --to e2m1 --shape 2x3 --device 950", "row of odd length"),
        ("generate c --from fp16 --to mxfp4 --device a2", "no block formats"),
        ("generate c --from fp32 --to mxfp4 --device 950", "not mxfp4 from FP32"),
        ("generate c --from fp16 --to mxfp4 --device 950 --block-size 64", "blocks of 32"),
        ("generate c --from fp16 --op divide --device a2 --algo INTRINSIC", "only the 950"),
        ("convert x.bin y.bin --from bf16 --to e2m1 --shape 2x3 --device 950", "odd length"),
        ("convert x.bin y.bin --from fp32 --to s16 --staged", "goes with --device"),
        ("quantize x.bin y.bin --from fp32 --to s8 --device 950 --rounding rna", "no choice of"),
        ("quantize x.bin y.bin --from fp32 --to s8 --zero-point 0.5", "whole number"),
        ("quantize x.bin y.bin --from fp32 --to s8 --multiplier -1", "must be positive"),
        ("div 1 3 --from bf16 --device 950", "not BF16"),
    ],
)
def test_what_the_device_lacks_is_refused(line, message):
    np.zeros(3, np.float32).tofile("x.bin")
    result = tilecast(*line.split())
    assert result.status == 2 and message in result.err
