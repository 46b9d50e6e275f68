"""What does not grow with the data: start-up, small calls, compilation and working memory."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import ml_dtypes

import tilecast as tc
from bench.harness import MI, gaussian, milliseconds, peak_memory_mib, race, report

SMALL_JOB = """
import sys, numpy, tilecast
tilecast.convert(numpy.ones(1024, numpy.float32), "e4m3")
assert "llvmlite" not in sys.modules
"""
FIRST_CALLS = """
import os, time, numpy, tilecast
os.environ["TILECAST_ENGINE"] = "llvm"
for name in ("e4m3", "hif8"):
    start = time.perf_counter()
    tilecast.convert(numpy.ones(1024, numpy.float32), name)
    print(time.perf_counter() - start)
"""
MEMORY_JOB = """
import os, sys, numpy, tilecast
os.environ["TILECAST_ENGINE"] = sys.argv[1]
tilecast.convert(numpy.ones(64), "fp32")
x = numpy.ones(int(sys.argv[2]), sys.argv[3])
tilecast.convert(x, "fp32")
"""


def python(program: str) -> bytes:
    return subprocess.check_output([sys.executable, "-c", program])


def command() -> None:
    with tempfile.TemporaryDirectory() as folder:
        tile, options = Path(folder, "x.bin"), ["--from", "fp32", "--to", "e4m3"]
        gaussian(4096).tofile(tile)
        line = [sys.executable, "-m", "tilecast", "convert", tile, Path(folder, "y.bin"), *options]
        ours = partial(subprocess.check_output, line)
        seconds = race({"command": ours, "numpy": partial(python, "import numpy")})
    label = "the command converts a tile, time to importing NumPy"
    report(label, seconds["command"] / seconds["numpy"], at_most=2, detail=milliseconds(seconds))


def operators() -> None:
    a, b = (tc.convert(gaussian(1024, seed), "fp16") for seed in (0, 1))
    for label, contenders in {
        "a + b": {"operator": lambda: a + b, "function": lambda: tc.add(a, b)},
        "a * 0.5": {"operator": lambda: a * 0.5, "function": lambda: tc.multiply(a, 0.5)},
        "1 / a": {"operator": lambda: 1 / a, "function": lambda: tc.divide(1, a)},
    }.items():
        seconds = race(contenders, rounds=31, calls=2000)
        report(
            f"{label} on 1,024 elements, time to the function's",
            seconds["operator"] / seconds["function"],
            at_most=1.1,
            detail=", ".join(f"{name} {1e6 * value:.2f} us" for name, value in seconds.items()),
        )


def run() -> None:
    command()
    operators()
    programs = {"tilecast": SMALL_JOB, "both": "import numpy, ml_dtypes", "numpy": "import numpy"}
    seconds = race({name: partial(python, program) for name, program in programs.items()}, rounds=7)
    label = "import and convert 1,024 values, to importing"
    ratio = seconds["tilecast"] / seconds["both"]
    report(f"{label} ml_dtypes", ratio, at_most=1.5, detail=milliseconds(seconds))
    report(f"{label} NumPy", seconds["tilecast"] / seconds["numpy"])

    first, second = map(float, python(FIRST_CALLS).split())
    report("first compiled call, which loads LLVM", 1e3 * first, "ms")
    report("first call of a further kernel", 1e3 * second, "ms")

    x = gaussian(1024)
    start = time.perf_counter()
    tc.convert(x, "e3m2")
    report("first call on 1,024 elements, in NumPy", 1e3 * (time.perf_counter() - start), "ms")
    contenders = {
        "tilecast": partial(tc.convert, x, "e4m3"),
        "ml_dtypes": partial(x.astype, ml_dtypes.float8_e4m3fn),
    }
    seconds = race(contenders, calls=2000)
    report(
        "a repeated call on 1,024 elements, time to ml_dtypes'",
        seconds["tilecast"] / seconds["ml_dtypes"],
        at_most=5,
        detail=", ".join(f"{name} {1e6 * value:.1f} us" for name, value in seconds.items()),
    )

    size = 64 * MI
    for engine, dtype in (("numpy", "<f8"), ("llvm", "<f8"), ("llvm", ">f8")):
        empty, full = (
            peak_memory_mib([sys.executable, "-c", MEMORY_JOB, engine, count, dtype])
            for count in (0, size)
        )
        extra = full - empty - size * (8 + 4) / MI
        report(f"memory beyond input and output, {engine}, 64 Mi {dtype}", extra, "MiB", at_most=64)
