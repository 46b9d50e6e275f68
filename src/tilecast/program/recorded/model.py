"""The assumptions under which a record is replayed, and what a replay notices."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from tilecast._support.floors import cached_property
from tilecast.formats import Format
from tilecast.formats.catalog import FP64
from tilecast.program.recorded.record import Recorded


@dataclass(frozen=True)
class Model:
    """The default is the quickest. The others are tried only if it leaves a question open."""

    # An NPU has no FP64, so a golden's FP64 steps ask for FP32 unless it also returns FP64.
    has_fp64: bool = False
    is_careful: bool = False  # it allows for errors that agree since values repeat, and underflow
    takes_rivals: bool = False  # it decides every near tie of a comparison or a sort the other way
    is_systematic: bool = False  # it leaves out the noise of casts that a later sum averages
    seed: int | None = None  # with one, errors are drawn at random and not carried as variances
    is_lopsided: bool = False  # the drawn errors of a narrow function also share a part in each row

    def unit(self, fmt: Format) -> float:
        """The largest relative error of one rounding in this type."""
        if fmt == FP64:
            return 2.0**-52 if self.has_fp64 else 2.0**-24  # the replay's own FP64 rounds too
        return 2.0 ** -getattr(fmt, "precision", 24)


@dataclass
class Run:
    """One replay. The rules read its model, and note here what the judge must know."""

    model: Model
    gaps: dict[str, str] = field(default_factory=dict)  # why a step could not be followed
    near_ties: list[Recorded] = field(default_factory=list)

    @cached_property
    def random(self) -> np.random.Generator:
        return np.random.default_rng(self.model.seed)


class LostTrack(Exception):
    """The replay has come to other shapes or branches than the golden did."""

    def __init__(self, step: Recorded) -> None:
        super().__init__(str(step))
        self.step = step
