"""The vector unit's arithmetic, with the core of each function taken as correctly rounded.

The software that keeps subnormals is from hicann/asc-devkit,
dav_3510/kernel_reg_compute_vec_unary_impl.h.
"""

import operator
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

from tilecast.engine import Kernel, Lanes, Mask, fast_path, where
from tilecast.formats import BinaryFormat, FloatFormat, IntegerFormat
from tilecast.formats.catalog import FP16, FP32
from tilecast.kernels import CACHED_KERNELS
from tilecast.kernels import arithmetic as general
from tilecast.kernels.ascend.div import DivPath, reg_div_kernel
from tilecast.kernels.ascend.estimates import ESTIMATES
from tilecast.kernels.convert import port
from tilecast.kernels.core import arithmetic
from tilecast.kernels.core.number import unpack_integer
from tilecast.kernels.functions import (
    FUNCTIONS,
    IN_DOUBLES,
    Function,
    flagless_route,
    function_lanes,
)
from tilecast.plans.arithmetic import Arithmetic, NanRule
from tilecast.plans.ascend.device import Device
from tilecast.plans.ascend.vector import VectorInstruction

_RULES = {
    "add": general.ADD,
    "subtract": general.SUBTRACT,
    "multiply": general.MULTIPLY,
    "multiply_add": general.FMA,
    "maximum": general.MAXIMUM,
    "minimum": general.MINIMUM,
}
_MAY_OVERFLOW = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
_LOG_OF_SCALE = {FP32: 0xC17F1402, FP16: 0xC6EE}  # -23 log(2) and -10 log(2), rounded


class Register(NamedTuple):
    """Codes in 32-bit lanes, and the flags of the instructions that led to them."""

    codes: Lanes
    flags: Lanes


@lru_cache(maxsize=CACHED_KERNELS)
def vector_kernel(plan: VectorInstruction) -> Kernel:
    fmt, rule = plan.source, _RULES.get(plan.name)
    ports = [port(fmt)] * (rule.operands if rule else 1), [port(fmt)]
    if plan.estimate:
        return Kernel(partial(_function, plan, ESTIMATES), *ports)
    if rule is None:
        route = flagless_route(partial(_function, plan, FUNCTIONS | IN_DOUBLES))
        return Kernel(partial(_function, plan, FUNCTIONS), *ports, float_route=route)
    if plan.name == "multiply_add" and plan.device is Device.A2_A3:
        return Kernel(partial(_unfused, plan), *ports)
    if isinstance(fmt, IntegerFormat) and plan.saturate and plan.name in _MAY_OVERFLOW:
        return Kernel(partial(_clamped, _MAY_OVERFLOW[plan.name], fmt), *ports, 64)
    ieee = general.arithmetic_kernel(rule, Arithmetic(fmt, nan=NanRule.PROPAGATE))
    if fmt.is_integer or not plan.saturate:
        return ieee
    return Kernel(lambda *codes: _written(plan, *ieee.body(*codes)), *ports)


def _saturated(codes: Lanes, fmt: FloatFormat) -> Lanes:
    """With control bit 48 clear, an infinite result is clamped and a NaN becomes +0."""
    magnitude, infinity = codes & (1 << fmt.sign_bit) - 1, fmt.max_code + 1
    return where(magnitude > infinity, 0, where(magnitude == infinity, codes - 1, codes))


def _written(plan: VectorInstruction, codes: Any, flags: Any) -> Register:
    return Register(_saturated(codes, _format(plan)) if plan.saturate else codes, flags)


def _clamped(
    operation: Callable[[Lanes, Lanes], Lanes], fmt: IntegerFormat, *codes: Lanes
) -> Register:
    """Saturating integer arithmetic, which control bit 53 turns on."""
    value = operation(*(unpack_integer(x, fmt, 64) for x in codes))
    if operation is operator.mul and not fmt.signed:  # the product may take all 64 bits
        value = value.unsigned_min(int(fmt.max))
    return Register(value.clamp(int(fmt.min), int(fmt.max)), value.like(0))


def _unfused(plan: VectorInstruction, a: Lanes, b: Lanes, c: Lanes) -> Register:
    product = _written(plan, *arithmetic.multiply(a, b, _format(plan)))
    return _then(plan, product, arithmetic.add, c)


def _function(plan: VectorInstruction, forms: Mapping[str, Function], codes: Lanes) -> Register:
    """One of the functions, with any wrapper. `forms` holds the cores, by their names."""
    fmt, x = _format(plan), Register(codes.resize(32), codes.resize(32).like(0))
    is_wrapped = plan.is_wrapped and not plan.refines_root
    flushing = Arithmetic(fmt, flush_subnormals=plan.ftz or is_wrapped)

    def core(name: str, x: Register) -> Register:
        codes, flags = function_lanes(forms[name], flushing, x.codes)
        return _written(plan, codes, x.flags | flags)

    def scaled(x: Register, power: int) -> Register:
        return _then(plan, x, arithmetic.multiply, fmt.bias + power << fmt.fraction_bits)

    if plan.estimate:
        return core(plan.name, x)
    if plan.name == "reciprocal":
        return _reciprocal(plan, x)
    name = "sqrt" if plan.name == "rsqrt" else plan.name
    if not is_wrapped:
        y = core(name, x)
    elif name == "exp":
        plain = core(name, x)

        def by_halves() -> Register:
            root = core(name, scaled(x, -1))
            return _chosen(
                plain.codes == 0, _then(plan, root, arithmetic.multiply, root.codes), plain
            )

        y = Register(*fast_path(plain.codes != 0, lambda: plain, by_halves))
    else:
        # The test misses the largest subnormal, which the core then flushes.
        magnitude = x.codes & (1 << fmt.sign_bit) - 1
        is_negative = (magnitude != x.codes) & (magnitude <= fmt.max_code + 1)
        is_small = is_negative | (magnitude < fmt.normal_rank - 1)
        power = fmt.fraction_bits if name == "log" else (fmt.precision + 1) & -2
        y = core(name, _chosen(is_small, scaled(x, power), x))
        if name == "log":
            y = _chosen(is_small, _then(plan, y, arithmetic.add, _LOG_OF_SCALE[fmt]), y)
        else:
            y = _chosen(is_small, scaled(y, -power // 2), y)
    return _reciprocal(plan, y) if plan.name == "rsqrt" else y


def _reciprocal(plan: VectorInstruction, x: Register) -> Register:
    fmt = _format(plan)
    one = x.codes.like(fmt.bias << fmt.fraction_bits)
    if plan.device is Device.A2_A3:
        y = _written(plan, *arithmetic.divide(one, x.codes, fmt, flush=plan.ftz))
    else:
        path = DivPath.WRAPPER if plan.is_wrapped else DivPath.CORE
        y = Register._make(reg_div_kernel(fmt, path, plan.saturate).body(one, x.codes, one))
    return Register(y.codes, y.flags | x.flags)


def _then(
    plan: VectorInstruction, x: Register, step: general.OnFloats, other: Lanes | int
) -> Register:
    second = other if isinstance(other, Lanes) else x.codes.like(other)
    codes, flags = step(x.codes, second, plan.source)
    return _written(plan, codes, x.flags | flags)


def _chosen(mask: Mask, chosen: Register, otherwise: Register) -> Register:
    return Register(*(where(mask, a, b) for a, b in zip(chosen, otherwise, strict=True)))


def _format(plan: VectorInstruction) -> BinaryFormat:
    assert isinstance(plan.source, BinaryFormat)
    return plan.source
