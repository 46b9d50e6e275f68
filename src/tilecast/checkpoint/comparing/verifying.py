"""Whether two checkpoints hold the same values, whatever their layouts."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tilecast._support.arguments import get_whole_number
from tilecast._support.atomic import PathLike
from tilecast._support.escaping import printable
from tilecast._support.guesses import Advising
from tilecast.checkpoint.comparing.pairs import SAME_VALUES, Pair, compare_files, describe, pair_up
from tilecast.checkpoint.loading import get_float_format
from tilecast.checkpoint.quantizing import TensorPlan
from tilecast.checkpoint.scheduling import Progress, Runner, Scheduler, counting, running_on
from tilecast.checkpoint.selection import Patterns
from tilecast.checkpoint.statistics import Reference, Statistics, for_json
from tilecast.errors import ArgumentError
from tilecast.formats import Format, FormatLike
from tilecast.formats.catalog import BF16, FP16, FP32, FP64, fits_fp32
from tilecast.golden.judging.judge import Expected, Judge, is_wider
from tilecast.golden.judging.pairing import not_compared
from tilecast.golden.judging.rules import Bounds, Rule, get_rule
from tilecast.golden.wording import counted
from tilecast.ops.blocks.blocking import Slab
from tilecast.program.elements import is_zero


@dataclass(frozen=True)
class Difference:
    """How two tensors of one name differ."""

    stored_as: tuple[str, str]
    compared_in: str
    elements: int
    mismatches: int
    first: tuple[int, ...] | None  # the index of the first mismatch
    max_error: float
    snr_db: float
    is_unwritten: bool = False  # it holds only zeros, so every other value is a mismatch
    zeros_would_pass: bool = False  # the bound is too wide to test this tensor

    def __str__(self) -> str:
        if self.is_unwritten:
            return (
                f"holds only zeros where {self.mismatches:,} of {self.elements:,} values are not "
                "zero; if that may be right, say --allow-zeros (allow_zeros=True)"
            )
        return (
            f"{self.mismatches:,} of {self.elements:,} values differ in {self.compared_in}, the "
            f"first at {list(self.first or ())}; largest error {self.max_error:.3g}, SNR "
            f"{self.snr_db:.2f} dB; {self.stored_as[0]} against {self.stored_as[1]}"
        )


@dataclass(frozen=True)
class Comparison(Advising):
    """True if the checkpoints match."""

    tensors: Mapping[str, Difference]
    unpaired: Mapping[str, str]  # why each of the other tensors could not be compared
    files: Mapping[str, str] = field(default_factory=dict)  # how other files of the folders differ
    not_compared: tuple[str, ...] = ()  # what need not be equal, such as README.md

    def __bool__(self) -> bool:
        return not (self.unpaired or self.files or any(x.mismatches for x in self.tensors.values()))

    def __str__(self) -> str:
        return self.describe()

    def describe(self, show: int = 5) -> str:
        """The report, with up to `show` lines for each kind of problem, the lowest SNR first."""
        show = get_whole_number(show, "show", 0)
        wrong = [(name, each) for name, each in self.tensors.items() if each.mismatches]
        wrong.sort(key=lambda item: item[1].snr_db)
        lines = [self._headline(len(wrong))]
        for problems in (wrong, list(self.unpaired.items()), list(self.files.items())):
            lines += [f"  {name}: {problem}" for name, problem in problems[:show]]
            if 0 < show < len(problems):
                lines.append(f"  and {len(problems) - show:,} more")
        if self.files and not wrong and not self.unpaired:
            lines.append("Every tensor matches. To leave files out, say --exclude '*.json' or so.")
        if self and (loose := [name for name, x in self.tensors.items() if x.zeros_would_pass]):
            lines.append(
                f"Warning: zeros would meet this bound in {counted(len(loose), 'tensor')}, such as "
                f"{loose[0]}, so it tests nothing there."
            )
        if self.not_compared:
            lines.append(f"{not_compared(self.not_compared)}.")
        return "\n".join(map(printable, lines))

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints. An infinite figure is the text "inf" or "-inf"."""
        return {
            "matches": bool(self),
            "tensors": [{"name": name, **for_json(vars(x))} for name, x in self.tensors.items()],
            "unpaired": dict(self.unpaired),
            "files": dict(self.files),
            "not_compared": list(self.not_compared),
        }

    def _headline(self, wrong: int) -> str:
        tensors = counted(len(self.tensors) + len(self.unpaired), "tensor")
        if self:
            types = ", ".join(sorted({each.compared_in for each in self.tensors.values()}))
            values = sum(each.elements for each in self.tensors.values())
            return f"Match: all {values:,} values of {tensors}, compared in {types}."
        files = f", and {counted(len(self.files), 'other file')}" if self.files else ""
        return f"Mismatch: {wrong + len(self.unpaired):,} of {tensors}{files}."


