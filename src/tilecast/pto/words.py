"""FP19, and the 64-bit parameter words of matrix post-processing.

Each function returns a Python number for one value, and a NumPy array for an array of them.
"""

from typing import Any, NamedTuple

import numpy as np

from tilecast.array import Array
from tilecast.control import RoundingLike, get_rounding
from tilecast.errors import ArgumentError
from tilecast.formats import Codes
from tilecast.formats.catalog import S8, TF32
from tilecast.ops.convert import convert
from tilecast.ops.creation import Values
from tilecast.ops.operands import as_words, first_wrong, read_parameter, whole_numbers
from tilecast.plans.prequant import PREQUANT_MODES, PreQuantMode
from tilecast.pto.faults import TileLegality, as_fault
from tilecast.pto.fields import read_field

ModeLike = PreQuantMode | int | str

FP19_ONE = 0x1FC00
_FP19_MASK = np.uint64((1 << 19) - 1)
_FP19_NORMALS = range(0x00400, 0x3FC00)  # the positive ones
_NORMAL = "a positive normal FP19 value (1.2e-38 to 3.4e+38)"
# NumPy 1 takes a single uint64 with a Python int for floats.
_SCALE_AT, _SHIFT_AT, _OFFSET_AT = np.uint64(13), np.uint64(32), np.uint64(37)
_LONGEST_SHIFT = 16
_ASCEND_MARK = np.uint64(1 << 46)
_ASCEND_OFFSET_BITS = 9
_MODE_NAMES = {mode.code: mode.name for mode in PREQUANT_MODES}
_MODES = {mode.code: mode for mode in PREQUANT_MODES}


class QuantFields(NamedTuple):
    """What a parameter word holds. A field that the mode lacks is None."""

    scale: Any = None
    offset: Any = None
    shift: Any = None


def get_mode(mode: ModeLike) -> PreQuantMode:
    key = mode.code if isinstance(mode, PreQuantMode) else mode
    return _MODES[read_field(key, "PreQuant mode", _MODE_NAMES)]


def to_fp19(values: Values, *, rounding: RoundingLike = None) -> Any:
    """The 19-bit codes of the values, each rounded once; RNE by default."""
    return _plain(
        convert(values, TF32, rounding=get_rounding(rounding)).codes >> np.uint32(_SCALE_AT)
    )


def from_fp19(codes: Values) -> Any:
    """The values of 19-bit codes: a float, or a float32 array."""
    words = as_words(codes, "FP19 codes")
    if found := first_wrong(words, words > _FP19_MASK, hex):
        raise ArgumentError(f"FP19 codes run from 0 to {_FP19_MASK:#x}, not {found}")
    values = Array(np.asarray(words << _SCALE_AT, np.uint32), TF32)
    return values.to_numpy() if values.ndim else values.item()


def quant_word(
    mode: ModeLike,
    *,
    scale: Values = None,
    offset: Values = None,
    shift: Values = None,
    rounding: RoundingLike = None,
) -> Any:
    """A legal parameter word of `mode`, or a uint64 array of them.

    Args:
        scale: A multiplier, which `rounding` (RNE by default) turns into FP19.
        offset: A whole number that fits the mode's 5, 9 or 17 bits; 0 by default.
        shift: From 1 to 16, for the two shift modes.
    """
    found, direction = _mode_with_word(mode), get_rounding(rounding)
    fields = [str(found.parameter), "offset"] if found.offset_bits else [str(found.parameter)]
    given = {"scale": scale, "offset": offset, "shift": shift}
    named = [name for name, value in given.items() if value is not None]
    if fields[0] not in named or not set(named) <= set(fields):
        raise ArgumentError(
            f"the word of {found} holds {' and '.join(fields)}; "
            f"got {' and '.join(named) or 'nothing'}"
        )
    if found.parameter == "shift":
        return _plain(
            _in_range(shift, "shift", 1, _LONGEST_SHIFT, found) - np.uint64(1) << _SHIFT_AT
        )
    scales = read_parameter(scale, "scale")
    fp19 = np.asarray(to_fp19(scales, rounding=direction), np.uint64)
    if wrong := first_wrong(scales, ~_is_normal(fp19)):
        raise TileLegality("word-scale", f"the scale must round to {_NORMAL}, unlike {wrong}")
    return _plain(_with_offset(fp19 << _SCALE_AT, offset, found))


def read_quant_word(word: Values, mode: ModeLike) -> QuantFields:
    """The scale, offset and shift in a word of `mode`. An illegal word raises TileLegality."""
    found = _mode_with_word(mode)
    words = checked_quant_words(word, found)
    if found.parameter == "shift":
        return QuantFields(shift=_plain(shift_counts(words)))
    offset = _plain(offsets(words, found.offset_bits)) if found.offset_bits else None
    return QuantFields(from_fp19(scale_codes(words)), offset)


def relu_word(slope: Values, *, rounding: RoundingLike = None) -> Any:
    """The legal word of a leaky ReLU's slope, or a uint64 array of them."""
    slopes = read_parameter(slope, "slope")
    fp19 = np.asarray(to_fp19(slopes, rounding=rounding), np.uint64)
    if wrong := first_wrong(slopes, ~_is_slope(fp19)):
        raise TileLegality("word-slope", f"the slope must round to +0 or {_NORMAL}, unlike {wrong}")
    return _plain(fp19)


