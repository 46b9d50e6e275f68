"""Reads a plain command line from the command's own signature.

Typer takes longer to check a line than a tile takes to convert. It still gets every line that is in
any way unusual, and so all help and all errors.
"""

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any, get_args

import typer
from typer.models import ArgumentInfo, OptionInfo

_DESCRIPTIVE = ("default", "param_decls", "help", "metavar", "hidden", "show_default")
_BARE = {OptionInfo: vars(typer.Option()), ArgumentInfo: vars(typer.Argument())}
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,19}")
_TEXTS, _LISTS = (str, str | None), (list[str], list[str] | None)
_FOR_MISSING_ARGUMENTS: set[object] = set()


def for_missing_arguments(callback: Callable[..., str]) -> Callable[..., str]:
    """Marks a Typer callback that changes nothing in a line that has all required arguments."""
    _FOR_MISSING_ARGUMENTS.add(callback)
    return callback


def read_plainly(command: Callable[..., None], words: Sequence[str]) -> dict[str, Any] | None:
    """The keywords that Typer would call it with, or None if Typer must read the line."""
    parameters = inspect.signature(command).parameters
    kinds: dict[str, Any] = {}
    places: list[str] = []
    flags: dict[str, tuple[str, bool]] = {}  # the parameter, and what a switch makes of it
    for name, parameter in parameters.items():
        match get_args(parameter.annotation):
            case (kind, info) if _only_describes(info):
                kinds[name] = kind
            case _:
                return None
        if isinstance(info, ArgumentInfo):
            places.append(name)
            continue
        for spelling in (info.default, *info.param_decls):
            for position, flag in enumerate(str(spelling).split("/")):
                flags[flag] = name, position == 0

    given: dict[str, Any] = {}
    rest = iter(words)
    for word in rest:
        if word.startswith("-"):
            flag, equals, text = word.partition("=")
            if flag not in flags or not flag.startswith("--"):
                return None
            name, is_on = flags[flag]
            if kinds[name] in (bool, bool | None) and not equals and name not in given:
                given[name] = is_on
                continue
            text = text if equals else next(rest, "")
        elif places:
            name, text = places[0], word
            if kinds[name] not in _LISTS:
                del places[0]
        else:
            return None
        if not _take(given, name, kinds[name], text):
            return None
    keywords = {name: given.get(name, x.default) for name, x in parameters.items()}
    return None if inspect.Parameter.empty in keywords.values() else keywords


def _only_describes(info: object) -> bool:
    """Whether it has no callback, limit or other setting that Typer would act on."""
    if type(info) not in _BARE:
        return False
    bare, settings = _BARE[type(info)], vars(info)
    idle = ("callback",) if settings["callback"] in _FOR_MISSING_ARGUMENTS else ()
    return all(settings[x] == bare[x] for x in bare.keys() - {*_DESCRIPTIVE, *idle})


def _take(given: dict[str, Any], name: str, kind: Any, text: str) -> bool:
    is_number = _WHOLE_NUMBER.fullmatch(text) is not None
    if not text or (text.startswith("-") and not is_number):
        return False
    if kind in _LISTS:
        given.setdefault(name, []).append(text)
    elif name not in given and kind in _TEXTS:
        given[name] = text
    elif name not in given and kind in (int, int | None) and is_number:
        given[name] = int(text)
    else:
        return False
    return True
