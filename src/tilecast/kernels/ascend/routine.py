"""The kernel of a vector routine: casts, and arithmetic instructions that each round."""

from collections.abc import Callable
from functools import lru_cache, partial

from tilecast.engine import Kernel, Lanes
from tilecast.formats import FloatFormat
from tilecast.formats.catalog import FP32
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels.ascend import on_cpu
from tilecast.kernels.ascend.casts import cast_lanes, is_plain
from tilecast.kernels.convert import conversion_kernel, lane_bits, port
from tilecast.kernels.core import arithmetic
from tilecast.plans.ascend.routine import Instruction, Routine, Step

_ARITHMETIC: dict[Instruction, Callable[..., tuple[Lanes, Lanes]]] = {
    Instruction.ADD: arithmetic.add,
    Instruction.SUBTRACT: arithmetic.subtract,
    Instruction.MULTIPLY: arithmetic.multiply,
    Instruction.DIVIDE: arithmetic.divide,
    Instruction.FLUSHING_DIVIDE: partial(arithmetic.divide, flush=True),
}


@lru_cache(maxsize=CACHED_KERNELS)
def routine_kernel(routine: Routine) -> Kernel:
    """Takes the elements, and then the operands. The flags are those of all steps together."""
    working = routine.working
    assert isinstance(working, FloatFormat)
    if len(routine.steps) == 1 and not routine.operands:
        (only,) = routine.steps
        if not isinstance(only, Step) and is_plain(only):
            return conversion_kernel(only)  # which has faster routes
    bits = max(32 if isinstance(step, Step) else lane_bits(step) for step in routine.steps)

    def body(value: Lanes, *operands: Lanes) -> tuple[Lanes, Lanes]:
        flags = value.resize(bits).like(0)
        for step in routine.steps:
            if isinstance(step, Step):
                value, raised = _ARITHMETIC[step.instruction](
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
                value, raised = on_cpu.apply(step.instruction, value, operands[step.operand])
            else:
                value, raised = on_cpu.cast(value, step)
            flags |= raised
        return on_cpu.canonical(value) if routine.destination == FP32 else value, flags

    computes = any(isinstance(step, Step) for step in routine.steps)
    route = on_cpu.route(body_on_cpu) if computes and working == FP32 and bits == 32 else None
    inputs = [port(routine.source), *[port(working)] * routine.operands]
    return Kernel(body, inputs, [port(routine.destination)], bits, float_route=route)
