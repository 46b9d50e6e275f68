"""Writing one operation of torch's dispatcher as steps."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from tilecast.formats import Format
from tilecast.formats.catalog import E8M0, FP32, U8
from tilecast.formats.dtypes import format_of_dtype
from tilecast.program.recorded import operations
from tilecast.program.recorded.estimate import Values
from tilecast.program.recorded.operations import OPERATIONS, apply, as_type
from tilecast.program.recorded.record import words
from tilecast.program.recorded.recorder import Node, Recorder
from tilecast.program.recorded.torch_parts import DECOMPOSITIONS

Tensor = Any
Arguments = dict[str, Any]  # by their names in the operation's schema, with the defaults

_SPELLINGS = {
    **{"sub": "subtract", "mul": "multiply", "div": "divide", "pow": "power", "neg": "negative"},
    **{"abs": "absolute", "round": "rint"},
    **{"amax": "max", "amin": "min", "_softmax": "softmax", "_log_softmax": "log_softmax"},
    **{"clamp_min": "maximum", "clamp_max": "minimum", "sgn": "sign"},
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "_int_mm"), "matmul"),
}
_COMPARISONS = dict(zip(("lt", "le", "gt", "ge", "eq", "ne"), operations.COMPARISONS, strict=True))
_REDUCTIONS = ("sum", "prod", "mean", "max", "min", "var", "std", "softmax", "log_softmax")
_MOVES = words(
    "cat stack index index_select gather take embedding masked_select masked_scatter "
    "index_put index_copy scatter slice_scatter select_scatter diagonal_scatter flip roll "
    "repeat tril triu constant_pad_nd reflection_pad1d reflection_pad2d replication_pad1d "
    "replication_pad2d pixel_shuffle pixel_unshuffle"
)
# Their decompositions round what should be a whole number, which would put it in doubt.
WHOLE_QUOTIENTS = ("div", "floor_divide", "remainder", "fmod")
_ACCUMULATIONS = ("cumsum", "index_add", "scatter_add")
_INDEX_ARGUMENTS = ("index", "indices", "mask")
_UNSET = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
_FILLED = tuple(
    x for word in ("zeros", "ones", "full") for x in (word, f"{word}_like", f"new_{word}")
)
_ALIASES = ("_unsafe_view", "_reshape_alias", "unsafe_split", "unsafe_chunk", "set_", "resize_")


class Facts(NamedTuple):
    """What torch says of an operation. Asking it each time would be slow."""

    name: str  # without the underscore of an operation in place
    is_composite: bool
    is_view: bool
    is_random: bool
    defaults: Arguments
    written: list[str]  # the arguments that it writes
    outs: list[str]  # those of them that it does not read
    may_need_old_values: bool


@cache
def facts_of(func: Any) -> Facts:
    called, schema = func.overloadpacket.__name__, func._schema.arguments
    name = called if called.endswith("__") else called.removesuffix("_")
    written = [x.name for x in schema if x.alias_info and x.alias_info.is_write]
    has_rule = _SPELLINGS.get(name, name) in {*OPERATIONS, *_MOVES, "copy", "fill", "masked_fill"}
    return Facts(
        name,
        func.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd),
        func.is_view or called in _ALIASES or torch.Tag.inplace_view in func.tags,
        torch.Tag.nondeterministic_seeded in func.tags and name not in DECOMPOSITIONS,
        {x.name: x.default_value for x in schema},
        written,
        [x.name for x in schema if x.kwarg_only and x.name in written],
        "self" in written and not has_rule and not name.startswith("_foreach"),
    )


class TorchCall:
    """One operation that has just run, and the ways to find the nodes of its results."""

    def __init__(self, front: Any, func: Any, name: str, given: Arguments, results: Any) -> None:
        self.recorder: Recorder = front.recorder
        self.node = front.node
        self.func, self.name, self.given, self.results = func, name, given, results
        self.operands = list(given.values())
        self.dtype, self.shape = results[0].dtype, tuple(results[0].shape)
        self.format = format_for(self.dtype)

    def by_rule(self) -> list[Any] | None:
        if facts_of(self.func).is_random:
            return self.unknown()
        if self.name in ("topk", "sort", "argmax", "argmin") or (
            self.name in ("max", "min") and len(self.results) == 2
        ):
            return self._ranking()
        if self.name == "var_mean":
            nodes = [self._computation(name) for name in ("var", "mean")]
            return nodes if all(nodes) else None
        node = self._creation() or self._copy() or self._movement() or self._computation(self.name)
        return None if node is None else [node]

    def exactly(self) -> list[Node] | None:
        """An operation that gives integers or booleans is run again by torch in each replay."""
        if any(x.is_floating_point() for x in self.results):
            return None
        return [self._exact(at) for at in range(len(self.results))]

    def pointwise(self) -> list[Node] | None:
        """Any other function of single elements is run again by torch, in FP64."""
        if not _is_pointwise(self.name):
            return None
        nodes = [self.node(x) for x in tensors_in(self.operands)]
        return [
            apply(
                self.recorder,
                "pointwise",
                self.format,
                *nodes,
                function=self._rerun(0, at, is_wide=True),
            )
            if x.is_floating_point()
            else self._exact(at)
            for at, x in enumerate(self.results)
        ]

    def _exact(self, at: int) -> Node:
        result, nodes = self.results[at], [self.node(x) for x in tensors_in(self.operands)]
        settings = {"function": self._rerun(0, at), "is_elementwise": _is_pointwise(self.name)}
        return self.recorder.add(
            "exact", nodes, format_for(result.dtype), tuple(result.shape), **settings
        )

    def unknown(self) -> list[Any]:
        nodes = [self.node(x) for x in tensors_in(self.operands)]
        return [
            self.recorder.add(
                "unknown",
                nodes,
                format_for(x.dtype),
                tuple(x.shape),
                values=copy_of_values(x),
                is_set=True,
            )
            for x in self.results
        ]

    def _creation(self) -> Node | None:
        result = self.results[0]
        if self.name in _UNSET:
            result.zero_()
        if self.name in _UNSET or self.name in _FILLED or self.name == "zero":
            first = copy_of_values(result.as_strided((), ())) if result.numel() else np.zeros(())
            return self.recorder.given(first, self.format, self.shape, self.name not in _UNSET)
        if tensors_in(self.operands):
            return None
        node = self.recorder.given(copy_of_values(result), self.format, self.shape)
        return operations.made_by(self.name, node)

    def _copy(self) -> Node | None:
        if self.name in ("copy", "fill"):
            source = self.operands[1]
        elif self.name in ("_to_copy", "clone", "lift_fresh_copy", "convert_element_type"):
            source = self.operands[0]
        else:
            return None
        if not isinstance(source, torch.Tensor):
            return as_type(self.recorder, source, self.format)
        if self.dtype == torch.bool and source.dtype != torch.bool:
            return operations.compare(
                self.recorder, "not_equal", format_for(source.dtype), self.node(source), 0
            )
        node = self.node(source)
        if self.format == E8M0 and node.format != E8M0:
            # torch drops the sign, has no zero, and takes the next power of two from 1.5 up.
            size = operations.divide(node.to(FP32).then("absolute"), 0.75)
            return size.then("maximum", self.recorder.constant(E8M0.min, FP32)).to(
                E8M0, rounding="rtm"
            )
        return node.to(self.format, **_cast_options(self.dtype))  # type: ignore[no-any-return]

    def _movement(self) -> Node | None:
        name, given = self.name, self.given
        if name in ("where", "masked_fill", "index_fill"):
            if name == "index_fill":
                return None
            mask, a, b = (
                self.operands if name == "where" else (given[x] for x in ("mask", "value", "self"))
            )
            return operations.where(self.node(mask), self.node(a), self.node(b), self.format)
        is_sum = given.get("reduce") in ("add", "sum") and given.get("include_self", True)
        is_sum |= given.get("divisor_override") == 1  # pooling that does not divide
        adds = name in _ACCUMULATIONS or given.get("accumulate") or is_sum
        if not (adds or name in _MOVES) or given.get("alpha", 1) != 1:
            return None
        if "reduce" in given and (not adds or "value" in given):
            return None
        data = tensors_in([x for key, x in given.items() if key not in _INDEX_ARGUMENTS])
        indices = [self.node(x) for x in tensors_in([given.get(x) for x in _INDEX_ARGUMENTS])]
        nodes = [self.node(x).to(self.format) for x in data]
        settings = {
            "shape": self.shape,
            "data_count": len(data),
            "function": self._rerun(len(data)),
        }
        if adds:
            if not self.dtype.is_floating_point:
                return None
            return apply(self.recorder, "accumulate", self.format, *nodes, *indices, **settings)
        moved = nodes[0].then("move", *nodes[1:], *indices, **settings)
        return operations.filled(moved, given["value"]) if given.get("value") else moved

    def _computation(self, name: str) -> Node | None:
        name, given, recorder = _SPELLINGS.get(name, name), self.given, self.recorder
        if self.name in _COMPARISONS:
            a, b = self.operands
            fmt = format_for(torch.result_type(a, b))
            return operations.compare(recorder, _COMPARISONS[name], fmt, self.node(a), self.node(b))
        if self.dtype == torch.bool:
            return None

        def record(name: str, *operands: Any, **options: Any) -> Node:
            return apply(recorder, name, self.format, *map(self.node, operands), **options)

        if name in ("clamp", "relu"):
            limits: Any = (*self.operands, 0, None)
            result, low, high = limits[:3]
            result = result if low is None else record("maximum", result, low)
            return result if high is None else record("minimum", result, high)
        if name == "convolution" and self.dtype.is_floating_point:
            a, b, bias = (self.node(given[key]) for key in ("input", "weight", "bias"))
            self.given = given | {"bias": None}
            settings = {"shape": self.shape, "function": self._rerun(2)}
            if bias is None:
                return record("contract", a, b, **settings)
            bias = bias.reshape((*bias.shape, *(1 for _ in self.shape[2:])))
            return record("contract_add", a, b, bias, **settings)
        if name == "rsub" and given["alpha"] == 1:
            return record("subtract", given["other"], given["self"])
        if not (self.dtype.is_floating_point or name in operations.INTEGER_OPERATIONS):
            return None
        if name in ("addmm", "baddbmm") and given["alpha"] == given["beta"] == 1:
            return record("matmul_add", *self.operands[1:3], given["self"])
        if name not in OPERATIONS or given.get("rounding_mode") or given.get("decimals"):
            return None
        if name in _REDUCTIONS:
            axes = given.get("dim", given.get("dims"))
            axes = None if axes in ([], ()) else axes
            correction = 1 if given.get("correction") is None else given["correction"]
            more = {"correction": correction} if name in ("var", "std") else {}
            x = self.node(self.operands[0])
            return record(name, x.to(self.format) if given.get("dtype") else x, axes=axes, **more)
        if given.get("alpha", 1) != 1:
            factor = given["alpha"] if name == "add" else -given["alpha"]
            return record("multiply_add", given["other"], factor, given["self"])
        if name == "gelu":
            return record(name, given["self"], approximate=given["approximate"])
        keys = [key for key in given if key not in ("alpha", "rounding_mode", "decimals")]
        return record(name, *(given[key] for key in keys))

    def _ranking(self) -> list[Node]:
        given, name, scores = self.given, self.name, self.node(self.given["self"])
        if given["dim"] is None or not scores.shape:
            scores = scores.reshape((given["self"].numel(),))
        axis = (given["dim"] or 0) % len(scores.shape)
        count = given["k"] if name == "topk" else scores.shape[axis] if name == "sort" else 1
        shape = (*scores.shape[:axis], count, *scores.shape[axis + 1 :])
        indices = operations.rank(
            scores,
            axis,
            copy_of_values(self.results[-1]).reshape(shape),
            is_descending=given.get("largest") or given.get("descending") or name.endswith("max"),
            is_stable=bool(given.get("stable", name not in ("topk", "sort"))),
            is_sorted=given.get("sorted", True),
        )
        if name in ("max", "min"):
            return [apply(self.recorder, name, scores.format, scores, axes=axis), indices]
        return (
            [indices]
            if len(self.results) == 1
            else [operations.take_along(scores, indices, axis), indices]
        )

    def _rerun(
        self, data_count: int, at: int = 0, *, is_wide: bool = False
    ) -> Callable[..., Values]:
        """The operation as a function of NumPy arrays, which holds on to no tensor.

        If it has data, those come first and keep the dtype in which they arrive.
        """
        given = dict(self.given)
        if data_count:
            indices = {key: given.pop(key) for key in _INDEX_ARGUMENTS if key in given}
            given |= {
                key: x for key, x in (("value", 0), ("dtype", None)) if key in given
            } | indices
        leaves, structure = tree_flatten(given)
        dtypes = {i: x.dtype for i, x in enumerate(leaves) if isinstance(x, torch.Tensor)}
        if is_wide:
            dtypes |= {i: torch.float64 for i, x in dtypes.items() if x.is_floating_point}
        leaves = [None if i in dtypes else x for i, x in enumerate(leaves)]
        func, names = self.func, [x.name for x in self.func._schema.arguments if not x.kwarg_only]
        writes = func._schema.is_mutable
        if writes and len(given) < len(func._schema.arguments):  # it was given `out`
            func, writes = func.overloadpacket, False

        def rerun(*arrays: Values) -> Values:
            filled = list(leaves)
            for position, ((i, dtype), array) in enumerate(
                zip(dtypes.items(), arrays, strict=True)
            ):
                tensor = _tensor_of(array, is_copy=writes and position == 0)
                filled[i] = tensor if position < data_count else tensor.to(dtype)
            named = tree_unflatten(filled, structure)
            return tensors_in(func(*[named.pop(name) for name in names], **named))[at].numpy()

        return rerun


@cache
def _is_pointwise(name: str) -> bool:
    """The parts of a decomposition have no tags, so those of torch's own operation count."""
    packet = getattr(torch.ops.aten, name, None)
    overloads = [getattr(packet, x) for x in packet.overloads()] if packet else []
    return name in WHOLE_QUOTIENTS or any(torch.Tag.pointwise in x.tags for x in overloads)


