"""What fills a tile outside its valid region.

Source: PTO v0.58.3, TilePadValueForDataType in asl/tile/model/definedness/elements.asl.
"""

import enum
import warnings

from tilecast.formats import Format, FormatLike, catalog
from tilecast.pto.faults import PaddingWarning
from tilecast.pto.fields import read_field
from tilecast.pto.info import tile_format


class Pad(enum.IntEnum):
    """What lies outside the valid region. Null is zero bits that count as undefined."""

    ZERO = 0
    MAX = 1
    MIN = 2
    NULL = 3


PadLike = Pad | str | int

_NAMES = {pad.value: pad.name.lower() for pad in Pad}
# The specification has no case for these, and cuts its fallback words to their width.
_WITHOUT_EXTREMES = (
    *(catalog.HIF8, catalog.E3M2, catalog.E2M3, catalog.E8M0),
    *(catalog.E2M1X2, catalog.E1M2X2, catalog.HIF4X2, catalog.S4X2),
)


def get_pad(pad: PadLike) -> Pad:
    return Pad(read_field(pad, "pad", _NAMES))


def pad_code(format: FormatLike, pad: PadLike) -> int:
    """The code that `pad` writes into a tile of this type."""
    fmt, value = tile_format(format), get_pad(pad)
    if value is Pad.MAX:
        return (1 << fmt.bits) - 1 if fmt in _WITHOUT_EXTREMES else fmt.max_code
    return fmt.min_code if value is Pad.MIN and fmt not in _WITHOUT_EXTREMES else 0


def warn_of_fallback(fmt: Format, pad: Pad, stacklevel: int) -> None:
    if pad in (Pad.MAX, Pad.MIN) and fmt in _WITHOUT_EXTREMES:
        code = pad_code(fmt, pad)
        extreme = fmt.max_code if pad is Pad.MAX else fmt.min_code
        meaning = f"{float(fmt.value(code)):g}" if _is_finite(fmt, code) else fmt.classify(code)
        warnings.warn(
            f"PTO gives {fmt} no {pad.name.capitalize()} padding of its own, so the padding is its "
            f"fallback code {fmt.hex(code)} ({meaning}); the type's "
            f"{'largest' if pad is Pad.MAX else 'lowest'} value has the code {fmt.hex(extreme)}",
            PaddingWarning,
            stacklevel=stacklevel + 1,
        )


def _is_finite(fmt: Format, code: int) -> bool:
    return fmt.is_integer or bool(fmt.decompose(code).available)
