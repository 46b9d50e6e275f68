"""The 64 Local tile registers, and the budget that they share."""

from collections.abc import Iterator

from tilecast._support.arguments import choose, get_whole_number
from tilecast.errors import ArgumentError, ArgumentTypeError
from tilecast.pto.faults import TileAllocation, TileLegality
from tilecast.pto.fields import is_integer
from tilecast.pto.tile import Tile

RegisterLike = str | int

HANDS = ("T", "U", "M", "N")
RESET_TILE_CAPACITY = 262144
_PER_HAND = 16
_NAMES = tuple(f"{hand}{index}" for hand in HANDS for index in range(_PER_HAND))
_NAME_SET = frozenset(_NAMES)


def register_name(register: RegisterLike) -> str:
    """From a name such as "u3", or a number from 0 to 63."""
    if isinstance(register, str) and (name := register.strip().upper()) in _NAME_SET:
        return name
    if is_integer(register) and 0 <= register < len(_NAMES):
        return _NAMES[register]
    advice = "; allocate(tile) puts a tile into one" * isinstance(register, Tile)
    raise (
        ArgumentError if is_integer(register) or isinstance(register, str) else ArgumentTypeError
    )(
        f"{register!r} is not a tile register; use T0 to T15, U0 to U15, M0 to M15, N0 to N15, "
        f"or 0 to 63{advice}"
    )


def hand_of(destination: object) -> str | None:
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
        name = register_name(register)
        if name not in self._tiles:
            raise TileLegality("allocated", f"the register {name} holds no tile")
        return self._tiles[name]

    def __setitem__(self, register: RegisterLike, tile: Tile) -> None:
        name = register_name(register)
        if not isinstance(tile, Tile):
            raise ArgumentTypeError(
                f"a register holds a Tile, not {type(tile).__name__}; Tile.from_array makes one"
            )
        self._check_budget(name, tile.capacity)
        self._tiles[name] = tile.copy()

    def __delitem__(self, register: RegisterLike) -> None:
        self[register]  # faults if there is nothing to release
        del self._tiles[register_name(register)]

    def __contains__(self, register: RegisterLike) -> bool:
        return register_name(register) in self._tiles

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
