"""Leads from a wrong name to the right one, for attributes, keywords, commands and options."""

import importlib
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, cast

import numpy as np

from tilecast._support.arguments import alternatives
from tilecast.errors import ArgumentTypeError

Function = TypeVar("Function", bound=Callable[..., Any])

# Names that other tools use, and ours for the same thing. Those that exist in the place are shown.
_SYNONYMS = {
    "to cast float half bfloat16 type": "astype convert",
    "dtype type fmt data_type format": "format from to source",
    "src src_dtype src_type in_dtype input_dtype input_format from": "from source format",
    "dst dst_dtype dst_type out_dtype output_dtype out_format output_format to": "to format",
    "acc_dtype accumulate": "accumulator accumulation",
    "round round_mode rounding_mode mode rm trunc truncate floor ceil": "rounding",
    "clip clamp sat satfinite": "saturate",
    "ftz flush": "flush_subnormals ftz",
    "scale scales scale_factor": "multiplier scale",
    "zp offset": "zero_point offset",
    "dim dims": "axis ndim shape",
    "block group_size": "block_size",
    "tol tolerance threshold ulp ulps": "max_ulp rtol atol",
    "f": "from format",
    "t": "to",
    "expected ref reference": "golden",
    "o out": "output folder",
    "i input": "input path",
    "n size numel count": "size shape count",
    "chip soc arch": "device",
    "numpy to_numpy tolist values value data": "to_numpy tolist dequantize",
    "torch tensor cpu detach": "to_torch",
    "bits hex raw view": "codes from_codes reshape",
    "array tensor from_numpy from_torch as_tensor": "asarray",
    "fromfile read loadtxt": "load",
    "write savetxt": "save",
    "tofile tobytes": "save_blocks save",
    "compare diff cmp check allclose isclose assert_close assert_allclose": "verify assert_matches",
    "gen golden": "generate",
    "view print cat inspect info decode encode": "show dump",
    "list types dtypes finfo iinfo": "formats get_format",
    "adds tadd tadds": "add",
    "sub subs tsub tsubs": "subtract",
    "mul muls tmul tmuls": "multiply",
    "divs tdivs div": "tdiv divide",
    "axpy taxpy muladddst fusedmuladd": "multiply_add fma",
    "ln tlog": "log",
    "trecip": "reciprocal",
    "reduce_sum reducesum trowsum tcolsum": "row_sum col_sum sum",
    "ok success": "passed matches status",
    "dot mm gemm": "matmul",
    "permute": "transpose",
    "clone contiguous": "copy",
}
# What to write for things that have no name of their own here. A keyword ends in "=".
_RECIPES = {
    "abs absolute": "Write abs(array).",
    "neg negative": "Write -array.",
    "pow power square": "Write array * array, or array ** 2.",
    "mean": "Write array.sum(axis) / n, or np.mean(array) to compute in NumPy.",
    "itemsize element_size": "array.format.bits is the width of an element, in bits.",
    "transpose_a= transpose_b= trans_a= trans_b=": "Transpose the operand itself, as in b.T.",
    "dtype= format= --dtype --to": "Change the format in a step of its own, with convert.",
    "fake_quantize quantize_linears": "It is in tilecast.torch.",
    "cat": "np.concatenate keeps the format of Arrays.",
    "clamp relu": "np.clip and np.maximum keep the format of an Array.",
    "unsqueeze": "Write array[None], or np.expand_dims(array, axis).",
    "zeros ones full empty arange linspace rand randn random": (
        "Make the values with NumPy, and then call tilecast.convert(values, format)."
    ),
    "softmax sigmoid silu gelu tanh rms_norm rmsnorm layer_norm": (
        "Write it step by step as the kernel does, with tilecast.exp and the operators of Array; "
        "docs/start.md has recipes."
    ),
}
# Where the right name takes another value than the wrong one would.
_CAUTIONS = {
    "multiplier": (
        "It multiplies: for a scale as in torch or ONNX, give 1 / scale to quantize, and the scale "
        "itself to dequantize."
    ),
}
_MODULES = ("", ".golden", ".testing", ".ascend", ".pto", ".checkpoint")


def advice(guess: str, names: Iterable[str]) -> str:
    """Says which of `names` to use in place of `guess`.

    Each is spelled as it should be shown, such as "--to", "format=" or "tilecast.golden.verify".
    """
    names = list(names)
    return (
        _same_meaning(guess, names)
        or ("" if guess.isidentifier() else _look_up(_RECIPES, guess))
        or _similar_spelling(guess, names)
        or next(filter(None, (_same_meaning(part, names) for part in _word(guess).split("_"))), "")
        or f"Use {alternatives(names)}."
    )


def _word(name: str) -> str:
    return re.split(r"[ .]", name)[-1].strip("-=").replace("-", "_").lower()


def _look_up(table: Mapping[str, str], word: str) -> str:
    return " ".join(entry for words, entry in table.items() if word in words.split())


def _same_meaning(guess: str, names: list[str]) -> str:
    words = dict.fromkeys([_word(guess), *_look_up(_SYNONYMS, _word(guess)).split()])
    return _suggest([name for word in words for name in names if _word(name) == word])


def _similar_spelling(guess: str, names: list[str]) -> str:
    from difflib import get_close_matches

    word, by_word = _word(guess), {_word(name): name for name in names}
    close = get_close_matches(word, by_word, cutoff=0.7)
    if len(word) > 2:
        close += [x for x in by_word if len(x) > 2 and (word in x or x in word) and x not in close]
    return _suggest([by_word[x] for x in close])


