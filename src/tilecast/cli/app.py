"""Builds the command line, and turns errors into one message and an exit status."""

import importlib
import io
import os
import pkgutil
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, TextIO

import click

import tilecast
from tilecast._support.atomic import FATAL_SIGNALS
from tilecast._support.escaping import printable
from tilecast._support.guesses import advice
from tilecast._support.pipes import keeping_pipes
from tilecast.cli import commands
from tilecast.cli.declaring import epilog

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


def load_command(name: str) -> click.Command:
    module = importlib.import_module(f"{commands.__name__}.{name.replace('-', '_')}")
    command: click.Command = module.command
    return command


def _whole_help(command: click.Command) -> str:
    options = [f"{x.opts[0]} {x.help}" for x in command.params if isinstance(x, click.Option)]
    return "\n".join([str(command.help), *options])


class _Commands(click.Group):
    """Imports only the command that runs, which keeps the start quick."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return command_names()

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in command_names():
            described = {name: _whole_help(load_command(name)) for name in command_names()}
            described |= {"--help": "", "--version": ""}
            ctx.fail(f"No such command {cmd_name!r}. {advice(cmd_name, described)}")
        return load_command(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Lists each command with its whole first line, which Click would cut short."""
        rows = [(x, str(load_command(x).help).partition("\n")[0]) for x in command_names()]
        with formatter.section("Commands"):
            formatter.write_dl(rows)


@click.group(
    cls=_Commands,
    epilog=epilog(_EXAMPLES),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(tilecast.__version__, message="tilecast %(version)s")
def _tilecast() -> None:
    """A bit-exact CPU model of the numerics of PTO tiles and Ascend NPUs.

    Exits with 0 for success or a match, 1 for a mismatch, 2 for bad usage or a bad file.
    """


def main(arguments: list[str] | None = None) -> NoReturn:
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
            status = _run(arguments)
            sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(_EXIT_INTERRUPTED)
    except click.UsageError as error:
        hint = f" See '{error.ctx.command_path} --help'." if error.ctx else ""
        _fail(error.format_message() + hint)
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
    sys.exit(status)


def _run(arguments: list[str]) -> int:
    """Returns the exit status. Click's own `main` would exit with 1 for a closed pipe or Ctrl-C."""
    try:
        with _tilecast.make_context("tilecast", list(arguments) or ["--help"]) as context:
            return _tilecast.invoke(context) or 0
    except click.exceptions.Exit as stop:  # after --help or --version
        return stop.exit_code if arguments else EXIT_BAD_USAGE


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Turns each fatal signal that is not ignored into an exit, which removes partial files."""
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
    """Sends a broken stream to /dev/null, or Python would report it again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _fail(message: str) -> NoReturn:
    _tell("Error: " + "\n".join(map(printable, message.split("\n"))))
    sys.exit(EXIT_BAD_USAGE)
