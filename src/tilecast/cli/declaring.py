"""How a command declares its arguments and options to Click."""

import os
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, cast

import click
from click.core import ParameterSource

from tilecast._support.arguments import alternatives
from tilecast._support.guesses import advice
from tilecast.errors import ArgumentError, TypeNeededError
from tilecast.formats.names import find_format

Function = Callable[..., int | None]  # returns the exit status, or None for success
_NUMBER = re.compile(r"[-+]?(0x[\da-f]+|[\d.]*\d(e[-+]?\d+)?)", re.IGNORECASE)


class Argument(click.Argument):
    """A positional argument with a line of help. The other keywords are Click's."""

    def __init__(self, name: str, metavar: str, help: str, **settings: Any) -> None:
        super().__init__([name], metavar=metavar, **{"required": True, **settings})
        self.description = help


def option(
    flags: str, metavar: str, help: str, *, name: str | None = None, **settings: Any
) -> click.Option:
    """An option that takes a value. Aliases follow in `flags`, as in "--output -o".

    The command receives it as `name`, which is by default the first flag in snake case. It is
    None if it was not given. The other keywords are Click's, such as `type` and `default`.
    """
    spellings = [*flags.split(), *([name] if name else [])]
    return click.Option(spellings, metavar=metavar, help=help, show_default=True, **settings)


def switch(
    flags: str, help: str, *, name: str | None = None, default: bool | None = False
) -> click.Option:
    """An option that takes no value, such as "--json" or "--saturate/--no-saturate"."""
    spellings = [flags, *([name] if name else [])]
    has_opposite = "/" in flags and default is not None
    settings: dict[str, Any] = {"type": click.BOOL, "default": default, "is_flag": True}
    return click.Option(spellings, help=help, show_default=has_opposite, **settings)


@dataclass(frozen=True)
class Bundle:
    """Several options that the command receives as one argument, which is called `name`.

    That argument is what `collect` returns when it is given the options as keywords.
    """

    name: str
    options: Sequence[click.Option]
    collect: Callable[..., Any] = dict
    prefix: str = ""  # is left off the keywords: with "out_", --out-shape is passed as `shape`

    def take_from(self, values: dict[str, Any]) -> Any:
        names = [str(each.name) for each in self.options]
        return self.collect(**{name.removeprefix(self.prefix): values.pop(name) for name in names})


Options = Sequence[click.Option | Bundle]


