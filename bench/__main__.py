"""Runs the suites named as arguments, or all of them: python -m bench [suite ...]"""

import compileall
import multiprocessing
import pkgutil
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import tilecast
from bench import harness, suites


def main() -> None:
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    if unknown := [name for name in sys.argv[1:] if name not in known]:
        sys.exit(f"unknown suite {unknown[0]!r}; there are {', '.join(known)}")
    # As an installer does; otherwise each new process might compile the source again.
    compileall.compile_dir(Path(tilecast.__file__).parent, quiet=1)
    print(harness.describe_machine())
    missed = []
    for name in sys.argv[1:] or known:
        print(f"\n== {name}", flush=True)
        start = time.monotonic()
        # Memory that an earlier suite had freed would spare some contenders their page faults.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            missed += process.submit(harness.run_suite, f"{suites.__name__}.{name}").result()
        print(f"\n{name} took {time.monotonic() - start:.0f} s")
    print(f"\n{len(missed)} targets missed", *missed, sep="\n  ")


if __name__ == "__main__":
    main()
