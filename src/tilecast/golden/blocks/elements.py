"""The casebook of a block's elements: a saturating conversion of values that are already scaled."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from tilecast.array import Array
from tilecast.golden.elements import is_nan
from tilecast.golden.job import Casebook, run
from tilecast.golden.operations import causes
from tilecast.golden.operations.causes import Cause
from tilecast.golden.operations.convert import CASEBOOK
from tilecast.ops.convert import CONVERT
from tilecast.plans.conversion import Conversion


@lru_cache(maxsize=8)
def element_casebook(void: int, may_choose_mode: bool) -> Casebook:
    """A NaN, and so each element under a NaN scale, gives the code `void`."""

    def compute(plan: Conversion, inputs: Sequence[Array], element_flags: bool, out: Any) -> Array:
        (x,), fmt = inputs, plan.destination
        codes = CONVERT(inputs, fmt, (plan.rounding, plan.saturate, plan.profile)).codes
        return Array(np.where(is_nan(x.codes, x.format), fmt.code_dtype.type(void), codes), fmt)

    modes = causes.MODES if may_choose_mode else map(_as_quirk, causes.MODES)
    steps = (x for x in CASEBOOK.causes if x.step and x is not causes.FLUSH_INPUTS)
    return replace(
        CASEBOOK,
        operation=replace(CONVERT, compute=compute),
        causes=(*modes, *map(_as_quirk, causes.SATURATION), *steps),
        roles=("scaled input",),
    )


def _as_quirk(cause: Cause) -> Cause:
    """For a setting that no option of a block format states."""
    return replace(cause, change=None, step=lambda job: run(cause.apply(job)))
