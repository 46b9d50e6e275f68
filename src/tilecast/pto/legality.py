"""The operand rules of TCVT, TQUANT and TDEQUANT. Each check returns or raises a fault.

Source: PTO v0.58.3, asl/tile/model/legality/.
"""

from collections.abc import Sequence

import numpy as np

from tilecast._support.arguments import alternatives, get_whole_number
from tilecast.array import Array
from tilecast.control import Rounding, RoundingLike, get_rounding
from tilecast.errors import ArgumentError
from tilecast.formats import Format
from tilecast.formats.catalog import BF16, E8M0, FP16, FP32
from tilecast.formats.storage import check_encodings
from tilecast.ops.creation import Values
from tilecast.ops.operands import read_parameter
from tilecast.ops.quantize import multiplier_codes, zero_point_codes
from tilecast.placement.layouts import Layout
from tilecast.placement.shapes import spell_shape
from tilecast.plans.conversion import quantized_format
from tilecast.pto.faults import TileLegality, UndefinedElementError, as_fault
from tilecast.pto.fields import decode_rounding, is_integer, read_field
from tilecast.pto.info import GRANULE, MAX_CAPACITY, Location, TileInfo
from tilecast.pto.tile import Tile

_LAYOUT_CHANGES = {
    **{0: "NORM", 1: "ND2DN", 3: "ND2ZN", 4: "ND2NZ", 6: "DN2ND", 8: "DN2ZN", 9: "DN2NZ"},
    **{17: "ZN2ND", 18: "ZN2DN", 20: "ZN2NZ", 27: "NZ2ND", 28: "NZ2DN", 30: "NZ2ZN"},
}
_LAYOUT_PAIRS = {
    code: tuple(map(Layout, name.replace("NORM", "ND2ND").split("2")))
    for code, name in _LAYOUT_CHANGES.items()
}
_WORD = 1 << 64


def read_layout_change(layout: str | int) -> tuple[Layout, Layout]:
    before, after = _LAYOUT_PAIRS[read_field(layout, "layout code", _LAYOUT_CHANGES)]
    return before, after


def read_rounding(rounding: RoundingLike, rmode: int | None, default: Rounding) -> Rounding:
    if rmode is None:
        return get_rounding(rounding, default)
    if rounding is not None:
        raise ArgumentError("give the mode as rounding or as rmode, not as both")
    return decode_rounding(rmode) or default


def read_multiplier(multiplier: Values, word: int | None) -> Array:
    if word is not None:
        if multiplier is not None:
            raise ArgumentError("give the scale as multiplier or as multiplier_word, not as both")
        low_half = get_whole_number(word, "multiplier_word", -_WORD // 2, _WORD - 1) & 0xFFFFFFFF
        multiplier = Array(np.array(low_half, np.uint32), FP32)
    with as_fault("scale"):
        codes = multiplier_codes(1.0 if multiplier is None else multiplier)
    if np.size(codes) != 1:
        raise TileLegality("scale", "an instruction has one multiplier; tilecast.quantize has many")
    return Array(np.array(codes, np.uint32).reshape(()), FP32)


def read_zero_point(zero_point: Values, fmt: Format) -> int:
    """The zero point, given as a number or as the instruction's sign-extended 64-bit word."""
    number = zero_point
    if not is_integer(number):
        given = read_parameter(zero_point, "zero point")
        if given.size != 1:
            raise TileLegality(
                "zero-point", "an instruction has one zero point; tilecast.quantize has many"
            )
        number = given.item()
    if is_integer(number) and _WORD // 2 <= number < _WORD:
        number = int(number) - _WORD
    with as_fault("zero-point"):
        zero_point_codes(number, quantized_format(fmt))
    return int(number)


def read_source(tile: Tile) -> Array:
    """A snapshot of the valid region."""
    try:
        snapshot = tile.to_array()
    except UndefinedElementError as error:
        raise TileLegality("source-defined", f"in the source, {error}") from None
    if tile.format.reserved_bits:
        with as_fault("source-encoding", "in the source, "):
            check_encodings(snapshot.codes, tile.format)
    return snapshot


def check_type(role: str, fmt: Format, accepted: Sequence[Format]) -> None:
    if fmt not in accepted:
        raise TileLegality(
            f"{role}-type", f"the {role} must be {alternatives(accepted)}, not {fmt}"
        )


def check_type_pair(source: Format, destination: Format) -> None:
    if destination == E8M0 and source not in (FP16, BF16, FP32):
        raise TileLegality("type-pair", f"TCVT makes E8M0 from FP16, BF16 or FP32, not {source}")


def check_layout(role: str, found: Layout, needed: Layout, advice: str) -> None:
    if found is not needed:
        raise TileLegality(f"{role}-layout", f"the {role} is {found}, not {needed}; {advice}")


def check_canonicalize(source: Tile, canonicalize: bool, change: tuple[Layout, Layout]) -> None:
    if canonicalize != (source.location is Location.MATRIX):
        raise TileLegality(
            "canonicalize",
            "canonicalize must be set exactly when the source's location is Matrix; "
            f"it is {canonicalize}, and the location is {source.location}",
        )
    if canonicalize and change != (Layout.ND, Layout.ND):
        raise TileLegality("canonicalize", "with canonicalize the layout code must be NORM")


def check_not_empty(source: Tile) -> None:
    if 0 in source.valid:
        raise TileLegality(
            "empty-region", f"the source's valid region {spell_shape(source.valid)} is empty"
        )


def check_size_code(capacity: int) -> None:
    if not GRANULE <= capacity <= MAX_CAPACITY or capacity.bit_count() != 1:
        raise TileLegality(
            "size-code",
            f"an instruction allocates a power of two from {GRANULE} to {MAX_CAPACITY} bytes, "
            f"not {capacity}",
        )


def check_equal_valid(source: Tile, destination: TileInfo) -> None:
    if source.valid != destination.valid:
        raise TileLegality(
            "equal-valid",
            f"the valid regions differ: {spell_shape(source.valid)} in the source, "
            f"{spell_shape(destination.valid)} in the destination",
        )


def check_equal_shape(source: Tile, destination: TileInfo) -> None:
    if source.shape == destination.shape:
        return
    fmt = destination.format
    needed = source.capacity * fmt.bits // source.format.bits
    if needed > MAX_CAPACITY:
        advice = "more than a tile can have, so split the source"
    elif needed % GRANULE:
        step = GRANULE * source.format.bits // fmt.bits
        advice = f"not a multiple of {GRANULE}, so make the source's capacity a multiple of {step}"
    else:
        advice = "so configure a register with exactly that capacity"
    raise TileLegality(
        "equal-shape",
        f"TCVT keeps the physical shape, but the source is {spell_shape(source.shape)} and the "
        f"destination {spell_shape(destination.shape)}. In {fmt} the source's shape takes "
        f"{needed} bytes, {advice}",
    )
