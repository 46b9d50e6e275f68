"""Leads from a wrong name to the right one, for attributes, keywords, commands and options."""

import abc
import enum
import importlib
import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, cast

import numpy as np

from tilecast._support.arguments import alternatives
from tilecast.errors import ArgumentTypeError

Function = TypeVar("Function", bound=Callable[..., Any])

# Names that other tools use, and ours for the same thing. Those that exist in the place are shown.
_SYNONYMS = {
    "to cast encode type type_as": "astype convert",
    "float half bfloat16 float16 float32 fp16 fp32 bf16": "astype convert",
    "dtype type fmt format": "format from to source type",
    "src src_dtype src_type in_dtype input_dtype input_format from": "from source format",
    "dst out_dtype output_dtype out_format output_format to": "to format",
    "round mode rm trunc truncate floor ceil": "rounding",
    "clip clamp satfinite": "saturate",
    "scale": "multiplier scale",
    "zp offset": "zero_point offset",
    "deq_scale dequant_scale quant_scale": "multiplier scale",
    "scale deq_scale dequant_scale quant_scale quant_pre offset": "words",
    "dim": "axis ndim shape",
    "group": "block_size",
    "tol tolerance threshold": "max_ulp rtol atol",
    "skip ignore": "exclude",
    "expected ref reference": "golden",
    "f": "from format",
    "t": "to",
    "o out actual": "output folder",
    "i input": "input path",
    "n num limit size numel count rows cols": "size shape count",
    "chip soc arch": "device",
    "data qdata": "elements",
    "numpy to_numpy tolist value data": "to_numpy tolist dequantize",
    "torch tensor cpu detach": "to_torch",
    "bits hex raw view decode": "codes from_codes reshape",
    "array tensor from_numpy from_torch as_tensor": "asarray",
    "fromfile read loadtxt": "load",
    "write savetxt": "save",
    "tofile tobytes": "save_blocks save",
    "compare diff cmp check judge allclose isclose close": "verify assert_matches judge",
    "golden": "generate",
    "view print cat inspect info decode encode": "show dump",
    "list types dtypes finfo iinfo info": "formats get_format",
    "mantissa mantissa_bits man_bits mbits nmant": "fraction_bits precision",
    "exp_bits ebits nexp": "exponent_bits",
    "tiny min_normal": "smallest_normal",
    "smallest_subnormal min_subnormal": "smallest_positive",
    "ok success passed matches status": "passed matches status",
    "ln": "log",
    "div": "divide",
    "ftz": "flush_subnormals",
    "dot mm bmm gemm": "matmul",
    "permute": "transpose",
    "clone contiguous": "copy",
}
# What to write for things that have no name of their own here. A keyword ends in "=", and may stand
# inside the one function that it is meant for. A class with a dot stands for any of its attributes.
_RECIPES = {
    "abs absolute": "Write abs(array).",
    "neg negative": "Write -array.",
    "pow power square": "Write array * array, or array ** 2.",
    "mean": "Write array.astype('fp32').sum(axis) / n, or np.mean(array) to compute in NumPy.",
    "itemsize element_size": "array.format.bits is the width of an element, in bits.",
    "transpose_a= transpose_b= trans_a= trans_b=": "Transpose the operand itself, as in b.T.",
    "format= --format --to": "Change the format in a step of its own, with convert.",
    "source=": "An input has the format of its dtype. For bit patterns, use tilecast.from_codes.",
    "per_channel= per_token= per_tensor= symmetric= granularity= quantize(axis=) quantize(dim=)": (
        "tilecast.quantize takes a multiplier for each channel, in a shape that broadcasts, such "
        "as multiplier=127 / abs(x).max(axis=1, keepdims=True). tilecast.torch.fake_quantize finds "
        "the scales itself, with scaling='channel'."
    ),
    "Flags.": (
        "Test for a flag as in `tilecast.Flags.OF in array.flags`. The flags are NV (invalid), "
        "DZ (division by zero), OF (overflow), UF (underflow) and NX (inexact)."
    ),
    "Rounding.": (
        "The modes are RNE (nearest, ties to even), RNA (ties away), RHB (ties up), RTZ (toward "
        "zero), RTM (down), RTP (up) and RTO (to odd). Give others by name, as in "
        "rounding='stochastic'."
    ),
    "fake_quantize quantize_linears": "It is in tilecast.torch.",
    "cat": "np.concatenate keeps the format of Arrays.",
    "clamp relu": "np.clip and np.maximum keep the format of an Array.",
    "unsqueeze": "Write array[None], or np.expand_dims(array, axis).",
    "zeros ones full empty arange linspace rand randn random": (
        "Make the values with NumPy, and then call tilecast.convert(values, format)."
    ),
    "softmax sigmoid silu gelu tanh rms_norm rmsnorm layer_norm": (
        "Write it step by step as the kernel does, with tilecast.exp and the operators of Array; "
        "docs/start.md has recipes. Or give your own torch or NumPy function to "
        "tilecast.golden.expect, which judges a kernel by it."
    ),
}
# Where the right name takes another value than the wrong one would.
_CAUTIONS = {
    "multiplier": (
        "It multiplies: for a scale as in torch or ONNX, give 1 / scale to quantize, and the scale "
        "itself to dequantize."
    ),
    "words": "tilecast.ascend.trans_quant_param packs a scale and an offset into words.",
}
_FILLERS = ("", "a", "as", "at", "by", "in", "is", "no", "of", "on", "to")
_MODULES = [f"tilecast{x}" for x in ("", ".golden", ".testing", ".ascend", ".pto", ".checkpoint")]