class Command(click.Command):
    """A command whose help lists its options under headings."""

    def __init__(
        self,
        function: Function,
        arguments: Sequence[Argument],
        sections: Mapping[str, Options],
        **settings: Any,
    ) -> None:
        self._function, self._arguments = function, arguments
        self._sections = {heading: _unbundled(items) for heading, items in sections.items()}
        self._bundles = [x for items in sections.values() for x in items if isinstance(x, Bundle)]
        options = [each for section in self._sections.values() for each in section]
        super().__init__(None, params=[*arguments, *options], help=function.__doc__, **settings)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        self._refuse_wrong_guesses(ctx, args)
        try:
            return super().parse_args(ctx, list(args))  # it empties the list
        except click.UsageError as error:
            ctx.fail(f"{error.format_message().rstrip('.')}. {self._example(args)}")

    def _example(self, args: Sequence[str]) -> str:
        """Quotes the example that has the most words in common with what the user typed."""
        examples = [line.strip() for line in str(self.epilog).splitlines()[2:]]
        typed = set(re.findall(r"[\w-]+", " ".join(args)))
        nearest = max(examples, key=lambda x: len(typed.intersection(re.findall(r"[\w-]+", x))))
        return f"An example is '{nearest}'."

    def _advise(self, ctx: click.Context, guess: str, by_flag: Mapping[str, click.Option]) -> str:
        """Names the options that may be meant, here or in another command."""
        described = {flag: option.help or "" for flag, option in by_flag.items()}
        described |= {f"the argument {x.metavar}": x.description for x in self._arguments}
        group = cast(click.Group, ctx.find_root().command)
        owners = [
            name
            for name in group.list_commands(ctx)
            if any(guess in x.opts for x in cast(Command, group.get_command(ctx, name)).params)
        ]
        found = advice(guess, described)
        if 0 < len(owners) <= 3:
            found += f" {guess} belongs to the command {alternatives(owners)}."
        return found

    def _refuse_wrong_guesses(self, ctx: click.Context, args: list[str]) -> None:
        """Gives advice about an unknown option, and about a number or a file in the wrong place."""
        options = [x for x in self.get_params(ctx) if isinstance(x, click.Option)]
        by_flag = {flag: x for x in options for flag in (*x.opts, *x.secondary_opts)}
        words, positional = takewhile("--".__ne__, args), []
        for word in words:
            flag, has_value, _ = word.partition("=")
            if flag in by_flag:
                if not (by_flag[flag].is_flag or has_value):
                    next(words, None)
            elif re.fullmatch(r"--[\w-]+|-[a-zA-Z]", flag):
                found = self._advise(ctx, flag, by_flag)
                ctx.fail(f"No such option {flag!r}. {found} {self._example(args)}")
            else:
                positional.append(word)
        reads_a_file = self._arguments and self._arguments[0].name in ("input", "path")
        for first in positional[:1]:
            if ctx.info_name == "show" and "." in first and os.path.isfile(first):
                ctx.fail(f"show takes a type and numbers. For a file, use 'tilecast dump {first}'.")
            if ctx.info_name == "show" and positional == [first] and find_format(first):
                ctx.fail(
                    f"show needs a number or a code too, as in 'tilecast show {first} 1'. For the "
                    f"limits of the type, use 'tilecast formats {first}'."
                )
            if reads_a_file and _NUMBER.fullmatch(first) and not os.path.exists(first):
                ctx.fail(
                    f"{ctx.info_name} takes a file. To see how a number rounds, or what a code "
                    f"holds, use 'tilecast show TYPE {first}'."
                )

    def invoke(self, ctx: click.Context) -> int | None:
        values = dict(ctx.params)
        bundled = {bundle.name: bundle.take_from(values) for bundle in self._bundles}
        try:
            return self._function(**values, **bundled)
        except TypeNeededError as error:
            flags = [x.opts[0] for x in self.params if x.opts[0] in ("--from", "--format")]
            error.option = " or ".join(flags) or error.option
            raise

    def format_arguments(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Only some versions of Click call this, so `format_options` lists the arguments."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = {"Arguments": [(str(x.metavar), x.description) for x in self._arguments]}
        for heading, options in self._sections.items():
            sections[heading] = [row for x in options if (row := x.get_help_record(ctx))]
        for heading, rows in sections.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)


def define(
    *arguments: Argument,
    options: Mapping[str, Options],
    examples: str,
    takes_negative_numbers: bool = False,
) -> Callable[[Function], Command]:
    """Makes a command of a function. `options` maps each heading of the help to its options."""
    settings = {"ignore_unknown_options": takes_negative_numbers}
    return lambda function: Command(
        function, arguments, options, epilog=epilog(examples), context_settings=settings
    )


def epilog(examples: str) -> str:
    # \b keeps Click from wrapping the lines into a paragraph.
    return "\b\nExamples:\n" + textwrap.indent(examples.strip(), "  ")


def given_flags() -> list[str]:
    """The options that the user gave to the running command, each by its first flag."""
    context = click.get_current_context()
    return [
        parameter.opts[0]
        for parameter in context.command.params
        if isinstance(parameter, click.Option)
        and context.get_parameter_source(str(parameter.name)) is ParameterSource.COMMANDLINE
    ]


def refuse_given(options: Options, reason: str) -> None:
    """Raises "--flag REASON" if the user gave one of these options."""
    given = given_flags()
    for each in _unbundled(options):
        if each.opts[0] in given:
            raise ArgumentError(f"{each.opts[0]} {reason}")


def allow_only(options: Options, reason: str) -> None:
    """Raises "--flag REASON" if the user gave any option but these."""
    allowed = [each.opts[0] for each in _unbundled(options)]
    for flag in given_flags():
        if flag not in allowed:
            raise ArgumentError(f"{flag} {reason}")


def _unbundled(items: Iterable[click.Option | Bundle]) -> list[click.Option]:
    return [x for item in items for x in (item.options if isinstance(item, Bundle) else [item])]
