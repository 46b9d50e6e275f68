"""The 64 tile registers, the sticky status, and the three instructions that change them.

Source: PTO v0.58.3, asl/tile/model/numeric/formats.asl and asl/block/model/dispatch/.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from tilecast._support.arguments import choose, get_switch, get_whole_number
from tilecast.array import Array, stored_codes
from tilecast.control import PTO, Flags, Rounding, RoundingLike
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.formats import Format, FormatLike
from tilecast.formats.catalog import FP32, S8, U8
from tilecast.ops.convert import convert
from tilecast.ops.creation import Values
from tilecast.placement.layouts import Layout
from tilecast.plans.conversion import default_rounding
from tilecast.pto import legality
from tilecast.pto.faults import TileAllocation, TileLegality
from tilecast.pto.fields import is_integer, whole_number
from tilecast.pto.info import (
    MAX_CAPACITY,
    Location,
    TileInfo,
    derive_shape,
    describe_tile,
    size_code_capacity,
    tile_format,
)
from tilecast.pto.padding import Pad, PadLike, get_pad
from tilecast.pto.profiles import Profile, checked_result, get_profile
from tilecast.pto.tile import Form, Tile, filled_tile, info_of, lasting_form, view_if_alike

RegisterLike = str | int

HANDS = ("T", "U", "M", "N")
RESET_TILE_CAPACITY = 262144
_PER_HAND = 16
_ANY = Location.ANY
_NAMES = tuple(f"{hand}{index}" for hand in HANDS for index in range(_PER_HAND))
_NAME_SET = frozenset(_NAMES)
_NAME_THE_CHANGE = "the layout code must name both layouts, as NORM (ND to ND) or ND2NZ do"
_ROW_MAJOR_ONLY = "only TCVT takes other layouts"


def _register_name(register: RegisterLike) -> str:
    """The register's usual name, from a name such as "u3" or a number from 0 to 63."""
    if isinstance(register, str) and (name := register.strip().upper()) in _NAME_SET:
        return name
    if is_integer(register) and 0 <= register < len(_NAMES):
        return _NAMES[register]
    advice = "; allocate(tile) puts a tile into one" if isinstance(register, Tile) else ""
    error = (
        ArgumentError if is_integer(register) or isinstance(register, str) else ArgumentTypeError
    )
    raise error(
        f"{register!r} is not a tile register; use T0 to T15, U0 to U15, M0 to M15, N0 to N15, "
        f"or 0 to 63{advice}"
    )


def _hand_of(destination: object) -> str | None:
    """The hand (a bank of 16 registers) that `destination` names, or None if it names none."""
    hand = destination.strip().upper() if isinstance(destination, str) else None
    return hand if hand in HANDS else None


class Registers:
    """Maps the names of allocated registers to their tiles. Storing a tile copies it."""

    def __init__(self, tile_capacity: int) -> None:
        self._tile_capacity = get_whole_number(tile_capacity, "tile_capacity", 0)
        self._tiles: dict[str, Tile] = {}

    @property
    def tile_capacity(self) -> int:
        """The bytes that all tiles together may take."""
        return self._tile_capacity

    @property
    def allocated_bytes(self) -> int:
        return sum(tile.capacity for tile in self._tiles.values())

    def allocate(self, tile: Tile, hand: str = "T") -> str:
        """Stores `tile` in the lowest free register of a hand, and returns that register's name."""
        name = self._lowest_free(choose(hand, {letter: letter for letter in HANDS}, "hand"))
        self[name] = tile
        return name

    def __getitem__(self, register: RegisterLike) -> Tile:
        name = _register_name(register)
        if name not in self._tiles:
            raise TileLegality("allocated", f"the register {name} holds no tile")
        return self._tiles[name]

    def __setitem__(self, register: RegisterLike, tile: Tile) -> None:
        name = _register_name(register)
        if not isinstance(tile, Tile):
            raise ArgumentTypeError(
                f"a register holds a Tile, not {type(tile).__name__}; Tile.from_array makes one"
            )
        self._check_budget(name, tile.capacity)
        self._tiles[name] = tile.copy()

    def __delitem__(self, register: RegisterLike) -> None:
        self[register]  # faults if there is nothing to release
        del self._tiles[_register_name(register)]

    def __contains__(self, register: RegisterLike) -> bool:
        return _register_name(register) in self._tiles

    def __iter__(self) -> Iterator[str]:
        return iter([name for name in _NAMES if name in self._tiles])

    def _lowest_free(self, hand: str) -> str:
        first = HANDS.index(hand) * _PER_HAND
        for name in _NAMES[first : first + _PER_HAND]:
            if name not in self._tiles:
                return name
        raise TileAllocation(
            "free-register",
            f"all {_PER_HAND} registers of the hand {hand} hold tiles; release one with del",
        )

    def _check_budget(self, name: str, capacity: int) -> None:
        others = self.allocated_bytes - (self._tiles[name].capacity if name in self._tiles else 0)
        if others + capacity > self._tile_capacity:
            raise TileAllocation(
                "budget",
                f"a tile of {capacity} bytes does not fit: the others take {others} "
                f"of the {self._tile_capacity} that tile_capacity allows",
            )


