"""Matrix post-processing (B.FPATR): scaling, ReLU and conversion of an accumulator."""

from typing import Any

import numpy as np

from tilecast._support.arguments import alternatives, get_switch
from tilecast.array import Array
from tilecast.control import Rounding, RoundingLike, get_rounding, parse_rounding
from tilecast.engine import Operand
from tilecast.errors import ArgumentTypeError
from tilecast.formats import Codes
from tilecast.formats.catalog import FP32, S32, U64
from tilecast.kernels.postprocess import COPY_KERNEL, SHIFT_KERNEL, scaling_kernel
from tilecast.ops.creation import Values, asarray
from tilecast.ops.elementwise import apply, valid_codes
from tilecast.ops.operands import as_words, exactly, is_untyped
from tilecast.placement.layouts import Layout
from tilecast.plans.prequant import RELU_NAMES, PreQuantMode
from tilecast.pto import words
from tilecast.pto.faults import TileLegality
from tilecast.pto.fields import read_field
from tilecast.pto.legality import read_source
from tilecast.pto.tile import Tile

_NONE, _RELU, _LEAKY, _PRELU = range(4)
_RELU_NAMES = dict(enumerate(RELU_NAMES))


def postprocess(
    acc: Values,
    mode: words.ModeLike,
    *,
    quant_word: Values = None,
    relu: int | str = 0,
    relu_word: Values = 0,
    rounding: RoundingLike = None,
    saturate: bool = False,
    element_flags: bool = False,
    out: Any = None,
) -> Array:
    """Scales, activates and converts matrix results, as PTO's executable specification does.

    Args:
        acc: FP32 or S32 accumulators, as the mode demands: an array, or a Tile's valid region.
            The last axis counts the columns.
        mode: A PreQuant code or name, such as 3 or "REQ8".
        quant_word: The mode's 64-bit parameter word; for a vector mode, one for each column.
        relu: 0 "none", 1 "relu", 2 "leaky" (one slope) or 3 "prelu" (a slope for each column).
        relu_word: The FP19 slope or slopes, which replace the scale for negative inputs.
        rounding: RNE by default. A mode with fixed rounding takes none.
        saturate: Clamp to the destination's range instead of wrapping or overflowing.
        element_flags: Also return the flags of each element.
        out: Where to write, as for `tilecast.convert`.
    """
    relu = int(relu) if isinstance(relu, bool) else relu
    found, activation = words.get_mode(mode), read_field(relu, "ReLU mode", _RELU_NAMES)
    saturate, each = get_switch(saturate, "saturate"), get_switch(element_flags, "element_flags")
    direction = _checked_rounding(found, rounding, saturate)
    array = _accumulator(acc, found)
    columns = array.shape[-1] if array.ndim else 1
    quant = _quant_words(quant_word, found, columns)
    slopes = _slopes(relu_word, activation, columns)

    codes, fmt = valid_codes(array), found.destination or array.format
    if found.parameter == "shift":
        kernel, fields = SHIFT_KERNEL, [words.shift_counts(quant)]
    elif found.destination is None and activation == _NONE:
        kernel, fields = COPY_KERNEL, []
    else:
        kernel = scaling_kernel(array.format, fmt, found.offset_bits, direction, saturate)
        scales = words.scale_codes(quant) if found.parameter else np.asarray(words.FP19_ONE)
        for_negative = scales if activation == _NONE else slopes
        fields = [scales, for_negative, words.offsets(quant, found.offset_bits)]
    return apply(kernel, [codes, *map(_operand, fields)], fmt, each, out)


def _checked_rounding(mode: PreQuantMode, rounding: RoundingLike, saturate: bool) -> Rounding:
    if saturate and not mode.may_saturate:
        raise TileLegality("saturate", f"{mode} has no choice of saturation; leave it off")
    if mode.fixed_rounding and parse_rounding(rounding):
        raise TileLegality(
            "fixed-rounding", f"{mode} always rounds {mode.fixed_rounding}; give no rounding"
        )
    return mode.fixed_rounding or get_rounding(rounding)


def _accumulator(acc: Values, mode: PreQuantMode) -> Array:
    array = read_source(acc) if isinstance(acc, Tile) else asarray(acc)
    if is_untyped(acc):
        natural = S32 if array.format.is_integer else FP32
        return exactly(array, natural if natural in mode.sources else mode.sources[0])
    if array.format not in mode.sources:
        raise TileLegality(
            "accumulator-type",
            f"{mode} takes {alternatives(mode.sources)} accumulators, not {array.format}",
        )
    return array


def _quant_words(given: Values, mode: PreQuantMode, columns: int) -> Codes:
    if mode.parameter is None:
        return _unused(given, "quant_word", str(mode))
    if given is None:
        raise TileLegality(
            "word-count", f"{mode} needs a quant_word; tilecast.pto.quant_word builds one"
        )
    shaped = _shaped(given, "quant_word", str(mode), columns if mode.per_column else None)
    return words.checked_quant_words(shaped, mode)


def _slopes(given: Values, relu: int, columns: int) -> Codes:
    user = f"the ReLU mode {relu} ({_RELU_NAMES[relu]})"
    if relu in (_NONE, _RELU):
        return _unused(given, "relu_word", user)
    shaped = _shaped(given, "relu_word", user, columns if relu == _PRELU else None)
    return words.checked_relu_words(shaped)


def _unused(given: Values, name: str, user: str) -> Codes:
    if given is not None and _read(given, name).any():
        raise TileLegality("word-count", f"{user} takes no {name}")
    return np.zeros((), np.uint64)


def _shaped(given: Values, name: str, user: str, columns: int | None) -> Codes:
    """Checks for one word if `columns` is None, and otherwise for a row of that many."""
    array = _read(given, name)
    is_row = array.shape in ((columns,), (1, columns))
    if array.size == 1 and columns in (None, 1):
        return array.reshape(())
    if not is_row:
        wanted = "one word" if columns is None else f"a row of {columns} words, one per column"
        got = f"the shape {array.shape}" if array.ndim else "a single word"
        raise TileLegality("word-count", f"as its {name}, {user} takes {wanted}; got {got}")
    return array.reshape(-1)


def _read(given: Values, name: str) -> Codes:
    if isinstance(given, Tile):
        if given.format != U64 or given.layout is not Layout.ND:
            raise TileLegality("word-tile", f"a tile of words is U64 and ND, unlike {given!r}")
        given = read_source(given)
    try:
        return as_words(given, name)
    except ArgumentTypeError as error:
        raise ArgumentTypeError(f"{error}; tilecast.pto.{name} builds words from numbers") from None


def _operand(field: Codes) -> Operand:
    return field.astype(np.uint32) if field.ndim else int(field) & 0xFFFFFFFF
