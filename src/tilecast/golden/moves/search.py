"""Explaining a dump move by move: the best proved one first, and then what that leaves."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilecast.array import Array
from tilecast.formats import Codes, Format
from tilecast.golden.factors import Fit, find_fit
from tilecast.golden.moves.anchors import Anchors, window_length
from tilecast.golden.moves.maps import Map, rotations, shift, usual_maps
from tilecast.golden.moves.noisy import NoisyPair
from tilecast.golden.moves.pair import Bits, DumpAndGolden, SourceCodes, hash_windows
from tilecast.golden.moves.proof import FILL, MARGIN_BITS, Proof, prove
from tilecast.golden.moves.result import Whereabouts
from tilecast.golden.moves.wording import describe, describe_rest, find_pattern
from tilecast.golden.noise import (
    FEWEST,
    Noise,
    find_noise,
    is_numeric,
    may_be_noisy,
    values,
    widest_noise,
)
from tilecast.golden.sampling import spread
from tilecast.ops.creation import asarray
from tilecast.placement.shapes import Shape
from tilecast.program.elements import Indices, Mask, rounded
from tilecast.program.products import Floats

MOST_ELEMENTS = 1 << 24
_SAMPLE = 512  # elements on which every map is tried
_ANCHORS = 2048
_MOST_TRIALS = 4  # maps that are tried on all elements, for each move


class _Candidate(NamedTuple):
    score: float
    pool: SourceCodes
    map: Map


class _Trace(NamedTuple):
    pair: DumpAndGolden
    proofs: list[Proof]
    left: Indices  # the wrong elements that the proofs do not explain

    @property
    def moved(self) -> int:
        return sum(proof.positions.size for proof in self.proofs)


@np.errstate(all="ignore")
def locate_within(dump: Array, expected: Floats, tolerance: Floats) -> Whereabouts:
    """As `locate`, for a dump that may be up to `tolerance` away from each expected value.

    The three have one shape, of at most `MOST_ELEMENTS` elements.
    """
    golden = rounded(dump.format, asarray(np.asarray(expected, np.float64))).codes.ravel()
    # The search compares with the rounded values, so it must also allow for that rounding.
    reach = np.ravel(tolerance) + np.abs(values(golden, dump.format) - np.ravel(expected))
    reach = np.fmax(reach, np.finfo(np.float64).tiny)
    return find_moves(dump.codes.ravel(), golden, dump.format, dump.shape, tolerance=reach)


@np.errstate(all="ignore")
def find_moves(
    dump: Codes,
    golden: Codes,
    fmt: Format,
    shape: Shape,
    valid: Mask | None = None,
    most_moves: int = 12,
    tolerance: Floats | float | None = None,
) -> Whereabouts:
    """Traces a flat dump to a flat golden, whose own shape is `shape`, and fits what is not moved.

    Args:
        valid: Marks the elements of the dump that matter.
        tolerance: How far the dump may be from each value of the golden, wherever that value went.
            By default it is found from the data. With 0, bits must be equal and nothing is fitted.
    """
    exact, noise, fit = DumpAndGolden(dump, golden, fmt, shape, valid), None, None
    is_given = tolerance is not None and bool(np.any(tolerance))
    trace = _trace(_within(exact, tolerance) if is_given else exact, most_moves)
    if tolerance is None and (noise := _noise_of(trace)):
        of_bytes = [x for x in trace.proofs if x.pool.swap or x.pool.byte_offset]
        noisy = _trace(_within(exact, noise), most_moves, of_bytes)
        # In smooth data, what seems to be noise may be a shift that equal bits have proved.
        trace, noise = (noisy, noise) if 2 * noisy.moved >= trace.moved else (trace, None)
    if is_fitted := tolerance is None or (is_given and trace.left.size > 0):
        fit = _fit_of(exact, trace)

    proofs = sorted(trace.proofs, key=lambda x: x.map.name == FILL)  # often a move left it empty
    moves = tuple(describe(trace.pair, proof) for proof in proofs)
    different = int(np.count_nonzero(exact.wrong))
    # Noise alone explains nothing, so without a move all that differs is left.
    left = trace.left if moves or is_given else np.flatnonzero(exact.wrong)
    is_mostly_moved = moves and 8 * trace.left.size <= dump.size
    pattern = find_pattern(exact) if is_fitted and not (is_mostly_moved or fit) else ""
    notes = describe_rest(exact, trace.left, bool(moves) or is_given, noise, fit, pattern)
    size = dump.size if valid is None else int(np.count_nonzero(valid))
    is_complete = not left.size or _without_source(proofs, left, different)
    shortfall = golden.size - dump.size
    return Whereabouts(
        fmt,
        size,
        different,
        moves,
        left.size,
        shortfall,
        notes,
        left,
        is_complete,
        noise,
        fit,
        pattern,
    )


def _trace(
    pair: DumpAndGolden, most_moves: int, known: Sequence[Proof] = (), least_share: float = 0
) -> _Trace:
    """A map is tried only if it gives `least_share` of the elements that are still wrong."""
    unexplained, proofs = pair.wrong.copy(), list(known)
    for each in known:
        unexplained[each.positions] = False
    search = _Search(pair, least_share) if unexplained.any() else None
    while search and len(proofs) < most_moves and unexplained.any():
        if (proof := search.best_proof(unexplained)) is None:
            break
        proofs.append(proof)
        unexplained[proof.positions] = False
    return _Trace(pair, proofs, np.flatnonzero(unexplained))


def _within(pair: DumpAndGolden, bound: Noise | Floats | float | None) -> NoisyPair:
    if isinstance(bound, Noise):
        bound = bound.tolerance(values(pair.golden, pair.format), pair.format)
    tolerance = np.broadcast_to(np.asarray(bound, np.float64).reshape(-1), pair.golden.shape)
    parts = pair.dump, pair.golden, pair.format, pair.shape, pair.valid
    return NoisyPair(*parts, tolerance=tolerance)


def _noise_of(trace: _Trace) -> Noise | None:
    """The noise of the elements that equal bits leave unexplained, in their places or moved."""
    pair, proofs, left = trace
    if left.size < FEWEST or not may_be_noisy(pair.format):
        return None
    widest, at = widest_noise(pair.golden, pair.format), spread(left, _ANCHORS)
    moved = [x.map.source(at) for x in proofs[:1] if x.pool.codes is pair.golden]
    for sources in (at, *moved):
        golden = pair.golden.take(sources, mode="clip")
        if noise := find_noise(pair.dump[at], golden, pair.format, widest):
            return noise
    # If most values are moved and noisy, only a search with a wide tolerance can pair them up.
    if 4 * left.size < pair.dump.size or pair.dump.sum() == pair.golden.sum():
        return None
    for proof in _trace(_within(pair, widest), 2, least_share=1 / 16).proofs:
        if proof.map.name != FILL:
            golden = proof.pool.codes[proof.sources]
            return find_noise(pair.dump[proof.positions], golden, pair.format, widest)
    return None


def _fit_of(pair: DumpAndGolden, trace: _Trace) -> Fit | None:
    """A factor or an offset for the elements that no move explains."""
    unmoved = np.ones(pair.dump.size, bool) if pair.valid is None else pair.valid.copy()
    for proof in trace.proofs:
        unmoved[proof.positions] = False
    wrong = pair.wrong & unmoved
    # The wrong elements of a group lie side by side, or one below the other.
    steps = (step for step in (1, pair.columns) if step)
    adjacent = max(np.count_nonzero(wrong[step:] & wrong[:-step]) for step in steps)
    if adjacent < FEWEST or pair.dump.size != pair.golden.size or not is_numeric(pair.format):
        return None
    dump = np.where(unmoved, values(pair.dump, pair.format), np.nan)
    golden = values(pair.golden, pair.format)
    if not (fit := find_fit(dump, golden, pair.format, pair.columns)):
        return None
    not_numbers = np.flatnonzero(wrong & np.isnan(dump + golden))
    return replace(fit, outliers=np.union1d(fit.outliers, not_numbers))


def _without_source(proofs: list[Proof], left: Indices, wrong: int) -> bool:
    """Whether a move of most of the dump has nothing to put into the elements that are left."""
    for proof in proofs:
        if proof.map.name != FILL and 2 * proof.positions.size > wrong:
            sources = proof.map.source(left)
            if ((sources < 0) | (sources >= proof.pool.codes.size)).all():
                return True
    return False


class _Search:
    def __init__(self, pair: DumpAndGolden, least_share: float) -> None:
        self._least_share = least_share
        self._pair, self._pools, self._usual = pair, list(pair.pools()), usual_maps(pair)
        self._length = window_length(self._pools[0], pair)
        self._windows = hash_windows(pair.labels, self._length)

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
        self._pools.append(proof.pool.moved(origins))

    def _candidates(self, at: Indices) -> tuple[list[_Candidate], list[_Candidate]]:
        """The maps that do best on a sample, and shifts of regions that it may be missing."""
        pair, sample = self._pair, spread(at, _SAMPLE)
        held, most = pair.dump[sample], pair.error_bits(sample)
        starts = np.union1d(at[:_ANCHORS], spread(at, _ANCHORS))
        if self._length > 1:  # a run of one code is found everywhere
            last = pair.labels.take(starts + self._length - 1, mode="clip")
            second = pair.labels.take(starts + 1, mode="clip")
            starts = starts[(pair.labels[starts] != last) | (last != second)]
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
                scored += self._score(pool, found, np.stack(sources), sample, most)
        likely = sorted(scored, key=lambda one: one.map.bits - one.score)[:_MOST_TRIALS]
        if self._least_share:  # the sample misses no move that is so large
            return likely, []
        return likely, sorted(voted, key=lambda one: -one.score)[:_MOST_TRIALS]

    def _score(
        self, pool: SourceCodes, maps: list[Map], sources: Indices, sample: Indices, most: Bits
    ) -> Iterator[_Candidate]:
        hits = (sources >= 0) & (sources < pool.codes.size)
        hits &= self._pair.agrees(sample, pool, sources)
        if hits.sum(axis=1).max() < max(2, self._least_share * sample.size):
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
