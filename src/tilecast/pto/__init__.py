"""PTO's tiles, the instructions TCVT, TQUANT and TDEQUANT, and matrix post-processing."""

from tilecast._support.guesses import publish
from tilecast.plans.prequant import PREQUANT_MODES, PreQuantMode
from tilecast.pto.faults import (
    Fault,
    IllegalInstruction,
    PaddingWarning,
    TileAllocation,
    TileLegality,
    UndefinedElementError,
)
from tilecast.pto.fields import decode_rounding
from tilecast.pto.info import Location
from tilecast.pto.machine import Machine, Outcome
from tilecast.pto.mx import hif4_cube_scales, mx_maxima, mx_quantize
from tilecast.pto.padding import Pad, pad_code
from tilecast.pto.postprocessing import postprocess
from tilecast.pto.profiles import Profile
from tilecast.pto.tile import Tile
from tilecast.pto.words import (
    QuantFields,
    from_fp19,
    from_trans_quant_param,
    quant_word,
    read_quant_word,
    relu_word,
    to_fp19,
)

__all__ = [
    "PREQUANT_MODES",
    "Fault",
    "IllegalInstruction",
    "Location",
    "Machine",
    "Outcome",
    "Pad",
    "PaddingWarning",
    "PreQuantMode",
    "Profile",
    "QuantFields",
    "Tile",
    "TileAllocation",
    "TileLegality",
    "UndefinedElementError",
    "decode_rounding",
    "from_fp19",
    "from_trans_quant_param",
    "hif4_cube_scales",
    "mx_maxima",
    "mx_quantize",
    "pad_code",
    "postprocess",
    "quant_word",
    "read_quant_word",
    "relu_word",
    "to_fp19",
]

publish(globals())
