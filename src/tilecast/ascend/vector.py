"""The vector unit's arithmetic.

Additions, products and the estimates are modelled bit for bit. The functions, such as `sqrt` and
`exp`, are modelled as correctly rounded, and the device may differ from that by `max_ulp`.
"""

from functools import partial
from typing import Any, NoReturn

from tilecast._support.arguments import choose, get_switch
from tilecast._support.guesses import refuse_call
from tilecast.array import Array
from tilecast.formats.catalog import FP16, FP32
from tilecast.kernels.ascend.vector import vector_kernel
from tilecast.ops.arithmetic import read_operands
from tilecast.ops.convert import convert
from tilecast.ops.creation import Values, asarray
from tilecast.ops.operands import is_untyped
from tilecast.ops.operation import Operation
from tilecast.ops.options import DEVICE, SATURATE, Option, switch
from tilecast.plans.ascend.device import Device, is_310b
from tilecast.plans.ascend.vector import ESTIMATED, FUNCTIONS, INSTRUCTIONS, resolve_instruction

FTZ = Option(
    "ftz",
    lambda value: None if value is None else get_switch(value, "ftz"),
    None,
    "Flush subnormals to zero, as the 950 does by default.",
    describe=lambda ftz: "flushing" if ftz else "gradual",
)
HIGH_PRECISION = switch(
    "high_precision",
    False,
    "With --device: the tile library's algorithm HIGH_PRECISION.",
    "high precision",
    "default",
)
ESTIMATE = switch(
    "estimate",
    False,
    "With --device a2 or a3: the instruction Reciprocal or Rsqrt, which gives only 8 bits.",
    "estimate",
    "no estimate",
)
# The largest errors in published outputs of devices for which the vendor documents no bound.
_SEEN_ON_A3 = {"reciprocal": 1}
_SEEN_ON_310B = {"reciprocal": 1, "exp": 1, "add": 0, "subtract": 0, "multiply": 0}


def _multiply_add_operands(a: Values, b: Values, c: Values) -> list[Array]:
    """Widens FP16 factors if `c` is FP32. That changes nothing, as their product fits FP32."""
    formats = [None if is_untyped(x) else asarray(x).format for x in (a, b, c)]
    if formats[2] == FP32 and FP16 in formats[:2]:
        a, b = (convert(factor, FP32) for factor in read_operands(a=a, b=b))
    return read_operands(a=a, b=b, c=c)


def _record(name: str, *operands: str) -> Operation:
    options: tuple[Option, ...] = (SATURATE, DEVICE)
    if name in ESTIMATED:
        options = (ESTIMATE, *options)
    if name in FUNCTIONS:
        options = (FTZ, HIGH_PRECISION, *options)
    resolve, exact = partial(resolve_instruction, name), f"tilecast.exact.ascend:{name}"
    read = _multiply_add_operands if len(operands) == 3 else read_operands
    return Operation(name, operands, options, resolve, vector_kernel, exact, read=read)


ADD = _record("add", "a", "b")
SUBTRACT = _record("subtract", "a", "b")
MULTIPLY = _record("multiply", "a", "b")
MAXIMUM = _record("maximum", "a", "b")
MINIMUM = _record("minimum", "a", "b")
MULTIPLY_ADD = _record("multiply_add", "a", "b", "c")
SQRT = _record("sqrt", "x")
RSQRT = _record("rsqrt", "x")
RECIPROCAL = _record("reciprocal", "x")
EXP = _record("exp", "x")
LOG = _record("log", "x")


