"""Streaming files: the speed of reading, and the memory of `convert` and `dump`."""

import sys
import tempfile
from pathlib import Path

import numpy as np

import tilecast as tc
from bench.harness import MI, milliseconds, peak_memory_mib, race, report
from tilecast.io.reading import open_source
from tilecast.io.source import PIECE_ELEMENTS

_ELEMENTS = 128 * MI
_TEXT_ELEMENTS = MI
# Loads LLVM and compiles a kernel, on next to no data.
_BASELINE = """
import os; os.environ["TILECAST_ENGINE"] = "llvm"
import tilecast, tilecast.cli.app; tilecast.convert([1.0], "hif8")
"""
_WITH_LLVM = _BASELINE + "tilecast.cli.app.main()"
_CONVERSIONS = {
    "FP32 to HiF8": "--from fp32 --to hif8",
    "FP64 to S64": "--from fp64 --to s64",
    "TF32 to E2M1": "--from tf32 --to e2m1",
    "NZ to DN": "--from fp32 --to bf16 --shape -1x8192 --layout nz --out-layout dn",
}


def run() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        values = np.random.default_rng(0).normal(size=4 * MI).astype(np.float32)
        with open(folder / "x.bin", "wb") as stream:
            piece = tc.convert(values, "tf32").tobytes()
            for _ in range(_ELEMENTS // values.size):
                stream.write(piece)
        _reading(folder / "x.bin")
        _memory(folder / "x.bin", folder / "y.bin")
        _dump(folder / "x.bin")
        _text(folder / "x.txt", values[:_TEXT_ELEMENTS])


def _reading(path: Path) -> None:
    def pieces() -> None:
        with open_source(path, "fp32") as source:
            for _ in source.pieces():
                pass

    def plain() -> None:
        room = bytearray(4 * PIECE_ELEMENTS)
        with open(path, "rb", buffering=0) as stream:
            while stream.readinto(room):
                pass

    seconds = race({"pieces": pieces, "read()": plain}, rounds=5)
    ratio = seconds["pieces"] / seconds["read()"]
    report("Streaming 512 MiB, time over read()", ratio, at_most=1.5, detail=milliseconds(seconds))


def _memory(source: Path, output: Path) -> None:
    baseline = peak_memory_mib([sys.executable, "-c", _BASELINE])
    for label, options in _CONVERSIONS.items():
        command = [sys.executable, "-m", "tilecast", "convert", source, output, *options.split()]
        extra = peak_memory_mib(command) - baseline
        detail = f"beyond {baseline:.0f} MiB of interpreter and LLVM"
        report(f"convert of 512 MiB, {label}", extra, "MiB", at_most=64, detail=detail)


def _dump(source: Path) -> None:
    """A short run would not load LLVM, so both runs are made to."""
    for options in ("--all", "--all --json"):
        peaks = []
        for count in (MI, 16 * MI):
            excerpt = f"--from fp16 --offset 0 --shape {count} {options}"
            command = [sys.executable, "-c", _WITH_LLVM, "dump", source, *excerpt.split()]
            peaks.append(peak_memory_mib(command))
        detail = f"{peaks[1]:.0f} MiB and {peaks[0]:.0f} MiB"
        label = f"dump {options}, memory for 32 MiB over 2 MiB"
        report(label, peaks[1] / peaks[0], at_most=1.25, detail=detail)


def _text(path: Path, values: np.ndarray) -> None:
    np.savetxt(path, values.reshape(-1, 64))
    seconds = race(
        {"tilecast": lambda: tc.load(path, "fp32"), "loadtxt": lambda: np.loadtxt(path)}, 3
    )
    rate = values.size / MI / seconds["tilecast"]
    report("Decimal text to FP32, rounded once", rate, "Mi/s", detail=milliseconds(seconds))
    ratio = seconds["tilecast"] / seconds["loadtxt"]
    report("Decimal text, time over np.loadtxt", ratio, at_most=1.5)
