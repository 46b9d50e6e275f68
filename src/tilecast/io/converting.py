"""Converting a file a piece at a time, with the results that the whole array would give."""

from collections.abc import Callable

from tilecast.array import Array
from tilecast.control import get_seed
from tilecast.io.source import ArrayReader
from tilecast.ops.convert import convert_at
from tilecast.plans.conversion import Conversion


def piece_converter(
    source: ArrayReader, conversion: Conversion, seed: int | None
) -> Callable[[Array], Array]:
    """For the source's pieces in their order, since random rounding follows an element's index."""
    get_seed(seed, conversion.rounding)
    done = 0

    def convert_piece(piece: Array) -> Array:
        nonlocal done
        if source.is_converted and seed is None:  # text, rounded as it was read
            return piece
        first, done = done, done + piece.size
        return convert_at(piece, conversion, seed, first)

    return convert_piece
