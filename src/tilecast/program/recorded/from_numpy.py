"""Recording what a golden does with NumPy's arrays and with tilecast's own."""

from __future__ import annotations

import inspect
import math
import operator
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any

import numpy as np

from tilecast.array import Array, stored_codes
from tilecast.formats import Format, get_format
from tilecast.formats.catalog import FP64, U8
from tilecast.formats.dtypes import format_of_dtype, is_tensor
from tilecast.ops.blocks import BlockArray
from tilecast.ops.convert import convert
from tilecast.ops.creation import asarray
from tilecast.program.recorded import operations
from tilecast.program.recorded.estimate import Values, wide
from tilecast.program.recorded.operations import (
    COMPARISONS,
    INTEGER_OPERATIONS,
    OPERATIONS,
    apply,
    as_type,
)
from tilecast.program.recorded.record import words
from tilecast.program.recorded.recorder import Node, Place, Recorder
from tilecast.program.recorded.rules.moves import Window
from tilecast.program.recorded.traced import Traced, each_leaf, leaves, real

_SPELLINGS = {
    **{"amax": "max", "amin": "min", "fabs": "absolute", "around": "round", "fma": "multiply_add"},
    **{"add.reduce": "sum", "maximum.reduce": "max", "minimum.reduce": "min", "fix": "trunc"},
}
_READ_NO_VALUES = (
    "shape",
    "ndim",
    "size",
    "result_type",
    "can_cast",
    "iscomplexobj",
    "array2string",
)
_GIVE_NUMBERS = ("bool", "int", "float", "index", "item", "tolist", "contains", "array_equal")
_COPIES = words(
    "array asarray asanyarray ascontiguousarray astype copy positive convert from_numpy "
    "as_tensor tensor to_numpy to_torch to_ml_dtypes to_en_dtypes numpy"
)
_FILLED = frozenset(
    f"{x}{like}" for x in ("zeros", "ones", "empty", "full") for like in ("", "_like")
)
_JOINS = frozenset(["concatenate", "stack", "hstack", "vstack", "dstack", "column_stack"])
# The functions that move elements, and which of their arguments hold those.
_MOVES = {
    **dict.fromkeys(
        words(
            "getitem reshape ravel flatten take take_along_axis repeat tile roll tril triu diag "
            "delete resize pad"
        ),
        (0,),
    ),
    **dict.fromkeys(_JOINS, (0,)),
    **dict.fromkeys(("append", "fill", "fill_diagonal", "copyto"), (0, 1)),
    **dict.fromkeys(("setitem", "insert", "put", "put_along_axis", "putmask", "add.at"), (0, 2)),
    "cumsum": (0,),
    "trace": (0,),
}
_ACCUMULATIONS = ("add.at", "cumsum", "trace")
_CONTRACTIONS = ("einsum", "dot", "tensordot", "inner", "outer", "vdot", "convolve", "kron")
_WRITERS = words(
    "setitem copyto put put_along_axis putmask place fill_diagonal .fill .put .sort "
    ".partition .resize .byteswap .setfield"
)
_ELEMENTWISE = ("nan_to_num", "round", "clip", "isclose", "isneginf", "isposinf")
_ARRAYS = np.ndarray | np.generic | Array


