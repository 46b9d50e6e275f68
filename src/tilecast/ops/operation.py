"""The record of an operation, from which its plan cache, options and generic tests follow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, cast

from tilecast._support.arguments import get_switch
from tilecast.array import Array
from tilecast.engine import Kernel, Operand
from tilecast.formats import Format, FormatLike
from tilecast.kernels import CACHED_KERNELS
from tilecast.ops.creation import asarray
from tilecast.ops.elementwise import valid_codes
from tilecast.ops.options import Option, Parameter
from tilecast.ops.prepared import Call, PreparedCall

# Frozen and hashable, from plans/. It has `source`, `destination` and a field for each option.
Plan = Any


class Prepared(NamedTuple):
    plan: Plan
    kernel: Kernel  # of an element-wise operation


@dataclass(frozen=True, eq=False)
class Operation:
    """`ops/registry.py` finds these. The public function stays hand-written, for its signature."""

    name: str
    operands: tuple[str, ...]  # all of one format, the plan's source
    options: tuple[Option, ...]
    resolve: Callable[..., Plan]  # takes the source, `format` if it has one, and parsed options
    kernel: Callable[[Plan], Kernel] | None  # its inputs are the operands, and then the parameters
    exact: str  # "module:function", so that the exact model is loaded only to be compared with
    takes_format: bool = False  # whether the caller chooses the result's type
    parameters: tuple[Parameter, ...] = ()
    check: Callable[..., None] | None = None  # refuses operands that have no result
    needs_check: Callable[[Plan], bool] = lambda plan: True
    # Refuses a plan and a shape for which taking each element alone would give wrong results.
    check_shape: Callable[[Plan, tuple[int, ...]], None] = lambda plan, shape: None
    read: Callable[..., Sequence[Array]] | None = None  # the operands, by name; else `asarray`
    # One that is not element-wise has these in place of a kernel. `compute` takes the plan, the
    # operands, `element_flags` and `out`; `result_shape` takes the plan and the operands' shapes.
    compute: Callable[[Plan, Sequence[Array], bool, Any], Array] | None = None
    result_shape: Callable[..., tuple[int, ...]] = lambda plan, *shapes: shapes[0]
    # The public function calls `prepared.enter(*operands, format, *options, *parameters,
    # element_flags, out)`, with the arguments as it got them.
    prepared: PreparedCall = field(init=False, repr=False)

    def __post_init__(self) -> None:
        count, between = len(self.operands), 1 + len(self.options)
        parameters = {
            position + between: (position, x.unchanged)
            for position, x in enumerate(self.parameters, count)
            if x.unchanged
        }
        object.__setattr__(self, "prepared", PreparedCall(self._bind_arguments, parameters))

    def prepare(self, source: Format, format: FormatLike, *options: Any) -> Prepared:
        """`options` are as the user gave them, in the record's order."""
        try:
            return _remembered(self, source, format, *options)
        except TypeError:  # if an argument was unhashable, this says what is wrong with it
            return _prepare(self, source, format, *options)

    def __call__(
        self,
        inputs: Sequence[Array],
        format: FormatLike,
        options: Sequence[Any],
        parameters: Sequence[Any] = (),
        element_flags: bool = False,
        out: Any = None,
    ) -> Array:
        call = self._bind(inputs, format, options, parameters, element_flags, out)
        return call.run() if isinstance(call, Call) else call

    def _bind_arguments(self, *arguments: Any) -> Call | Array:
        count = len(self.operands)
        given, (format, *rest, element_flags, out) = arguments[:count], arguments[count:]
        if self.read is None:
            inputs: Sequence[Array] = [asarray(x) for x in given]
        else:
            inputs = self.read(**dict(zip(self.operands, given, strict=True)))
        options, parameters = rest[: len(self.options)], rest[len(self.options) :]
        return self._bind(inputs, format, options, parameters, element_flags, out)

    def _bind(
        self,
        inputs: Sequence[Array],
        format: FormatLike,
        options: Sequence[Any],
        parameters: Sequence[Any],
        element_flags: bool,
        out: Any,
    ) -> Call | Array:
        plan, kernel = self.prepare(inputs[0].format, format, *options)
        operands: list[Operand] = [valid_codes(array) for array in inputs]
        for parameter, values in zip(self.parameters, parameters, strict=True):
            operands.append(parameter.codes(values, plan))
        direct = len(inputs)
        if self.check is not None and self.needs_check(plan):
            self.check(*inputs)
            direct = 0
        each = get_switch(element_flags, "element_flags")
        if self.compute is not None:
            return self.compute(plan, inputs, each, out)
        return Call(kernel, operands, plan.destination, each, out, direct)


def _prepare(operation: Operation, source: Format, format: FormatLike, *given: Any) -> Prepared:
    options = {x.name: x.parse(value) for x, value in zip(operation.options, given, strict=True)}
    formats = (source, format) if operation.takes_format else (source,)
    plan = operation.resolve(*formats, **options)
    return Prepared(plan, cast(Kernel, operation.kernel and operation.kernel(plan)))


_remembered = lru_cache(maxsize=CACHED_KERNELS, typed=True)(_prepare)
