"""`tilecast verify` and `tilecast explain` on two whole checkpoints."""

import functools
import inspect
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args

import typer

from tilecast.cli.options.checkpoint import (
    ExcludeOption,
    IncludeOption,
    SchedulerOption,
    share_done,
)
from tilecast.cli.output import print_json
from tilecast.errors import ArgumentError
from tilecast.io.containers.safetensors import read_header

Command = Callable[..., None]

_SUFFIX, _INDEX = ".safetensors", ".safetensors.index.json"
_ADDED = {"include": IncludeOption, "exclude": ExcludeOption, "scheduler": SchedulerOption}
_PASSED_ON = {"verify": ("format", "max_ulp", "rtol", "atol"), "explain": ()}


def or_checkpoints(name: str) -> Callable[[Command], Command]:
    """Lets the command `name`, which takes files of one array, take two checkpoints instead."""

    def decorate(command: Command) -> Command:
        own = inspect.signature(command).parameters
        added = [
            inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=x)
            for key, x in _ADDED.items()
        ]

        @functools.wraps(command)
        def run(**given: Any) -> None:
            chosen = {key: value for key in _ADDED if (value := given.pop(key)) not in (None, [])}
            paths, options = list[str](), {}
            for key, value in given.items():
                if own[key].kind is not inspect.Parameter.KEYWORD_ONLY:
                    paths += [value] if isinstance(value, str) else value or []
                elif value not in (own[key].default, []):
                    options[key] = value
            names_a_tensor = any(key.endswith("_tensor") for key in options)
            if not names_a_tensor and _are_checkpoints(paths, bool(chosen)):
                taken = {*_PASSED_ON[name], "json", "show", "equal_nan"}
                if spare := options.keys() - taken:
                    flag = get_args(own[min(spare)].annotation)[1].default
                    raise ArgumentError(f"{flag} goes with one array, not with two checkpoints")
                _compare(name, paths, options, chosen)
            elif chosen:
                raise ArgumentError(f"--{next(iter(chosen))} goes with two whole checkpoints")
            else:
                command(**given)

        run.__signature__ = inspect.Signature([*own.values(), *added])  # type: ignore[attr-defined]
        run.__annotations__ = command.__annotations__ | _ADDED
        return run

    return decorate


def _compare(
    name: str, paths: Sequence[str], options: dict[str, Any], chosen: dict[str, Any]
) -> None:
    from tilecast import checkpoint

    passed = {key: options[key] for key in _PASSED_ON[name] if key in options}
    with share_done(paths[0]) as show:
        result = getattr(checkpoint, name)(*paths, progress=show, **passed, **chosen)
    if options.get("json"):
        print_json(result.to_dict())
    else:
        print(result.describe(options["show"]) if "show" in options else result)
    raise typer.Exit(0 if result else 1)


def _are_checkpoints(paths: Sequence[str], is_asked_for: bool) -> bool:
    could_be = (os.path.isdir(x) or x.lower().endswith((_SUFFIX, _INDEX)) for x in paths)
    is_missing = not all(map(os.path.exists, paths))  # so that the error is about the name
    if len(paths) != 2 or not (all(could_be) or (is_missing and any(map(os.path.isdir, paths)))):
        return False
    return is_asked_for or any(map(_is_model, paths))


def _is_model(path: str) -> bool:
    """Unlike a test case's folder, or a file of one array."""
    if not os.path.isdir(path):
        is_file = path.lower().endswith(_SUFFIX) and os.path.isfile(path)
        return len(read_header(path).tensors) > 1 if is_file else path.endswith(_INDEX)
    files = [str(file) for file in Path(path).glob(f"*{_SUFFIX}*")]
    return bool(files) and (os.path.isfile(Path(path, "config.json")) or any(map(_is_model, files)))
