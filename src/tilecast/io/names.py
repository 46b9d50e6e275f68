"""What the name of a file tells: its kind, and often its type and shape."""

import os
import re
from typing import NamedTuple

from tilecast.formats import Format
from tilecast.formats.blocks import BLOCK_FORMATS, find_block_format
from tilecast.formats.names import find_format
from tilecast.placement.shapes import Shape, parse_shape

HEX_SUFFIXES = (".hex", ".mem")  # bare hex codes, as Verilog reads them
C_SUFFIXES = (".h", ".hpp", ".c", ".cc", ".cpp", ".inc")  # read as text, but not written as it
# The parts of a block array that lie in files beside its elements.
BLOCK_PARTS = sorted({part for fmt in BLOCK_FORMATS for part in fmt.part_formats} - {"elements"})
_KINDS = {
    ".bin": "raw",
    ".raw": "raw",
    ".npy": "npy",
    ".safetensors": "safetensors",
    **dict.fromkeys((".txt", ".csv", ".tsv", *HEX_SUFFIXES), "text"),
}
_PICKLE = "is a pickle, which is never loaded; save the tensor as safetensors or npy"
_ARCHIVE = "is an archive; unpack it"
_NOT_READ = "is of a kind that is not read"
FOREIGN_KINDS = {
    **dict.fromkeys((".pt", ".pth", ".pkl", ".pickle", ".ckpt"), _PICKLE),
    **dict.fromkeys((".npz", ".zip", ".gz", ".bz2", ".xz", ".zst"), _ARCHIVE),
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "is a workbook; save the sheet as CSV"),
    **dict.fromkeys((".json", ".onnx", ".gguf", ".h5", ".mat"), _NOT_READ),
}
# Each is long enough that raw data does not start with it by chance.
_FOREIGN_STARTS = {
    rb"PK\x03\x04.{26}[^\0]*data\.pkl|\x80\x02\x8a\x0al\xfc\x9cF": _PICKLE,
    rb"\x80[\x02-\x05].{0,16}numpy\._?core": _PICKLE,
    rb"PK\x03\x04.\0..[\0\x08]\0|\xfd7zXZ\0|BZh\d1AY&SY": _ARCHIVE,
    rb"\x1f\x8b\x08[\0\x08].{4}[\0\x02\x04][\0\x03\xff]": _ARCHIVE,
    rb"GGUF.\0\0\0|\x89HDF\r\n\x1a\n|MATLAB \d": _NOT_READ,
    rb"version https://git-lfs": "is a Git LFS pointer; fetch the data with git lfs pull",
}
_WORD = re.compile(r"[a-z0-9]+")
_MARKED_SHAPE = re.compile(r"(?<![a-z])shape[_=-]?([0-9]+(?:x[0-9]+)*)(?![a-z0-9]|[_,-][0-9])")
_BARE_SHAPE = re.compile(r"[0-9]{1,9}(?:x[0-9]{1,9}){1,5}")
# These may be types, but first_half and s64 (a sequence length) are not.
_DOUBTFUL_TYPE = re.compile(
    r"half|single|double|float|int|to|float8_e4m3|fnuz|[siu](?:4|8|16|32|64)"
)
_DIMENSION = re.compile(r"s(?:16|32|64)")
_LONGEST_TYPE_NAME = 3  # words, as in float4_e2m1fn_x2


class NameFacts(NamedTuple):
    format: Format | None
    types: list[str]  # every word that may be the name of a type
    shape: Shape | None  # marked as one: shape_2x8x128
    likely_shape: Shape | None  # the only word like 4x128, which may also be a valid region


def suffix_of(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def beside(path: str | os.PathLike[str], part: str) -> str:
    """The file for another part of an array, such as golden.scales.bin for golden.bin."""
    stem, suffix = os.path.splitext(path)
    return f"{stem}.{part}{suffix}"


def parts_beside(path: str | os.PathLike[str]) -> dict[str, str]:
    """The files that hold the scales of a file's elements, and their other parts, by name."""
    if not os.path.isfile(beside(path, "scales")):
        return {}
    paths = {part: beside(path, part) for part in BLOCK_PARTS}
    return {part: found for part, found in paths.items() if os.path.isfile(found)}


def kind_of_name(path: str) -> str | None:
    return _KINDS.get(suffix_of(path))


def foreign_kind(path: str, start: bytes) -> str | None:
    """Says why the file is not read, if its suffix or first bytes show another kind of file."""
    found = (text for mark, text in _FOREIGN_STARTS.items() if re.match(mark, start, re.DOTALL))
    return FOREIGN_KINDS.get(suffix_of(path)) or next(found, None)


def read_name(path: str) -> NameFacts:
    """Reads names like golden_0_bfloat16__shape_2x8x128.bin. Folders do not count."""
    name = os.path.basename(path).lower()
    part = suffix_of(os.path.splitext(name)[0])[1:]
    if part in BLOCK_PARTS:  # w_e4m3.scales.bin does not hold E4M3
        return NameFacts(None, [], None, None)
    words = _WORD.findall(name)
    types = _type_names(words)
    if any(not _DOUBTFUL_TYPE.fullmatch(word) for word in types):
        types = [word for word in types if not _DIMENSION.fullmatch(word)]
    formats = {None if _DOUBTFUL_TYPE.fullmatch(word) else find_format(word) for word in types}
    marked, bare = _MARKED_SHAPE.findall(name), list(filter(_BARE_SHAPE.fullmatch, words))
    return NameFacts(
        formats.pop() if len(formats) == 1 else None,
        [word for word in types if word != "to"],
        parse_shape(marked[0], f"shape in the name {path}") if len(marked) == 1 else None,
        tuple(map(int, bare[0].split("x"))) if len(bare) == 1 else None,
    )


def type_of_case(folder: str) -> Format | None:
    """The type in a name like TADDTest.case_half_16x256, where half and float are types too."""
    words = ["fp32" if word == "float" else word for word in _WORD.findall(folder.lower())]
    formats = set(map(find_format, _type_names(words)))
    return formats.pop() if len(formats) == 1 else None


def _type_names(words: list[str]) -> list[str]:
    """A block format is listed too, so that a name which has one gives no element type."""
    names, start = [], 0
    while start < len(words):
        for count in range(_LONGEST_TYPE_NAME, 0, -1):
            name = "_".join(words[start : start + count])
            if find_format(name) or find_block_format(name) or _DOUBTFUL_TYPE.fullmatch(name):
                names.append(name)
                break
        start += count
    return names
