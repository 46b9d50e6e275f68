"""`tilecast verify --reference`: loads the user's golden and its inputs, and judges the dumps."""

import ast
import inspect
import os
import re
import runpy
import shlex
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import fields, replace
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import click

import tilecast
from tilecast._support.atomic import FATAL_SIGNALS, refuse_overwriting
from tilecast.cli.declaring import Bundle, option, switch
from tilecast.cli.options.files import overlay
from tilecast.cli.output import print_json
from tilecast.errors import ArgumentError, FileError, naming
from tilecast.golden.judging.plot import picture_kind
from tilecast.golden.operand import Operand, get_any_format
from tilecast.io import npy, safetensors
from tilecast.io.content import choose_tensor
from tilecast.io.input_file import InputFile
from tilecast.io.names import read_name
from tilecast.io.options import ReadOptions

_FILE_OPTIONS = ["format", *(field.name for field in fields(ReadOptions))]
_LIBRARIES = {"tilecast", "torch", "numpy", *sys.stdlib_module_names}
_WORDS = {"True": True, "False": False, "None": None}
_ARRAYS = {"torch": "torch tensors", "numpy": "NumPy arrays"}


class Reference(NamedTuple):
    reference: str | None
    inputs: Sequence[str]
    outputs: Sequence[str]
    arrays: str | None
    quirks: Sequence[str]
    no_causes: bool


REFERENCE = Bundle(
    "reference",
    [
        option(
            "--reference",
            "FILE.py:NAME",
            "Judge OUTPUT by this torch or NumPy function, with no GOLDEN and no tolerance. The "
            "file is run as Python.",
        ),
        option(
            "--input",
            "[NAME=]FILE",
            "An argument of the function: a file, a number, True, False or None. May be repeated. "
            "Options of one file follow it, as in x.bin,format=fp16,shape=8x128.",
            name="inputs",
            multiple=True,
        ),
        option(
            "--output",
            "[NAME=]FILE",
            "The dump of a further output, written as --input is. May be repeated.",
            name="outputs",
            multiple=True,
        ),
        option(
            "--arrays",
            "LIBRARY",
            "What the function takes: torch or numpy. The default is torch if its file imports it.",
            type=click.Choice(list(_ARRAYS)),
        ),
        option(
            "--quirk",
            "TEXT",
            "Accept a known habit of the device, as a cause names it. May be repeated.",
            name="quirks",
            multiple=True,
        ),
        switch("--no-causes", "After a failure, do not search for its causes."),
    ],
    Reference,
)


def verify_by_reference(
    output: str,
    reference: Reference,
    format: str | None,
    reading: ReadOptions,
    plot: str | None,
    json: bool,
) -> int:
    """`format` and `reading` describe the dumps. Returns the exit status."""
    path, colon, name = str(reference.reference).rpartition(":")
    if not colon or not name.isidentifier():
        raise ArgumentError(
            "--reference takes a file and a function in it, as in golden.py:softmax"
        )
    dumps = _by_name_or_position([output, *reference.outputs], "output")
    dumps = {key: _operand(text, format, reading) for key, text in dumps.items()}
    texts = _by_name_or_position(reference.inputs, "input")
    inputs = {key: _value_or_file(text) for key, text in texts.items()}
    if plot is not None:
        picture_kind(plot)
        files = [x.source for x in (*dumps.values(), *inputs.values()) if isinstance(x, Operand)]
        refuse_overwriting(plot, [path, *files])

    with _running(path):
        function = _load_function(path, name)
    library = reference.arrays or ("torch" if _imports_torch(path) else "numpy")
    arguments = {key: _load(value, library) for key, value in inputs.items()}
    with _running(path, f"It was given {_ARRAYS[library]}; --arrays chooses that."):
        bound = _bind(function, name, arguments)
        expected = tilecast.golden.expect(function, bound, reference.quirks)
    verdict = expected.judge(_as_result(dumps))
    report = str(verdict)
    if not json:
        print(report, flush=True)  # the search for causes takes longer, and may be interrupted
    if plot is not None:
        verdict.plot(plot)
    causes = () if reference.no_causes else verdict.causes
    if json:
        print_json(verdict.to_dict())
    elif added := str(verdict).removeprefix(report):
        print(added.removeprefix("\n"))
        if causes and causes[0].options:
            words = shlex.join(f"--quirk={x}" for x in causes[0].options)
            print(f"\nTo accept {'that' if len(causes) == 1 else 'the first'} cause, give {words}")
    return 0 if verdict else 1


def _by_name_or_position(texts: Sequence[str], role: str) -> dict[str | int, Any]:
    found: dict[str | int, Any] = {}
    for position, text in enumerate(texts):
        name, equals, rest = text.partition("=")
        is_named = equals and name.isidentifier() and not os.path.exists(text)
        if is_named and name in found:
            raise ArgumentError(f"the {role} {name} is given twice")
        if not is_named and any(isinstance(key, str) for key in found):
            raise ArgumentError(
                f"the {role} {text} follows one that has a name, so it needs one too"
            )
        found[name if is_named else position] = rest if is_named else text
    return found


