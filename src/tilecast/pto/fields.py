"""The control fields of the tile instructions, by name or by code.

Source: PTO v0.58.3, asl/block/model/dispatch/numeric-control.asl.
"""

from collections.abc import Mapping
from typing import Any, TypeGuard

import numpy as np

from tilecast._support.arguments import choose
from tilecast.control import Rounding
from tilecast.errors import ArgumentTypeError
from tilecast.pto.faults import IllegalInstruction

_NUMBERINGS = {
    numbering: {
        code: None if name == "-" else Rounding(name) for code, name in enumerate(names.split())
    }
    for numbering, names in (
        ("rmode", "- rne rtz rtm rtp rna rto rhb"),
        ("cast", "- rne rna rtm rtp rtz rto"),
        ("scalar", "rne rtm rtp rtz rne rne rne rne"),
    )
}


def is_integer(value: object) -> TypeGuard[int | np.integer[Any]]:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def whole_number(value: object, name: str) -> int:
    if not is_integer(value):
        raise ArgumentTypeError(f"{name} must be an int, not {value!r}")
    return int(value)


def read_field(value: object, field: str, names: Mapping[int, str]) -> int:
    """Reads a field that is given by code or by name. A code outside `names` is reserved."""
    if is_integer(value) and int(value) in names:
        return int(value)
    accepted = ", ".join(f"{code} ({name})" for code, name in names.items())
    if is_integer(value):
        raise IllegalInstruction("reserved-code", f"{field} {value} is reserved; use {accepted}")
    codes = {name: code for code, name in names.items()}
    return choose(value, codes, field, f"the code or the name of {accepted}")


def decode_rounding(code: int, numbering: str = "rmode") -> Rounding | None:
    """The mode that a number stands for; None is the operation's default.

    Args:
        numbering: "rmode" for the RMode field of B.DATR, "cast" for the public values of
            CAST_NONE to CAST_ODD, or "scalar" for CORE_STATE[39:37], which tiles ignore.
    """
    modes = choose(numbering, _NUMBERINGS, "numbering")
    names = {number: str(mode or "default") for number, mode in modes.items()}
    return modes[read_field(whole_number(code, "a rounding code"), f"{numbering} code", names)]
