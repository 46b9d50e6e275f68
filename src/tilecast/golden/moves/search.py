"""Explaining a dump move by move: the best proved one first, and then what that leaves."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tilecast.formats import Codes, Format
from tilecast.golden.moves.anchors import Anchors, window_length
from tilecast.golden.moves.maps import Map, rotations, shift, usual_maps
from tilecast.golden.moves.pair import Bits, DumpAndGolden, SourceCodes, hash_windows
from tilecast.golden.moves.proof import FILL, MARGIN_BITS, Proof, prove
from tilecast.golden.moves.result import Whereabouts
from tilecast.golden.moves.wording import describe, describe_rest
from tilecast.golden.sampling import spread
from tilecast.placement.shapes import Shape
from tilecast.program.elements import Indices, Mask

MOST_ELEMENTS = 1 << 24
_SAMPLE = 512  # elements on which every map is tried
_ANCHORS = 2048
_MOST_TRIALS = 4  # maps that are tried on all elements, for each move


class _Candidate(NamedTuple):
    score: float
    pool: SourceCodes
    map: Map


def find_moves(
    dump: Codes,
    golden: Codes,
    fmt: Format,
    shape: Shape,
    valid: Mask | None = None,
    most_moves: int = 12,
) -> Whereabouts:
    """Traces a flat dump to a flat golden, whose own shape is `shape`.

    `valid` marks the elements of the dump that matter.
    """
    pair = DumpAndGolden(dump, golden, fmt, shape, valid)
    unexplained, proofs = pair.wrong.copy(), list[Proof]()
    search = _Search(pair) if unexplained.any() else None
    while search and len(proofs) < most_moves and unexplained.any():
        if (proof := search.best_proof(unexplained)) is None:
            break
        proofs.append(proof)
        unexplained[proof.positions] = False
    proofs.sort(key=lambda x: x.map.name == FILL)  # a fill is often only what a move left empty
    moves = tuple(describe(pair, proof) for proof in proofs)
    left = np.flatnonzero(unexplained)
    different = int(np.count_nonzero(pair.wrong))
    size = dump.size if valid is None else int(np.count_nonzero(valid))
    notes = describe_rest(pair, left, bool(moves))
    is_complete = not left.size or _without_source(proofs, left, different)
    shortfall = golden.size - dump.size
    return Whereabouts(fmt, size, different, moves, left.size, shortfall, notes, left, is_complete)


def _without_source(proofs: list[Proof], left: Indices, wrong: int) -> bool:
    """Whether a move of most of the dump has nothing to put into the elements that are left."""
    for proof in proofs:
        if proof.map.name != FILL and 2 * proof.positions.size > wrong:
            sources = proof.map.source(left)
            if ((sources < 0) | (sources >= proof.pool.codes.size)).all():
                return True
    return False


class _Search:
    def __init__(self, pair: DumpAndGolden) -> None:
        self._pair, self._pools, self._usual = pair, list(pair.pools()), usual_maps(pair)
        self._length = window_length(self._pools[0], pair)
        self._windows = hash_windows(pair.dump, self._length)

    def best_proof(self, unexplained: Mask) -> Proof | None:
        at = np.flatnonzero(unexplained)
        likely, voted = self._candidates(at)
        best, bar = None, -np.inf
        for position, (score, pool, map) in enumerate([*likely, *voted]):
            if best and (score < bar or position >= len(likely)):
                break
            if best and map.name == best.map.name == "shift":  # it would explain other elements
                continue
            proof = prove(self._pair, pool, map, unexplained)
            if proof and (best is None or proof.bits > best.bits):
                best, bar = proof, max(bar, 0.9 * score)
                if proof.positions.size == at.size and not proof.misses:
                    break
        if best and best.map.name == "layout" and 2 * best.positions.size > unexplained.size:
            self._add_pool(best)
        return best

    def _add_pool(self, proof: Proof) -> None:
        """Adds the golden in this layout, since other faults then move data within it."""
        origins = proof.map.source(np.arange(self._pair.dump.size))
        codes = proof.pool.codes.take(origins, mode="clip")
        self._pools.append(SourceCodes(codes, swap=proof.pool.swap, origins=origins))

    def _candidates(self, at: Indices) -> tuple[list[_Candidate], list[_Candidate]]:
        """The maps that do best on a sample, and shifts of regions that it may be missing."""
        pair, sample = self._pair, spread(at, _SAMPLE)
        held, most = pair.dump[sample], pair.error_bits(sample)
        starts = np.union1d(at[:_ANCHORS], spread(at, _ANCHORS))
        if self._length > 1:  # a run of one code is found everywhere
            last = pair.dump.take(starts + self._length - 1, mode="clip")
            second = pair.dump.take(starts + 1, mode="clip")
            starts = starts[(pair.dump[starts] != last) | (last != second)]
        usual = [map.source(sample) for map in self._usual]
        scored, voted = list(self._fills(held, most)), []
        for pool in self._pools:
            anchors = Anchors(pair, pool, self._length, starts, self._windows[starts])
            found = [shift(step, pair) for step in anchors.shifts]
            votes = anchors.shifts.values()
            voted += [
                _Candidate(x, pool, map) for x, map in zip(votes, found, strict=True) if x > 2
            ]
            sources = [map.source(sample) for map in found]
            if not pool.byte_offset and pool.origins is None:
                more = [x for step in anchors.shifts for x in rotations(step, pair)]
                more += anchors.strides()
                sources += [map.source(sample) for map in more] + usual
                found += more + self._usual
            if found:
                scored += self._score(pool, found, np.stack(sources), held, most)
        likely = sorted(scored, key=lambda one: one.map.bits - one.score)[:_MOST_TRIALS]
        return likely, sorted(voted, key=lambda one: -one.score)[:_MOST_TRIALS]

    def _score(
        self, pool: SourceCodes, maps: list[Map], sources: Indices, held: Codes, most: Bits
    ) -> Iterator[_Candidate]:
        hits = (sources >= 0) & (sources < pool.codes.size)
        hits &= pool.codes.take(sources, mode="clip") == held
        if hits.sum(axis=1).max() < 2:
            return
        surprise = (
            pool if pool.byte_offset or pool.origins is not None else self._pools[0]
        ).surprise
        scores = (np.minimum(surprise.take(sources, mode="clip"), most) * hits).sum(axis=1)
        by_chance = np.median(scores) if len(maps) > _MOST_TRIALS else 0
        for position in np.flatnonzero(scores > by_chance + MARGIN_BITS).tolist():
            yield _Candidate(float(scores[position]), pool, maps[position])

    def _fills(self, held: Codes, most: Bits) -> Iterator[_Candidate]:
        codes, counts = np.unique(held, return_counts=True)
        for position in np.argsort(-counts, kind="stable")[:2].tolist():
            if counts[position] >= 3:
                score = np.minimum(most[held == codes[position]], self._pair.address_bits).sum()
                fill = Map(FILL, "", np.zeros_like, 4)
                yield _Candidate(float(score), SourceCodes(codes[position : position + 1]), fill)
