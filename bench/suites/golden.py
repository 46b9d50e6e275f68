"""`verify` against cmp and against its own easy cases, and `explain` against `convert`."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import tilecast as tc
from bench.harness import MI, milliseconds, peak_memory_mib, race, report

_TILECAST = [sys.executable, "-m", "tilecast"]


def _command(*words: object, status: int = 0, says: str = "") -> Callable[[], None]:
    def call() -> None:
        done = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False)
        assert done.returncode == status and says in done.stdout, done.stdout + done.stderr

    return call


def _verify(folder: Path) -> None:
    piece = np.random.default_rng(0).integers(0, 256, 64 * MI, np.uint8)
    files = [folder / "output.bin", folder / "golden.bin"]
    for path in files:
        with path.open("wb") as stream:
            for _ in range(16):
                stream.write(piece.data)
    formats = ("fp32", "hif8", "e2m1")
    commands = {name: [*_TILECAST, "verify", *files, "--format", name] for name in formats}
    contenders = {name: _command(*words, says="PASS") for name, words in commands.items()}
    seconds = race({**contenders, "cmp": _command("cmp", *files)}, rounds=5)
    for name, words in commands.items():
        detail = milliseconds({"tilecast": seconds[name], "cmp": seconds["cmp"]})
        label = f"verify, two equal 1 GiB files of {name}"
        report(f"{label}: time over cmp", seconds[name] / seconds["cmp"], at_most=2, detail=detail)
        report(f"{label}: peak memory", peak_memory_mib(words), "MiB", at_most=256)
    for path in files:
        path.unlink()


def _on_the_bound() -> None:
    """Every element differs. Its error is the bound itself, or in the usual case half the bound."""
    steps = np.random.default_rng(0).integers(1, 1 << 17, MI)
    cases = {
        "FP32, atol": (steps.astype(np.float32), 0.0, 0.25),
        "FP32, rtol 0.1": (np.float32(20 * steps), 0.1, 0.0),
        "FP64, both": (steps / 7e12, 1e-3, 1e-5),
        "S32, rtol 0.1": (np.int32(20 * steps), 0.1, 0.0),
    }
    for label, (golden, rtol, atol) in cases.items():
        actual = (golden + (atol + rtol * golden.astype(np.float64))).astype(golden.dtype)
        check = partial(tc.golden.verify, actual, golden)
        seconds = race(
            {
                "on the bound": partial(check, rtol=rtol, atol=atol),
                "usual": partial(check, rtol=2 * rtol, atol=2 * atol),
            },
            rounds=5,
        )
        ratio, detail = seconds["on the bound"] / seconds["usual"], milliseconds(seconds)
        report(f"verify 1 Mi on the bound over usual: {label}", ratio, at_most=2, detail=detail)


def _text(folder: Path) -> None:
    golden = np.random.default_rng(0).normal(size=MI // 4).astype(np.float32)
    forms = {
        "%.18e": map("{:.18e}".format, golden.tolist()),
        "%.9g": map("{:.9g}".format, golden.tolist()),
        "shortest": map(str, golden),
        "C initialiser": ["{", *map("{:.8e}f,".format, golden.tolist()), "}"],
    }
    path = folder / "output.txt"
    for label, words in forms.items():
        path.write_text("\n".join(words))
        assert tc.golden.verify(path, golden)
        contenders = {
            "verify": partial(tc.golden.verify, path, golden),
            "load": partial(tc.load, path, "fp32"),
        }
        seconds = race(contenders, rounds=3)
        ratio, detail = seconds["verify"] / seconds["load"], milliseconds(seconds)
        report(f"verify FP32 text over reading it: {label}", ratio, at_most=3, detail=detail)


def _explain(folder: Path) -> None:
    rng = np.random.default_rng(0)
    normal = tc.asarray(rng.normal(size=(1024, 1024)).astype(np.float32))
    edges = tc.golden.generate("fp32", "bf16", shape=normal.shape).input
    noisy = tc.convert(normal, "bf16").codes.copy()
    noisy.flat[rng.choice(noisy.size, 1000)] ^= 0x10
    to_bf16, to_s8 = ["--to", "bf16"], ["--to", "s8", "--multiplier", "40.1", "--zero-point", "3"]
    quantized = tc.quantize(normal, "s8", multiplier=40.09375, zero_point=3)
    both = tc.convert(edges, "bf16", rounding="rna", saturate=True)
    cases = {
        "truncation, normal inputs": (
            normal,
            tc.convert(normal, "bf16", rounding="rtz"),
            to_bf16,
            "RTZ",
        ),
        "two causes, edge inputs": (edges, both, to_bf16, "RNA + saturate"),
        "NZ of an unknown shape": (normal, tc.convert(normal, "bf16"), to_bf16, "layout-nz"),
        "random corruption": (normal, tc.asarray(noisy), to_bf16, "No known cause"),
        "quantize, FP19 multiplier": (normal, quantized, to_s8, "fp19-multiplier"),
    }
    x, dump = folder / "x.bin", folder / "dump.bin"
    convert = _command(*_TILECAST, "convert", x, folder / "y.bin", "--from", "fp32", *to_bf16)
    for label, (inputs, output, options, cause) in cases.items():
        inputs.tofile(x)
        tc.save(dump, output, layout="nz" if cause == "layout-nz" else None)
        words = [*_TILECAST, "explain", x, dump, "--from", "fp32", *options]
        seconds = race({"explain": _command(*words, status=1, says=cause), "convert": convert}, 5)
        ratio, detail = seconds["explain"] / seconds["convert"], milliseconds(seconds)
        report(f"explain 1 Mi over convert: {label}", ratio, at_most=3, detail=detail)


def _misplaced(folder: Path) -> None:
    seeded = np.random.default_rng(0)
    golden = seeded.normal(size=(1024, 1024)).astype(np.float32)
    spoiled = golden.copy()
    spoiled[64:80, :64], spoiled[512:528, 128:192] = golden[:16, :64], 0
    spoiled[900:916, 64:128] = golden[900:916, 64:128].byteswap()
    dumps = {
        "shifted": np.roll(golden, 5),
        "NZ": golden.reshape(1024, 128, 8).transpose(1, 0, 2),
        "three tiles": spoiled,
        "shuffled": seeded.permutation(golden.reshape(-1)),
    }
    wanted, got, other = (folder / name for name in ("golden.bin", "x.bin", "y.bin"))
    golden.tofile(wanted)
    convert = _command(*_TILECAST, "convert", wanted, other, "--from", "fp32", "--to", "bf16")
    words = [*_TILECAST, "explain", got, "--golden", wanted, "--format", "fp32"]
    for label, dump in dumps.items():
        dump.tofile(got)
        says = "No misplacement" if label == "shuffled" else "Nothing is left"
        seconds = race({"explain": _command(*words, status=1, says=says), "convert": convert}, 5)
        ratio, detail = seconds["explain"] / seconds["convert"], milliseconds(seconds)
        report(f"explain --golden, 1 Mi over convert: {label}", ratio, at_most=5, detail=detail)


def run() -> None:
    with tempfile.TemporaryDirectory() as folder:
        _verify(Path(folder))
        _on_the_bound()
        _text(Path(folder))
        _explain(Path(folder))
        _misplaced(Path(folder))
