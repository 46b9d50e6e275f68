"""Programs as the commands spell them. Nothing else in the library writes a command line."""

import os
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from tilecast._support.escaping import printable
from tilecast.array import Array
from tilecast.control import Profile, Rounding, SpecialRounding
from tilecast.formats import Format
from tilecast.formats.blocks import BlockFormat
from tilecast.golden.causes.catalog import WITHOUT
from tilecast.io.channels import Channels
from tilecast.placement.layouts import Layout
from tilecast.placement.shapes import spell_shape
from tilecast.program.calls import Call
from tilecast.program.elements import shortest_decimal
from tilecast.program.steps import Program

Settings = Mapping[str, object]


@dataclass(frozen=True)
class Origin:
    """The files of the inputs, and the options that were given for them and for the output."""

    paths: tuple[str, ...]
    options: Settings


def changed_options(before: Program, after: Program, storage: Settings) -> tuple[str, ...]:
    """What to add to the command of `before` to get `after`."""
    old, new = before.last, after.last
    settings = {
        name: value
        for name, value in new.stated.items()
        # One option may bring another default for a second, as a profile does for the mode.
        if _text(value) != _text(old.stated.get(name)) or (new.needs(name) and not old.needs(name))
    }
    quirks = [WITHOUT + name for name in before.quirk_names if name not in after.quirk_names]
    quirks += [name for name in after.quirk_names if name not in before.quirk_names]
    return tuple(_option_words({**settings, "quirk": quirks, **storage}))


def reproducing_command(program: Program, origin: Origin, storage: Settings) -> str:
    """The command that writes the program's result for the same input files."""
    step, files = program.last, {**origin.options, **storage}
    assert isinstance(step, Call)
    settings = {name: value for name, value in step.stated.items() if step.needs(name)}
    if files.get("out_layout") in (Layout.ND, Layout.DN):
        files.pop("out_fractal", None)
    paths = [f"./{path}" if path.startswith("-") else path for path in origin.paths]
    if step.command and not (program.quirk_names or "pad" in files):
        start = [step.command, *paths, _unused_name("reproduced.bin", paths)]
    else:
        start = ["generate", _unused_name("reproduced", paths), *_option_words({"input": paths})]
        if step.records.name not in ("convert", "divide"):
            start += ["--op", step.records.name]
        settings["quirk"] = program.quirk_names
    return join(["tilecast", *start, *_option_words(settings), *_option_words(files)])


def join(words: Iterable[str]) -> str:
    """Quotes the words for a POSIX shell, on one line that standard output can show."""
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    if printable(word).encode(encoding, "replace").decode(encoding) == word:
        return shlex.quote(word)
    start = word.rstrip("\n")  # which a command substitution would drop
    characters = (chr(b) if bytes([b]).isalnum() else f"\\{b:03o}" for b in os.fsencode(start))
    return f"\"$(printf '{''.join(characters)}')\"" + "$'\\n'" * (len(word) - len(start))


def _unused_name(name: str, inputs: list[str]) -> str:
    """An input may come from an earlier `reproduce` line."""
    taken = {os.path.relpath(path).split(os.sep)[0] for path in inputs}
    while name in taken:
        name = f"re-{name}"
    return name


def _option_words(settings: Settings) -> Iterator[str]:
    for name, value in settings.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            yield f"--{flag}" if value else f"--no-{flag}"
        elif isinstance(value, Channels):
            yield from (f"--{flag}-file", value.path)
        else:
            for each in value if isinstance(value, list) else [value]:
                yield from (f"--{flag}", _text(each))


def _text(value: object) -> str:
    match value:
        case BlockFormat() | Format() | Profile() | Rounding() | SpecialRounding() | Layout():
            return value.name.lower()
        case Array():
            return shortest_decimal(value)
        case tuple() if type(value) is tuple:  # a named one, such as a chip, spells itself
            return spell_shape(value)
    return "none" if value is None else str(value)
