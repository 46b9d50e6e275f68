"""Element types as frozen data."""

from tilecast.formats.base import Codes, FloatFormat, Format
from tilecast.formats.binary import BinaryFormat, Specials
from tilecast.formats.catalog import FORMATS
from tilecast.formats.hif8 import HiF8Format
from tilecast.formats.integer import IntegerFormat
from tilecast.formats.names import FormatLike, get_format
from tilecast.formats.records import Decomposition, Descriptor, FormatKind, ValueClass
from tilecast.formats.scale import ScaleFormat

__all__ = [
    "FORMATS",
    "BinaryFormat",
    "Codes",
    "Decomposition",
    "Descriptor",
    "FloatFormat",
    "Format",
    "FormatKind",
    "FormatLike",
    "HiF8Format",
    "IntegerFormat",
    "ScaleFormat",
    "Specials",
    "ValueClass",
    "get_format",
]