def _suggest(names: list[str]) -> str:
    if not names:
        return ""
    caution = _look_up(_CAUTIONS, _word(names[0]))
    return f"Did you mean {alternatives(names[:4])}? {caution}".strip()


class UnknownAttributeError(AttributeError):
    """Takes a class or a module's name, and the guess. With `name=`, Python adds no guess to it.

    It looks for its advice only when it is shown, since `hasattr` and `import` raise it too.
    """

    def __str__(self) -> str:
        owner, guess = self.args
        names = _public_names(owner)
        places = _MODULES if isinstance(owner, type) else (*_MODULES, ".Array")
        elsewhere = [name for place in places for name in _public_names(f"tilecast{place}")]
        found = (
            _look_up(_RECIPES, guess)
            or _as_format(owner, guess)
            or _same_meaning(guess, names)
            or _same_meaning(guess, elsewhere)
            or _in_numpy(guess)
            or advice(guess, [name.rpartition(".")[2] for name in names])
        )
        return f"{getattr(owner, '__name__', owner)} has no attribute {guess!r}. {found}"


class Advising:
    """A base for classes that give advice about attributes that they do not have."""

    __slots__ = ()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            raise UnknownAttributeError(type(self), name, name=name)


def _public_names(owner: Any) -> list[str]:
    import pkgutil

    owner = pkgutil.resolve_name(owner) if isinstance(owner, str) else owner
    names = {*dir(owner), *getattr(owner, "__dataclass_fields__", ())}
    return [f"{owner.__name__}.{name}" for name in sorted(names) if not name.startswith("_")]


def _as_format(owner: str, guess: str) -> str:
    formats = importlib.import_module("tilecast.formats.names")
    if owner == "tilecast" and formats.find_format(guess):
        return f"Give a format by its name, as in tilecast.convert(x, {guess!r})."
    return ""


def _in_numpy(guess: str) -> str:
    if not callable(vars(np).get(guess)):
        return ""
    return (
        f"np.{guess} takes an Array. NumPy's functions that move or pick elements keep its format, "
        "and the others give plain NumPy arrays."
    )


def refuse_keywords(
    function: Callable[..., Any], unknown: Iterable[str], passed_on: Iterable[str] = ()
) -> NoReturn:
    """`passed_on` are the keywords that the function accepts without naming them."""
    guess, parameters = min(unknown), inspect.signature(function).parameters.values()
    named = [x.name for x in parameters if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)]
    names = [f"{name}=" for name in (*named, *passed_on) if name != "self"]
    found = advice(f"{guess}=", names)
    raise ArgumentTypeError(f"{function.__name__}() has no argument {guess!r}. {found}") from None


def refuse_positions(function: Callable[..., Any]) -> NoReturn:
    parameters = inspect.signature(function).parameters.values()
    leading = ", ".join(x.name for x in parameters if x.kind is x.POSITIONAL_OR_KEYWORD)
    keywords = alternatives([f"{x.name}=" for x in parameters if x.kind is x.KEYWORD_ONLY])
    raise ArgumentTypeError(
        f"too many arguments without a name; after {function.__name__}({leading}), write {keywords}"
    ) from None


def guided(function: Function) -> Function:
    """Wraps a function, so that a wrong keyword, or a missing one, leads to the right one.

    A function that takes about a microsecond cannot afford a wrapper. It takes `**unknown` and
    calls `refuse_keywords` itself.
    """

    @wraps(function)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        try:
            return function(*arguments, **keywords)
        except TypeError:
            unknown = keywords.keys() - inspect.signature(function).parameters.keys()
            if unknown and not function.__code__.co_flags & inspect.CO_VARKEYWORDS:
                refuse_keywords(function, unknown)
            if function.__kwdefaults__ and len(arguments) > function.__code__.co_argcount:
                refuse_positions(function)
            raise

    return cast(Function, wrapper)


def _needs_guiding(value: object) -> bool:
    """Whether this is a function with options, which does not call `refuse_keywords` itself."""
    if not inspect.isfunction(value) or "unknown" in value.__annotations__:
        return False
    return bool(value.__defaults__ or value.__kwdefaults__)


def publish(namespace: dict[str, Any], lazy: Mapping[str, str] | None = None) -> None:
    """Makes the module with these globals give advice about wrong names and wrong keywords.

    `lazy` has the names that are imported on first use, each with its module inside this package.
    For a subpackage, that is "".
    """
    module, lazy = namespace["__name__"], lazy or {}

    def keep(name: str, value: Any) -> Any:
        if _needs_guiding(value):
            value = guided(value)
            value.__module__ = module  # where pickle finds this very object
        namespace[name] = value
        return value

    def find(name: str) -> Any:
        if name not in lazy:
            raise UnknownAttributeError(module, name, name=name)
        if not lazy[name]:
            return importlib.import_module(f"{module}.{name}")
        return keep(name, getattr(importlib.import_module(f"{module}.{lazy[name]}"), name))

    for name in namespace.keys() & namespace["__all__"]:
        keep(name, namespace[name])
    # `help` loads all that is listed, and a subpackage outside `__all__` may need an extra.
    listed = sorted({*namespace["__all__"], *(name for name in lazy if lazy[name])})
    namespace.update(__getattr__=find, __dir__=listed.copy)