def verify(
    path: PathLike,
    reference: PathLike,
    *,
    format: FormatLike = None,
    max_ulp: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    allow_zeros: bool = False,
    include: Patterns = (),
    exclude: Patterns = (),
    scheduler: Scheduler = None,
    progress: Progress = None,
) -> Comparison:
    """Compares the values of two checkpoints tensor by tensor, with their scales applied.

    The scales of activations, the tensors in subfolders, and the other files of two folders must
    match too. Only documents and the description of how the weights are stored may differ.

    Args:
        format: The float type that weights are rounded to first. By default a scaled tensor is
            rounded to the type of a plain one, two scaled ones to FP32, and plain ones not at all.
        max_ulp: Allows so many steps between the values of that type.
        rtol: With `atol`, allows |error| <= atol + rtol * |reference|.
        allow_zeros: A tensor of only zeros may be right. Without it, such a tensor fails under
            every bound if most of its reference is not zero.
        include: Patterns such as "*.mlp.*", of which the name of a tensor or file must match one.
        exclude: Patterns of names to leave out.
        scheduler: A Dask scheduler's address or a `distributed.Client`; by default, threads.
        progress: Is called with the number of values done and the number of all.
    """
    fmt = get_float_format(format)
    bounds = Bounds(max_ulp, rtol, atol, equal_nan=True, allow_zeros=allow_zeros)
    rule = replace(get_rule(None, bounds), equal_zeros=True)
    pairing = pair_up(path, reference, include, exclude, with_activations=True)
    if not pairing.unpaired and not any(pair.tensor.size for pair in pairing.pairs):
        raise ArgumentError("the selected tensors are empty, so there is no value to compare")
    pairs, unpaired = [], pairing.unpaired
    for pair in pairing.pairs:
        if _is_rounded_in_fp64(pair, fmt):
            types = " and ".join(map(describe, pair))
            unpaired[pair.tensor.name] = f"holds {types}, and no type has the values of both"
        else:
            pairs.append(pair)
    with running_on(scheduler) as runner:
        tensors = dict(differences(pairs, runner, fmt, rule, progress))
    files, ignored = compare_files(pairing, (path, reference))
    pairing.check_unchanged()
    return Comparison(tensors, unpaired, files, tuple(ignored))


class _Findings(NamedTuple):
    """What one slab shows. The last three are found only under a bound."""

    statistics: Statistics
    mismatches: int
    first: int  # the flat index, within the tensor, of the first mismatch
    is_all_zero: bool = False
    nonzero_references: int = 0
    zeros_would_pass: bool = False


def differences(
    pairs: Sequence[Pair],
    runner: Runner,
    fmt: Format | None = None,
    rule: Rule = SAME_VALUES,
    progress: Progress = None,
) -> Iterator[tuple[str, Difference]]:
    advance = counting(progress, sum(pair.tensor.size for pair in pairs))
    tasks = ((pair, x, _common_format(pair, fmt), rule) for pair in pairs for x in _slabs(pair))
    outcomes = runner.map(_compare_slab, tasks)
    for pair in pairs:
        slabs = []
        for slab in _slabs(pair):
            slabs.append(next(outcomes))
            advance(slab.size)
        yield pair.tensor.name, _add_up(pair, slabs, _common_format(pair, fmt), rule)


def _add_up(pair: Pair, slabs: list[_Findings], fmt: Format, rule: Rule) -> Difference:
    total, size = sum((x.statistics for x in slabs), Statistics()), pair.tensor.size
    nonzero = sum(x.nonzero_references for x in slabs)
    is_unwritten = all(x.is_all_zero for x in slabs) and rule.refuses_zeros(nonzero, size)
    firsts = [np.unravel_index(x.first, pair.tensor.shape) for x in slabs if x.mismatches]
    return Difference(
        stored_as=(describe(pair.tensor), describe(pair.reference)),
        compared_in=fmt.name,
        elements=size,
        mismatches=nonzero if is_unwritten else sum(x.mismatches for x in slabs),
        first=tuple(map(int, firsts[0])) if firsts else None,
        max_error=total.max_error,
        snr_db=total.snr_db,
        is_unwritten=is_unwritten,
        zeros_would_pass=nonzero > 0 and all(x.zeros_would_pass for x in slabs),
    )


def _slabs(pair: Pair) -> Iterator[Slab]:
    plan = TensorPlan(pair.tensor)
    plan.keep_whole(pair.reference.encoding)
    return plan.slabs()


def _plain_formats(pair: Pair) -> list[Format]:
    return [x.encoding.value_format for x in pair if x.encoding and not x.is_scaled]


def _common_format(pair: Pair, asked_for: Format | None) -> Format:
    if asked_for is not None and all(side.holds_weights for side in pair):
        return asked_for
    plain = _plain_formats(pair)
    if len(set(plain)) == 1 and (len(plain) == 2 or plain[0] in (BF16, FP16)):
        return plain[0]
    for wide, narrow in zip(plain, reversed(plain), strict=True):
        if wide.is_integer and wide.bits == 64 and is_wider(wide, narrow):
            return wide
    return FP32 if all(map(fits_fp32, plain)) else FP64


def _is_rounded_in_fp64(pair: Pair, asked_for: Format | None) -> bool:
    """Whether one side holds 64-bit integers, which no type holds together with the other's."""
    has_long_integers = any(x.is_integer and x.bits == 64 for x in _plain_formats(pair))
    return has_long_integers and _common_format(pair, asked_for) == FP64


def _compare_slab(pair: Pair, slab: Slab, fmt: Format, rule: Rule) -> _Findings:
    got, wanted = (side.read(slab, fmt).reshape(-1) for side in pair)
    judge, expected = Judge(rule, fmt), Expected(wanted.codes, wanted.codes)
    wrong = judge.mismatches(got.codes, expected)
    values, reference = got.to_numpy(), wanted.to_numpy()
    statistics = Reference(reference).compare(values, wrong)
    count = int(np.count_nonzero(wrong))
    if count and (wrong & ~np.isfinite(reference)).any():  # the sums leave these elements out
        statistics = replace(statistics, noise=math.inf, max_error=math.inf)
    found = _Findings(statistics, count, slab.first + int(wrong.argmax()) if count else 0)
    if not (rule.is_lenient and slab.size):
        return found
    return found._replace(
        is_all_zero=bool(is_zero(got.codes, fmt).all()),
        nonzero_references=int(np.count_nonzero(~is_zero(wanted.codes, fmt))),
        zeros_would_pass=not judge.mismatches_of_zeros(expected),
    )
