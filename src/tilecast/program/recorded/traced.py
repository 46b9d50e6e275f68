"""What a golden gets in place of a NumPy array or an `Array`, and of the functions that make one.

A subclass of NumPy's array would not do, since NumPy reads such an array without telling it.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import operator
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import CodeType, FunctionType
from typing import Any, Protocol

import numpy as np

from tilecast.formats.dtypes import is_tensor
from tilecast.ops.blocks import BlockArray
from tilecast.program.recorded.record import words
from tilecast.program.recorded.recorder import is_library

TO_PLAIN = "a conversion to a plain NumPy array"  # as in np.float32(x), or plain[...] = x
_OPERATORS = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"},
    **{"matmul": "matmul", "floordiv": "floor_divide", "mod": "remainder"},
    **{"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"},
    **{"lshift": "left_shift", "rshift": "right_shift"},
}
_OTHER_METHODS = {
    **{"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"},
    **{"eq": "equal", "ne": "not_equal", "neg": "negative", "pos": "positive"},
    **{"abs": "absolute", "invert": "invert"},
    **{name: name for name in ("getitem", "setitem", "index", "contains")},
}
_DESCRIPTIONS = words(
    "shape dtype ndim size itemsize nbytes strides flags format axis block_size device"
)
# NumPy does not let an argument take these over.
_NUMPY_MAKERS = (
    "array asarray asanyarray ascontiguousarray zeros ones empty full arange linspace eye identity "
    "tri"
)
_FUNCTIONS = {
    "tilecast": "asarray from_codes convert add subtract multiply divide fma maximum minimum round "
    "exp log reciprocal rsqrt sqrt sum matmul quantize dequantize block_quantize",
    "tilecast.torch": "fake_quantize",
    "torch": "from_numpy as_tensor tensor",
    "tilecast.ascend": "cast quant quantize dynamic_quant dynamic_block_quant dynamic_mx_quant "
    "anti_quant tcvt tquant tdequant add subtract multiply multiply_add div maximum minimum exp "
    "log reciprocal rsqrt sqrt",
}


class Front(Protocol):
    def call(self, name: str, function: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
        """Runs the function on the real arrays, records it, and gives traced results."""


_FRONT: ContextVar[Front | None] = ContextVar("front", default=None)
_ONE_AT_A_TIME = threading.RLock()


def each_leaf(change: Callable[[Any], Any], tree: Any) -> Any:
    """The same lists, tuples and dicts, with `change` applied to everything else in them."""
    if isinstance(tree, dict):
        return {key: each_leaf(change, x) for key, x in tree.items()}
    if not isinstance(tree, list | tuple):
        return change(tree)
    return getattr(tree, "_make", type(tree))([each_leaf(change, x) for x in tree])


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    each_leaf(found.append, tree)
    return found


def real(tree: Any) -> Any:
    return each_leaf(lambda x: x._value if type(x) is Traced else x, tree)


def parts(tree: Any) -> list[Any]:
    """The leaves, with the parts of a BlockArray in its place."""
    found = []
    for x in leaves(tree):
        if not isinstance(real(x), BlockArray):
            found.append(x)
        else:
            found += [
                Traced(y, x._front) if type(x) is Traced else y for y in real(x).parts.values()
            ]
    return found


def report(name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Makes a call by way of the front end that is recording, if one is."""
    if (front := _FRONT.get()) is None:  # the golden has kept this array, as in a cache
        return function(*real(args), **real(kwargs))
    token = _FRONT.set(None)
    try:
        return front.call(name, function, args, kwargs)
    finally:
        _FRONT.reset(token)


class Traced:
    """A NumPy array or scalar, an Array or a BlockArray, whose every use is reported."""

    __slots__ = ("_front", "_memory", "_value")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, value: Any, front: Front) -> None:
        self._value, self._front = value, front
        self._memory = np.array(value) if isinstance(value, np.generic) else value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """This makes `isinstance(x, np.ndarray)` true."""
        return np.ndarray if isinstance(self._value, np.ndarray) else Traced

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _DESCRIPTIONS:
            return getattr(self._value, name)
        if callable(method := getattr(type(self._value), name, None)):
            return functools.partial(report, f".{name}", method, self)
        return report(f".{name}", operator.attrgetter(name), self)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "__call__":
            return report(ufunc.__name__, ufunc, *args, **kwargs)
        return report(f"{ufunc.__name__}.{method}", getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function: Any, _types: Any, args: Any, kwargs: Any) -> Any:
        return report(function.__name__, function, *args, **kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return report(TO_PLAIN, np.array if copy else np.asarray, self, dtype)

    def __len__(self) -> int:
        return len(self._value)

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self)))  # type: ignore[index]

    def __repr__(self) -> str:
        return repr(self._value)

    def __format__(self, spec: str) -> str:
        return format(self._value, spec)

    def __deepcopy__(self, _memo: Any = None) -> Any:
        return self.copy()

    __copy__ = __deepcopy__


