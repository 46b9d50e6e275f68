"""Settings as the commands spell them. Nothing else in the library writes a command line."""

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
from tilecast.golden.elements import shortest_decimal
from tilecast.golden.job import Job
from tilecast.io.channels import Channels
from tilecast.placement.layouts import Layout
from tilecast.placement.shapes import spell_shape

Settings = Mapping[str, object]


@dataclass(frozen=True)
class Origin:
    """The files of the inputs, and the options that were given to read them and to write."""

    paths: tuple[str, ...]
    options: Settings


def changed_options(before: Job, after: Job, storage: Settings) -> tuple[str, ...]:
    """What to add to the command of `before` to get `after`."""
    old, new = _settings(before), _settings(after)
    changed = {name for name, value in new.items() if _text(value) != _text(old.get(name))}
    # One option may bring another default for a second, as a profile does for the mode.
    options = after.book.options
    changed |= {
        option.name for option in options if after.needs(option) and not before.needs(option)
    }
    quirks = [cause.name for cause in after.quirks if cause not in before.quirks]
    settings = {name: value for name, value in new.items() if name in changed}
    return tuple(option_words({**settings, "quirk": quirks, **storage}))


def reproducing_command(job: Job, origin: Origin, storage: Settings, pad: int) -> str:
    operation, settings = job.operation, _settings(job)
    unneeded = [option.name for option in job.book.options if not job.needs(option)]
    unneeded += [x.name for x in operation.parameters if _is_default(job[x.name], x.default)]
    settings = {name: value for name, value in settings.items() if name not in unneeded}
    files = {name: value for name, value in {**origin.options, **storage}.items() if name != "pad"}
    if files.get("out_layout") in (Layout.ND, Layout.DN):
        files.pop("out_fractal", None)
    paths = ["./" * path.startswith("-") + path for path in origin.paths]
    if job.quirks or pad or job.book.command is None:
        start = ["generate", _unused_name("reproduced", paths), *option_words({"input": paths})]
        start += ["--op", job.book.name] * (job.book.name not in ("convert", "divide"))
        settings["quirk"] = [cause.name for cause in job.quirks]
        files |= {"pad": job.destination.hex(pad)} if pad else {}
    else:
        start = [job.book.command, *paths, _unused_name("reproduced.bin", paths)]
    return join(["tilecast", *start, *option_words(settings), *option_words(files)])


def generating_command(paths: list[str], settings: Settings) -> str:
    """For what is no `Job`."""
    paths = ["./" * path.startswith("-") + path for path in paths]
    words = option_words({"input": paths, **settings})
    return join(["tilecast", "generate", _unused_name("reproduced", paths), *words])


def join(words: Iterable[str]) -> str:
    """For a POSIX shell, on one line, whatever the words hold or standard output can show."""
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


def _settings(job: Job) -> dict[str, object]:
    """Parameters that differ by element are left out."""
    formats = {"from": job.source, "to": job.destination}
    if not job.book.operation.takes_format:
        del formats["to"]
    return formats | {name: x for name, x in job.stated.items() if not getattr(x, "ndim", 0)}


def _is_default(parameter: Array, default: float) -> bool:
    return not parameter.ndim and parameter.item() == default


def option_words(settings: Settings) -> Iterator[str]:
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