class Outcome(NamedTuple):
    """An instruction's result. Its `flags` have also been added to the machine's status."""

    register: str
    tile: Tile
    flags: Flags


class _LegalTcvt(NamedTuple):
    """A TCVT that has passed its checks, and would pass them again on a source of this form."""

    source: str
    form: Form
    destination: str  # a register or a hand
    info: TileInfo
    mode: Rounding
    saturate: bool
    pad: Pad


@lru_cache(maxsize=128, typed=True)
def _last_legal(*arguments: object) -> list[_LegalTcvt]:
    """Returns a list for the last legal TCVT with these arguments. Checks cost more than work."""
    return []


class Machine(Registers):
    """One processing element. `machine["T0"]` reads, configures or releases a register.

    An instruction's destination is a register that holds a tile, or a hand ("T", "U", "M" or "N").
    For a hand it allocates the lowest free register, with a tile of the type `format` and of
    `capacity` bytes. By default that is the least power of two that holds the source's shape.
    """

    def __init__(
        self, profile: Profile | str = "pto", *, tile_capacity: int = RESET_TILE_CAPACITY
    ) -> None:
        super().__init__(tile_capacity)
        self._profile = get_profile(profile)
        self._status = 0  # joining ints takes a tenth of the time that `Flags` take

    @property
    def profile(self) -> Profile:
        return self._profile

    @property
    def status(self) -> Flags:
        """Every flag that an instruction has raised. No instruction clears one."""
        return Flags(self._status)

    def clear_status(self) -> None:
        self._status = 0

    def reset(self) -> None:
        """Releases every register, and clears the status."""
        self._tiles.clear()
        self.clear_status()

    def __copy__(self) -> "Machine":
        twin = Machine(self._profile, tile_capacity=self.tile_capacity)
        twin._tiles = {name: tile.copy() for name, tile in self._tiles.items()}
        twin._status = self._status
        return twin

    def __repr__(self) -> str:
        return (
            f"<Machine {self._profile.name}: {' '.join(self) or 'no tiles'}, "
            f"{self.allocated_bytes} of {self.tile_capacity} B, status {self.status!s}>"
        )

    def tcvt(
        self,
        destination: RegisterLike,
        source: RegisterLike,
        format: FormatLike = None,
        *,
        rounding: RoundingLike = None,
        rmode: int | None = None,
        saturate: bool = False,
        pad: PadLike = "null",
        layout: str | int = "NORM",
        canonicalize: bool = False,
        capacity: int | None = None,
    ) -> Outcome:
        """Converts a tile. A new destination has the source's type unless `format` is given.

        Args:
            rounding: By default RTZ from float to integer, and RNE otherwise.
            rmode: The mode as the RMode field encodes it, in place of `rounding`.
            pad: "zero", "max", "min" or "null", or the code 0 to 3.
            layout: The change of layout, such as "ND2NZ", or its code.
            canonicalize: Must be set exactly when the source's location is Matrix.
        """
        try:
            last = _last_legal(
                destination,
                source,
                format,
                rounding,
                rmode,
                saturate,
                pad,
                layout,
                canonicalize,
                capacity,
            )
        except TypeError:  # the checks below say what is wrong with an unhashable argument
            last = []
        if last and self._profile.convert is convert and (outcome := self._repeat(last[0])):
            return outcome

        change, padding = legality.read_layout_change(layout), get_pad(pad)
        saturate = get_switch(saturate, "saturate")
        tile = self[source]
        fmt = self._destination_format(destination, format, tile.format)
        mode = legality.read_rounding(rounding, rmode, default_rounding(tile.format, fmt, PTO))
        x = legality.read_source(tile)
        legality.check_type_pair(tile.format, fmt)
        legality.check_canonicalize(tile, get_switch(canonicalize, "canonicalize"), change)
        legality.check_layout("source", tile.layout, change[0], _NAME_THE_CHANGE)
        name, info = self._destination(destination, tile, fmt, change[1], capacity)
        legality.check_layout("destination", info.layout, change[1], _NAME_THE_CHANGE)
        legality.check_equal_shape(tile, info)
        legality.check_equal_valid(tile, info)
        if not tile.format.reserved_bits and (form := lasting_form(tile)):
            target = _hand_of(destination) or name
            last[:] = [
                _LegalTcvt(_register_name(source), form, target, info, mode, saturate, padding)
            ]

        hook = convert if tile.format.is_integer and fmt.is_integer else self._profile.convert
        return self._publish(name, info, hook(x, fmt, rounding=mode, saturate=saturate), padding)

    def _repeat(self, legal: _LegalTcvt) -> Outcome | None:
        """Runs the TCVT again, or returns None if the registers have changed too much for that."""
        source, form, name, info, mode, saturate, pad = legal
        tiles = self._tiles
        if source not in tiles or (x := view_if_alike(tiles[source], form)) is None:
            return None
        if name in HANDS:
            name = self._lowest_free(name)
            self._check_budget(name, info.capacity)
        elif name not in tiles or info_of(tiles[name]) is not info:
            return None
        return self._store(
            name, info, convert(x, info.format, rounding=mode, saturate=saturate), pad
        )

    def tquant(
        self,
        destination: RegisterLike,
        source: RegisterLike,
        format: FormatLike = None,
        *,
        multiplier: Values = None,
        multiplier_word: int | None = None,
        zero_point: Values = 0,
        rounding: RoundingLike = None,
        rmode: int | None = None,
        saturate: bool = False,
        capacity: int | None = None,
    ) -> Outcome:
        """round(x * multiplier + zero_point), from FP32 to S8 or U8. It wraps unless `saturate`.

        Args:
            multiplier: 1 by default. A Python float stands for the nearest FP32 value.
            multiplier_word: The multiplier as a register holds it; bits 63:32 are ignored.
            zero_point: A number, or the 64-bit word that is its extension.
        """
        mode = legality.read_rounding(rounding, rmode, Rounding.RNE)
        saturate, tile = get_switch(saturate, "saturate"), self[source]
        fmt = self._destination_format(destination, format, None)
        legality.check_type("source", tile.format, [FP32])
        legality.check_type("destination", fmt, [S8, U8])
        scale = legality.read_multiplier(multiplier, multiplier_word)
        zero = legality.read_zero_point(zero_point, fmt)
        x = legality.read_source(tile)
        name, info = self._affine_destination(destination, tile, fmt, capacity)
        result = self._profile.quantize(
            x, fmt, multiplier=scale, zero_point=zero, rounding=mode, saturate=saturate
        )
        return self._publish(name, info, result, Pad.NULL)

    def tdequant(
        self,
        destination: RegisterLike,
        source: RegisterLike,
        *,
        multiplier: Values = None,
        multiplier_word: int | None = None,
        zero_point: Values = 0,
        rounding: RoundingLike = None,
        rmode: int | None = None,
        saturate: bool = False,
        capacity: int | None = None,
    ) -> Outcome:
        """(q - zero_point) * multiplier, from S8 or U8 to FP32. `saturate` is illegal."""
        mode = legality.read_rounding(rounding, rmode, Rounding.RNE)
        if get_switch(saturate, "saturate"):
            raise TileLegality("saturate", "TDEQUANT cannot saturate")
        tile = self[source]
        legality.check_type("source", tile.format, [S8, U8])
        legality.check_type(
            "destination", self._destination_format(destination, None, FP32), [FP32]
        )
        scale = legality.read_multiplier(multiplier, multiplier_word)
        zero = legality.read_zero_point(zero_point, tile.format)
        x = legality.read_source(tile)
        name, info = self._affine_destination(destination, tile, FP32, capacity)
        result = self._profile.dequantize(x, multiplier=scale, zero_point=zero, rounding=mode)
        return self._publish(name, info, result, Pad.NULL)

    def _destination_format(
        self, destination: RegisterLike, format: FormatLike, default: Format | None
    ) -> Format:
        given = None if format is None else tile_format(format)
        if _hand_of(destination):
            if (fmt := given or default) is None:
                raise TileLegality("destination-type", "a new destination needs a type: S8 or U8")
            return fmt
        held = self[destination].format
        if given is not None and given != held:
            raise TileLegality(
                "destination-type", f"{_register_name(destination)} holds {held}, not {given}"
            )
        return held

    def _affine_destination(
        self, destination: RegisterLike, source: Tile, fmt: Format, capacity: int | None
    ) -> tuple[str, TileInfo]:
        legality.check_not_empty(source)
        legality.check_layout("source", source.layout, Layout.ND, _ROW_MAJOR_ONLY)
        name, info = self._destination(destination, source, fmt, Layout.ND, capacity)
        legality.check_layout("destination", info.layout, Layout.ND, _ROW_MAJOR_ONLY)
        legality.check_equal_valid(source, info)
        return name, info

    def _destination(
        self,
        destination: RegisterLike,
        source: Tile,
        fmt: Format,
        layout: Layout,
        capacity: int | None,
    ) -> tuple[str, TileInfo]:
        """The register to write, and its tile's description. Nothing is allocated yet."""
        hand = _hand_of(destination)
        if hand is None:
            if capacity is not None:
                raise ArgumentError("capacity sizes a new tile; give a hand, not a register")
            return _register_name(destination), info_of(self[destination])

        if capacity is None:
            capacity = min(size_code_capacity(fmt, source.shape), MAX_CAPACITY)
        capacity = whole_number(capacity, "capacity")
        legality.check_size_code(capacity)
        legality.check_not_empty(source)
        name = self._lowest_free(hand)
        self._check_budget(name, capacity)
        try:
            derive_shape(fmt, capacity, source.shape[1], source.valid)
        except TileLegality as fault:
            raise TileAllocation(fault.rule, f"in the new destination, {fault.reason}") from None
        return name, describe_tile(fmt, capacity, source.shape[1], source.valid, layout)

    def _publish(self, name: str, info: TileInfo, result: Any, pad: Pad) -> Outcome:
        array = checked_result(result, self._profile, info.format, info.valid)
        copy = Array(array.codes.copy(), info.format, array.flags)  # a hook may still hold it
        return self._store(name, info, copy, pad)

    def _store(self, name: str, info: TileInfo, result: Array, pad: Pad) -> Outcome:
        tile, flags = filled_tile(info, stored_codes(result), pad, _ANY, stacklevel=4), result.flags
        # The state changes only now, when nothing can fail: even a warning may be an error.
        self._tiles[name], self._status = tile, int.__or__(self._status, flags)
        return tuple.__new__(Outcome, (name, tile, flags))  # twice as quick as the class's own
