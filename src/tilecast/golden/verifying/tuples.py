"""Comparing the tuples that operators return, part by part."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tilecast.array import Array
from tilecast.errors import ArgumentError, ArgumentTypeError, Error
from tilecast.formats import ScaleFormat
from tilecast.golden.operands import is_path
from tilecast.golden.verifying.result import Comparison
from tilecast.golden.verifying.tolerance import Bounds


def has_parts(operand: object) -> bool:
    """Numbers are one array, and so are NumPy arrays or tensors that could be its rows."""
    if not isinstance(operand, tuple):
        return False
    if hasattr(operand, "_fields") or any(map(_is_no_row, operand)):
        return True
    return len({(x.shape, x.dtype) for x in operand if getattr(x, "ndim", 0)}) > 1


def _is_no_row(item: object) -> bool:
    return item is None or is_path(item) or isinstance(item, Array) or hasattr(item, "parts")


def compare_tuples(
    actual: Any, golden: Any, options: Mapping[str, Any], verify: Callable[..., Comparison]
) -> Comparison:
    """An option that is a dict applies to the parts that it names."""
    names = getattr(golden, "_fields", None) or getattr(actual, "_fields", ())
    if getattr(actual, "_fields", names) != names:
        raise ArgumentError(f"the parts are {actual._fields} in the result, {names} in the golden")
    got, wanted = _parts(actual, names), _parts(golden, names)
    if got.keys() != wanted.keys() or not wanted:
        raise ArgumentError(
            f"the result holds the parts {list(got)}, and the golden {list(wanted)}; "
            "they must be the same, and at least one"
        )
    by_part = {
        option: {_name(key, names): x for key, x in value.items()}
        for option, value in options.items()
        if isinstance(value, Mapping)
    }
    for option, values in by_part.items():
        if unknown := values.keys() - wanted.keys():
            raise ArgumentError(f"{option} names no part in {min(unknown)!r}; use {list(wanted)}")

    parts = {}
    for name, part in wanted.items():
        own = {option: value for option, value in options.items() if option not in by_part}
        # One step of a block's scale doubles all its values.
        if any(isinstance(getattr(x, "format", None), ScaleFormat) for x in (got[name], part)):
            own = {k: x for k, x in own.items() if k == "equal_nan" or k not in Bounds._fields}
        own |= {option: values[name] for option, values in by_part.items() if name in values}
        try:
            parts[name] = verify(got[name], part, **own)
        except Error as error:
            raise type(error)(f"in the part {name}: {error}") from None
    leading = min(parts.values(), key=bool)
    return replace(leading, parts=parts)


def _parts(operand: Any, names: tuple[str, ...]) -> dict[str, Any]:
    if not isinstance(operand, tuple | list):
        raise ArgumentTypeError(
            f"a tuple of results is compared with another, not with {type(operand).__name__}"
        )
    return {_name(number, names): part for number, part in enumerate(operand) if part is not None}


def _name(key: object, names: tuple[str, ...]) -> str:
    return names[key] if isinstance(key, int) and 0 <= key < len(names) else str(key)