def add(
    a: Values,
    b: Values,
    *misplaced: NoReturn,
    saturate: bool = False,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """Add: a + b, rounded to nearest even, with subnormals kept. The operands broadcast.

    They are FP32, FP16, S32 or S16, and on the 950 also BF16 or another integer of 8 to 64 bits.
    Python numbers take the other operand's type, or FP32. The flags are tilecast's own.

    Args:
        saturate: Clamp an infinite FP16 result, and make a NaN +0; other floats ignore it. On the
            950, integers of up to 32 bits are clamped instead of wrapping.
        device: "950", "a2" or "a3".
        element_flags: Also return the flags of each element.
        out: Where to write, as for `tilecast.convert`.
    """
    if misplaced or unknown:
        refuse_call(add, misplaced, unknown)
    return ADD.prepared.enter(a, b, None, saturate, device, element_flags, out)


def subtract(
    a: Values,
    b: Values,
    *misplaced: NoReturn,
    saturate: bool = False,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """Sub: a - b. The arguments are as for `add`."""
    if misplaced or unknown:
        refuse_call(subtract, misplaced, unknown)
    return SUBTRACT.prepared.enter(a, b, None, saturate, device, element_flags, out)


def multiply(
    a: Values,
    b: Values,
    *misplaced: NoReturn,
    saturate: bool = False,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """Mul: a * b. The arguments are as for `add`, except that 8-bit integers are refused."""
    if misplaced or unknown:
        refuse_call(multiply, misplaced, unknown)
    return MULTIPLY.prepared.enter(a, b, None, saturate, device, element_flags, out)


def maximum(
    a: Values,
    b: Values,
    *misplaced: NoReturn,
    saturate: bool = False,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """Max: a NaN operand gives NaN, and +0 is above -0. The arguments are as for `add`."""
    if misplaced or unknown:
        refuse_call(maximum, misplaced, unknown)
    return MAXIMUM.prepared.enter(a, b, None, saturate, device, element_flags, out)


def minimum(
    a: Values,
    b: Values,
    *misplaced: NoReturn,
    saturate: bool = False,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """Min: a NaN operand gives NaN, and -0 is below +0. The arguments are as for `add`."""
    if misplaced or unknown:
        refuse_call(minimum, misplaced, unknown)
    return MINIMUM.prepared.enter(a, b, None, saturate, device, element_flags, out)


def multiply_add(
    a: Values,
    b: Values,
    c: Values,
    *misplaced: NoReturn,
    saturate: bool = False,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """a * b + c of floats: Axpy, MulAddDst and FusedMulAdd. The options are as for `add`.

    The 950 rounds once. A2/A3 rounds the product too, which can overflow or saturate. With FP16
    factors and an FP32 `c`, the product is exact on both, and the result is FP32.
    """
    if misplaced or unknown:
        refuse_call(multiply_add, misplaced, unknown)
    return MULTIPLY_ADD.prepared.enter(a, b, c, None, saturate, device, element_flags, out)


def sqrt(
    x: Values,
    *misplaced: NoReturn,
    ftz: bool | None = None,
    high_precision: bool = False,
    saturate: bool = False,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """Sqrt of FP32 or FP16, with the hardware's core taken as correctly rounded.

    The device is only known to lie within `max_ulp` of this. Other arguments are as for `add`.

    Args:
        ftz: Flush subnormal operands and results. The 950 does by default, and False is its algo
            PRECISION_1ULP_FTZ_FALSE. What A2/A3 does is unknown; by default they are kept.
        high_precision: The tile library's algorithm HIGH_PRECISION, which only the 950 obeys. It
            is `ftz=False`, except that an FP32 square root is also corrected to the last bit.
    """
    if misplaced or unknown:
        refuse_call(sqrt, misplaced, unknown)
    return SQRT.prepared.enter(x, None, ftz, high_precision, saturate, device, element_flags, out)


def rsqrt(
    x: Values,
    *misplaced: NoReturn,
    ftz: bool | None = None,
    high_precision: bool = False,
    estimate: bool = False,
    saturate: bool = False,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """1 / sqrt(x), computed as `sqrt` and then `reciprocal`. The other arguments are as for `sqrt`.

    On A2/A3 those two steps are TRSQRT with a scratch tile.

    Args:
        estimate: Give the 8-bit estimate of A2/A3's instruction Rsqrt, which is also TRSQRT with
            no scratch tile. It is up to 3.3e-3 from the true value.
    """
    if misplaced or unknown:
        refuse_call(rsqrt, misplaced, unknown)
    return RSQRT.prepared.enter(
        x, None, ftz, high_precision, estimate, saturate, device, element_flags, out
    )


def reciprocal(
    x: Values,
    *misplaced: NoReturn,
    ftz: bool | None = None,
    high_precision: bool = False,
    estimate: bool = False,
    saturate: bool = False,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """1 / x by a division, as in TRECIP. The other arguments are as for `sqrt`.

    Args:
        estimate: Give the 8-bit estimate of A2/A3's instruction Reciprocal, which is up to 2.9e-3
            from the true value.
    """
    if misplaced or unknown:
        refuse_call(reciprocal, misplaced, unknown)
    return RECIPROCAL.prepared.enter(
        x, None, ftz, high_precision, estimate, saturate, device, element_flags, out
    )


def exp(
    x: Values,
    *misplaced: NoReturn,
    ftz: bool | None = None,
    high_precision: bool = False,
    saturate: bool = False,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """Exp: e to the power x. The arguments are as for `sqrt`."""
    if misplaced or unknown:
        refuse_call(exp, misplaced, unknown)
    return EXP.prepared.enter(x, None, ftz, high_precision, saturate, device, element_flags, out)


def log(
    x: Values,
    *misplaced: NoReturn,
    ftz: bool | None = None,
    high_precision: bool = False,
    saturate: bool = False,
    device: str = "950",
    element_flags: bool = False,
    out: Any = None,
    **unknown: NoReturn,
) -> Array:
    """Ln: the natural logarithm. The arguments are as for `sqrt`."""
    if misplaced or unknown:
        refuse_call(log, misplaced, unknown)
    return LOG.prepared.enter(x, None, ftz, high_precision, saturate, device, element_flags, out)


def max_ulp(operation: str, device: str = "950") -> int | None:
    """By how many ulps the device may differ from the function of this name, for `verify`.

    The vendor documents 1 ulp for each instruction of the 950. For A2/A3 and for "310b" it
    documents nothing, and the bound is what published outputs show: 1 ulp for a division on an A3
    and a 310B, and for exp on a 310B. None means that no bound is known.
    """
    # The reciprocal is a division, so the two have the same bound.
    names = {name: name for name in INSTRUCTIONS} | dict.fromkeys(("div", "divide"), "reciprocal")
    name = choose(operation, names, "vector operation")
    if is_310b(device):
        return _SEEN_ON_310B.get(name)
    plan = resolve_instruction(name, FP32, False, DEVICE.parse(device))
    return _SEEN_ON_A3.get(name, plan.max_ulp) if plan.device is Device.A2_A3 else plan.max_ulp
