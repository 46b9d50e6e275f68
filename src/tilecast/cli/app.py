"""Builds the command line, and turns errors into one message and an exit status."""

import importlib
import io
import os
import pkgutil
import signal
import sys
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Annotated, Any, NoReturn, TextIO

import typer

import tilecast
from tilecast._support.atomic import FATAL_SIGNALS
from tilecast._support.escaping import printable
from tilecast._support.pipes import keeping_pipes
from tilecast.cli import commands
from tilecast.cli.plain import read_plainly

EXIT_BAD_USAGE = 2
_EXIT_INTERRUPTED = 130
_EXIT_CLOSED_PIPE = 141  # what a shell shows for SIGPIPE; 1 would read as a mismatch

_EXAMPLES = """
tilecast show hif8 0x6e 0.3
tilecast convert x.bin golden.bin --from fp32 --to hif8 --rounding rna --saturate
tilecast convert --help
"""


def command_names() -> list[str]:
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(commands.__path__)]


def command_module(name: str) -> ModuleType:
    return importlib.import_module(f"{commands.__name__}.{name.replace('-', '_')}")


def build_app(names: Iterable[str]) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback(epilog=_epilog(_EXAMPLES))(_root)
    for name in names:
        module = command_module(name)
        settings = getattr(module, "CONTEXT_SETTINGS", None)
        summary = module.command.__doc__.partition("\n")[0]  # in full; the list would cut it
        register = app.command(
            name, short_help=summary, epilog=_epilog(module.EXAMPLES), context_settings=settings
        )
        register(module.command)
    return app


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if sys.stderr is None:  # `print` would take standard output instead
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # users' names may lie outside its encoding
            stream.reconfigure(errors="backslashreplace")
    if sys.stdout is None:
        _fail("standard output is closed; to discard the output, send it to /dev/null")
    try:
        with _unwinding_on_signals(), keeping_pipes(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            try:
                _run(arguments)
            except SystemExit as stop:
                if isinstance(stop.__context__, BrokenPipeError):  # Typer would exit with 1
                    raise stop.__context__ from None
                sys.stdout.flush()
                raise
    except BrokenPipeError:
        _discard(sys.stdout)
        sys.exit(_EXIT_CLOSED_PIPE)
    except tilecast.Error as error:
        _fail(str(error))
    except MemoryError:
        _fail("not enough memory")
    except OSError as error:  # the library reports its own files, so this is standard output
        _discard(sys.stdout)
        _fail(str(error))


def _run(arguments: list[str]) -> None:
    """Ends in SystemExit. Only the command that runs is imported, which keeps the start quick."""
    names = command_names()
    if arguments and arguments[0] in names:
        names, command = arguments[:1], command_module(arguments[0]).command
        if (keywords := read_plainly(command, arguments[1:])) is not None:
            try:
                command(**keywords)
            except typer.Exit as stop:
                sys.exit(stop.exit_code)
            except KeyboardInterrupt:
                sys.exit(_EXIT_INTERRUPTED)
            sys.exit(0)
    build_app(names)(arguments, prog_name="tilecast")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tilecast {tilecast.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """A bit-exact CPU model of the numerics of PTO tiles and Ascend NPUs.

    Exits with 0 for success or a match, 1 for a mismatch, 2 for bad usage or a bad file.
    """


def _epilog(examples: str) -> str:
    # \b keeps the lines from being wrapped into a paragraph.
    return "\b\nExamples:\n" + textwrap.indent(examples.strip(), "  ")


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """A kill or a lost terminal then removes a half-written file. It leaves nohup in force."""
    unhandled = [number for number in FATAL_SIGNALS if signal.getsignal(number) is signal.SIG_DFL]
    for number in unhandled:
        signal.signal(number, lambda received, _frame: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)


def _show_warning(message: Warning | str, *_details: Any, **_more: Any) -> None:
    _tell(f"Warning: {printable(str(message))}")


def _tell(message: str) -> None:
    try:
        print(message, file=sys.stderr, flush=True)
    except OSError:  # the exit status must still be the command's own
        _discard(sys.stderr)


def _discard(stream: TextIO) -> None:
    """Python flushes its standard streams as it exits, and would report the failure again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _fail(message: str) -> NoReturn:
    _tell("Error: " + "\n".join(map(printable, message.split("\n"))))
    sys.exit(EXIT_BAD_USAGE)
