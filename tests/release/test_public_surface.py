"""Programs written against a release keep working.

public_surface.txt has one line for each thing that a program can rely on. Run this file to add
the lines for what is new. A line that no longer holds is a broken promise: mend the code.
"""

import dataclasses
import enum
import inspect
from importlib.util import find_spec
from pathlib import Path

import typer.main

import tilecast as tc
from tilecast.cli.app import build_app, command_names

PINNED = Path(__file__).with_name("public_surface.txt")


def describe_call(name, function):
    parameters = [x for x in inspect.signature(function).parameters.values() if x.name != "self"]
    required = [x.name for x in parameters if x.default is x.empty and "VAR" not in x.kind.name]
    yield f"{name}() requires {', '.join(required) or 'nothing'}"
    for position, parameter in enumerate(parameters):
        place = position if "POSITIONAL_O" in parameter.kind.name else parameter.kind.name.lower()
        shown = getattr(parameter.default, "__name__", repr(parameter.default))
        default = "" if parameter.default is parameter.empty else f"={shown}"
        yield f"{name}({parameter.name}{default}) {place}"


def describe_class(name, cls):
    for base in cls.__mro__[1:] if issubclass(cls, BaseException) else ():
        yield f"{name} is a {base.__name__}"
    if issubclass(cls, enum.Enum):
        yield from (f"{name}.{key} = {x.value!r}" for key, x in cls.__members__.items())
        return
    for position, field in enumerate(cls._fields if issubclass(cls, tuple) else ()):
        yield f"{name}[{position}] is {field}"
    if dataclasses.is_dataclass(cls):
        yield from (f"{name}.{x.name}" for x in dataclasses.fields(cls) if x.name[0] != "_")
    if cls in (tc.BlockArray, tc.pto.Machine, tc.pto.Tile, tc.pto.Profile):  # users build these
        yield from describe_call(name, cls)
    for owner in (x for x in cls.__mro__ if x.__module__.startswith("tilecast")):
        for key in (key for key in vars(owner) if not key.startswith("_")):
            member = getattr(cls, key)
            if inspect.isfunction(member) or inspect.ismethod(member):
                yield from describe_call(f"{name}.{key}", member)
            else:
                yield f"{name}.{key}"


def describe_module(module):
    for key in (*module.__all__, *getattr(module, "_SHADOWING", ())):
        name, member = f"{module.__name__}.{key}", getattr(module, key)
        yield name
        if inspect.ismodule(member):
            yield from describe_module(member)
        elif inspect.isclass(member):
            yield from describe_class(name, member)
        elif inspect.isfunction(member):
            yield from describe_call(name, member)


def describe_commands():
    for name, command in typer.main.get_command(build_app(command_names())).commands.items():
        arguments = [x for x in command.params if x.param_type_name == "argument"]
        required = [
            x.opts[0] if x not in arguments else "ARG" for x in command.params if x.required
        ]
        yield f"$ tilecast {name} requires {' '.join(required) or 'nothing'}"
        for position, argument in enumerate(arguments):
            yield f"$ tilecast {name} argument {position} is {argument.name}"
        for option in (x for x in command.params if x not in arguments):
            for spelling in option.opts + option.secondary_opts:
                yield f"$ tilecast {name} {spelling}{'' if option.is_flag else ' VALUE'}"
            if option.default is not None and not option.required:
                yield f"$ tilecast {name} {option.opts[0]} defaults to {option.default!r}"


def surface():
    if find_spec("torch"):
        for_torch = set(describe_module(tc.torch))
    else:  # these lines cannot be checked here
        for_torch = {line for line in pinned() if line.startswith("tilecast.torch.")}
    return {*describe_module(tc), *for_torch, *describe_commands()}


def pinned():
    return set(PINNED.read_text().splitlines())


def test_nothing_public_has_changed_or_gone():
    assert sorted(pinned() - surface()) == []


def test_everything_public_is_pinned():
    assert sorted(surface() - pinned()) == []


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned() | surface())))
