"""Passes over the terms of many sums at once, each pass one run of a kernel."""

from typing import NamedTuple

import numpy as np

from tilecast.engine import Kernel, run
from tilecast.formats import Codes, Format
from tilecast.kernels.convert import conversion_kernel
from tilecast.kernels.sums import UNROLLED, chain_kernel, exact_kernel, run_shape
from tilecast.plans.sums import Adder

_LONGEST_VECTOR = 128
_LARGE = 1 << 16  # terms; fewer may run in NumPy, where several narrow passes are faster


class Terms(NamedTuple):
    """The terms of many sums, on three axes. The middle axis is the one that is summed."""

    codes: Codes
    format: Format

    @property
    def length(self) -> int:
        return int(self.codes.shape[1])

    @property
    def are_many_rows(self) -> bool:
        """Whether there are enough rows to fill the CPU's lanes, so that each lane sums one row."""
        before, _, after = self.codes.shape
        return bool(after == 1 and before >= 16 and self.codes.size >= _LARGE)

    def part(self, start: int, stop: int | None = None) -> "Terms":
        return Terms(self.codes[:, start:stop], self.format)

    def split(self, size: int) -> tuple["Terms", "Terms"]:
        """Splits the terms into the whole runs of `size`, and what is left over."""
        whole = self.length - self.length % size
        return self.part(0, whole), self.part(whole)

    def in_vectors(self, lanes: int) -> "Terms":
        """Treats each run of `lanes` terms as one vector, to be added lane by lane."""
        before, length, after = self.codes.shape
        return Terms(self.codes.reshape(before, length // lanes, lanes * after), self.format)

    def in_lanes(self, lanes: int) -> "Terms":
        """The reverse of `in_vectors`."""
        before, length, after = self.codes.shape
        return Terms(self.codes.reshape(before, length * lanes, after // lanes), self.format)


class Passes:
    """Runs kernels over terms, and collects their flags.

    Each pass gives new terms in the adder's format.
    """

    def __init__(self, adder: Adder, before: int, after: int, element_flags: bool) -> None:
        self.adder, self.flags = adder, 0
        self.each = np.zeros((before, after), np.uint8) if element_flags else None

    def chain(self, terms: Terms, start: Terms | int, width: int = 1) -> Terms:
        """Adds to `start`, from the left, the tree of each `width` terms and then each term left
        over.
        """
        before, length, after = terms.codes.shape
        total = start if isinstance(start, int) else self.converted(start).codes[:, 0]
        # Where neighbours in the sum are neighbours in memory, several are loaded at once.
        is_long_row = after == 1 and length >= 4 * UNROLLED
        sizes = (max(width, UNROLLED), width, 1) if is_long_row else (width, 1)
        for size in sizes:
            if terms.length >= size:
                whole, terms = terms.split(size)
                runs = whole.codes.swapaxes(0, 1).reshape(-1, *run_shape(size), before, after)
                kernel = self._kernel(terms, size, min(size, width))
                total = self._run(kernel, runs, total)
        assert not isinstance(total, int)
        return Terms(total[:, None], self.adder.format)

    def trees(self, terms: Terms, width: int, pad: int = 0) -> Terms:
        """Sums each `width` terms, a power of two, as a balanced tree.

        `pad` fills up the last tree.
        """
        while width > 1:
            size = min(width, _widest(terms))
            whole, rest = terms.split(size)
            parts = [whole] if whole.length else []
            if rest.length:
                parts.append(self.padded(rest, size, pad))
            sums = [self._trees(part, size) for part in parts]
            joined = np.concatenate(sums, axis=1) if len(sums) > 1 else sums[0]
            terms, width = Terms(joined, self.adder.format), width // size
        return terms

    def exactly(self, terms: Terms) -> Terms:
        total = self._run(exact_kernel(terms.format, self.adder), terms.codes.swapaxes(0, 1), 0)
        return Terms(total[:, None], self.adder.format)

    def add_to(self, sums: Terms, place: int, term: Terms) -> None:
        sums.codes[:, place] = self.chain(term, sums.part(place, place + 1)).codes[:, 0]

    def padded(self, terms: Terms, length: int, pad: int = 0) -> Terms:
        """Returns a copy in the adder's format, filled up with `pad` to `length` terms."""
        before, given, after = terms.codes.shape
        codes = np.full((before, length, after), pad, self.adder.format.code_dtype)
        codes[:, :given] = self.converted(terms).codes
        return Terms(codes, self.adder.format)

    def converted(self, terms: Terms, fmt: Format | None = None) -> Terms:
        """Converts the terms to `fmt`, by default the adder's.

        The result may be the terms themselves.
        """
        fmt = fmt or self.adder.format
        if terms.format == fmt:
            return terms
        kernel = conversion_kernel(self.adder.conversion(terms.format, fmt))
        return Terms(self._run(kernel, terms.codes), fmt)

    def _trees(self, terms: Terms, size: int) -> Codes:
        before, length, after = terms.codes.shape
        runs = terms.codes.reshape(before, length // size, size, after).transpose(2, 0, 1, 3)
        runs = runs.reshape(1, *run_shape(size), *runs.shape[1:])
        return self._run(self._kernel(terms, size, size), runs, self.adder.identity)

    def _kernel(self, terms: Terms, run: int, width: int) -> Kernel:
        return chain_kernel(terms.format, self.adder, run, width, terms.codes.shape[2] >= 64)

    def _run(self, kernel: Kernel, codes: Codes, *others: Codes | int) -> Codes:
        """The result has the shape of `codes` without the axes that the kernel folds."""
        shape = codes.shape[len(getattr(kernel.inputs[0], "lengths", ())) :]
        result = np.empty(shape, f"u{kernel.outputs[0].bits // 8}")
        raised = None if self.each is None else np.empty(shape, np.uint8)
        self.flags |= run(kernel, [codes, *others], [result], raised)
        if self.each is not None and raised is not None:
            before, after = self.each.shape
            self.each |= np.bitwise_or.reduce(raised.reshape(before, -1, after), axis=1)
        return result


def _widest(terms: Terms) -> int:
    """How many terms a lane should take in one pass. Too many far apart would defeat the cache."""
    if terms.codes.shape[2] > _LONGEST_VECTOR or terms.codes.size < _LARGE:
        return UNROLLED
    if terms.are_many_rows:
        return max(_LONGEST_VECTOR, 1 << (terms.length.bit_length() - 1))
    return _LONGEST_VECTOR