def advice(guess: str, names: Iterable[str]) -> str:
    """Says which of `names` to use in place of `guess`, or else lists them all.

    Each is spelled as it should be shown, such as "--to", "format=" or "tilecast.golden.verify".
    If `names` is a mapping, its values are their documentation, which is searched too.
    """
    described = names if isinstance(names, Mapping) else dict.fromkeys(names, "")
    return _lead(guess, described) or f"Use {alternatives(list(described))}."


def _lead(guess: str, described: Mapping[str, str], elsewhere: Iterable[str] = ()) -> str:
    """Advice about `guess`, or "". `described` maps each right name to its documentation.

    `elsewhere` are names of other places, such as "tilecast.ascend.exp(ftz=)". They come last.
    """
    return (
        _suggest(_same_meaning(guess, described))
        or ("" if guess.isidentifier() else _recipe(guess))
        or _suggest(_similar(guess, described))
        or _suggest(_similar(guess, dict.fromkeys(elsewhere, "")))
    )


def _word(name: str) -> str:
    return re.split(r"[ .(]", name)[-1].strip("-=)").replace("-", "_").lower()


def _look_up(table: Mapping[str, str], word: str) -> str:
    return " ".join(entry for words, entry in table.items() if word in words.split())


def _meanings(word: str) -> list[str]:
    synonyms = _look_up(_SYNONYMS, word) or _look_up(_SYNONYMS, word.removesuffix("s"))
    return list(dict.fromkeys([word, f"{word}s", *synonyms.split()]))


def _recipe(guess: str) -> str:
    """The recipe for a keyword or an option, or for another that means the same."""
    form = "{}=" if guess.endswith("=") else "--{}"
    recipes = (_look_up(_RECIPES, form.format(word)) for word in _meanings(_word(guess)))
    return next(filter(None, recipes), "")


def _same_meaning(guess: str, names: Iterable[str]) -> list[str]:
    words = {name: _word(name) for name in names}
    return [name for word in _meanings(_word(guess)) for name in words if words[name] == word]


