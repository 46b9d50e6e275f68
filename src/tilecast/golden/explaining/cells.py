"""Elements that no term tells apart form a cell. Regions are then sets of a few dozen cells."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from tilecast.formats import Codes
from tilecast.golden.elements import Mask
from tilecast.golden.explaining.evidence import region_cost
from tilecast.golden.operations.regions import BELOW, FROM, NOT, SIGNS, TERMS, Facts

Terms = tuple[str, ...]
_cost = cache(region_cost)


class Cells:
    def __init__(self, facts: Facts, codes: Codes, wrong: Mask) -> None:
        self._names = [*TERMS, *_thresholds(facts, wrong)]
        masks = np.stack([facts.holds(name, codes) for name in self._names])
        weights = np.uint64(1) << np.arange(len(masks), dtype=np.uint64)
        keys = np.bitwise_or.reduce(masks * weights[:, None])
        self.order = np.argsort(keys, kind="stable")  # the elements, cell by cell
        keys = keys[self.order]
        self.starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
        self._members = masks[:, self.order[self.starts]]
        self._wrong = _as_bits(self.totals(wrong) > 0)

    def totals(self, values: Codes) -> Codes:
        """The sum over each cell, along the last axis."""
        return np.add.reduceat(values.take(self.order, -1), self.starts, -1, np.int32)

    def numbers(self) -> Codes:
        """Each element's cell."""
        numbers = np.empty(self.order.size, np.intp)
        sizes = np.diff(np.append(self.starts, self.order.size))
        numbers[self.order] = np.repeat(np.arange(sizes.size), sizes)
        return numbers

    def regions(self) -> tuple[list[Terms], Codes, Codes]:
        """Those with a wrong element, each by its simplest terms; their cells; their costs."""
        everything = (1 << self.starts.size) - 1
        terms: dict[int, str] = {}
        for name, members in zip(self._names, self._members, strict=True):
            terms.setdefault(_as_bits(members), name)
        for bits, name in list(terms.items()):
            terms.setdefault(everything & ~bits, NOT + name)
        signs = [(_as_bits(self._members[self._names.index(sign)]), sign) for sign in SIGNS]
        useful = [(bits, name) for bits, name in terms.items() if bits & self._wrong]

        found: dict[int, Terms] = {}

        def offer(bits: int, region: Terms) -> None:
            if bits & self._wrong and (bits not in found or _cost(region) < _cost(found[bits])):
                found[bits] = region

        for position, (bits, name) in enumerate(useful):
            offer(bits, (name,))
            for other, second in useful[:position]:
                offer(bits & other, (second, name))
        for bits, region in list(found.items()):
            for half, sign in signs:
                offer(bits & half, (sign, *region))

        width = -(-self.starts.size // 8)
        packed = np.frombuffer(b"".join(bits.to_bytes(width, "little") for bits in found), np.uint8)
        cells = np.unpackbits(packed.reshape(-1, width), 1, self.starts.size, "little")
        return list(found.values()), cells, np.array([*map(_cost, found.values())])


def _as_bits(members: Mask) -> int:
    return int.from_bytes(np.packbits(members, bitorder="little").tobytes(), "little")


def _thresholds(facts: Facts, wrong: Mask) -> Iterator[str]:
    """Where the wrong numbers begin and end, and where they begin to outnumber the right ones."""
    exponents, is_wrong = facts.exponent[facts.is_number], wrong[facts.is_number]
    if not is_wrong.any():
        return
    lowest = int(exponents.min())
    balance = np.cumsum(np.bincount(exponents - lowest, np.where(is_wrong, 1, -1)))
    first, last = int(exponents[is_wrong].min()), int(exponents[is_wrong].max())
    for power in {first, lowest + int(balance.argmin()) + 1}:
        yield f"{FROM}{power}"
    for power in {last + 1, lowest + int(balance.argmax()) + 1}:
        yield f"{BELOW}{power}"
