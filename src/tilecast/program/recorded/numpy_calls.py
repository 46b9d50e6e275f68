"""Writing one call of a NumPy function, or of one of tilecast's own, as steps."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from tilecast.array import Array, stored_codes
from tilecast.formats import Format, get_format
from tilecast.formats.catalog import FP64
from tilecast.ops.blocks import BlockArray
from tilecast.program.recorded import kinds, operations
from tilecast.program.recorded.estimate import Values, wide
from tilecast.program.recorded.kinds import as_array, format_of, is_array, is_bool
from tilecast.program.recorded.operations import apply, as_type
from tilecast.program.recorded.record import words
from tilecast.program.recorded.recorder import Node, Recorder
from tilecast.program.recorded.traced import each_leaf, leaves, parts, real

_SPELLINGS = {
    **{"amax": "max", "amin": "min", "fabs": "absolute", "around": "round", "fma": "multiply_add"},
    **{"add.reduce": "sum", "maximum.reduce": "max", "minimum.reduce": "min", "fix": "trunc"},
    "round_": "round",
}
_COPIES = words(
    "array asarray asanyarray ascontiguousarray astype copy positive convert from_numpy "
    "as_tensor tensor to_numpy to_torch to_ml_dtypes to_en_dtypes numpy"
)
_FILLED = words("zeros ones empty full zeros_like ones_like empty_like full_like")
_JOINS = words("concatenate stack hstack vstack dstack column_stack")
_ACCUMULATIONS = words("add.at cumsum trace")
_OF_ONE_ARRAY = words(
    "getitem reshape ravel flatten take take_along_axis repeat tile roll tril triu diag delete "
    "resize pad cumsum trace"
)
# The functions that move or add up elements, and which of their arguments hold those.
_MOVES = {
    **dict.fromkeys(_OF_ONE_ARRAY | _JOINS, (0,)),
    **dict.fromkeys(("append", "fill", "fill_diagonal", "copyto"), (0, 1)),
    **dict.fromkeys(("setitem", "insert", "put", "put_along_axis", "putmask", "add.at"), (0, 2)),
}
_COPYING_PADS = words("constant edge reflect symmetric wrap")
_CONTRACTIONS = words("einsum dot tensordot inner outer vdot convolve kron")
_REDUCTIONS = words("sum prod mean var std max min")
_ELEMENTWISE = words("nan_to_num round clip isclose isneginf isposinf")  # besides the ufuncs
_signature = cache(inspect.signature)


@dataclass(frozen=True)
class _Slot:
    """Stands for an operand among the arguments of a call that a replay makes again."""

    make: Callable[[tuple[Values, ...]], Any]


class NumpyCall:
    """One call that has just run, and the ways to find the nodes of its results."""

    def __init__(
        self, front: Any, name: str, function: Any, args: Any, kwargs: Any, results: list[Any]
    ) -> None:
        self.front, self.node = front, front.node
        self.recorder: Recorder = front.recorder
        self.function, self.args, self.results = function, args, results
        self.kwargs = {key: x for key, x in kwargs.items() if key not in ("out", "copy")}
        is_our_method = name.startswith(".") and isinstance(real(args[0]), Array | BlockArray)
        self.is_ours = is_our_method or name.startswith("tilecast.")
        self.is_device = name.startswith(("tilecast.ascend.", "tilecast.torch."))
        name = name.rpartition(".")[2] if self.is_ours else name.removeprefix(".")
        if name.endswith(".reduce") and len(args) == 1:
            self.kwargs.setdefault("axis", 0)
        self.name = _SPELLINGS.get(name, name)
        self.format, self.shape = format_of(results[0]), tuple(results[0].shape)

    def nodes(self) -> list[Node]:
        if len(self.results) == 1 and "where" not in self.kwargs and not self._states_every_bit():
            node = self._creation() or self._copy() or self._movement() or self._ranking()
            if node := node or self._computation():
                return [node]
        return [self._as_a_whole(at) for at in range(len(self.results))]

    def cast(self, x: Any, **options: Any) -> Node:
        """The node of `x` in the type of the result."""
        if is_bool(self.results[0]):
            return self._truth(x)
        node = self.node(x)
        if isinstance(node, Node):
            return node.to(self.format, **options)
        return as_type(self.recorder, node, self.format)

    def _truth(self, x: Any) -> Node:
        node = self.node(x)
        if not isinstance(node, Node):
            return as_type(self.recorder, bool(node), format_of(np.True_))
        if is_bool(real(x)):
            return node
        return operations.compare(self.recorder, "not_equal", node.format, node, 0)

    def _states_every_bit(self) -> bool:
        """Whether it is one of tilecast's operations, with options that no general rule knows."""
        if not self.is_ours:
            return False
        if (
            self.name in ("sum", "matmul", "max", "min")
            or self.name in _COPIES
            or self.name in _MOVES
        ):
            return self.kwargs.get("seed") is not None
        return bool(self.kwargs) or self.is_device or self.format.is_integer or self.name == "round"

    def _as_a_whole(self, at: int) -> Node:
        """A result that has no rule of its own. Most can be had by making the call again."""
        result = self.results[at]
        fmt, shape = format_of(result), tuple(result.shape)
        is_ufunc = isinstance(getattr(np, self.name, self.function), np.ufunc)
        is_elementwise = (is_ufunc or self.name in _ELEMENTWISE) and "where" not in self.kwargs
        is_pointwise = is_elementwise and not (self.is_ours or fmt.is_integer)
        function, nodes = self._rerun(at=at, is_wide=is_pointwise)
        is_defined = self.kwargs.get("seed") is None and "partition" not in self.name
        if is_pointwise:
            return apply(self.recorder, "pointwise", fmt, *nodes, function=function)
        if is_defined and self.is_ours and self.name != "matmul":
            operation, settings = "call", dict[str, Any](function=function)
        elif is_defined and fmt.is_integer:
            operation, settings = "exact", {"function": function, "is_elementwise": is_elementwise}
        else:
            operation, settings = "unknown", {"values": as_array(result).copy(), "is_set": True}
        return self.recorder.add(operation, nodes, fmt, shape, **settings)

    def _creation(self) -> Node | None:
        is_filled = self.name in _FILLED
        if not is_filled and any(
            self.front.is_followed(x) or isinstance(x, np.ndarray)
            for x in leaves((self.args, self.kwargs))
        ):
            return None
        if "full" in self.name:
            return self.cast(self.args[1] if len(self.args) > 1 else self.kwargs["fill_value"])
        values, is_set = as_array(self.results[0]), "empty" not in self.name
        if not is_set:
            stored_codes(values)[...] = 0
        if is_filled and values.size:
            values = values[(0,) * values.ndim]
        node = self.recorder.given(values.copy(), self.format, self.shape, is_set)
        return operations.made_by(self.name, node)

    def _copy(self) -> Node | None:
        if self.name not in _COPIES:
            return None
        options: dict[str, Any] = {}
        if self.is_ours and self.name in ("convert", "astype"):
            # With an option, a cast to an integer is tilecast's and not NumPy's.
            options = {"rounding": None} if self.format.is_integer else {}
            options |= {
                x: self.kwargs[x] for x in self.kwargs.keys() & {"rounding", "saturate", "profile"}
            }
        return self.cast(self.args[0], **options)

    def _movement(self) -> Node | None:
        name, args, adds = self.name, self.args, self.name in _ACCUMULATIONS
        if name == "where" and len(args) == 3:
            a, b = map(self.node, args[1:])
            return operations.where(self._truth(args[0]), a, b, self.format)
        if (
            name not in _MOVES
            or len(args) <= max(_MOVES[name])
            or (adds and self.format.is_integer)
        ):
            return None
        filling: Any = self.kwargs.get("constant_values", 0)
        if name == "pad":
            mode = self._named(np.pad).get("mode", "constant")
            if mode not in _COPYING_PADS or "reflect_type" in self.kwargs or np.ndim(filling):
                return None
        self.kwargs = {
            k: x for k, x in self.kwargs.items() if k not in ("constant_values", "dtype")
        }
        function, nodes = self._rerun(_MOVES[name], self.cast)
        count = len(args[0]) if name in _JOINS else len(_MOVES[name])
        settings: dict[str, Any] = {"shape": self.shape, "data_count": count, "function": function}
        if adds:
            return apply(self.recorder, "accumulate", self.format, *nodes, **settings)
        moved = nodes[0].then("move", *nodes[1:], **settings)
        return operations.filled(moved, self.node(filling)) if real(filling) else moved

    def _ranking(self) -> Node | None:
        name = self.name
        if name not in ("sort", "argsort", "argmax", "argmin"):
            return None
        given, scores = self._named(getattr(np, name)), self.node(self.args[0])
        axis = given.get("axis", -1 if "sort" in name else None)
        if axis is None:
            scores, axis = scores.reshape((math.prod(scores.shape),)), 0
        axis %= len(scores.shape)
        shape = (
            scores.shape if "sort" in name else (*scores.shape[:axis], 1, *scores.shape[axis + 1 :])
        )
        # A sort gives no indices, so illegal ones make the replay take the best.
        chosen = (
            np.broadcast_to(-1, shape)
            if name == "sort"
            else np.array(self.results[0]).reshape(shape)
        )
        is_stable = "sort" not in name or given.get("kind") in ("stable", "mergesort")
        is_stable |= bool(given.get("stable"))
        indices = operations.rank(
            scores, axis, chosen, is_descending=name == "argmax", is_stable=is_stable
        )
        return operations.take_along(scores, indices, axis) if name == "sort" else indices

    def _computation(self) -> Node | None:
        name, args = self.name, self.args
        if name in operations.COMPARISONS:
            common = _common_format(*real(args))
            return operations.compare(self.recorder, name, common, *map(self.node, args))
        if is_bool(self.results[0]):
            return None
        if name == "clip":
            return self._clip()
        if name == "round":
            return None if self._named(np.round).get("decimals") else self._apply("rint", args[0])
        if name == "dot" and all(np.ndim(x) in (1, 2) for x in real(args)):
            name = "matmul"
        if name in _CONTRACTIONS:
            return self._contraction()
        known = operations.INTEGER_OPERATIONS if self.format.is_integer else operations.OPERATIONS
        if name not in known or (name == "matmul" and len(args) > 2):
            return None
        if name == "norm":
            given = self._named(np.linalg.norm)
            order, axes = given.get("ord"), given.get("axis")
            is_euclidean = order is None or (order == 2 and isinstance(axes, int))
            return self._apply(name, args[0], axes=axes) if is_euclidean else None
        return self._reduction() if name in _REDUCTIONS else self._apply(name, *args)

    def _apply(self, name: str, *operands: Any, **options: Any) -> Node:
        nodes = [x if type(x) is Node else self.node(x) for x in operands]
        if self.kwargs.get("dtype") is not None:
            nodes = [as_type(self.recorder, x, self.format) for x in nodes]
        return apply(self.recorder, name, self.format, *nodes, **options)

    def _clip(self) -> Node:
        given = self.kwargs | dict(zip(("min", "max"), self.args[1:], strict=False))
        result = self.cast(self.args[0])
        for end, operation in (("min", "maximum"), ("max", "minimum")):
            if (limit := given.get(end, given.get(f"a_{end}"))) is not None:
                result = self._apply(operation, result, limit)
        return result

    def _contraction(self) -> Node | None:
        is_einsum = self.name == "einsum"
        factors = [
            at for at, x in enumerate(self.args) if is_array(real(x)) and (is_einsum or at < 2)
        ]
        if "dtype" in self.kwargs or (len(factors) < 2 and not is_einsum):
            return None
        if is_einsum:
            self.kwargs["optimize"] = True
        function, nodes = self._rerun(factors, self.node)
        return self._apply("contract", *nodes, shape=self.shape, function=function)

    def _reduction(self) -> Node | None:
        if self.is_ours and self.name == "sum":
            given, terms = self._named(self.function), self.node(self.args[0])
            axes = given.get("axis", _signature(self.function).parameters["axis"].default)
            usual = self.format if self.format.is_integer else terms.format
            accumulator = get_format(self.kwargs.get("accumulator") or usual)
            return operations.total(terms._replace(format=accumulator), axes).to(self.format)
        given = self._named(getattr(np, self.name))
        if not given.keys() <= {"a", "axis", "dtype", "keepdims", "ddof"}:
            return None
        more = {"correction": given["ddof"]} if "ddof" in given else {}
        return self._apply(self.name, self.args[0], axes=given.get("axis"), **more)

    def _named(self, function: Any) -> Any:
        return real(dict(_signature(function).bind(*self.args, **self.kwargs).arguments))

    def _rerun(
        self, data: Collection[int] = (), node_of: Any = None, *, at: int = 0, is_wide: bool = False
    ) -> tuple[Callable[..., Values], list[Node]]:
        """One result of the call as a function of its operands' values, and those operands.

        The arguments at the positions `data` come first, and keep the dtype in which they arrive.
        The others get back their own type, or FP64 if they are floats and `is_wide`.
        """
        nodes: list[Node] = []

        def slot(node: Node, restore: Callable[[Values], Any]) -> _Slot:
            position = len(nodes)
            nodes.append(node)
            return _Slot(lambda values: restore(values[position]))

        def operand(x: Any) -> Any:
            if isinstance(plain := real(x), BlockArray):
                slots = dict(zip(plain.parts, map(operand, parts(x)), strict=True))
                make = kinds.blocks_maker(plain)
                return _Slot(lambda values: make(_filled(slots, values)))
            if not (self.front.is_followed(x) or isinstance(plain, np.ndarray | Array)):
                return plain
            is_float = not format_of(plain).is_integer
            return slot(self.node(x), wide if is_wide and is_float else kinds.restorer(plain))

        args = list(self.args)
        for place in data:
            if self.name in _JOINS:
                args[place] = [slot(node_of(x), np.asarray) for x in args[place]]
            else:
                args[place] = slot(node_of(args[place]), np.asarray)
        template, function = each_leaf(operand, (args, self.kwargs)), self.function
        if data and getattr(function, "__qualname__", "").startswith(("Array.", "generic.")):
            function = getattr(np.ndarray, function.__name__)  # the data arrive as NumPy's arrays

        def rerun(*values: Values) -> Values:
            args, kwargs = _filled(template, values)
            return kinds.values_of([x for x in parts(function(*args, **kwargs)) if is_array(x)][at])

        return rerun, nodes


def _filled(template: Any, values: tuple[Values, ...]) -> Any:
    return each_leaf(lambda x: x.make(values) if isinstance(x, _Slot) else x, template)


def _common_format(*operands: Any) -> Format:
    """The type in which NumPy compares. FP64 stands for no cast, as between whole numbers."""
    if any(isinstance(x, Array) for x in operands):
        return FP64
    empty = [np.empty(0, np.asarray(x).dtype) if np.ndim(x) else x for x in operands]
    fmt = format_of(np.multiply(*empty))
    return FP64 if fmt.is_integer else fmt
