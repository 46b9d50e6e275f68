"""Explaining a dump move by move: the best proved one first, and then what that leaves."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tilecast.formats import Codes, Format
from tilecast.golden.elements import Mask
from tilecast.golden.moves.anchors import Anchors, window_length
from tilecast.golden.moves.maps import Map, rotations, shift, usual_maps
from tilecast.golden.moves.proof import FILL, MARGIN_BITS, Proof, prove
from tilecast.golden.moves.result import Move, Whereabouts
from tilecast.golden.moves.scene import Bits, Indices, Pool, Scene, hash_windows
from tilecast.golden.moves.wording import describe, describe_rest
from tilecast.placement.shapes import Shape

MOST_ELEMENTS = 1 << 24
_SAMPLE = 512  # elements on which every map is tried
_ANCHORS = 2048
_MOST_TRIALS = 4  # maps that are tried on all elements, for each move


class _Candidate(NamedTuple):
    score: float
    pool: Pool
    map: Map


def find_moves(
    dump: Codes,
    golden: Codes,
    fmt: Format,
    shape: Shape,
    valid: Mask | None = None,
    most_moves: int = 12,
) -> Whereabouts:
    """Both are flat. `shape` is the golden's, and `valid` marks what matters of the dump."""
    scene = Scene(dump, golden, fmt, shape, valid)
    unexplained, moves = scene.wrong.copy(), list[Move]()
    search = _Search(scene) if unexplained.any() else None
    while search and len(moves) < most_moves and unexplained.any():
        if (proof := search.best_proof(unexplained)) is None:
            break
        moves.append(describe(scene, proof))
        unexplained[proof.positions] = False
    moves.sort(key=lambda move: move.name == FILL)  # often only what another move left empty
    left = np.flatnonzero(unexplained)
    different = int(np.count_nonzero(scene.wrong))
    size = dump.size if valid is None else int(np.count_nonzero(valid))
    notes = describe_rest(scene, left, bool(moves))
    return Whereabouts(
        fmt, size, different, tuple(moves), left.size, golden.size - dump.size, notes
    )


def spread(at: Indices, count: int) -> Indices:
    """Drawn, since even steps could fall in with the rows."""
    if at.size <= count:
        return at
    return at[np.unique(np.random.default_rng(0).integers(0, at.size, count))]


class _Search:
    def __init__(self, scene: Scene) -> None:
        self._scene, self._pools, self._usual = scene, list(scene.pools()), usual_maps(scene)
        self._length = window_length(self._pools[0], scene)
        self._windows = hash_windows(scene.dump, self._length)

    def best_proof(self, unexplained: Mask) -> Proof | None:
        at = np.flatnonzero(unexplained)
        likely, voted = self._candidates(at)
        best, bar = None, -np.inf
        for position, (score, pool, map) in enumerate([*likely, *voted]):
            if best and (score < bar or position >= len(likely)):
                break
            if best and map.name == best.map.name == "shift":  # it would explain other elements
                continue
            proof = prove(self._scene, pool, map, unexplained)
            if proof and (best is None or proof.bits > best.bits):
                best, bar = proof, max(bar, 0.9 * score)
                if proof.positions.size == at.size and not proof.misses:
                    break
        if best and best.map.name == "layout" and 2 * best.positions.size > unexplained.size:
            self._add_pool(best)
        return best

    def _add_pool(self, proof: Proof) -> None:
        """Other faults then move data within that layout."""
        origins = proof.map.source(np.arange(self._scene.dump.size))
        codes = proof.pool.codes.take(origins, mode="clip")
        self._pools.append(Pool(codes, swap=proof.pool.swap, origins=origins))

    def _candidates(self, at: Indices) -> tuple[list[_Candidate], list[_Candidate]]:
        """Those that do best on a sample, and shifts of regions so small that it may miss them."""
        scene, sample = self._scene, spread(at, _SAMPLE)
        held, most = scene.dump[sample], scene.error_bits(sample)
        starts = np.union1d(at[:_ANCHORS], spread(at, _ANCHORS))
        if self._length > 1:  # a run of one code is found everywhere
            last = scene.dump.take(starts + self._length - 1, mode="clip")
            second = scene.dump.take(starts + 1, mode="clip")
            starts = starts[(scene.dump[starts] != last) | (last != second)]
        usual = [map.source(sample) for map in self._usual]
        scored, voted = list(self._fills(held, most)), []
        for pool in self._pools:
            anchors = Anchors(scene, pool, self._length, starts, self._windows[starts])
            found = [shift(step, scene) for step in anchors.shifts]
            votes = anchors.shifts.values()
            voted += [
                _Candidate(x, pool, map) for x, map in zip(votes, found, strict=True) if x > 2
            ]
            sources = [map.source(sample) for map in found]
            if not pool.byte_offset and pool.origins is None:
                more = [x for step in anchors.shifts for x in rotations(step, scene)]
                more += anchors.strides()
                sources += [map.source(sample) for map in more] + usual
                found += more + self._usual
            if found:
                scored += self._score(pool, found, np.stack(sources), held, most)
        likely = sorted(scored, key=lambda one: one.map.bits - one.score)[:_MOST_TRIALS]
        return likely, sorted(voted, key=lambda one: -one.score)[:_MOST_TRIALS]

    def _score(
        self, pool: Pool, maps: list[Map], sources: Indices, held: Codes, most: Bits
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
                score = np.minimum(most[held == codes[position]], self._scene.address_bits).sum()
                fill = Map(FILL, "", np.zeros_like, 4)
                yield _Candidate(float(score), Pool(codes[position : position + 1]), fill)
