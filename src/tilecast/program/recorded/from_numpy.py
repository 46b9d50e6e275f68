"""Recording what a golden does with NumPy's arrays and with tilecast's own."""

from __future__ import annotations

import operator
import weakref
from contextlib import nullcontext
from typing import Any

import numpy as np

from tilecast.array import Array, stored_codes
from tilecast.formats.dtypes import is_tensor
from tilecast.ops.blocks import BlockArray
from tilecast.program.recorded.estimate import Values
from tilecast.program.recorded.kinds import (
    as_array,
    blocks_maker,
    format_of,
    has_fractions,
    is_array,
    is_bool,
)
from tilecast.program.recorded.numpy_calls import NumpyCall
from tilecast.program.recorded.operations import OPERATIONS
from tilecast.program.recorded.record import words
from tilecast.program.recorded.recorder import Node, Place, Recorder
from tilecast.program.recorded.rules.moves import Window
from tilecast.program.recorded.traced import TO_PLAIN, Traced, each_leaf, leaves, parts, real

_READ_NO_VALUES = words("shape ndim size result_type can_cast iscomplexobj array2string")
_GIVE_NUMBERS = words("bool int float index .item .tolist contains array_equal")
_WRITERS = words(
    "setitem copyto put put_along_axis putmask place fill_diagonal .fill .put .sort .partition "
    ".resize .byteswap .setfield"
)
# If one of these gives memory that is known, it has written there.
_NEVER_VIEWS = OPERATIONS | words("clip round nan_to_num dot cumsum")