def from_trans_quant_param(word: Values, mode: ModeLike) -> Any:
    """Converts a word from TransQuantParam to the word of `mode` with its scale and offset."""
    found, words = _mode_with_word(mode), as_words(word, "words")
    if found.parameter != "scale":
        raise ArgumentError(f"{found} takes a shift, which TransQuantParam's words do not hold")
    is_unsigned = words & _ASCEND_MARK == 0
    if found.destination == S8 and (word := first_wrong(words, is_unsigned, hex)):
        raise TileLegality(
            "word-bit-46",
            f"the word {word} has bit 46 clear, which on the device asks for U8, but {found} gives "
            "S8 only; tilecast.ascend.fixpipe takes the word as it is",
        )
    offset = offsets(words, _ASCEND_OFFSET_BITS)
    rest = words & ~(_ASCEND_MARK | _offset_mask(_ASCEND_OFFSET_BITS))
    # Checked before the offset goes back in, so that no stray bit passes for a part of it.
    checked_quant_words(rest, found, allowed=_FP19_MASK << _SCALE_AT)
    return _plain(_with_offset(rest, offset, found))


def checked_quant_words(
    values: Values, mode: PreQuantMode, allowed: np.uint64 | None = None
) -> Codes:
    words = as_words(values, "quant_word")
    if allowed is None and mode.parameter == "shift":
        allowed = np.uint64(_LONGEST_SHIFT - 1) << _SHIFT_AT
    elif allowed is None:
        allowed = _FP19_MASK << _SCALE_AT | _offset_mask(mode.offset_bits)
    stray = words & ~allowed
    if found := first_wrong(words, stray & _ASCEND_MARK != 0, hex):
        advice = (
            "tilecast.pto.quant_word(mode, shift=...) builds its word"
            if mode.parameter == "shift"
            else f"convert the word with tilecast.pto.from_trans_quant_param(word, {mode.name!r})"
        )
        raise TileLegality(
            "word-bit-46",
            f"the word {found} has bit 46 set. Ascend's TransQuantParam sets that bit in every "
            f"word, but PTO has no such mark, and in {mode} it must be zero; {advice}",
        )
    if found := first_wrong(words, stray != 0, hex):
        raise TileLegality(
            "word-reserved-bits",
            f"the word {found} sets a bit that must be zero: {mode} uses only {allowed:#018x}",
        )
    if mode.parameter == "scale" and (
        found := first_wrong(words, ~_is_normal(scale_codes(words)), hex)
    ):
        raise TileLegality(
            "word-scale",
            f"the scale in bits 31:13 of the word {found} must be {_NORMAL}",
        )
    return words


def checked_relu_words(values: Values) -> Codes:
    words = as_words(values, "relu_word")
    if found := first_wrong(words, ~_is_slope(words), hex):
        raise TileLegality(
            "word-slope",
            f"the ReLU word {found} must be +0 or {_NORMAL}, in bits 18:0; "
            "tilecast.pto.relu_word(slope) builds one",
        )
    return words


def scale_codes(words: Codes) -> Codes:
    return np.asarray(words >> _SCALE_AT & _FP19_MASK, np.uint32)


def shift_counts(words: Codes) -> Codes:
    return np.asarray((words >> _SHIFT_AT) + 1, np.int32)


def offsets(words: Codes, bits: int) -> Codes:
    field = np.asarray((words & _offset_mask(bits)) >> _OFFSET_AT, np.int32)
    sign = 1 << bits >> 1
    return np.asarray((field ^ sign) - sign)


def _offset_mask(bits: int) -> np.uint64:
    return np.uint64((1 << bits) - 1) << _OFFSET_AT


def _with_offset(words: Codes, offset: Values, mode: PreQuantMode) -> Codes:
    if offset is None:
        return words
    half = 1 << mode.offset_bits >> 1
    field = _in_range(offset, "offset", -half, max(half - 1, 0), mode) << _OFFSET_AT
    try:
        return np.asarray(words | field & _offset_mask(mode.offset_bits))
    except ValueError:
        raise ArgumentError(
            f"scales of shape {words.shape} and offsets of shape {field.shape} do not broadcast"
        ) from None


def _in_range(values: Values, name: str, low: int, high: int, mode: PreQuantMode) -> Codes:
    accepted = f"a whole number from {low} to {high}" if high else "0"
    given, demand = read_parameter(values, name), f"the {name} of {mode} must be {accepted}"
    with as_fault(f"word-{name}"):
        return whole_numbers(given, low, high, demand).astype(np.uint64)


def _mode_with_word(mode: ModeLike) -> PreQuantMode:
    found = get_mode(mode)
    if found.parameter is None:
        raise ArgumentError(f"{found} takes no parameter word")
    return found


def _is_normal(codes: Codes) -> Codes:
    return (codes >= _FP19_NORMALS.start) & (codes < _FP19_NORMALS.stop)


def _is_slope(codes: Codes) -> Codes:
    return np.asarray((codes == 0) | _is_normal(codes))


def _plain(words: Codes) -> Any:
    return words if words.ndim else int(words)
