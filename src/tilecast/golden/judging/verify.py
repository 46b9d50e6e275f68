"""`verify`, for one dump or for a tuple of results."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any

from tilecast._support.atomic import PathLike
from tilecast._support.guesses import refuse_call
from tilecast._support.pipes import keeping_pipes
from tilecast.array import Array
from tilecast.errors import ArgumentError, ArgumentTypeError, Error, FileError
from tilecast.formats import FormatLike, ScaleFormat
from tilecast.golden.judging.comparing import ELEMENTS_ONLY_ADVICE, Settings, compare
from tilecast.golden.judging.result import Comparison
from tilecast.golden.judging.rules import Bounds
from tilecast.golden.operand import Operand, PathOrValues, Scales, get_any_format, is_path
from tilecast.io.input_file import have_equal_bytes
from tilecast.io.names import beside, parts_beside
from tilecast.io.options import ReadOptions

_FILE_OPTIONS = ["axis", "block_size", *(field.name for field in fields(ReadOptions))]

ENDS = ("lower", "upper")


def verify(
    actual: PathOrValues,
    golden: PathOrValues,
    *,
    format: FormatLike = None,
    golden_format: FormatLike = None,
    max_ulp: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    enclosure: tuple[PathOrValues, PathOrValues] | bool | None = None,
    mismatch_share: float | str | None = None,
    equal_nan: bool = False,
    allow_zeros: bool = False,
    standard: str | None = None,
    eps: float | None = None,
    scale_files: tuple[PathLike | None, PathLike | None] | None = None,
    elements_only: bool = False,
    show: int = 5,
    **file_options: Any,
) -> Comparison:
    """Compares two files or arrays, bit for bit unless a bound is given.

    Returns a `Comparison`, which is true if it passed and prints as a report. Raises an error for
    what cannot be compared: a missing or empty file, two sizes, or the same data twice. No bound
    lets a NaN or an infinity stand for anything else.

    Two tuples of results are compared part by part. An option may then be a dict, from the name or
    position of a part to its value.

    Args:
        format: The type, if the files do not say it, or if an array holds unsigned codes. For a
            block format or BlockArrays, the bounds apply to the elements, and the scales must be
            equal; the result's `parts` are their comparisons.
        golden_format: The golden's type, if it is wider than the output's. Under a bound, a golden
            that records its type needs none.
        max_ulp: The most steps, in value order, that an element may be off.
        rtol, atol: Each element must have |actual - golden| <= atol + rtol * |golden|.
        enclosure: The lowest and the highest value of each element, stored as the golden is. True
            stands for the files `golden.lower.bin` and `golden.upper.bin` beside `golden.bin`.
        mismatch_share: The share of the elements that may miss the bounds, such as 0.001 or "0.1%".
        equal_nan: Any NaN matches any other. Without it, their codes must be equal.
        allow_zeros: An output of only zeros may be right. Without it, such an output fails under
            every bound if most of the golden is not zero, since it was probably never written.
        standard: "ascend-cast", "ascend-quantize", "ascend-float" or "pto-resultcmp", in place of
            the bounds. The last takes `eps`, 0.001 by default.
        scale_files: Where the block scales of `actual` and `golden` are, if not beside them.
        elements_only: Leaves out the scales of elements that are given by their own format. Without
            it, such elements pass only if the files of their scales are equal.
        show: How many of the first mismatches to keep.
        file_options: Those of `load`; arrays take `shape` and `valid`. Only the valid region is
            compared. Block formats also take `axis` and `block_size`.
    """
    options = dict(locals())
    del options["actual"], options["golden"], options["file_options"]
    if unknown := file_options.keys() - _FILE_OPTIONS:
        refuse_call(verify, (), unknown, _FILE_OPTIONS)
    if _has_parts(actual) or _has_parts(golden) or _are_tuples_of_arrays(actual, golden):
        return _compare_tuples(actual, golden, options | file_options)
    del options["enclosure"]
    got, wanted, settings = parse_options(actual, golden, **options, **file_options)
    return verify_operands(got, wanted, settings._replace(ends=get_ends(enclosure, golden)))


def parse_options(
    actual: PathOrValues,
    golden: PathOrValues,
    /,
    *,
    format: FormatLike = None,
    golden_format: FormatLike = None,
    scale_files: object = None,
    axis: int | None = None,
    block_size: int | None = None,
    elements_only: bool = False,
    show: int = 5,
    **options: Any,
) -> tuple[Operand, Operand, Settings]:
    """Sorts the keywords of `verify` into what describes each side, and how to compare them."""
    bounds = Bounds(**{name: options.pop(name) for name in Bounds._fields if name in options})
    fmt, placement = get_any_format(format), ReadOptions.parse(**options)
    own, other = _get_pair(
        scale_files or (None, None), "scale_files", "the output's and the golden's"
    )
    return (
        Operand(actual, fmt, placement, Scales(axis, block_size, own), "the actual array"),
        Operand(golden, fmt, placement, Scales(axis, block_size, other), "the golden"),
        Settings(bounds, golden_format, show=show, elements_only=elements_only),
    )


def verify_operands(actual: Operand, golden: Operand, settings: Settings) -> Comparison:
    """Compares them. Elements pass only if the scales that lie beside them are equal too."""
    if actual.block_format or golden.block_format:
        return compare(actual, golden, settings)
    own, other = _parts_beside(actual.source), _parts_beside(golden.source)
    found = [*other.values(), *own.values()]
    if found and actual.format is None:
        raise FileError(
            f"{(golden if other else actual).name} has block scales beside it, in {found[0]}; give "
            "the block format (format, or --format)"
        )
    result = compare(actual, golden, settings)
    if not (result and found):
        return result
    if settings.elements_only:
        return result._noting(f"Not compared with these elements: {', '.join(found)}.")
    for part in other | own:
        if part not in own or part not in other:
            problem = f"only one side has {part}, in {(other | own)[part]}"
        elif not have_equal_bytes(own[part], other[part]):
            problem = f"{own[part]} differs from {other[part]}"
        else:
            continue
        raise FileError(
            f"the elements match, but {problem}; give the block format to compare every part, "
            + ELEMENTS_ONLY_ADVICE
        )
    return result


def _parts_beside(source: PathOrValues) -> dict[str, str]:
    return parts_beside(source) if is_path(source) else {}


def get_ends(enclosure: object, golden: PathOrValues) -> tuple[PathOrValues, ...]:
    """The lower and the upper end of an enclosure, or nothing if there is none."""
    if enclosure is None or enclosure is False:
        return ()
    if enclosure is not True:
        return _get_pair(enclosure, "enclosure", "its lower and its upper end")
    if not is_path(golden):
        raise ArgumentError("enclosure=True needs a golden file; else give (lower, upper)")
    return tuple(beside(golden, end) for end in ENDS)


def _get_pair(value: object, name: str, meaning: str) -> tuple[Any, ...]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise ArgumentTypeError(f"{name} must be a pair: {meaning}")
    return tuple(value)


def _has_parts(operand: object) -> bool:
    """Whether it is a tuple of several results, rather than the numbers or rows of one array."""
    if not isinstance(operand, tuple):
        return False
    if hasattr(operand, "_fields") or not all(map(_could_be_a_row, operand)):
        return True
    return len({(x.shape, x.dtype) for x in operand if getattr(x, "ndim", 0)}) > 1


def _are_tuples_of_arrays(*sides: Any) -> bool:
    """Results of one shape are not stacked, or a right one could hide one of only zeros."""
    return all(isinstance(x, tuple) and x and getattr(x[0], "ndim", 0) for x in sides)


def _could_be_a_row(item: object) -> bool:
    return not (item is None or is_path(item) or isinstance(item, Array) or hasattr(item, "parts"))


@keeping_pipes()
def _compare_tuples(actual: Any, golden: Any, options: Mapping[str, Any]) -> Comparison:
    """An option that is a dict applies to the parts that it names."""
    names = getattr(golden, "_fields", None) or getattr(actual, "_fields", ())
    if getattr(actual, "_fields", names) != names:
        raise ArgumentError(f"the parts are {actual._fields} in the result, {names} in the golden")
    got, wanted = _parts_by_name(actual, names), _parts_by_name(golden, names)
    if got.keys() != wanted.keys() or not wanted:
        raise ArgumentError(
            f"the result holds the parts {list(got)}, and the golden {list(wanted)}; "
            "they must be the same, and at least one"
        )
    by_part = {
        option: {_part_name(key, names): x for key, x in value.items()}
        for option, value in options.items()
        if isinstance(value, Mapping)
    }
    for option, values in by_part.items():
        if unknown := values.keys() - wanted.keys():
            raise ArgumentError(f"{option} names no part in {min(unknown)!r}; use {list(wanted)}")

    shared = {option: value for option, value in options.items() if option not in by_part}
    unbounded = {k: x for k, x in shared.items() if k == "equal_nan" or k not in Bounds._fields}
    listed = {os.fspath(x) for x in (*got.values(), *wanted.values()) if is_path(x)}
    parts = {}
    for name, part in wanted.items():
        own = {option: values[name] for option, values in by_part.items() if name in values}
        scales = {path for side in (got[name], part) for path in _parts_beside(side).values()}
        if scales and scales <= listed:  # they are compared as parts of their own
            own["elements_only"] = True
        try:
            # One step of a block's scale doubles all its values, so no shared bound applies to it.
            is_scale = _holds_block_scales((got[name], part), (shared | own).get("format"))
            parts[name] = verify(got[name], part, **(unbounded if is_scale else shared) | own)
        except Error as error:
            raise type(error)(f"in the part {name}: {error}") from None
    warnings = dict.fromkeys(text for part in parts.values() for text in part.warnings)
    return replace(min(parts.values(), key=bool), parts=parts, warnings=tuple(warnings))


def _holds_block_scales(sides: tuple[Any, Any], format: FormatLike) -> bool:
    formats = [get_any_format(format)]
    for side in sides:
        with suppress(Error):  # it has no type of its own, or the comparison raises this again
            formats.append(Operand(side).own_format())
    return any(isinstance(fmt, ScaleFormat) for fmt in formats)


def _parts_by_name(operand: Any, names: tuple[str, ...]) -> dict[str, Any]:
    if not isinstance(operand, tuple | list):
        raise ArgumentTypeError(
            f"a tuple of results is compared with another, not with {type(operand).__name__}"
        )
    return {_part_name(at, names): part for at, part in enumerate(operand) if part is not None}


def _part_name(key: object, names: tuple[str, ...]) -> str:
    return names[key] if isinstance(key, int) and 0 <= key < len(names) else str(key)