def _operand(text: str, format: str | None, reading: ReadOptions) -> Operand:
    """Parses FILE,OPTION=VALUE,..., whose options override the general ones."""
    path, *settings = [text] if os.path.exists(text) else re.split(r",(?=[\w-]+=)", text)
    options = {k.replace("-", "_"): v for k, _, v in (x.partition("=") for x in settings)}
    if unknown := options.keys() - set(_FILE_OPTIONS):
        known = ", ".join(_FILE_OPTIONS)
        raise ArgumentError(f"{text}: there is no option {min(unknown)}; there are {known}")
    with naming(text):
        fmt = get_any_format(options.pop("format", format))
        return Operand(path, fmt, overlay(reading, ReadOptions.parse(**options)))


def _value_or_file(text: str) -> Any:
    if not os.path.exists(text):
        if text in _WORDS:
            return _WORDS[text]
        for number in (int, float):
            with suppress(ValueError):
                return number(text)
    operand = _operand(text, None, ReadOptions())
    # Read as one long row, a matrix would make the golden sum over the wrong elements.
    lacks_shape = not (operand.placement.shape or read_name(operand.name).shape)
    if (operand.kind == "raw" and lacks_shape) or not (operand.format or operand.own_format()):
        example = f"{operand.name},format=fp16,shape=8x128"
        raise ArgumentError(
            f"{operand.name} does not record its type and its shape; give them as in {example}"
        )
    return replace(operand, is_input=True)


def _load(value: Any, library: str) -> Any:
    if not isinstance(value, Operand):
        return value
    array, _ = value.load()
    if not isinstance(array, tilecast.Array):
        return array
    with naming(value.name):
        values = array.to_torch() if library == "torch" else array.to_ml_dtypes()
    return values != 0 if _holds_booleans(value) else values


def _holds_booleans(operand: Operand) -> bool:
    """Files are read with booleans as U8, but a golden's `~mask` and `x[mask]` tell them apart."""
    with InputFile(operand.source) as file:
        if operand.kind == "npy":
            return npy.read_header(file).description == "|b1"
        if operand.kind == "safetensors":
            header = safetensors.read_header(file)
            name = choose_tensor(file.name, header, operand.placement.tensor)
            return header.tensors[name].dtype == "BOOL"
    return False


def _as_result(dumps: dict[str | int, Operand]) -> Any:
    if all(isinstance(key, str) for key in dumps):
        return dumps
    if not all(isinstance(key, int) for key in dumps):
        raise ArgumentError("give a name to every output, as in NAME=FILE, or to none")
    return tuple(dumps.values()) if len(dumps) > 1 else dumps[0]


def _bind(function: Callable[..., Any], name: str, arguments: dict[str | int, Any]) -> Any:
    """The inputs as `expect` takes them: all by position, or all by name."""
    positional = tuple(value for key, value in arguments.items() if isinstance(key, int))
    named = {key: value for key, value in arguments.items() if isinstance(key, str)}
    signature = inspect.signature(function)
    takes_one_dict = len(signature.parameters) == 1 and len(named) > 1 and not positional
    if takes_one_dict and not named.keys() & signature.parameters and "**" not in str(signature):
        return (named,)
    try:
        signature.bind(*positional, **named)
    except TypeError as error:
        raise ArgumentError(f"the --input options do not fit {name}{signature}: {error}") from None
    return (
        dict(zip(signature.parameters, positional, strict=False)) | named if named else positional
    )


def _load_function(path: str, name: str) -> Callable[..., Any]:
    if not os.path.isfile(path):
        raise FileError(f"there is no file {path}")
    # Under another name than __main__, a script's own test does not start.
    namespace = runpy.run_path(path, run_name="reference")
    function: Callable[..., Any] | None = namespace.get(name)
    if not callable(function):
        known = [key for key, value in namespace.items() if inspect.isfunction(value)]
        raise ArgumentError(f"{path} has no function {name}; it has {', '.join(known) or 'none'}")
    return function


def _imports_torch(path: str) -> bool:
    nodes = list(ast.walk(ast.parse(Path(path).read_bytes())))
    modules = [alias.name for x in nodes if isinstance(x, ast.Import) for alias in x.names]
    modules += [x.module or "" for x in nodes if isinstance(x, ast.ImportFrom)]
    return any(module.partition(".")[0] == "torch" for module in modules)


@contextmanager
def _running(path: str, note: str = "") -> Iterator[None]:
    """Lets the user's code import what lies beside it, and turns its errors into one message.

    What it prints goes to standard error, so that it cannot spoil the output of --json.
    """
    folder = os.path.dirname(os.path.abspath(path))
    sys.path.insert(0, folder)
    try:
        with redirect_stdout(sys.stderr):
            yield
    # If the user's code could exit with 0, that would read as a pass.
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and error.code in [128 + x for x in FATAL_SIGNALS]:
            raise
        frames = traceback.walk_tb(error.__traceback__)
        own = traceback.StackSummary.extract(x for x in frames if _is_the_users(x[0]))
        if not own and not isinstance(error, SyntaxError):
            raise
        lines = [*own.format(), *traceback.format_exception_only(error), note]
        raise ArgumentError(f"{path} raised an error:\n{''.join(lines).rstrip()}") from None
    finally:
        sys.path.remove(folder)


def _is_the_users(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES
