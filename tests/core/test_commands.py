"""The commands `formats` and `show`, and what all commands share."""

import os
import subprocess
import sys

import pytest
from support.command import tilecast

import tilecast as tc
from tilecast.cli.app import command_names, main


def test_formats_lists_every_type():
    rows = tilecast("formats").out.splitlines()[1:]
    assert [row.split()[0] for row in rows] == [fmt.name for fmt in tc.FORMATS]
    e4m3 = tilecast("formats", "--json").json[7]
    assert (e4m3["max"], e4m3["canonical_nan"], len(e4m3["descriptor"])) == (448, "0x7f", 21)


def test_show_a_code():
    assert tilecast("show", "hif8", "0x6e").out.splitlines() == [
        "HiF8 0x6e",
        "  value   32768 = 2 * 2^14",
        "  class   +normal",
        "  fields  sign 0, prefix 11, exponent 0111, fraction 0",
        "  below   0x6d = 24576",
        "  above   0x6f = inf",
    ]


@pytest.mark.parametrize(
    ("arguments", "code", "value"),
    [
        (["e4m3", "-465", "--saturate"], "0xfe", "-448"),
        (["bf16", "0x1.01p0", "--rounding", "rna"], "0x3f81", "1.0078125"),
        (["bf16", "1.00390625000000000000000001"], "0x3f81", "1.0078125"),  # a tie as a double
        (["fp32", "0.1"], "0x3dcccccd", "0.100000001490116119384765625"),
        (["fp16", "-1e-999999999"], "0x8000", "-0"),
        (["s4", "0b1111"], "0xf", "-1"),
        (["u64", "18446744073709551615"], "0xffffffffffffffff", "18446744073709551615"),
        (["e8m0", "nan"], "0xff", "nan"),
        (["e3m2", "0x40"], "0x40", None),
    ],
)
def test_show_reads_numbers_exactly(arguments, code, value):
    (record,) = tilecast("show", *arguments, "--json").json
    assert (record["code"], record["value"]) == (code, value)
    assert code in tilecast("show", *arguments).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", "fp9", "1"], "unknown type 'fp9'"),
        (["show", "e2m1", "0x11"], "run from 0 to 0xf"),
        (["show", "fp16", "1,5"], "'1,5' is not a number"),
        (["show", "fp16", "1", "--rounding", "2"], "unknown rounding mode"),
        (["dump", "\x1b[2J.bin", "--format", "s8"], "\\x1b[2J.bin"),
        (["shew"], "No such command"),
        (["convert", "x.bin"], "Missing argument 'OUTPUT'"),
        (["convert", "x.bin", "y.bin"], "Missing option '--to'"),
        (["dump", "x.bin", "--count", "-1"], "--count"),
        (["formats", "--\x1b[2J"], "\\x1b[2J"),
        (["verify", "x.bin"], "GOLDEN is missing"),
    ],
)
def test_bad_usage_exits_with_2(arguments, message):
    outcome = tilecast(*arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert outcome.err.startswith("Error: ") and outcome.err.count("\n") == 1


@pytest.mark.parametrize("name", command_names())
def test_help_has_examples(name):
    outcome = tilecast(name, "--help")
    assert outcome.status == 0
    assert f"Examples:\n    tilecast {name}" in outcome.out
    assert name in tilecast("--help").out


def test_no_arguments_give_the_help_and_exit_with_2():
    assert tilecast() == (2, tilecast("--help").out, "")


def test_a_value_may_start_with_a_minus(tmp_path):
    (tmp_path / "x.bin").write_bytes(bytes(128))
    outcome = tilecast("dump", tmp_path / "x.bin", "--from", "u8", "--shape", "-1x64", "--json")
    assert outcome.json["shape"] == [2, 64]


def test_version_from_a_real_process():
    printed = subprocess.check_output([sys.executable, "-m", "tilecast", "--version"], text=True)
    assert printed == f"tilecast {tc.__version__}\n"


def test_a_closed_standard_output_is_named(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdout", None)
    with pytest.raises(SystemExit, match="2"):
        main(["formats"])
    assert "standard output is closed" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals")
@pytest.mark.parametrize(
    ("name", "before", "status", "left"),
    [
        ("SIGTERM", "SIG_DFL", 143, []),
        ("SIGHUP", "SIG_DFL", 129, []),
        ("SIGHUP", "SIG_IGN", 0, ["y"]),
    ],
)
def test_a_signal_leaves_no_draft(name, before, status, left, tmp_path):
    (tmp_path / "x").write_bytes(b"1234")
    program = f"""if True:
        import os, signal
        from tilecast.cli.app import main
        signal.signal(signal.{name}, signal.{before})
        os.fsync = lambda _: signal.raise_signal(signal.{name})
        main("convert x y --from u8 --to s8".split())
    """
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=False)
    assert (done.returncode, sorted(os.listdir(tmp_path))) == (status, ["x", *left])
