"""The kernel of a vector routine: casts, and arithmetic instructions that each round.

Each step also has a form that uses the CPU's float instructions, for a float route. Such a step
returns only the flags that the CPU does not raise itself, and may return any NaN until the routine
ends. `proof/device_routes.py` compares those steps with the ones in integers.
"""

from collections.abc import Callable
from functools import lru_cache, partial

from tilecast.control import Flags, Rounding
from tilecast.engine import FloatRoute, Kernel, Lanes, floats, where
from tilecast.engine.kernel import Body, flags_of
from tilecast.formats import BinaryFormat, FloatFormat, IntegerFormat
from tilecast.formats.catalog import BF16, E8M0, FP16, FP32, FP64, S32
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.arithmetic import ROUND
from tilecast.kernels.convert import conversion_kernel, convert_lanes, lane_bits, port
from tilecast.kernels.core import arithmetic
from tilecast.kernels.core.number import OVERFLOW, UNDERFLOW, unpack_integer
from tilecast.kernels.core.rounding import shift_and_round
from tilecast.kernels.float_routes import IEEE_FLAGS, conversion_route
from tilecast.plans.arithmetic import Arithmetic
from tilecast.plans.ascend.routine import Instruction, Routine, Step
from tilecast.plans.conversion import Conversion

_IN_INTEGERS: dict[Instruction, Callable[..., tuple[Lanes, Lanes]]] = {
    Instruction.ADD: arithmetic.add,
    Instruction.SUBTRACT: arithmetic.subtract,
    Instruction.MULTIPLY: arithmetic.multiply,
    Instruction.DIVIDE: arithmetic.divide,
    Instruction.FLUSHING_DIVIDE: partial(arithmetic.divide, flush=True),
}
_ON_CPU: dict[Instruction, Callable[[Lanes, Lanes], Lanes]] = {
    Instruction.ADD: floats.add,
    Instruction.SUBTRACT: floats.subtract,
    Instruction.MULTIPLY: floats.multiply,
    Instruction.DIVIDE: floats.divide,
}
_MAGNITUDE = 0x7FFFFFFF
_UNITS = 0x4B400000  # 1.5 * 2**23: the floats around it are the whole numbers


@lru_cache(maxsize=CACHED_KERNELS)
def routine_kernel(routine: Routine) -> Kernel:
    """Takes the elements, and then the operands. The flags are those of all steps together."""
    working = routine.working
    assert isinstance(working, FloatFormat)
    if len(routine.steps) == 1 and not routine.operands:
        (only,) = routine.steps
        if not isinstance(only, Step) and (only.source, only.destination) not in _SPECIAL:
            return conversion_kernel(only)  # which has faster routes
    bits = max(32 if isinstance(step, Step) else lane_bits(step) for step in routine.steps)

    def body(value: Lanes, *operands: Lanes) -> tuple[Lanes, Lanes]:
        flags = value.resize(bits).like(0)
        for step in routine.steps:
            if isinstance(step, Step):
                value, raised = _IN_INTEGERS[step.instruction](
                    value, operands[step.operand], working
                )
            else:
                value, raised = cast_lanes(value, step)
            flags |= raised.resize(bits)
        return value, flags

    def body_on_cpu(value: Lanes, *operands: Lanes) -> tuple[Lanes, Lanes]:
        flags = value.resize(32).like(0)
        for step in routine.steps:
            if isinstance(step, Step):
                value, raised = apply_on_cpu(step.instruction, value, operands[step.operand])
            else:
                value, raised = cast_on_cpu(value, step)
            flags |= raised
        return _with_canonical_nan(value) if routine.destination == FP32 else value, flags

    computes = any(isinstance(step, Step) for step in routine.steps)
    route = cpu_route(body_on_cpu) if computes and working == FP32 and bits == 32 else None
    inputs = [port(routine.source), *[port(working)] * routine.operands]
    return Kernel(body, inputs, [port(routine.destination)], bits, float_route=route)


def cast_lanes(codes: Lanes, cast: Conversion) -> tuple[Lanes, Lanes]:
    """A cast as the device does it, which is an IEEE 754 conversion unless it is in `_SPECIAL`."""
    return _SPECIAL.get((cast.source, cast.destination), convert_lanes)(codes, cast)


def _to_whole_number(codes: Lanes, cast: Conversion) -> tuple[Lanes, Lanes]:
    """FP32 to FP32 rounds to a whole number, and turns -0 into +0.

    Source: hicann/asc-devkit, the boundary values of Cast and of Truncate.
    """
    assert isinstance(cast.rounding, Rounding)
    unsigned_zero = where(codes << 1 == 0, 0, codes)
    return ROUND.on_floats(Arithmetic(FP32, cast.rounding), unsigned_zero)


