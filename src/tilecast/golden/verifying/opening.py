"""Opening a dump and its golden for `locate`."""

import os
from contextlib import ExitStack
from dataclasses import replace

from tilecast.formats import Format
from tilecast.golden.judging.comparing import check_types as check_types
from tilecast.golden.operands import is_path, kind_of_operand, open_operand
from tilecast.golden.verifying.distinct import Side
from tilecast.io.names import read_name
from tilecast.io.source import ArrayReader
from tilecast.ops.operands import is_untyped

_RECORDED = 4  # the knowledge of an operand that records its type and shape


def _knowledge(side: Side) -> int:
    """How much an operand says about its own type and shape."""
    if not is_path(side.operand):
        return 0 if is_untyped(side.operand) else _RECORDED
    name = os.fspath(side.operand)
    kind = kind_of_operand(name, side.options)
    if kind in ("npy", "safetensors"):
        return _RECORDED
    facts = read_name(name)
    return 0 if kind == "text" else 1 + (facts.format is not None) + (facts.shape is not None)


def open_both(
    actual: Side, golden: Side, fmt: Format | None, wide: Format | None, files: ExitStack
) -> tuple[ArrayReader, ArrayReader]:
    """One that does not know its type or shape takes them from the other."""
    # The output is opened first, as one who feeds two named pipes in turn expects.
    output_leads = _knowledge(actual) > _knowledge(golden)
    pairs = [(actual, fmt), (golden, wide or fmt)]
    (leader, its_type), (follower, other_type) = pairs if output_leads else pairs[::-1]
    first = files.enter_context(
        open_operand(leader.operand, leader.role, its_type, leader.options, as_printed=True)
    )
    is_shaped = _knowledge(leader) > 2
    second = files.enter_context(_open_like(first, follower, other_type, is_shaped, not wide))
    return (first, second) if output_leads else (second, first)


def _open_like(
    model: ArrayReader,
    side: Side,
    fmt: Format | None,
    is_shaped: bool = True,
    lends_type: bool = True,
) -> ArrayReader:
    options, is_raw = side.options, 0 < _knowledge(side) < _RECORDED
    is_shapeless = is_raw and options.shape is None and not read_name(os.fspath(side.operand)).shape
    if is_shapeless and (is_shaped or len(model.physical_shape) > 1):
        options = replace(options, shape=model.physical_shape)
    fallback = model.format if lends_type else None
    return open_operand(side.operand, side.role, fmt, options, fallback, as_printed=True)
