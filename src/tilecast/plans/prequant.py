"""The PreQuant and ReLU modes of PTO's matrix post-processing, as frozen data.

Source: PTO v0.58.3, asl/block/attributes/B.FPATR.asl.
"""

from dataclasses import dataclass, replace

from tilecast.control import Rounding
from tilecast.formats import Format
from tilecast.formats.catalog import BF16, E4M3, FP16, FP32, HIF8, S4X2, S8, S16, S32, U32

RELU_NAMES = ("none", "relu", "leaky", "prelu")  # by code


@dataclass(frozen=True)
class PreQuantMode:
    """One PreQuant mode.

    `parameter` is what its word holds: "scale", "shift", or None if it has no word.
    """

    code: int
    name: str
    sources: tuple[Format, ...]
    destination: Format | None  # None keeps the accumulator's type
    parameter: str | None = "scale"
    offset_bits: int = 0
    fixed_rounding: Rounding | None = None
    per_column: bool = False

    @property
    def may_saturate(self) -> bool:
        return self.destination is not None and self.parameter != "shift"

    def __str__(self) -> str:
        return f"{self.name} (mode {self.code})"


def _pair(vector_code: int, scalar: PreQuantMode) -> tuple[PreQuantMode, PreQuantMode]:
    return scalar, replace(scalar, code=vector_code, name=f"V{scalar.name}", per_column=True)


_RNE, _RHB, _RTM = Rounding.RNE, Rounding.RHB, Rounding.RTM
_MODES = (
    PreQuantMode(0, "NoQuant", (FP32, S32, U32), None, None, fixed_rounding=_RNE),
    PreQuantMode(1, "F322F16", (FP32,), FP16, None, fixed_rounding=_RNE),
    PreQuantMode(16, "F322BF16", (FP32,), BF16, None, fixed_rounding=_RNE),
    *_pair(2, PreQuantMode(3, "REQ8", (S32,), S8, offset_bits=9)),
    *_pair(4, PreQuantMode(5, "DEQF16", (S32,), FP16)),
    *_pair(12, PreQuantMode(13, "SHIFTS322S16", (S32,), S16, "shift", fixed_rounding=_RTM)),
    *_pair(18, PreQuantMode(17, "REQ4", (S32,), S4X2, offset_bits=5)),
    *_pair(20, PreQuantMode(19, "DEQS16", (S32,), S16, offset_bits=17)),
    *_pair(23, PreQuantMode(24, "QF322B8_PRE", (FP32,), S8, offset_bits=9)),
    *_pair(28, PreQuantMode(25, "QF322HIF8_PRE", (FP32,), HIF8, fixed_rounding=_RHB)),
    *_pair(37, PreQuantMode(26, "QF322FP8_PRE", (FP32,), E4M3, fixed_rounding=_RNE)),
    *_pair(38, PreQuantMode(27, "QF322F32_PRE", (FP32,), FP32)),
    *_pair(33, PreQuantMode(32, "QF322F16_PRE", (FP32,), FP16, fixed_rounding=_RNE)),
    *_pair(36, PreQuantMode(34, "QF322BF16_PRE", (FP32,), BF16, fixed_rounding=_RNE)),
    *_pair(39, PreQuantMode(35, "QS322BF16_PRE", (S32,), BF16)),
)
PREQUANT_MODES = tuple(sorted(_MODES, key=lambda mode: mode.code))
