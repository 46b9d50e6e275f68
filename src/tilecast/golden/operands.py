"""Opening the operands of generate, verify and explain, each a file, a pipe or an array."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilecast._support.atomic import PathLike
from tilecast._support.pipes import keeping_pipes
from tilecast.array import Array
from tilecast.errors import ArgumentError, ArgumentTypeError, FileError
from tilecast.formats import Format
from tilecast.formats.dtypes import carries
from tilecast.formats.validation import check_encodings
from tilecast.io.input_file import InputFile
from tilecast.io.options import ReadOptions, spell_option
from tilecast.io.reading import kind_of, open_source
from tilecast.io.source import ArrayReader, array_source
from tilecast.ops.creation import asarray, from_codes
from tilecast.ops.operands import exactly, is_untyped
from tilecast.placement.shapes import Shape, check_valid

PathOrValues = Any  # a path, or whatever `asarray` takes
_ORDINALS = dict(enumerate(("second", "third", "fourth", "fifth", "sixth"), 2))


def is_path(operand: PathOrValues) -> bool:
    return isinstance(operand, str | os.PathLike)


def open_operand(
    operand: PathOrValues,
    role: str,
    fmt: Format | None,
    options: ReadOptions,
    fallback: Format | None = None,
    *,
    as_printed: bool = False,
) -> ArrayReader:
    """Refuses one with no elements, since nothing could then go wrong.

    A dump or a golden is opened `as_printed`: unlike an input, it may not be rounded on the way in.
    """
    if is_path(operand):
        with keeping_pipes():
            refuse_empty_file(operand)
            source = open_source(operand, fmt, options, fallback=fallback, as_printed=as_printed)
    else:
        source = _array_source(typed_array(operand, role, fmt, fallback), role, options)
    if source.size == 0:
        source.close()
        region = "an empty valid region" if math.prod(source.physical_shape) else "no elements"
        raise (FileError if is_path(operand) else ArgumentError)(f"{source.name} has {region}")
    return source


@keeping_pipes()
def load_operands(
    operands: Sequence[PathOrValues], fmt: Format | None, options: ReadOptions
) -> tuple[list[Array], Shape]:
    """The valid regions of an operation's inputs, and the physical shape of the first."""
    if not operands:
        raise ArgumentError("an operation needs at least one input")
    with open_operand(operands[0], "the input", fmt, options) as first:
        arrays, shape = [first.load()], first.physical_shape
    for number, operand in enumerate(operands[1:], 2):
        role = f"the {_ORDINALS[number]} input" if number in _ORDINALS else f"input {number}"
        with open_operand(operand, role, fmt, options, first.format) as source:
            array = source.load()
        is_flat_twin = array.ndim == 1 and array.size == first.size
        arrays.append(array.reshape(first.shape) if is_flat_twin else array)
    for array in arrays:
        check_encodings(array.codes, array.format)
    return arrays, shape


def refuse_empty_file(path: PathLike) -> None:
    """Before a message about its type or shape could hide that."""
    with InputFile(path) as file:
        if not file.size:
            raise FileError(f"{file.name} is empty")


def kind_of_operand(operand: PathOrValues, options: ReadOptions) -> str:
    """A kind of file, or "array". Call it under `keeping_pipes`, or a pipe is spent."""
    if not is_path(operand):
        return "array"
    with InputFile(operand) as file:
        return kind_of(file, options)


def typed_array(
    values: Any, role: str, fmt: Format | None, fallback: Format | None = None
) -> Array:
    """Unsigned words are codes of `fmt`. Python numbers must be exact in it, or in `fallback`."""
    array = asarray(values)
    if is_untyped(values) and (wanted := fmt or fallback) is not None:
        return exactly(array, wanted, f"{role} must hold {wanted} values (tilecast.convert rounds)")
    if fmt is None or array.format == fmt:
        return array
    if carries(array.format, fmt):
        return from_codes(array.codes, fmt)
    raise ArgumentTypeError(
        f"{role} holds {array.format}; it must hold {fmt}, or its codes as {fmt.code_dtype}"
    )


def _array_source(array: Array, role: str, options: ReadOptions) -> ArrayReader:
    if options.shape is not None:
        array = array.reshape(options.shape)
    corner = tuple(map(slice, check_valid(options.valid, array.shape)))
    source = array_source(Array(np.asarray(array.codes[corner]), array.format), role)
    return replace(source, physical_shape=array.shape)


def refuse_file_options(options: ReadOptions) -> None:
    """For when no operand is a file."""
    for name, value in vars(options).items():
        if value is not None and name not in ("shape", "valid"):
            raise ArgumentError(f"{spell_option(name)} applies to files, and these are arrays")
