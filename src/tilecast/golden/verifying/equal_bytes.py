"""Finding the stretches in which two files are equal, without decoding them.

On equal files this is over ten times as fast as the tally, which alone would lose to cmp.
"""

import os

from tilecast._support.atomic import PathLike, reporting_os_errors
from tilecast.engine.threads import run_pieces

STRETCH_BYTES = 1 << 23
_READ_BYTES = 1 << 17  # two such buffers stay in cache between reading and comparing
_MOST_THREADS = 4


def equal_stretches(first: PathLike, second: PathLike) -> list[bool]:
    """For each `STRETCH_BYTES`. Nothing is said of small files, or of two that differ in size."""

    def compare(stretch: int, _stop: int) -> int:
        start = stretch * STRETCH_BYTES
        length = min(STRETCH_BYTES, size - start)
        ours, theirs = bytearray(_READ_BYTES), bytearray(_READ_BYTES)
        with open(first, "rb", buffering=0) as a, open(second, "rb", buffering=0) as b:
            a.seek(start)
            b.seek(start)
            equal[stretch] = all(
                a.readinto(ours) == b.readinto(theirs) == min(_READ_BYTES, left) and ours == theirs
                for left in range(length, 0, -_READ_BYTES)
            )
        return 0

    with reporting_os_errors(f"compare {os.fspath(first)} with", second):
        size = os.path.getsize(first)
        if size <= STRETCH_BYTES or size != os.path.getsize(second):
            return []
        equal = [False] * -(-size // STRETCH_BYTES)
        run_pieces(compare, len(equal), 1, 1, _MOST_THREADS)
    return equal
