"""The options and parameters of operations, as data from which commands and reports are made."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from tilecast._support.arguments import get_switch
from tilecast.control import get_rounding
from tilecast.formats import Codes, Format
from tilecast.plans.arithmetic import get_nan_rule
from tilecast.plans.ascend.device import get_device


@dataclass(frozen=True)
class Option:
    """A keyword that chooses the kernel. Operations that share its name share its meaning."""

    name: str
    parse: Callable[[Any], Any]  # checks what was given; its result must parse to itself
    default: Any
    help: str
    metavar: str | None = None  # None for a switch
    describe: Callable[[Any], str] = str  # a parsed value, in a word or two
    implied_by: str | None = None  # for a switch that only says whether this parameter was given


@dataclass(frozen=True)
class Parameter:
    """A keyword that reaches the kernel as an operand: one number, or an array that broadcasts."""

    name: str
    default: float
    format: Callable[[Any], Format]  # from the plan
    codes: Callable[[Any, Any], Codes | int]  # checks what was given, for the plan
    unchanged: range | None = None  # the codes of `format` that `codes` passes on as they are


def switch(name: str, default: bool, help: str, on: str, off: str) -> Option:
    words = {True: on, False: off}
    return Option(name, partial(get_switch, name=name), default, help, None, words.__getitem__)


ROUNDING = Option(
    "rounding",
    get_rounding,
    None,
    "rne, rna, rhb, rtz, rtm, rtp or rto, or a name such as nearest-even or CAST_RINT.",
    "MODE",
)
SATURATE = switch(
    "saturate", False, "Clamp to the largest finite value on overflow.", "saturating", "wrapping"
)
FLUSH_SUBNORMALS = switch(
    "flush_subnormals", False, "Subnormal operands and results become zero.", "flushing", "gradual"
)
DEVICE = Option(
    "device",
    get_device,
    "950",
    "Follow the vendor's tile library on this chip, not the specification: 950, a2 or a3.",
    "NAME",
    "on the {}".format,
)
NAN = Option(
    "nan",
    get_nan_rule,
    "ignore",
    "What one NaN operand gives: ignore (the other operand, as PTO) or propagate (NaN, as Ascend).",
    "RULE",
    "{} NaN".format,
)
