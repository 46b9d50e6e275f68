"""The content of a binary file: its unsigned words, and the type and shape that it records."""

import math
from dataclasses import dataclass

from tilecast.errors import ArgumentError, FileError, TypeNeededError
from tilecast.formats import Codes, Format, get_format
from tilecast.formats.catalog import U8
from tilecast.formats.dtypes import carries
from tilecast.io import npy, safetensors
from tilecast.io.input_file import InputFile
from tilecast.io.names import read_name
from tilecast.io.options import ReadOptions, spell_option
from tilecast.placement.geometry import Reader, fortran_order
from tilecast.placement.shapes import Shape

_LISTED_TENSORS = 8


@dataclass(frozen=True)
class Content:
    """A file's words. A word is one code, or for a 4-bit type a byte that holds one or two."""

    format: Format
    read: Reader
    words: int
    shape: Shape | None = None  # of the elements, if the file knows it
    word_shape: Shape | None = None  # of the bytes, if they hold a 4-bit type in an unknown packing
    shape_is_recorded: bool = True  # lines of text only suggest one
    packing: str | None = None  # if the file settles it
    element_flags: Codes | None = None  # if the words are the results of a conversion


def format_from_name(name: str, reason: str, fallback: Format | None) -> Format:
    facts = read_name(name)
    fmt = facts.format or fallback
    if fmt is None:
        doubt = f", and its name leaves it open ({', '.join(facts.types)})" if facts.types else ""
        raise TypeNeededError(f"{name} {reason}{doubt}")
    return fmt


def raw_content(
    file: InputFile, fmt: Format | None, options: ReadOptions, fallback: Format | None
) -> Content:
    fmt = fmt or format_from_name(file.name, "does not record its type", fallback)
    offset, word = options.offset or 0, fmt.code_dtype.newbyteorder("<")
    if offset > file.size:
        raise FileError(f"{file.name} holds {file.size:,} bytes, fewer than the offset {offset:,}")
    words, spare = divmod(file.size - offset, word.itemsize)
    if spare and not is_excerpt(options):
        where = " after the offset" if offset else ""
        raise FileError(
            f"{file.name} holds {file.size - offset:,} bytes{where}, which is not a whole number "
            f"of {fmt} elements ({word.itemsize} bytes each)"
        )
    return Content(fmt, file.words(offset, word), words)


def is_excerpt(options: ReadOptions) -> bool:
    """An offset and a whole shape pick an array out of a file that may go on after it."""
    return options.offset is not None and options.has_whole_shape


def npy_content(file: InputFile, fmt: Format | None, fallback: Format | None) -> Content:
    header = npy.read_header(file)
    read = file.words(header.data_start, header.word)
    if header.fortran_order:
        read = fortran_order(header.shape).reader(read, header.word.newbyteorder("="))
    if header.format is not None:
        return _typed_content(file.name, header.format, fmt, read, header.shape)
    lost = f"lost its dtype when it was saved (it says {header.description})"
    fmt = fmt or format_from_name(file.name, lost, fallback)
    if fmt.code_dtype.itemsize != header.word.itemsize or npy.numpy_has(fmt):
        raise FileError(f"{file.name} {lost}, but NumPy saves no {fmt} array in that way")
    return Content(fmt, read, math.prod(header.shape), header.shape, packing="unpacked")


def tensor_content(
    file: InputFile, header: safetensors.Header, fmt: Format | None, name: str
) -> Content:
    tensor = header.tensors[name]
    label = f"the tensor {tensor.name!r} of {file.name}"
    held = U8 if tensor.dtype == "BOOL" else tensor.format
    if held is None:
        raise FileError(f"{label} has the dtype {tensor.dtype!r}, which is not a PTO type")
    read = file.words(tensor.start, held.code_dtype.newbyteorder("<"))
    shape, words = tensor.shape, tensor.nbytes // held.code_dtype.itemsize
    if noted := header.noted(tensor.name):
        held, shape = _noted_format(label, noted[0], header.definition(name), fmt), noted[1]
        if safetensors.describe(tensor.name, held, shape)[0][:3] != tensor[:3]:
            raise FileError(f"{label} does not fit what the metadata says about it")
    elif held.bits > 4:
        return _typed_content(label, held, fmt, read, shape)
    if fmt not in (None, held):
        raise FileError(f"{label} holds {held}, not {fmt}")
    return Content(held, read, words, shape, packing="flat")


def _noted_format(label: str, name: str, definition: object, wanted: Format | None) -> Format:
    """A format that the user defined is known only if it is passed in."""
    is_named = wanted is not None and wanted.name == name
    if definition is not None and not (wanted and safetensors.definition_of(wanted) == definition):
        other = f"not the {wanted} that was given" if wanted else "which is not built in"
        raise FileError(
            f"{label} holds the user's format {name!r:.60}, {other}; pass one that "
            f"tilecast.define_format made with {definition!r:.200}"
        )
    return wanted if wanted and (is_named or definition is not None) else get_format(name)


def _typed_content(
    label: str, held: Format, wanted: Format | None, read: Reader, shape: Shape
) -> Content:
    fmt = wanted or held
    # Any integer type may hold the codes of a type that NumPy lacks. U8 read as S8 is a mistake.
    is_words = held.is_integer and held.code_dtype == fmt.code_dtype and not npy.numpy_has(fmt)
    if not (is_words or (held == fmt if fmt.is_integer else carries(held, fmt))):
        raise FileError(
            f"{label} holds {held}, not {fmt}; leave the type out, or convert the file first"
        )
    if fmt.bits == 4:
        return Content(fmt, read, math.prod(shape), word_shape=shape)
    return Content(fmt, read, math.prod(shape), shape)


def choose_tensor(path: str, header: safetensors.Header, name: str | None) -> str:
    """The tensor of that name, or with no name the only one."""
    names = list(header.tensors)
    if name is None and len(names) == 1:
        name = names[0]
    if name in header.tensors:
        return name
    if not names:
        raise FileError(f"{path} holds no tensor")
    if name is None:
        problem = f"holds {len(names):,} tensors"
    else:
        import difflib

        problem = f"has no tensor {name!r}"
        near = [other for other in names if name in other]
        names = near or difflib.get_close_matches(name, names[:2000], _LISTED_TENSORS) or names
    listed = ", ".join(f"{other!r:.200}" for other in names[:_LISTED_TENSORS])
    raise ArgumentError(
        f"{path} {problem}; choose one with {spell_option('tensor')}, such as {listed}"
    )