def _similar(guess: str, described: Mapping[str, str]) -> list[str]:
    """The names that are spelled like `guess`, and those that have most to do with its words.

    A word counts most in a name, less in a summary, and least in the rest of the documentation.
    It counts less the more names it fits.
    """
    from difflib import get_close_matches

    alike = {word for word in map(_word, described) if word[:1] == _word(guess)[:1]}
    close = get_close_matches(_word(guess), alike, cutoff=0.75)
    close += [x for x in map(_word, described) if len(x) > 3 and _word(guess).endswith(x)]
    spelled = [name for word in close for name in described if _word(name) == word]
    if spelled and "_" not in _word(guess):
        return list(dict.fromkeys(spelled))
    scores = dict.fromkeys(described, 0.0)
    for word in _word(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", guess)).split("_"):
        in_name, in_text = _patterns("type" if _is_format(word) else word)
        weights = {}
        for name, text in described.items():
            if in_name.search(_word(name)):
                weights[name] = 4
            elif found := in_text.search(text):
                weights[name] = 1 if "\n" in text[: found.start()] else 2
        for name, weight in weights.items():
            scores[name] += weight * math.log(1 + len(described) / len(weights))
    best = max(scores.values(), default=0)
    related = sorted((x for x in scores if scores[x] > 0.5 * best), key=lambda x: -scores[x])
    return list(dict.fromkeys([*spelled[:1], *related]))


def _patterns(word: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """What finds a word in a name, and in a text. A word of three letters or more may be a stem."""
    bare = word.removeprefix("t").removesuffix("s")  # PTO and Ascend C write TMULS and Muls for mul
    stems = [re.escape(x[:6]) for x in (word, bare) if len(x) > 2]
    wholes = [f"{re.escape(x)}(_|$)" for x in _meanings(word) + _meanings(bare)]
    in_text = "|".join(stems) or (rf"{re.escape(word)}\b" if word not in _FILLERS else "(?!)")
    return re.compile(f"(^|_)({'|'.join(stems + wholes)})"), re.compile(rf"(?i)\b({in_text})")


def _suggest(names: list[str]) -> str:
    if not names:
        return ""
    caution = _look_up(_CAUTIONS, _word(names[0]))
    return f"Did you mean {alternatives(names[:4])}? {caution}".strip()


def _usage(name: str, value: Any) -> str:
    """A line with the signature, if this is a function, and the first line of the docstring."""
    if inspect.isfunction(value):
        signature = inspect.signature(value)
        shown = [
            x.replace(annotation=x.empty)
            for x in signature.parameters.values()
            if x.name not in ("self", "misplaced", "unknown")
        ]
        name += str(inspect.Signature(shown))
    summary = _documentation(value).partition("\n")[0]
    return f"\n  {name}\n      {summary}".rstrip() if summary or "(" in name else ""


def _documentation(value: Any) -> str:
    has_its_own = inspect.isfunction(value) or isinstance(value, type | property)
    return inspect.cleandoc(value.__doc__ or "") if has_its_own else ""


def _members(*owners: Any) -> dict[str, Any]:
    """The public members of classes and of modules, which are given by name."""
    members = {}
    for each in owners:
        owner = importlib.import_module(each) if isinstance(each, str) else each
        for name in sorted({*dir(owner), *getattr(owner, "__dataclass_fields__", ())}):
            if not (name.startswith("_") or name.endswith("Error")):
                members[f"{owner.__name__}.{name}"] = getattr(owner, name, None)
    return members


class UnknownAttributeError(AttributeError):
    """Takes a class or a module's name, the guess, and the names of an instance's own attributes.

    With `name=`, Python adds no guess to it. It looks for its advice only when it is shown, since
    `hasattr` and `import` raise it too.
    """

    def __str__(self) -> str:
        owner, guess = self.args[:2]
        return f"{getattr(owner, '__name__', owner)} has no attribute {guess!r}. {self._advice()}"

    def _advice(self) -> str:
        owner, guess, *stored = self.args
        is_class = isinstance(owner, type)
        is_result = is_class and not owner.__name__.endswith("Array")  # no function applies to it
        if recipe := _look_up(_RECIPES, f"{owner.__name__}." if is_result else guess):
            return recipe
        if owner == "tilecast" and _is_format(guess):
            return f"Give a format by its name, as in tilecast.convert(x, {guess!r})."
        own = _members(owner)
        own |= {f"{owner.__name__}.{name}": None for name in stored if not name.startswith("_")}
        methods = {} if is_class else _members(importlib.import_module("tilecast").Array)
        everything = own if is_result else own | _members(*_MODULES) | methods
        described = {name: _documentation(value) for name, value in everything.items()}
        found = _same_meaning(guess, own) or _same_meaning(guess, everything)
        if not (found or is_result) and callable(vars(np).get(guess)):
            return (
                f"np.{guess} takes an Array. NumPy's functions that move or pick elements keep its "
                "format, and the others give plain NumPy arrays."
            )
        if not found and owner != "tilecast":
            found = _similar(guess, {name: described[name] for name in own})
        if not (found or is_class):
            found = _similar(guess, described)
        lines = [_suggest(found), *(_usage(x, everything[x]) for x in found[:4])]
        if not found or (owner != "tilecast" and not _same_meaning(guess, own)):
            lines.append(f"\nIt has {', '.join(name.rpartition('.')[2] for name in own)}.")
            lines.append(_usage(owner.__name__, owner) if is_class else "")
        return "".join(lines)


def _is_format(name: object) -> bool:
    formats = importlib.import_module("tilecast.formats.names")
    return isinstance(name, str) and formats.find_format(name) is not None


class Advising:
    """A base for classes that give advice about attributes that they do not have."""

    __slots__ = ()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            stored = vars(self) if type(self).__dictoffset__ else ()  # not with __slots__
            raise UnknownAttributeError(type(self), name, *stored, name=name)


class AdvisingEnum(enum.EnumMeta):
    """A metaclass for enums that give advice about members that they do not have."""

    if not TYPE_CHECKING:

        def __getattr__(cls, name: str) -> Any:
            try:
                return super().__getattr__(name)  # before Python 3.12, this may find a member
            except AttributeError:
                raise UnknownAttributeError(cls, name, name=name) from None


class _Absent(str):
    """A descriptor that gives advice about the attribute of this name."""

    __slots__ = ()

    def __get__(self, _instance: object, owner: type) -> NoReturn:
        raise UnknownAttributeError(owner, str(self), name=str(self))


def advise_on(owner: Any, guesses: str) -> None:
    """Makes a class advise on these names alone, which slows no other attribute."""
    for name in guesses.split():
        setattr(owner, name, _Absent(name))
    owner.__dir__ = lambda self: [x for x in object.__dir__(self) if not _is_absent(self, x)]


def _is_absent(owner: object, name: str) -> bool:
    is_field = name in getattr(owner, "__dataclass_fields__", ())
    return not is_field and isinstance(inspect.getattr_static(owner, name, None), _Absent)


class _ListingPresentNames(type):
    """A metaclass that keeps the names that only give advice out of `dir`."""

    def __dir__(cls) -> list[str]:
        return [name for name in super().__dir__() if hasattr(cls, name)]


class HidingAdvice(_ListingPresentNames, abc.ABCMeta):
    """The metaclass of an abstract class that is given to `advise_on`."""


class AdvisingOnLikelyNames(_ListingPresentNames):
    """A metaclass in place of `Advising`, whose `__getattr__` slows every use of an instance.

    It advises on the names that NumPy or the tables here know. Python itself advises on a typo.
    """

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> type:
        if not bases:
            known = " ".join([*_SYNONYMS, *_SYNONYMS.values(), *_RECIPES]).split()
            likely = [*known, *(f"to_{x}" for x in known), *dir(np.ndarray), *vars(np)]
            absent = {x: _Absent(x) for x in likely if not x.startswith("_")}
            namespace = absent | namespace | {"__dir__": lambda self: dir(type(self))}
        return super().__new__(cls, name, bases, namespace)


def _title(function: Callable[..., Any]) -> str:
    return function.__qualname__.removesuffix(".__init__").rpartition(".")[2]


def _passages_about(keyword: str, function: Callable[..., Any]) -> str:
    """The keyword's entry under "Args:", or else the sentences of the docstring that name it."""
    text = _documentation(function)
    entries = re.findall(rf"(?m)^    [\w, ]*\b{keyword}\b[\w, ]*: (.*(?:\n {{8}}.*)*)", text)
    passages = entries or [x for x in re.split(r"\.\s", text) if f"`{keyword}`" in x]
    return " ".join(passages).replace("\n", " ")


def refuse_call(
    function: Callable[..., Any],
    misplaced: Sequence[object],
    unknown: Iterable[str],
    passed_on: Iterable[str] = (),
    filled: int | None = None,
) -> NoReturn:
    """Raises for surplus arguments or unknown keywords, and shows how the function is called.

    `passed_on` are the keywords that it accepts without naming them. `filled` is the number of
    arguments that were given by position. By default, those are the required ones.
    """
    name, parameters = _title(function), inspect.signature(function).parameters.values()
    leading = [x for x in parameters if x.kind is x.POSITIONAL_OR_KEYWORD]
    filled = sum(x.default is x.empty for x in leading) if filled is None else filled
    named_only = [x for x in parameters if x.kind is x.KEYWORD_ONLY]
    free = [*(x.name for x in (*leading[filled:], *named_only)), *passed_on]
    described = {f"{keyword}=": _passages_about(keyword, function) for keyword in free}
    if guess := min(unknown, default=""):
        namesakes = [
            f"{path}({keyword}=)"
            for path, other in _members(*_MODULES).items()
            if _word(path) == name and inspect.isfunction(other)
            for keyword in inspect.signature(other).parameters.keys() - {x.name for x in parameters}
        ]
        recipe = _look_up(_RECIPES, f"{name}({guess}=)")
        lead = recipe or _lead(f"{guess}=", described, namesakes)
        problem = f"has no argument {guess!r}. {lead}"
    else:
        problem = f"got too many arguments without a name, from {misplaced[0]!r:.40} on. "
        if _is_format(misplaced[0]):
            problem += _lead("format=", described)
    raise ArgumentTypeError(f"{name}() {problem}".rstrip() + _usage(name, function)) from None


def guided(function: Function) -> Function:
    """Wraps a function, so that a call that does not fit its signature leads to one that does.

    A function that takes about a microsecond cannot afford a wrapper. It takes `*misplaced` and
    `**unknown`, and calls `refuse_call` itself.
    """

    @wraps(function)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        try:
            return function(*arguments, **keywords)
        except TypeError as error:
            code = function.__code__
            if error.__traceback__ and error.__traceback__.tb_next:  # it arose inside the function
                required = code.co_argcount - len(function.__defaults__ or ())
                if type(error) is ArgumentTypeError and len(arguments) > required:
                    # An option that was given by position may have been meant for another.
                    error.args = (f"{error}{_usage(_title(function), function)}",)
                raise
            unknown = keywords.keys() - inspect.signature(function).parameters.keys()
            if code.co_flags & inspect.CO_VARKEYWORDS:
                unknown = set()
            misplaced = () if code.co_flags & inspect.CO_VARARGS else arguments[code.co_argcount :]
            if not (misplaced or unknown):  # Python's own words name the missing argument
                raise ArgumentTypeError(f"{error}{_usage(_title(function), function)}") from None
            refuse_call(function, misplaced, unknown, filled=len(arguments))

    return cast(Function, wrapper)


def _needs_guiding(value: object) -> bool:
    """Whether this is a function with options, which does not call `refuse_call` itself."""
    if not inspect.isfunction(value) or "unknown" in value.__annotations__:
        return False
    takes_any_keyword = value.__code__.co_flags & inspect.CO_VARKEYWORDS
    return bool(value.__defaults__ or value.__kwdefaults__ or takes_any_keyword)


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
