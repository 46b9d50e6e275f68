"""The Div of the Ascend 950's vector registers, with its core taken as correctly rounded.

The core is the hardware instruction, which flushes subnormals. The wrapper is the software
that keeps them. Source: hicann/asc-devkit, dav_3510/kernel_reg_compute_vec_binary_impl.h.
"""

import enum
from dataclasses import replace
from functools import cache, partial

from tilecast.control import Flags, Rounding
from tilecast.engine import Kernel, Lanes, Mask, Port, Signal, where
from tilecast.formats import BinaryFormat
from tilecast.formats.catalog import FP16
from tilecast.kernels.arithmetic import DIVIDE, arithmetic_kernel
from tilecast.kernels.convert import port
from tilecast.kernels.core.arithmetic import divide, divide_or
from tilecast.kernels.core.floats import pack_float
from tilecast.kernels.core.number import UNDERFLOW, Number, unpack
from tilecast.kernels.core.rounding import round_off
from tilecast.kernels.core.unrounded import ratio
from tilecast.plans.arithmetic import Arithmetic
from tilecast.plans.ascend.device import Device
from tilecast.plans.ascend.vector import TileDivision


class DivPath(enum.Enum):
    """How a quotient is computed."""

    CORE = enum.auto()  # flushes subnormals
    WRAPPER = enum.auto()
    REVISED_WRAPPER = enum.auto()  # still rounds a subnormal result twice
    REVISED_0ULP_WRAPPER = enum.auto()  # rounds it once


@cache
def reg_div_kernel(fmt: BinaryFormat, path: DivPath, saturate: bool) -> Kernel:
    """Takes the dividend, the divisor and a byte that is 0 for an inactive lane."""

    def body(a: Lanes, b: Lanes, active: Lanes) -> tuple[Lanes, Lanes]:
        a, b = a.resize(32), b.resize(32)
        if path is DivPath.CORE:
            codes, flags = divide(a, b, fmt, flush=True)
            codes = _as_device_writes(codes, fmt, saturate)
        else:
            wrapped = partial(_wrapped, a, b, fmt, path, saturate)
            codes, flags = divide_or(wrapped, a, b, fmt, Rounding.RNE)
        inactive = active.resize(32) == 0
        return where(inactive, 0, codes), where(inactive, 0, flags)

    return Kernel(body, [port(fmt), port(fmt), Port(8)], [port(fmt)])


@cache
def tdiv_kernel(plan: TileDivision) -> Kernel:
    fmt = plan.source
    ports, plain = [port(fmt)] * 2, arithmetic_kernel(DIVIDE, Arithmetic(fmt))
    if plan.device is Device.A2_A3:  # assumed to keep subnormals, as its Reciprocal does
        return plain
    if fmt.is_integer:

        def body(a: Lanes, b: Lanes) -> tuple[Lanes | list[Signal], ...]:
            return plain.body(where(b == 0, 0, a), where(b == 0, 1, b))  # as Int64Div.hpp has it

        return Kernel(body, ports, [port(fmt)], plain.lane_bits)
    # In FP32 high precision only corrects the core's last bit.
    path = DivPath.WRAPPER if plan.high_precision and fmt == FP16 else DivPath.CORE
    masked = reg_div_kernel(fmt, path, False)
    return Kernel(lambda a, b: masked.body(a, b, a.like(1)), ports, [port(fmt)])


def _as_device_writes(codes: Lanes, fmt: BinaryFormat, saturate: bool) -> Lanes:
    """Makes a NaN all ones. When saturating, makes it +0 and clamps an infinity instead."""
    all_ones = (1 << fmt.sign_bit) - 1
    magnitude, infinity = codes & all_ones, fmt.max_code + 1
    if saturate:
        return where(magnitude > infinity, 0, where(magnitude == infinity, codes - 1, codes))
    return where(magnitude > infinity, all_ones, codes)


def _wrapped(
    a: Lanes, b: Lanes, fmt: BinaryFormat, path: DivPath, saturate: bool
) -> tuple[Lanes, Lanes]:
    """The software around the core: it divides significands, and then scales the quotient."""
    x, x_field = _wrapper_operand(a, b, fmt, path)
    y, y_field = _wrapper_operand(b, a, fmt, path)
    quotient = ratio(x, y, fmt.precision)
    kept, lost = quotient.significand.shift_out(quotient.precision - fmt.precision)
    if path is not DivPath.REVISED_0ULP_WRAPPER:
        # No quotient of two significands is close enough to 2 for this to carry.
        rounded = round_off(kept, lost, quotient.negative, Rounding.RNE)
        quotient = replace(quotient, significand=rounded, precision=fmt.precision)
    codes, flags = pack_float(quotient, fmt, Rounding.RNE)

    sign = codes & 1 << fmt.sign_bit
    ordinary = ~(quotient.nan | quotient.infinite | (quotient.significand == 0))
    field = x_field - y_field + fmt.bias
    if path is DivPath.WRAPPER or fmt == FP16:  # the exponent alone decides what underflows
        lowest = -9 if fmt == FP16 else -23
        smallest = where((field == lowest) & (x.significand > y.significand), 1, 0)
        codes = where(ordinary & (field <= lowest), sign | smallest, codes)
    tiny = (codes ^ sign) < fmt.normal_rank
    flags |= where(ordinary & (lost != 0), where(tiny, UNDERFLOW, Flags.NX), 0)
    flags = where(quotient.infinite & ~(x.infinite | quotient.nan), Flags.DZ, flags)

    # For a NaN operand or a far too large exponent the wrapper writes a constant, and only
    # arithmetic instructions saturate.
    written = _as_device_writes(codes, fmt, saturate)
    far_too_large = ordinary & (field > 2 * fmt.bias + 1)
    return where(x.nan | y.nan | far_too_large, codes, written), flags


def _wrapper_operand(
    codes: Lanes, other: Lanes, fmt: BinaryFormat, path: DivPath
) -> tuple[Number, Lanes]:
    """Returns the operand as the wrapper reads it, and the exponent field that it finds."""
    number = unpack(codes, fmt, 32).normalized()
    magnitude_bits = (1 << fmt.sign_bit) - 1
    magnitude = codes & magnitude_bits
    scaled: Mask = magnitude < fmt.normal_rank
    if path is DivPath.WRAPPER:
        # The test for subnormals misses the largest. It then gains a hidden bit, unless the other
        # operand is zero: in that case it goes to the core as it is, and is flushed.
        missed = magnitude == fmt.normal_rank - 1
        misread = where(other & magnitude_bits == 0, 0, number.significand | 1)
        number = replace(number, significand=where(missed, misread, number.significand))
        scaled &= ~missed
    return number, number.exponent + where(scaled, fmt.bias + fmt.fraction_bits, fmt.bias)
