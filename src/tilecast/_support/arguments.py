"""Checks of plain arguments."""

import numpy as np

from tilecast.errors import ArgumentError, ArgumentTypeError


def get_whole_number(value: object, name: str, low: int, high: int | None = None) -> int:
    accepted = f"a whole number from {low} {'up' if high is None else f'to {high}'}"
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise ArgumentTypeError(f"{name} must be {accepted}, not {value!r}")
    if int(value) < low or (high is not None and int(value) > high):
        raise ArgumentError(f"{name} must be {accepted}, not {value}")
    return int(value)
