"""Parameters of a command that each stand for several options."""

import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, get_args


class Group(ABC):
    """Marks a keyword-only parameter, as in `reading: Annotated[ReadOptions, FileOptions()]`."""

    @abstractmethod
    def options(self, kind: Any) -> dict[str, Any]:
        """The annotation of each option, by name. `kind` is the type of the parameter."""

    @abstractmethod
    def collect(self, kind: Any, given: dict[str, Any]) -> Any:
        """The parameter's value. An option that was not given is None."""


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the options, and the command their collected values."""
    shown, groups = [], {}
    for parameter in inspect.signature(command, eval_str=True).parameters.values():
        match get_args(parameter.annotation):
            case (kind, Group() as group):
                options = group.options(kind)
                groups[parameter.name] = kind, group, list(options)
                shown += [
                    parameter.replace(name=f"{parameter.name}_{name}", annotation=x, default=None)
                    for name, x in options.items()
                ]
            case _:
                shown.append(parameter)

    @functools.wraps(command)
    def run(**given: Any) -> None:
        for key, (kind, group, names) in groups.items():
            given[key] = group.collect(kind, {name: given.pop(f"{key}_{name}") for name in names})
        command(**given)

    run.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
    return run