def _from_e8m0(codes: Lanes, _: Conversion) -> tuple[Lanes, Lanes]:
    """The code is shifted into the exponent field, so the smallest scale becomes zero.

    Source: hicann/asc-devkit, dav_3510/kernel_reg_compute_vec_vconv_impl.h.
    """
    codes = codes.resize(16)
    shifted = where(codes == 0xFF, 0x7FC0, codes << BF16.fraction_bits)
    return shifted, where(codes == 0, UNDERFLOW, 0)


def _from_fp64(codes: Lanes, cast: Conversion) -> tuple[Lanes, Lanes]:
    """A software routine that rebiases the exponent and rounds the fraction, ignoring subnormals.

    Source: hicann/asc-devkit, dav_3510/kernel_operator_vec_vconv_impl.h.
    """
    fmt, mode = cast.destination, cast.rounding
    assert isinstance(fmt, BinaryFormat) and isinstance(mode, Rounding)
    cut, infinity = FP64.fraction_bits - fmt.fraction_bits, fmt.max_code + 1
    negative, magnitude = codes < 0, codes & (1 << FP64.sign_bit) - 1
    rebiased = magnitude - (FP64.bias - fmt.bias << FP64.fraction_bits)
    rank = shift_and_round(rebiased.clamp(0, infinity << cut), cut, negative, mode)
    flags = where(rank == infinity, OVERFLOW, where(rebiased << 64 - cut != 0, Flags.NX, 0))
    flags = where(rebiased < 1 << FP64.fraction_bits, UNDERFLOW, flags)
    result = where(rebiased < 0, 0, rank | where(negative, 1 << fmt.sign_bit, 0))

    payload = magnitude - (FP64.max_code + 1)  # negative for a finite value
    signaling = (payload > 0) & (payload < 1 << FP64.fraction_bits - 1)
    flags = where((payload >= 0) | (magnitude == 0), where(signaling, Flags.NV, 0), flags)
    # To FP32, only the part of the payload that is kept tells a NaN from infinity.
    is_nan = payload >= (1 << cut if fmt == FP32 else 1)
    return where(is_nan, infinity + 1, result), flags


_SPECIAL: dict[object, Callable[[Lanes, Conversion], tuple[Lanes, Lanes]]] = {
    (FP32, FP32): _to_whole_number,
    (E8M0, BF16): _from_e8m0,
    (FP64, FP32): _from_fp64,
    (FP64, BF16): _from_fp64,
}


def cpu_route(body: Body) -> FloatRoute:
    return FloatRoute(body, Rounding.RNE.value, IEEE_FLAGS)


def apply_on_cpu(instruction: Instruction, a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    if instruction is not Instruction.FLUSHING_DIVIDE:
        return _ON_CPU[instruction](a, b), a.like(0)
    quotient = floats.divide(_flushed(a), _flushed(b))
    return _flushed(quotient), where(_flushed(quotient) != quotient, UNDERFLOW, 0)


def cast_on_cpu(codes: Lanes, conversion: Conversion) -> tuple[Lanes, Lanes]:
    """Casts in lanes of 32 bits. A signalling NaN from BF16 raises its flag in the next step."""
    source, fmt = conversion.source, conversion.destination
    zero, is_rne = codes.resize(32).like(0), conversion.rounding is Rounding.RNE
    if (source, fmt) == (BF16, FP32):
        return codes.resize(32) << 16, zero
    if (source, fmt) == (FP16, FP32):
        return floats.resize(codes.resize(16), 32), zero
    if is_rne and fmt == FP32 and isinstance(source, IntegerFormat) and source.max <= S32.max:
        return floats.from_integer(unpack_integer(codes, source, 32)), zero
    if is_rne and source == FP32:
        if isinstance(fmt, IntegerFormat) and fmt.bits <= 16 and conversion.saturate:
            whole, flags = _to_integer_on_cpu(codes, fmt)
            return whole & (1 << fmt.bits) - 1, flags
        if native := conversion_route(conversion):
            result, signals = native.body(codes)
            assert isinstance(result, Lanes) and isinstance(signals, list)
            return result.resize(32), flags_of(signals, zero)
    result, flags = cast_lanes(codes, conversion)
    return result.resize(32), flags.resize(32)


def _to_integer_on_cpu(codes: Lanes, fmt: IntegerFormat) -> tuple[Lanes, Lanes]:
    """Rounds by adding `_UNITS`, and clamps. A large value counts wrongly, but clamps rightly."""
    whole = floats.add(codes, codes.like(_UNITS)).max(0) - _UNITS
    clamped, is_nan = whole.clamp(fmt.min, fmt.max), floats.is_nan(codes)
    flags = where(is_nan, Flags.NV, where(clamped != whole, OVERFLOW, 0))
    return where(is_nan, 0, clamped), flags


def _with_canonical_nan(codes: Lanes) -> Lanes:
    return where(floats.is_nan(codes), FP32.canonical_nan or 0, codes)


def _flushed(codes: Lanes) -> Lanes:
    return where(codes & _MAGNITUDE < FP32.normal_rank, codes & 1 << FP32.sign_bit, codes)
