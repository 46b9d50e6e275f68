"""Runs every sweep that has not yet passed on today's code: python -m proof [WORD ...]

Words keep only the sweeps whose name has them all, as in `python -m proof fp32 HiF8 rna`.
"""

import multiprocessing
import os
import signal
import sys
import time
from functools import cache
from pathlib import Path

from proof import catalog
from proof.journal import Journal, key_of, run_with_key
from proof.judge import MismatchError

sweeps = cache(catalog.sweeps)


def find_key(name: str) -> str:
    return key_of(sweeps()[name])


def run_sweep(name: str) -> tuple[str, int, str, float, str | None]:
    start = time.process_time()
    try:
        return name, *run_with_key(sweeps()[name]), time.process_time() - start, None
    except MismatchError as error:
        return name, 0, "", 0, str(error)


def main() -> None:
    os.environ["TILECAST_THREADS"] = "1"
    bytes(30 << 20)  # once this is freed, glibc keeps smaller arrays' pages for the next ones
    words = {word.lower() for word in sys.argv[1:]}
    wanted = [name for name in sweeps() if words <= set(name.lower().split())]
    if not wanted:
        sys.exit("no sweep has all these words; names are like 'fp32 to HiF8 rna saturating'")
    journal = Journal(Path(os.environ.get("PROOF_JOURNAL") or "build/exhaustive.tsv"))

    failures, start = 0, time.monotonic()
    ignore_interrupts = (signal.SIGINT, signal.SIG_IGN)
    with multiprocessing.Pool(None, signal.signal, ignore_interrupts) as pool:
        keys = zip(wanted, pool.map(find_key, wanted) if journal.counts else wanted, strict=True)
        passed = {name: journal.counts[key] for name, key in keys if key in journal.counts}
        print(f"{len(passed)} of {len(wanted)} sweeps have passed before, says {journal.path}")
        remaining = [name for name in wanted if name not in passed]
        for name, count, key, seconds, failure in pool.imap_unordered(run_sweep, remaining):
            if failure:
                failures += 1
            else:
                passed[name] = count
                journal.add(key, name, count, seconds)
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
