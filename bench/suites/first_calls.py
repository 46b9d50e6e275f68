"""A new process that calls fifteen operations once each, as a script that writes goldens does."""

import os
import statistics
import subprocess
import sys
import tempfile

from bench.harness import Table, verdict

_ROUNDS = 7
_SCRIPT = """
import time, numpy as np, {library}
x, y = np.random.default_rng(0).standard_normal((2, 128, 4096), np.float32)
positive = abs(x)
start = time.perf_counter()
{calls}
print(time.perf_counter() - start)
"""
OURS = _SCRIPT.format(
    library="tilecast as tc",
    calls="""
for name in ("fp16", "bf16", "e4m3", "e5m2", "e2m1", "e3m2", "s8", "s32"):
    tc.convert(x, name)
tc.multiply(x, y); tc.add(x, y); tc.divide(x, y); tc.exp(x); tc.rsqrt(positive); tc.sum(x)
tc.quantize(x, "s8", multiplier=31.7, zero_point=3)
""",
)
PEER = _SCRIPT.format(
    library="ml_dtypes as ml",
    calls="""
for dtype in (np.float16, ml.bfloat16, ml.float8_e4m3fn, ml.float8_e5m2, ml.float4_e2m1fn,
              ml.float6_e3m2fn, np.int8, np.int32):
    x.astype(dtype)
x * y; x + y; x / y; np.exp(x); 1 / np.sqrt(positive); x.sum(-1)
np.clip(np.rint(x * 31.7) + 3, -128, 127).astype(np.int8)
""",
)


def seconds_of(script: str, cache: str = "off") -> float:
    environment = {**os.environ, "TILECAST_CACHE": cache}
    return float(subprocess.check_output([sys.executable, "-c", script], env=environment))


def run() -> None:
    rounds = []
    for _ in range(_ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            ours = seconds_of(OURS), seconds_of(OURS, folder), seconds_of(OURS, folder)
        rounds.append((seconds_of(PEER), *ours))
    peer, without, first, again = map(statistics.median, zip(*rounds, strict=True))

    title = "Fifteen first calls on 128x4096 FP32 elements, after the imports"
    table = Table(title, "Script:", "ms", "Ratio to NumPy with ml_dtypes", "Target:")
    table.row("NumPy with ml_dtypes", 1e3 * peer, 1, "")
    table.row("It has run before", 1e3 * again, peer / again, verdict(peer / again, 0.25))
    table.row("With the cache off", 1e3 * without, peer / without, "")
    table.row("The first time", 1e3 * first, peer / first, verdict(peer / first, peer / without))
