"""Checks of plain arguments."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

import numpy as np

from tilecast.errors import ArgumentError, ArgumentTypeError

Choice = TypeVar("Choice")


def get_whole_number(value: object, name: str, low: int, high: int | None = None) -> int:
    accepted = f"a whole number from {low} {'up' if high is None else f'to {high}'}"
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise ArgumentTypeError(f"{name} must be {accepted}, not {value!r}")
    if int(value) < low or (high is not None and int(value) > high):
        raise ArgumentError(f"{name} must be {accepted}, not {value}")
    return int(value)


def get_switch(value: object, name: str) -> bool:
    """Refuses strings and other values that are true by accident, such as "off"."""
    if isinstance(value, int | np.bool_ | np.integer) and value in (0, 1):
        return bool(value)
    raise ArgumentTypeError(f"{name} must be True or False, not {value!r}")


def plain_name(name: str) -> str:
    """Normalizes a name: CAST_RINT, cast-rint and RoundMode::CAST_RINT all give cast_rint."""
    return name.rpartition("::")[2].strip().lower().replace("-", "_").replace(" ", "_")


def choose(
    name: object, choices: Mapping[str, Choice], what: str, accepted: str | None = None
) -> Choice:
    """The choice that has this name, in any spelling. `accepted` replaces the list in an error."""
    if isinstance(name, str):
        wanted = plain_name(name)
        for key, choice in choices.items():
            if plain_name(key) == wanted:
                return choice
    accepted = accepted or ", ".join(choices)
    if not isinstance(name, str):
        raise ArgumentTypeError(f"{what} must be a name, not {name!r}; use {accepted}")
    raise ArgumentError(f"unknown {what} {name!r}; use {accepted}")


def parse_integer(text: str) -> int | None:
    """A decimal or 0x number, or None. Unlike `int(text, 0)`, it allows leading zeros."""
    try:
        return int(text, 16 if "0x" in text.lower() else 10)
    except ValueError:
        return None


def alternatives(choices: Iterable[object]) -> str:
    """Joins the choices as in "a, b or c"."""
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last
