"""One lane of a vector register, which instructions change one after the other."""

from collections.abc import Callable
from typing import NamedTuple

from tilecast.control import ASCEND, Flags, RoundingLike
from tilecast.exact import arithmetic
from tilecast.exact.conversion import convert
from tilecast.exact.values import Result
from tilecast.formats import Format


class Register(NamedTuple):
    code: int
    format: Format
    flags: Flags = Flags.NONE  # of all instructions so far

    @property
    def result(self) -> Result:
        return Result(int(self.code), self.flags)

    def cast(self, fmt: Format, rounding: RoundingLike = None, saturate: bool = True) -> "Register":
        if fmt == self.format:
            return self
        code, flags = convert(
            self.code, self.format, fmt, rounding=rounding, saturate=saturate, profile=ASCEND
        )
        return Register(code, fmt, self.flags | flags)

    def plus(self, other: int | None) -> "Register":
        return self if other is None else self._apply(arithmetic.add, other)

    def minus(self, other: int) -> "Register":
        return self._apply(arithmetic.subtract, other)

    def times(self, other: int) -> "Register":
        return self._apply(arithmetic.multiply, other)

    def over(self, other: int, flush: bool = False) -> "Register":
        return self._apply(arithmetic.divide, other, flush)

    def _apply(
        self, function: Callable[..., Result], other: int, flush: bool = False
    ) -> "Register":
        code, flags = function(self.code, other, self.format, flush_subnormals=flush)
        return Register(code, self.format, self.flags | flags)