class NumpyFront:
    """Says where arrays lie, and records each call that a traced array reports."""

    def __init__(self, recorder: Recorder, torch_front: Any) -> None:
        self.recorder, self._torch = recorder, torch_front
        self._owners: dict[int, tuple[weakref.ref[Any], object]] = {}
        self._copies: dict[int, Values] = {}
        self._plain: dict[int, tuple[Array, Node]] = {}
        self._outsiders: list[tuple[weakref.ref[Any], Node]] = []

    def place(self, x: Any) -> Place:
        if is_tensor(x):
            return self._torch.place(x)  # type: ignore[no-any-return]
        x = x._memory if type(x) is Traced else x
        array, fmt = stored_codes(x) if isinstance(x, Array) else x, format_of(x)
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
            copies = {name: real(self.copy_of_input(part, [])) for name, part in x.parts.items()}
            return Traced(blocks_maker(x)(copies), self)
        neighbours = (y for y in others if isinstance(y, np.ndarray) and y is not x)
        if isinstance(x, Array):
            copy: Any = Array(x.codes.copy(), x.format)
        elif any(np.may_share_memory(x, y) for y in neighbours):
            owner = _owner(x)
            if id(owner) not in self._copies:
                self._copies[id(owner)] = owner.ravel("K").copy()
            offset = _address(x) - _address(owner)
            copy = np.ndarray(x.shape, x.dtype, self._copies[id(owner)], offset, x.strides)
        else:
            copy = np.array(x, x.dtype if x.dtype.isnative else x.dtype.newbyteorder())
        self.recorder.adopt(self.place(copy))
        return Traced(copy, self)

    def is_followed(self, x: Any) -> bool:
        return is_tensor(x) or (type(x) is Traced and x._front is self)

    def node(self, x: Any) -> Any:
        """The node of an array or of a list. A number gives a Python number."""
        if isinstance(x, list | tuple) and any(map(self.is_followed, leaves(x))):
            x = self._call("stack", np.stack, (x,), {})
        elif isinstance(real(x), BlockArray):
            x = self._call(".dequantize", BlockArray.dequantize, (x,), {})
        if self.is_followed(x):
            return self.recorder.read(self.place(x))
        x = real(x)
        if isinstance(x, np.generic | int | float):
            return x.item() if isinstance(x, np.generic) else x
        # A plain array may be changed unseen, so it is compared with its copy at each use.
        values, known = as_array(x), self._plain.get(id(x))
        if (
            known
            and known[0].format == values.format
            and np.array_equal(known[0].codes, values.codes)
        ):
            return known[1]
        copy = values.copy()
        self._plain[id(x)] = copy, self.recorder.given(copy, copy.format, copy.shape)
        if isinstance(x, np.ndarray | Array) and has_fractions(copy):
            owner = _owner(stored_codes(values))
            self._outsiders.append((weakref.ref(owner), self._plain[id(x)][1]))
        return self._plain[id(x)][1]

    def finish(self) -> None:
        """A plain array that has not outlived the golden was computed by it, unseen."""
        for owner, node in self._outsiders:
            if owner() is None:
                self.recorder.distrust(node)

    def call(self, name: str, function: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
        """A name with a leading dot is that of a method."""
        self.recorder.enter(name.removeprefix("."))
        with self._torch.paused() if self._torch else nullcontext():
            if name in ("getitem", "setitem"):
                args = (args[0], each_leaf(self._as_index, args[1]), *args[2:])
            if kwargs.get("out") is None:
                return self._call(name, function, args, kwargs)
            (out,), kwargs = leaves(kwargs["out"]), {**kwargs, "out": None}
            mask = kwargs.pop("where", True) if isinstance(function, np.ufunc) else True
            with np.errstate(all=None if mask is True else "ignore"):
                result = self._call(name, function, args, kwargs)
            if mask is not True:
                result = self._call("where", np.where, (mask, result, out), {})
            self._call("setitem", operator.setitem, (out, ..., result), {})
            return out

    def _as_index(self, x: Any) -> Any:
        """NumPy gives a view for a whole number, so Python must read one that is traced."""
        if isinstance(x, slice):
            return slice(*map(self._as_index, (x.start, x.stop, x.step)))
        if type(x) is Traced and not (x.shape or is_bool(x)) and format_of(real(x)).is_integer:
            return self._call("index", operator.index, (x,), {})
        return x

    def _call(self, name: str, function: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
        result = function(*real(args), **real(kwargs))
        if name in _READ_NO_VALUES:
            return result
        if name in _WRITERS or name.endswith(".at"):
            if self.is_followed(args[0]):
                self._write(name, function, args, kwargs)
                return result
        elif name != TO_PLAIN and any(map(is_array, leaves(result))):
            return self._traced(result, name, function, args, kwargs)
        for x in filter(self.is_followed, parts((args, kwargs))):
            values = as_array(real(x)).to_numpy().copy() if name in _GIVE_NUMBERS else None
            self.recorder.escape(self.node(x), values)
        return result

    def _traced(self, result: Any, name: str, function: Any, args: Any, kwargs: Any) -> Any:
        operands = leaves((args, kwargs))
        plain = [real(x) for x in operands if isinstance(x, np.ndarray) and not self.is_followed(x)]
        if isinstance(result, np.ndarray) and any(_owner(result) is _owner(x) for x in plain):
            return result  # the golden may still write it under its other name
        traced = each_leaf(
            lambda x: Traced(x, self) if is_array(x) and not is_tensor(x) else x, result
        )
        results = list(filter(self.is_followed, parts(traced)))
        places = [self.place(x) for x in results]
        if all(map(self.recorder.knows, places)) and name.lstrip(".") not in _NEVER_VIEWS:
            return traced
        if name == "getitem" and isinstance(result, np.generic) and _is_basic(args[1]):
            nodes = [self.recorder.read(self.place(_view(args[0], args[1])))]
        else:
            nodes = NumpyCall(self, name, function, args, kwargs, real(results)).nodes()
        for place, node in zip(places, nodes, strict=True):
            self.recorder.write(place, node.to(place.format))
        return traced

    def _write(self, name: str, function: Any, args: Any, kwargs: Any) -> None:
        def on_a_copy(first: Any, *others: Any, **options: Any) -> Any:
            first = first.copy()
            function(first, *others, **options)
            return first

        call = NumpyCall(self, name, on_a_copy, args, kwargs, [real(args[0])])
        if name == "setitem" and _is_basic(args[1]):
            self.recorder.write(self.place(_view(args[0], args[1])), call.cast(args[2]))
        else:
            self.recorder.write(self.place(args[0]), call.nodes()[0])


def _is_basic(index: Any) -> bool:
    """Whether indexing with it gives a view."""
    listed = index if type(index) is tuple else (index,)
    kinds = int | np.integer | slice | type(...) | None
    return all(isinstance(x, kinds) and not isinstance(x, bool) for x in listed)


def _view(x: Traced, index: Any) -> Any:
    """The ellipsis makes even one element a view."""
    listed = index if type(index) is tuple else (index,)
    return x._memory[listed if any(part is ... for part in listed) else (*listed, ...)]


def _owner(array: Values) -> Values:
    """The array that holds the whole block of memory."""
    owner, base = array, array.base
    while base is not None and not is_tensor(base):
        owner, base = base if isinstance(base, np.ndarray) else owner, getattr(base, "base", None)
    return owner


def _address(array: Values) -> int:
    return int(array.__array_interface__["data"][0])