@cache
def _cast_options(dtype: Any) -> dict[str, Any]:
    """Releases of torch differ in whether a cast to E4M3 saturates, so this one is asked."""
    if not dtype.is_floating_point or dtype.itemsize > 1:
        return {}
    return {"saturate": True} if torch.tensor(torch.inf).to(dtype).float().isfinite() else {}


@cache
def format_for(dtype: Any) -> Format:
    is_bytes = dtype == torch.bool or str(dtype).endswith("_x2")
    return U8 if is_bytes else format_of_dtype(dtype)


def tensors_in(tree: Any) -> list[Tensor]:
    found = []
    for x in tree if isinstance(tree, (list, tuple)) else (tree,):
        if isinstance(x, (list, tuple)):
            found += tensors_in(x)
        elif isinstance(x, torch.Tensor):
            found.append(x)
    return found


def copy_of_values(tensor: Tensor) -> Values:
    """A copy, in a dtype that NumPy has."""
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return (tensor.float() if is_narrow else tensor).detach().numpy().copy()


def _tensor_of(array: Values, is_copy: bool) -> Tensor:
    """torch takes neither read-only arrays nor negative strides."""
    array = np.asarray(array)
    if is_copy or min(array.strides, default=0) < 0:
        return torch.from_numpy(array.copy())
    interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
    holder = type("Memory", (), {"__array_interface__": interface, "owner": array})
    return torch.from_numpy(np.asarray(holder()))