def _define_operators() -> None:
    def method(name: str, function: Any) -> Any:
        return lambda *operands: report(name, function, *operands)

    def reflected(name: str, function: Any) -> Any:
        return lambda self, other: report(name, function, other, self)

    def in_place(name: str, function: Any) -> Any:
        def run(self: Any, other: Any) -> Any:
            result = report(name, function, self, other)
            if not (self.shape or isinstance(self._value, np.ndarray)):
                return result
            self[...] = result
            return self

        return run

    for short, name in _OPERATORS.items():
        for prefix, make in (("", method), ("r", reflected), ("i", in_place)):
            setattr(Traced, f"__{prefix}{short}__", make(name, getattr(operator, f"__{short}__")))
    for short, name in _OTHER_METHODS.items():
        setattr(Traced, f"__{short}__", method(name, getattr(operator, short)))
    for kind in (bool, int, float, round):
        setattr(Traced, f"__{kind.__name__}__", method(kind.__name__, kind))


_define_operators()


@contextmanager
def standing_in(front: Front, golden: Any, *, traces_new_arrays: bool) -> Iterator[None]:
    """Reports to `front` while the golden runs, also the calls of functions such as `np.zeros`.

    Those are replaced for that time, in their modules and among the golden's globals. They do
    nothing new for a library or for another thread. A call that is missed here takes its operands
    out of the record, which is noticed.
    """
    golden = inspect.unwrap(getattr(golden, "func", golden))
    own = getattr(golden, "__globals__", {})
    names = {
        module: listed
        for module, listed in _FUNCTIONS.items()
        if module in sys.modules or _mentions(golden, module)
    }
    names |= {"numpy": _NUMPY_MAKERS} if traces_new_arrays else {}
    with _ONE_AT_A_TIME:
        places, stand_ins = [], {}
        for module, listed in names.items():
            library = importlib.import_module(module)
            for name in listed.split():
                function = getattr(library, name)
                stand_ins[id(function)] = _stand_in(module, name, function)
                places.append((vars(library), name, function))
        places += [(own, name, x) for name, x in own.items() if id(x) in stand_ins]
        token = _FRONT.set(front)
        try:
            for namespace, name, function in places:
                namespace[name] = stand_ins[id(function)]
            yield
        finally:
            _FRONT.reset(token)
            for namespace, name, function in places:
                namespace[name] = function


def _mentions(golden: Any, module: str) -> bool:
    """Whether the golden's file may use a part of tilecast that is not imported yet."""
    word = {"tilecast.torch": "fake_quantize", "tilecast.ascend": "ascend"}.get(module)
    if word is None:
        return False
    functions = [golden, *getattr(golden, "__globals__", {}).values()]
    code = [x.__code__ for x in functions if type(x) is FunctionType]
    for block in code:  # the list grows by the functions that these define
        code += [x for x in block.co_consts if isinstance(x, CodeType)]
    return any(word in block.co_names for block in code)


@functools.lru_cache(maxsize=128)
def _stand_in(module: str, name: str, function: Any) -> Any:
    is_ours = module.startswith("tilecast")

    @functools.wraps(function)
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1)
        if _FRONT.get() is None or is_library(caller):
            return function(*args, **kwargs)
        operands = leaves((args, kwargs))
        if module == "torch":  # a plain array may have been computed outside the record
            is_traced = any(type(x) in (Traced, np.ndarray) for x in operands)
        else:
            is_traced = any(type(x) is Traced or (is_ours and is_tensor(x)) for x in operands)
        # Compiled code has no frame of its own, so the caller must name the function.
        is_users = name in caller.f_code.co_names and "-packages" not in caller.f_code.co_filename
        if is_traced or (module == "numpy" and is_users and not _is_importing(caller)):
            return report(f"{module}.{name}" if is_ours else name, function, *args, **kwargs)
        return function(*args, **kwargs)

    return stand_in


def _is_importing(frame: Any) -> bool:
    """Whether the golden is importing a module, whose tables must stay plain arrays."""
    while frame and not frame.f_globals.get("__name__", "").startswith("tilecast."):
        if frame.f_code.co_name == "_find_and_load":
            return True
        frame = frame.f_back
    return False
