"""Runs every sweep that has not yet passed on this source tree: python -m proof [WORD ...]

Words keep only the sweeps whose name has them all, as in `python -m proof fp32 HiF8 rna`.
"""

import hashlib
import itertools
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import llvmlite

import tilecast as tc
from proof import division, fp32, sixteen
from proof.judge import MismatchError
from tilecast.engine.llvm.executor import host_target  # fails where NumPy would stand in

_PROVED_CODE = ("array.py", "control.py", "engine", "exact", "formats", "kernels", "ops", "plans")


def sweeps() -> dict[str, Callable[[], int]]:
    modes = [mode.value for mode in tc.Rounding]
    found: dict[str, Callable[[], int]] = {}
    sources = ("fp32", "fp16", "bf16", "s16", "u16")
    for source, fmt, mode, saturate in itertools.product(sources, tc.FORMATS, modes, (False, True)):
        name = f"{source} to {fmt} {mode} {'saturating' if saturate else 'plain'}"
        if source != "fp32":
            found[name] = partial(sixteen.sweep, source, fmt.name, mode, saturate)
        elif fmt.bits <= 16:
            found[name] = partial(fp32.sweep, fmt.name, mode, saturate)
    return found | {f"fp16 division {mode}": partial(division.sweep, mode) for mode in modes}


def journal_path() -> Path:
    """Named after the code under proof, its compiler and the CPU, so a change starts afresh."""
    digest = hashlib.sha256(f"{llvmlite.__version__} {host_target(baseline=False)}".encode())
    for root in (Path(__file__).parent, *(Path(tc.__file__).parent / x for x in _PROVED_CODE)):
        for path in sorted(root.rglob("*.py")) if root.is_dir() else [root]:
            digest.update(path.read_bytes())
    return Path("build") / f"exhaustive-{digest.hexdigest()[:16]}.tsv"


def run_sweep(named: tuple[str, Callable[[], int]]) -> tuple[str, int, str | None]:
    name, sweep = named
    try:
        return name, sweep(), None
    except MismatchError as error:
        return name, 0, str(error)


def main() -> None:
    os.environ.update(TILECAST_ENGINE="llvm", TILECAST_THREADS="1")
    words = {word.lower() for word in sys.argv[1:]}
    wanted = {name: x for name, x in sweeps().items() if words <= set(name.lower().split())}
    if not wanted:
        sys.exit("no sweep has all these words; names are like 'fp32 to HiF8 rna saturating'")
    journal = journal_path()
    journal.parent.mkdir(exist_ok=True)
    journal.touch()
    rows = (line.split("\t") for line in journal.read_text().splitlines())
    passed = {row[0]: int(row[1]) for row in rows if row[0] in wanted and row[-1] == "passed"}
    print(f"{len(passed)} of {len(wanted)} sweeps have passed before, according to {journal}")

    remaining = [item for item in wanted.items() if item[0] not in passed]
    failures, start = 0, time.monotonic()
    ignore_interrupts = (signal.SIGINT, signal.SIG_IGN)
    with multiprocessing.Pool(None, signal.signal, ignore_interrupts) as pool:
        for name, count, failure in pool.imap_unordered(run_sweep, remaining):
            if failure:
                failures += 1
            else:
                passed[name] = count
                with journal.open("a") as stream:
                    print(name, count, "passed", sep="\t", file=stream)
            minutes = (time.monotonic() - start) / 60
            done = f"{len(passed) + failures}/{len(wanted)}"
            print(f"[{done}, {minutes:.1f} min] {name}: {failure or 'ok'}", flush=True)
    print(f"{len(passed)} passed, {failures} failed; {sum(passed.values()):,} inputs checked")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("stopped; run it again to go on from here")