class NumpyFront:
    """Says where arrays lie, and records each call that a traced array reports."""

    def __init__(self, recorder: Recorder, torch_front: Any) -> None:
        self.recorder, self._torch = recorder, torch_front
        self._owners: dict[int, tuple[weakref.ref[Any], object]] = {}
        self._copies: dict[int, Values] = {}
        self._plain: dict[int, tuple[Array, Node]] = {}

    def place(self, x: Any) -> Place:
        if is_tensor(x):
            return self._torch.place(x)  # type: ignore[no-any-return]
        x = x._memory if type(x) is Traced else x
        array, fmt = stored_codes(x) if isinstance(x, Array) else x, _format(x)
        owner = _owner(array)
        if id(owner) not in self._owners or self._owners[id(owner)][0]() is not owner:
            self._owners[id(owner)] = weakref.ref(owner), object()
        width = array.itemsize
        offset = (_address(array) - _address(owner)) // width if array.size else 0
        window = Window.of(array.shape, tuple(step // width for step in array.strides), offset)

        def memory() -> Any:
            flat = owner.ravel("K").view(array.dtype)
            return flat if array.dtype == bool else Array(flat.view(fmt.code_dtype), fmt)

        return Place(self._owners[id(owner)][1], fmt, owner.nbytes // width, window, memory)

    def copy_of_input(self, x: Any, others: list[Any]) -> Traced:
        """An array for the golden to work on. NumPy arrays that share memory still do."""
        if isinstance(x := real(x), BlockArray):
            return Traced(_with_parts(x, lambda part: real(self.copy_of_input(part, []))), self)
        if isinstance(x, Array):
            copy: Any = Array(x.codes.copy(), x.format)
        elif any(
            isinstance(y, np.ndarray) and y is not x and np.may_share_memory(x, y) for y in others
        ):
            owner = _owner(x)
            memory = self._copies.setdefault(id(owner), owner.copy("K")).ravel("K")
            copy = np.ndarray(x.shape, x.dtype, memory, _address(x) - _address(owner), x.strides)
        else:
            copy = np.array(x, x.dtype if x.dtype.isnative else x.dtype.newbyteorder())
        self.recorder.adopt(self.place(copy))
        return Traced(copy, self)

    def is_followed(self, x: Any) -> bool:
        return is_tensor(x) or (type(x) is Traced and x._front is self)

    def node(self, x: Any) -> Any:
        """The node of an array or of a list. A number gives a Python number."""
        if isinstance(real(x), BlockArray):
            return self.node(self._call(".dequantize", BlockArray.dequantize, (x,), {}))
        if self.is_followed(x):
            return self.recorder.read(self.place(x))
        if isinstance(x, list | tuple) and any(map(self.is_followed, leaves(x))):
            return self.node(self.call("stack", np.stack, (x,), {}))
        x = real(x)
        if isinstance(x, np.generic | int | float):
            return x.item() if isinstance(x, np.generic) else x
        # A plain array may be changed unseen, so it is compared with its copy at each use.
        values = as_array(x)
        known = self._plain.get(id(x))
        if not (
            known
            and known[0].format == values.format
            and np.array_equal(known[0].codes, values.codes)
        ):
            copy = values.copy()
            self._plain[id(x)] = known = copy, self.recorder.given(copy, copy.format, copy.shape)
        return known[1]

    def call(self, name: str, function: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
        self.recorder.enter(name.removeprefix("."))
        with self._torch.paused() if self._torch else nullcontext():
            if name in ("getitem", "setitem"):
                args = (args[0], each_leaf(self._as_index, args[1]), *args[2:])
            if (out := kwargs.get("out")) is None:
                return self._call(name, function, args, kwargs)
            (out,) = leaves(out)
            result = self._call(name, function, args, {**kwargs, "out": None})
            self._call("setitem", operator.setitem, (out, ..., result), {})
            return out

    def _as_index(self, x: Any) -> Any:
        """NumPy gives a view for a whole number, so Python must read one that is traced."""
        if isinstance(x, slice):
            return slice(*map(self._as_index, (x.start, x.stop, x.step)))
        if type(x) is Traced and not x.shape and _format(x._value).is_integer and x.dtype != bool:
            return self._call("index", operator.index, (x,), {})
        return x

    def _call(self, name: str, function: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
        result = function(*real(args), **real(kwargs))
        if name in _READ_NO_VALUES:
            return result
        operands = [x for x in leaves((args, kwargs)) if self.is_followed(x)]
        if name in _WRITERS or name.endswith(".at"):
            if self.is_followed(args[0]):
                self._write(name, function, args, kwargs)
                return result
        elif name != "a plain NumPy array" and _arrays(result):
            return self._traced(result, name, function, args, kwargs)
        for x in _parts(operands, self):
            values = as_array(real(x)).to_numpy().copy()
            self.recorder.escape(
                self.node(x), values if name.lstrip(".") in _GIVE_NUMBERS else None
            )
        return result

    def _traced(self, result: Any, name: str, function: Any, args: Any, kwargs: Any) -> Any:
        plain = [x for x in leaves((args, kwargs)) if type(x) is np.ndarray]
        if isinstance(result, np.ndarray) and any(_owner(result) is _owner(x) for x in plain):
            return result
        traced = each_leaf(
            lambda x: Traced(x, self) if isinstance(x, _ARRAYS | BlockArray) else x, result
        )
        results = [x for x in _parts(leaves(traced), self) if self.is_followed(x)]
        places = [self.place(x) for x in results]
        if all(map(self.recorder.knows, places)):  # they are views
            return traced
        if name == "getitem" and isinstance(result, np.generic) and _is_basic(args[1]):
            nodes = [self.recorder.read(self.place(_view(args[0], args[1])))]
        else:
            nodes = _Call(self, name, function, args, kwargs, real(results)).nodes()
        for place, node in zip(places, nodes, strict=True):
            self.recorder.write(place, node.to(place.format))
        return traced

    def _write(self, name: str, function: Any, args: Any, kwargs: Any) -> None:
        target = args[0]
        if name == "setitem" and _is_basic(args[1]):
            place = self.place(_view(target, args[1]))
            self.recorder.write(place, self.cast(args[2], real(target)))
            return

        def on_a_copy(first: Any, *others: Any, **options: Any) -> Any:
            first = first.copy()
            function(first, *others, **options)
            return first

        (node,) = _Call(self, name, on_a_copy, args, kwargs, [real(target)]).nodes()
        self.recorder.write(self.place(target), node)

    def cast(self, x: Any, like: Any, **options: Any) -> Node:
        """The node of `x` in the type of the array `like`."""
        node = self.node(x)
        if not isinstance(node, Node):
            return as_type(self.recorder, bool(node) if _is_bool(like) else node, _format(like))
        if _is_bool(like) and not _is_bool(real(x)):
            return operations.compare(self.recorder, "not_equal", node.format, node, 0)
        return node.to(_format(like), **options)  # type: ignore[no-any-return]


class _Call:
    """One call that has just run, and the ways to find the nodes of its results."""

    def __init__(
        self,
        front: NumpyFront,
        name: str,
        function: Any,
        args: Any,
        kwargs: Any,
        results: list[Any],
    ) -> None:
        self.front, self.recorder, self.node = front, front.recorder, front.node
        self.function, self.args, self.results = function, args, results
        self.kwargs = {key: x for key, x in kwargs.items() if key != "out"}
        self.is_ours = name.startswith("tilecast.") or (
            name.startswith(".") and isinstance(real(args[0]), Array | BlockArray)
        )
        self.is_device = name.startswith(("tilecast.ascend.", "tilecast.torch."))
        name = name.rpartition(".")[2] if self.is_ours else name.removeprefix(".")
        if name.endswith(".reduce"):
            self.kwargs.setdefault("axis", 0)
        self.name = _SPELLINGS.get(name, name)
        self.format, self.shape = _format(results[0]), tuple(results[0].shape)

    def nodes(self) -> list[Node]:
        is_stated = self.is_ours and self._states_every_bit()
        if not is_stated and len(self.results) == 1 and "where" not in self.kwargs:
            for way in (
                self._creation,
                self._copy,
                self._movement,
                self._ranking,
                self._computation,
            ):
                if (node := way()) is not None:
                    return [node]
        return [self._as_a_whole(at) for at in range(len(self.results))]

    def _as_a_whole(self, at: int) -> Node:
        """A result for which there is no rule of its own."""
        result = self.results[at]
        fmt, shape = _format(result), tuple(result.shape)
        is_elementwise = "where" not in self.kwargs and (
            self.name in _ELEMENTWISE or isinstance(getattr(np, self.name, self.function), np.ufunc)
        )
        is_pointwise = is_elementwise and not (self.is_ours or fmt.is_integer)
        rerun, operands = self._rerun((), is_wide=is_pointwise)
        settings: dict[str, Any] = {"function": lambda *values: rerun(*values)[at]}
        is_repeatable = self.kwargs.get("seed") is None and "partition" not in self.name
        if is_pointwise:
            return apply(self.recorder, "pointwise", fmt, *operands, **settings)
        if is_repeatable and self.is_ours and "matmul" not in self.name:
            return self.recorder.add("call", operands, fmt, shape, **settings)
        if is_repeatable and fmt.is_integer:
            settings["is_elementwise"] = is_elementwise
            return self.recorder.add("exact", operands, fmt, shape, **settings)
        values = as_array(result).copy()
        return self.recorder.add("unknown", operands, fmt, shape, values=values, is_set=True)

    def _states_every_bit(self) -> bool:
        """Whether one of tilecast's operations has options that the general rules do not know."""
        if self.name in ("sum", "matmul", "max", "min", "convert", "astype"):
            return self.kwargs.get("seed") is not None
        is_plain = not (self.kwargs or self.is_device or self.format.is_integer)
        return self.name == "round" or not (is_plain or self.name in _COPIES or self.name in _MOVES)

    def _creation(self) -> Node | None:
        fill = [*self.args[1:2], self.kwargs.get("fill_value")] if "full" in self.name else []
        if traced := [x for x in fill if self.front.is_followed(x)]:
            return self.front.cast(traced[0], self.results[0])
        if self.name not in _FILLED and any(
            map(self.front.is_followed, leaves((self.args, self.kwargs)))
        ):
            return None
        values, is_set = as_array(self.results[0]), "empty" not in self.name
        if not is_set:
            stored_codes(values)[...] = 0
        if self.name in _FILLED and values.size and not any(map(np.ndim, fill)):
            values = values[(0,) * values.ndim]
        return self.recorder.given(values.copy(), self.format, self.shape, is_set)

    def _copy(self) -> Node | None:
        if self.name not in _COPIES:
            return None
        options = {}
        if self.is_ours and self.name in ("convert", "astype"):
            options = {
                x: self.kwargs[x] for x in ("rounding", "saturate", "profile") if x in self.kwargs
            }
            options |= {"rounding": options.get("rounding")} if self.format.is_integer else {}
        return self.front.cast(self.args[0], self.results[0], **options)

    def _movement(self) -> Node | None:
        name, args, like = self.name, self.args, self.results[0]
        if name == "where" and len(args) == 3:
            mask = self.front.cast(args[0], np.True_)
            return operations.where(mask, self.node(args[1]), self.node(args[2]), self.format)
        if name not in _MOVES or len(args) <= max(_MOVES[name]):
            return None
        filling = self.kwargs.pop("constant_values", 0)
        mode = (
            self.kwargs.get("mode", args[2] if len(args) > 2 else "constant")
            if name == "pad"
            else "edge"
        )
        is_copying = mode in ("constant", "edge", "reflect", "symmetric", "wrap")
        adds = name in _ACCUMULATIONS
        if not is_copying or "reflect_type" in self.kwargs or not np.isscalar(filling):
            return None
        if adds and self.format.is_integer:
            return None
        self.kwargs.pop("dtype", None)
        rerun, nodes = self._rerun(_MOVES[name], lambda x: self.front.cast(x, like))
        count = len(args[0]) if name in _JOINS else len(_MOVES[name])
        settings = {"shape": self.shape, "data_count": count, "function": lambda *x: rerun(*x)[0]}
        if adds:
            return apply(self.recorder, "accumulate", self.format, *nodes, **settings)
        moved = nodes[0].then("move", *nodes[1:], **settings)
        return operations.filled(moved, filling) if filling else moved

    def _ranking(self) -> Node | None:
        name = self.name
        if name not in ("sort", "argsort", "argmax", "argmin"):
            return None
        given, scores = self._named(getattr(np, name)), self.node(self.args[0])
        axis = given.get("axis", -1 if "sort" in name else None)
        if axis is None:
            scores, axis = scores.reshape((math.prod(scores.shape),)), 0
        axis %= len(scores.shape)
        if name == "sort":
            chosen = np.broadcast_to(-1, scores.shape)  # no index is legal, so the best are taken
        else:
            count = scores.shape[axis] if name == "argsort" else 1
            chosen = np.array(self.results[0]).reshape(
                *scores.shape[:axis], count, *scores.shape[axis + 1 :]
            )
        is_stable = (
            "sort" not in name
            or given.get("kind") in ("stable", "mergesort")
            or bool(given.get("stable"))
        )
        indices = operations.rank(
            scores, axis, chosen, is_descending=name == "argmax", is_stable=is_stable
        )
        return operations.take_along(scores, indices, axis) if name == "sort" else indices

    def _computation(self) -> Node | None:
        name, args, fmt, recorder = self.name, self.args, self.format, self.recorder
        if name in COMPARISONS:
            common = _common_format(*real(args))
            return operations.compare(recorder, name, common, *map(self.node, args))
        if _is_bool(self.results[0]):
            return None

        def record(name: str, *operands: Any, **options: Any) -> Node:
            nodes = [x if type(x) is Node else self.node(x) for x in operands]
            if self.kwargs.get("dtype") is not None:
                nodes = [as_type(recorder, x, fmt) for x in nodes]
            return apply(recorder, name, fmt, *nodes, **options)

        if name == "clip":
            given, result = (
                {**self.kwargs, **dict(zip(("x", "min", "max"), args, strict=False))},
                args[0],
            )
            for end, operation in (("min", "maximum"), ("max", "minimum")):
                if (limit := given.get(end, given.get(f"a_{end}"))) is not None:
                    result = record(operation, result, limit)
            return result if type(result) is Node else self.node(result)  # type: ignore[no-any-return]
        if name == "round":
            return None if self._named(np.round).get("decimals") else record("rint", args[0])
        if name == "dot" and all(0 < np.ndim(real(x)) <= 2 for x in args):
            name = "matmul"
        if name in _CONTRACTIONS:
            places = [
                at
                for at, x in enumerate(args[: None if name == "einsum" else 2])
                if _arrays(real(x))
            ]
            self.kwargs = {**self.kwargs, "optimize": True} if name == "einsum" else self.kwargs
            self.kwargs.pop("dtype", None)
            rerun, nodes = self._rerun(places, self.node)
            return record("contract", *nodes, shape=self.shape, function=lambda *x: rerun(*x)[0])
        if name == "norm":
            given = self._named(np.linalg.norm)
            is_euclidean = given.get("ord") is None or (
                given["ord"] == 2 and isinstance(given.get("axis"), int)
            )
            return record(name, args[0], axes=given.get("axis")) if is_euclidean else None
        if name not in (INTEGER_OPERATIONS if fmt.is_integer else OPERATIONS):
            return None
        if name not in ("sum", "prod", "mean", "var", "std", "max", "min"):
            return record(name, *args) if name != "matmul" or len(args) == 2 else None
        if self.is_ours and name == "sum":
            axes = self.kwargs.get(
                "axis",
                args[1]
                if len(args) > 1
                else -1
                if inspect.signature(self.function).parameters["axis"].default
                else None,
            )
            terms = self.node(args[0])
            accumulator = get_format(
                self.kwargs.get("accumulator") or (fmt if fmt.is_integer else terms.format)
            )
            return operations.total(terms._replace(format=accumulator), axes).to(fmt)  # type: ignore[no-any-return]
        given = self._named(getattr(np, name))
        if not given.keys() <= {"a", "axis", "dtype", "keepdims", "ddof"}:
            return None
        more = {"correction": given["ddof"]} if "ddof" in given else {}
        return record(name, args[0], axes=given.get("axis"), **more)

    def _named(self, function: Any) -> dict[str, Any]:
        return real(dict(_signature(function).bind(*self.args, **self.kwargs).arguments))  # type: ignore[no-any-return]

    def _rerun(
        self, data: Any, node_of: Any = None, *, is_wide: bool = False
    ) -> tuple[Callable[..., list[Values]], list[Node]]:
        """The call as a function of its operands' values, and the nodes of those operands.

        The arguments at the positions `data` come first, and keep the dtype in which they arrive.
        """
        nodes: list[Node] = []

        def slot(node: Node, restore: Callable[[Values], Any]) -> _Slot:
            position = len(nodes)
            nodes.append(node)
            return _Slot(lambda values: restore(values[position]))

        def operand(x: Any) -> Any:
            if isinstance(blocks := real(x), BlockArray):
                parts = dict(zip(blocks.parts, map(operand, _parts([x], self.front)), strict=True))
                layout = {
                    "format": blocks.format,
                    "axis": blocks.axis,
                    "block_size": blocks.block_size,
                }
                return _Slot(lambda values: BlockArray(**_filled(parts, values), **layout))
            if self.front.is_followed(x) or isinstance(real(x), np.ndarray | Array):
                return slot(
                    self.node(x),
                    wide if is_wide and not _format(real(x)).is_integer else _restorer(real(x)),
                )
            return x

        args = list(self.args)
        for at in data:
            if self.name in _JOINS:
                args[at] = [slot(node_of(x), np.asarray) for x in args[at]]
            else:
                args[at] = slot(node_of(args[at]), np.asarray)
        template = each_leaf(operand, (args, self.kwargs))
        function = self.function
        if (
            data
            and isinstance(real(self.args[0]), Array | np.generic)
            and hasattr(function, "__qualname__")
            and function.__qualname__.startswith(("Array.", "generic."))
        ):
            function = getattr(np.ndarray, function.__name__)

        def rerun(*values: Values) -> list[Values]:
            args, kwargs = _filled(template, values)
            return [
                x.to_numpy() if isinstance(x, Array) else _numbers(x)
                for x in _arrays(function(*args, **kwargs))
            ]

        return rerun, nodes


class _Slot:
    """Stands for an operand among the arguments of a call that a replay makes again."""

    def __init__(self, make: Callable[[Any], Any]) -> None:
        self.make = make


def _filled(template: Any, values: Any) -> Any:
    return each_leaf(lambda x: x.make(values) if isinstance(x, _Slot) else x, template)


def _restorer(x: Any) -> Callable[[Values], Any]:
    """Gives the function that turns the values of a replay into an array of this kind."""
    fmt, dtype, is_torch = _format(x), getattr(x, "dtype", None), is_tensor(x)

    def restore(values: Values) -> Any:
        values = np.rint(values) if fmt.is_integer and values.dtype.kind == "f" else values
        if dtype is not None and not is_torch:
            return np.asarray(values).astype(dtype, copy=False)
        array = convert(as_array(values), fmt)
        return array.to_torch() if is_torch else array

    return restore


def as_array(x: Any) -> Array:
    """Booleans count as U8."""
    if _is_bool(x := x if isinstance(x, Array) or is_tensor(x) else np.asarray(x)):
        x = np.asarray(x).view(np.uint8)
    return asarray(x)


def _numbers(x: Any) -> Values:
    is_native = not is_tensor(x) and x.dtype.kind in "biuf" and x.dtype.isbuiltin == 1
    return np.asarray(x) if is_native else as_array(x).to_numpy()


def _is_bool(x: Any) -> bool:
    return str(getattr(x, "dtype", "")) in ("bool", "torch.bool")


def _format(x: Any) -> Format:
    return x.format if isinstance(x, Array) else U8 if _is_bool(x) else format_of_dtype(x.dtype)


def _common_format(*operands: Any) -> Format:
    """The type in which NumPy compares. FP64 stands for no cast, as between whole numbers."""
    if any(isinstance(x, Array) for x in operands):
        return FP64
    empty = [np.empty(0, np.asarray(x).dtype) if np.ndim(x) else x for x in operands]
    fmt = _format(np.multiply(*empty))
    return FP64 if fmt.is_integer else fmt


def _arrays(tree: Any) -> list[Any]:
    """The arrays in a result, with a BlockArray's parts in its place."""
    parts = (x.parts.values() if isinstance(x, BlockArray) else [x] for x in leaves(tree))
    return [x for some in parts for x in some if isinstance(x, _ARRAYS) or is_tensor(x)]


def _parts(items: list[Any], front: NumpyFront) -> list[Any]:
    found = []
    for x in items:
        if not isinstance(real(x), BlockArray):
            found.append(x)
        else:
            found += [
                Traced(part, front) if front.is_followed(x) else part for part in _arrays(real(x))
            ]
    return found


def _with_parts(blocks: BlockArray, change: Callable[[Array], Array]) -> BlockArray:
    parts = {name: change(part) for name, part in blocks.parts.items()}
    return BlockArray(**parts, format=blocks.format, axis=blocks.axis, block_size=blocks.block_size)


def _is_basic(index: Any) -> bool:
    parts = index if type(index) is tuple else (index,)
    return all(
        x is None
        or x is ...
        or (isinstance(x, int | np.integer | slice) and not isinstance(x, bool))
        for x in parts
    )


def _view(x: Traced, index: Any) -> Any:
    """The ellipsis makes even one element a view."""
    parts = index if type(index) is tuple else (index,)
    return x._memory[parts if any(part is ... for part in parts) else (*parts, ...)]


def _owner(array: Values) -> Values:
    owner, base = array, array.base
    while base is not None and not is_tensor(base):
        owner, base = base if isinstance(base, np.ndarray) else owner, getattr(base, "base", None)
    return owner


def _address(array: Values) -> int:
    return int(array.__array_interface__["data"][0])


@cache
def _signature(function: Any) -> inspect.Signature:
    return inspect.signature(function)
