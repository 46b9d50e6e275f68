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
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import llvmlite

import tilecast as tc
from proof import arithmetic, fp32, narrowing, sixteen
from proof.judge import MODES, MismatchError
from tilecast.engine.llvm.executor import host_target  # fails where NumPy would stand in

_PROVED_CODE = ("array.py", "control.py", "engine", "exact", "formats", "kernels", "ops", "plans")
_FP16_PARTS = 16

Sweep = tuple[str, Callable[[], int]]


def sweeps() -> dict[str, Callable[[], int]]:
    conversions = dict(conversion_sweeps())
    others = {f"narrowing {name}": x for name, x in narrowing_sweeps() if name not in conversions}
    return {f"arithmetic {name}": x for name, x in arithmetic_sweeps()} | others | conversions


def conversion_name(source: str, fmt: tc.Format, mode: str, saturate: bool) -> str:
    return f"{source.lower()} to {fmt} {mode} {'saturating' if saturate else 'plain'}"


def conversion_sweeps() -> Iterator[Sweep]:
    sources = ("fp32", "fp16", "bf16", "s16", "u16")
    for source, fmt, mode, saturate in itertools.product(sources, tc.FORMATS, MODES, (False, True)):
        name = conversion_name(source, fmt, mode, saturate)
        if source != "fp32":
            yield name, partial(sixteen.sweep, source, fmt.name, mode, saturate)
        elif fmt.bits <= 16:
            yield name, partial(fp32.sweep, fmt.name, mode, saturate)


def narrowing_sweeps() -> Iterator[Sweep]:
    for x in narrowing.variants():
        name = conversion_name(x.source.name, x.destination, x.rounding.value, x.saturate)
        yield name + " ocp" * x.profile.saturation_keeps_nan, partial(narrowing.sweep, x)


def arithmetic_sweeps() -> Iterator[Sweep]:
    small = [fmt for fmt in narrowing.NAMED_FORMATS if fmt.bits <= 8]
    floats = [x.name for x in small if x.descriptor.has_zero and x.canonical_nan is not None]
    for fmt, flush in itertools.product(floats, (False, True)):
        label = f"{fmt} {'flushing' if flush else 'gradual'}"
        exactly = partial(arithmetic.sweep_exactly, format=fmt, flush_subnormals=flush)
        for name in arithmetic.IN_DOUBLES:
            yield f"8-bit {name} {label}", partial(arithmetic.sweep, name, fmt, flush)
        for name, nan in itertools.product(("maximum", "minimum"), ("ignore", "propagate")):
            yield f"8-bit {name} {label} {nan}", partial(exactly, name, nan=nan)
        for mode in MODES:
            yield f"8-bit round {label} {mode}", partial(exactly, "round", rounding=mode)
    for name, fmt in itertools.product(arithmetic.IN_INTEGERS, small):
        if fmt.is_integer:
            yield f"integer {name} {fmt}", partial(arithmetic.sweep_integers, name, fmt.name)
    for fmt, mode in itertools.product(("FP16", "BF16"), MODES):
        sweep = partial(arithmetic.sweep_exactly, "round", fmt, rounding=mode)
        yield f"16-bit round {fmt} {mode}", sweep
    for name, part in itertools.product(("add", "multiply", "divide"), range(_FP16_PARTS)):
        firsts = range(part, 1 << 16, _FP16_PARTS)
        sweep = partial(arithmetic.sweep, name, "fp16", firsts=firsts)
        yield f"16-bit {name} FP16 part {part + 1}", sweep


def journal_path() -> Path:
    """Named after the code under proof, its compiler and the CPU, so a change starts afresh."""
    digest = hashlib.sha256(f"{llvmlite.__version__} {host_target(baseline=False)}".encode())
    for root in (Path(__file__).parent, *(Path(tc.__file__).parent / x for x in _PROVED_CODE)):
        for path in sorted(root.rglob("*.py")) if root.is_dir() else [root]:
            digest.update(path.read_bytes())
    return Path("build") / f"exhaustive-{digest.hexdigest()[:16]}.tsv"


def run_sweep(named: Sweep) -> tuple[str, int, float, str | None]:
    name, sweep = named
    start = time.process_time()
    try:
        return name, sweep(), time.process_time() - start, None
    except MismatchError as error:
        return name, 0, 0, str(error)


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
        for name, count, seconds, failure in pool.imap_unordered(run_sweep, remaining):
            if failure:
                failures += 1
            else:
                passed[name] = count
                with journal.open("a") as stream:
                    print(name, count, f"{seconds:.1f}", "passed", sep="\t", file=stream)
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
