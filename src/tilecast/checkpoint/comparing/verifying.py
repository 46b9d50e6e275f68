"""Whether two checkpoints hold the same values, whatever their layouts."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from tilecast._support.arguments import get_whole_number
from tilecast._support.atomic import PathLike
from tilecast._support.escaping import printable
from tilecast.array import Array
from tilecast.checkpoint.comparing.pairs import Pair, describe, differing, pair_up
from tilecast.checkpoint.loading import get_float_format
from tilecast.checkpoint.quantizing import TensorPlan
from tilecast.checkpoint.results import for_json
from tilecast.checkpoint.scheduling import Progress, Runner, Scheduler, counting, running_on
from tilecast.checkpoint.selection import Patterns
from tilecast.checkpoint.statistics import Reference, Statistics
from tilecast.errors import ArgumentError
from tilecast.formats import Format, FormatLike
from tilecast.formats.catalog import BF16, FP16, FP32, FP64, fits_fp32
from tilecast.ops.blocks.slabs import Slab


@dataclass(frozen=True)
class Difference:
    """Between two tensors of one name."""

    stored_as: tuple[str, str]
    compared_in: str
    elements: int
    mismatches: int
    first: tuple[int, ...] | None  # the index of the first mismatch
    max_error: float
    snr_db: float


@dataclass(frozen=True)
class Comparison:
    """True if the checkpoints match."""

    tensors: Mapping[str, Difference]
    unpaired: Mapping[str, str]  # why each of the other tensors could not be compared

    def __bool__(self) -> bool:
        return not self.unpaired and not any(x.mismatches for x in self.tensors.values())

    def __str__(self) -> str:
        return self.describe()

    def describe(self, show: int = 5) -> str:
        """With a line for up to `show` tensors of each kind, the noisiest first."""
        show, count = get_whole_number(show, "show", 0), len(self.tensors) + len(self.unpaired)
        if self:
            types = ", ".join(sorted({each.compared_in for each in self.tensors.values()}))
            values = sum(each.elements for each in self.tensors.values())
            return f"Match: all {values:,} values of {_tensors(count)}, compared in {types}."
        wrong = [(name, each) for name, each in self.tensors.items() if each.mismatches]
        lines = [f"Mismatch: {len(wrong) + len(self.unpaired):,} of {_tensors(count)}."]
        differing = [
            f"{name}: {x.mismatches:,} of {x.elements:,} values differ in {x.compared_in}, the "
            f"first at {list(x.first or ())}; largest error {x.max_error:.3g}, SNR {x.snr_db:.2f} "
            f"dB; {x.stored_as[0]} against {x.stored_as[1]}"
            for name, x in sorted(wrong, key=lambda item: item[1].snr_db)
        ]
        for kind in (differing, [f"{name}: {why}" for name, why in self.unpaired.items()]):
            lines += [f"  {printable(line)}" for line in kind[:show]]
            lines += [f"  and {len(kind) - show:,} more"] * (0 < show < len(kind))
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """Fit for strict JSON: an infinite figure is the text "inf" or "-inf"."""
        tensors = [{"name": name, **for_json(vars(each))} for name, each in self.tensors.items()]
        return {"matches": bool(self), "tensors": tensors, "unpaired": dict(self.unpaired)}


class Bounds(NamedTuple):
    max_ulp: int | None = None
    tolerance: tuple[float, float] | None = None  # rtol, atol


def verify(
    path: PathLike,
    reference: PathLike,
    *,
    format: FormatLike = None,
    max_ulp: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    include: Patterns = (),
    exclude: Patterns = (),
    scheduler: Scheduler = None,
    progress: Progress = None,
) -> Comparison:
    """Compares the values of two checkpoints tensor by tensor, with their scales applied.

    Args:
        format: The float type that weights are rounded to first. By default a scaled tensor is
            rounded to the type of a plain one, two scaled ones to FP32, and plain ones not at all.
        max_ulp: Allows so many steps between the values of that type.
        rtol: With `atol`, allows |error| <= atol + rtol * |reference|.
        include: Patterns such as "*.mlp.*", of which a tensor's name must match one.
        exclude: Patterns of names to leave out.
        scheduler: A Dask scheduler's address or a `distributed.Client`; by default, threads.
        progress: Is called with the number of values done and the number of all.
    """
    fmt = get_float_format(format)
    bounds = Bounds(
        None if max_ulp is None else get_whole_number(max_ulp, "max_ulp", 0, 2**64 - 1),
        None if rtol is None and atol is None else (_bound(rtol, "rtol"), _bound(atol, "atol")),
    )
    pairing = pair_up(path, reference, include, exclude)
    with running_on(scheduler) as runner:
        tensors = dict(differences(pairing.pairs, runner, fmt, bounds, progress))
    pairing.check_unchanged()
    return Comparison(tensors, pairing.unpaired)


def differences(
    pairs: Sequence[Pair], runner: Runner, fmt: Format | None, bounds: Bounds, progress: Progress
) -> Iterator[tuple[str, Difference]]:
    advance = counting(progress, sum(pair.tensor.size for pair in pairs))
    tasks = ((pair, x, _common_format(pair, fmt), bounds) for pair in pairs for x in _slabs(pair))
    outcomes = runner.map(_compare, tasks)
    for pair in pairs:
        total, mismatches, first = Statistics(), 0, None
        for slab in _slabs(pair):
            statistics, count, place = next(outcomes)
            total, mismatches = total + statistics, mismatches + count
            if count and first is None:
                first = tuple(map(int, np.unravel_index(slab.first + place, slab.within)))
            advance(slab.size)
        stored_as = describe(pair.tensor), describe(pair.reference)
        figures = pair.tensor.size, mismatches, first, total.max_error, total.snr_db
        yield pair.tensor.name, Difference(stored_as, _common_format(pair, fmt).name, *figures)


def _slabs(pair: Pair) -> Iterator[Slab]:
    plan = TensorPlan(pair.tensor)
    plan.keep_whole(pair.reference.encoding)
    return plan.slabs()


def _common_format(pair: Pair, asked_for: Format | None) -> Format:
    if asked_for is not None and all(side.holds_weights for side in pair):
        return asked_for
    plain = [x.encoding.value_format for x in pair if x.encoding and not x.is_scaled]
    if len(set(plain)) == 1 and (len(plain) == 2 or plain[0] in (BF16, FP16)):
        return plain[0]
    return FP32 if all(map(fits_fp32, plain)) else FP64


def _compare(pair: Pair, slab: Slab, fmt: Format, bounds: Bounds) -> tuple[Statistics, int, int]:
    """The errors, the number of mismatches, and the place of the first."""
    got, wanted = (side.read(slab, fmt) for side in pair)
    values, reference = (side.to_numpy().reshape(-1) for side in (got, wanted))
    wrong = differing(got, wanted)
    statistics = Reference(reference).compare(values, wrong)
    is_finite = np.isfinite(values) & np.isfinite(reference)
    if (wrong & ~is_finite).any():  # the sums leave out what is not finite in the reference
        statistics = replace(statistics, noise=math.inf, max_error=math.inf)
    if bounds != Bounds():
        where = np.flatnonzero(wrong & is_finite)
        got, wanted = (Array(side.codes.reshape(-1)[where], fmt) for side in (got, wanted))
        wrong[where] = _exceeds(got, wanted, bounds)
    return statistics, int(np.count_nonzero(wrong)), int(wrong.argmax()) if slab.size else 0


def _exceeds(got: Array, wanted: Array, bounds: Bounds) -> Any:
    exceeds = np.zeros(got.size, bool)
    if bounds.max_ulp is not None:
        ordinals = [side.format.ordinal(side.codes) for side in (got, wanted)]
        steps = np.maximum(*ordinals).view(np.uint64) - np.minimum(*ordinals).view(np.uint64)
        exceeds |= steps > np.uint64(bounds.max_ulp)
    if bounds.tolerance is not None:
        (rtol, atol), reference = bounds.tolerance, np.asarray(wanted, np.float64)
        with np.errstate(all="ignore"):
            exceeds |= abs(np.asarray(got, np.float64) - reference) > atol + rtol * abs(reference)
    return exceeds


def _bound(value: Any, name: str) -> float:
    if value is not None and not (isinstance(value, Real) and value < 2**1023 and not value < 0):
        raise ArgumentError(f"{name} must be a finite number, 0 or more, not {value!r}")
    return float(value or 0)


def _tensors(count: int) -> str:
    return f"{count:,} tensor{'s' * (count != 1)}"
