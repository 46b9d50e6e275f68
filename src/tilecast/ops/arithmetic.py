"""IEEE 754 division."""

from typing import Any

from tilecast.array import Array, stored_codes
from tilecast.control import RoundingLike, get_rounding, get_switch
from tilecast.formats import BinaryFormat
from tilecast.formats.catalog import BF16, FP16, FP32
from tilecast.kernels.arithmetic import division_kernel
from tilecast.ops.creation import Values
from tilecast.ops.elementwise import apply
from tilecast.ops.operands import same_format


def divide(
    a: Values,
    b: Values,
    *,
    rounding: RoundingLike = "rne",
    flush_subnormals: bool = False,
    element_flags: bool = False,
    out: Any = None,
) -> Array:
    """a / b, correctly rounded, with all five flags. Every NaN result is the canonical one.

    The operands broadcast, and are both FP32, both FP16 or both BF16. Python numbers are rounded to
    nearest even in the other operand's format, or in FP32 if that has none either; one that
    would overflow is refused.

    Args:
        rounding: A `Rounding` or its name.
        flush_subnormals: Read subnormal operands as zeros of their sign, which raises no flag, and
            replace a result that is subnormal after rounding by such a zero, with UF and NX.
        element_flags: Also return the flags of each element.
        out: Where to write, as for `convert`.
    """
    x, y = same_format({"a": a, "b": b}, (FP32, FP16, BF16))
    flush = get_switch(flush_subnormals, "flush_subnormals")
    assert isinstance(x.format, BinaryFormat)
    kernel = division_kernel(x.format, get_rounding(rounding), flush)
    each = get_switch(element_flags, "element_flags")
    return apply(kernel, [stored_codes(x), stored_codes(y)], x.format, each, out)
