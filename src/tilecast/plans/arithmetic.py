"""An element-wise operation whose operands and result have one format."""

from dataclasses import dataclass

from tilecast.control import Rounding
from tilecast.formats import Format


@dataclass(frozen=True)
class Arithmetic:
    source: Format
    rounding: Rounding = Rounding.RNE
    flush_subnormals: bool = False

    @property
    def destination(self) -> Format:
        return self.source
