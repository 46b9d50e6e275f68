"""`expect`, and reading the dumps that its result judges."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from tilecast._support.floors import cached_property
from tilecast._support.guesses import Advising
from tilecast._support.pipes import keeping_pipes
from tilecast.array import Array
from tilecast.errors import ArgumentError, ArgumentTypeError, FileError
from tilecast.formats import FormatLike
from tilecast.formats.catalog import S64
from tilecast.formats.dtypes import carries
from tilecast.golden.expecting.causes.catalog import with_quirks
from tilecast.golden.expecting.deciding import decide, own_trial
from tilecast.golden.expecting.following import Subject, Trial
from tilecast.golden.expecting.verdict import Verdict
from tilecast.golden.operand import Operand, error_about, get_any_format
from tilecast.golden.wording import counted
from tilecast.io.options import ReadOptions
from tilecast.io.source import array_source
from tilecast.ops.blocks import BlockArray
from tilecast.ops.convert import convert
from tilecast.placement.shapes import spell_shape
from tilecast.program.recorded.capture import SOLE_OUTPUT, Recording, capture
from tilecast.program.recorded.kinds import as_array, is_bool


def expect(function: Callable[..., Any], inputs: Any, quirks: Iterable[str] = ()) -> Expected:
    """Runs a golden once, and derives what each element of a right kernel's output may be.

    The golden's types and casts state how precise each step must be. A kernel may add in any order,
    fuse a product with an addition, multiply by a reciprocal, and use functions good to an ulp.

    Args:
        function: An ordinary torch or NumPy function. It returns an array, or a tuple or a dict of
            them. If it returns nothing, its outputs are the inputs that it writes.
        inputs: Its arguments, as a tuple by position or as a dict by name. The golden works
            on copies of them.
        quirks: Known habits of the device, as a verdict's causes name them.
    """
    return Expected(with_quirks(capture(function, inputs), quirks))


class Expected(Advising):
    """What a golden's outputs may be. One of these can judge any number of dumps."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._subjects: dict[tuple[str, ...], Subject] = {}

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the outputs: keys, positions such as "0", parameters, or "output"."""
        return tuple(self._recording.outputs)

    @property
    def resolution(self) -> dict[str, float]:
        """For each output, the least error that would be seen in 9 of 10 elements, in ulp."""
        return self._own_verdict.resolution

    @keeping_pipes()
    def judge(self, dump: Any, *, format: FormatLike = None, **file_options: Any) -> Verdict:
        """Judges a kernel's output. The verdict is true only for a pass, and prints as a report.

        Args:
            dump: An array, a tensor or a path, or a tuple or a dict of them, like the golden's
                result. A dict may also name inputs, which the kernel writes or must leave alone.
            format: The type, if a dump records another. It is the golden's by default.
            file_options: Those of `load`; arrays take `shape` and `valid`. With several dumps, an
                option may be a dict from the name or position of an output to its value.
        """
        options = {"format": format, **file_options}
        sources = self._match(dump)
        for option, value in options.items():
            keys = map(str, value) if isinstance(value, Mapping) else ()
            if unknown := [key for key in keys if key not in (*sources, *self.outputs)]:
                raise ArgumentError(
                    f"{option} is given for {unknown[0]!r}, but the dumps are {', '.join(sources)}"
                )
        dumps = {
            name: _read(name, source, self._recording[name].own, _options_for(name, options))
            for name, source in sources.items()
        }
        subject = self._subject(tuple(dumps))
        trial = Trial(subject, {name: dumps[name] for name in subject.names})
        return Verdict(trial, decide(trial))

    def __repr__(self) -> str:
        return f"<Expected {', '.join(self.outputs)}>"

    def __str__(self) -> str:
        return "\n".join(x.prospect() for x in self._own_verdict.outputs.values())

    @cached_property
    def _own_verdict(self) -> Verdict:
        trial = own_trial(self._subject(self.outputs))
        return Verdict(trial, decide(trial))

    def _subject(self, names: tuple[str, ...]) -> Subject:
        """An output with no elements, such as that of an idle expert, has nothing to judge."""
        filled = tuple(name for name in names if self._recording[name].own.size)
        if not filled:
            raise ArgumentError(
                f"the golden's {names[0]} has no elements, so it could not show a fault"
            )
        return self._subjects.setdefault(filled, Subject(self._recording, filled))

    def _match(self, dump: Any) -> dict[str, Any]:
        """The dumps under the names of their outputs."""
        recording, given = self._recording, dict(_named(dump))
        known = [*dict.fromkeys([*recording.outputs, *recording.written, *recording.unwritten])]
        listed = ", ".join(self.outputs)
        if not isinstance(dump, Mapping) and given.keys() != set(self.outputs):
            if len(given) != len(self.outputs):
                raise ArgumentError(
                    f"the golden has {counted(len(self.outputs), 'output')} ({listed}), but got "
                    f"{counted(len(given), 'dump')}; give one for each, in a tuple or in a dict"
                )
            given = dict(zip(self.outputs, given.values(), strict=True))
        if unknown := [name for name in given if name not in known]:
            raise ArgumentError(f"the golden has no output {unknown[0]!r}; it has {listed}")
        if missing := [name for name in recording.returned if name not in given]:
            raise ArgumentError(
                f"every output needs a dump, and there is none for {', '.join(missing)}"
            )
        if given.keys().isdisjoint(self.outputs):
            raise ArgumentError(f"there is no dump of anything that the golden writes: {listed}")
        return {name: given[name] for name in known if name in given}


def _named(dump: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(dump, BlockArray):
        dump = dump.parts
    is_numbers = isinstance(dump, list) and all(isinstance(x, int | float | list) for x in dump)
    if isinstance(dump, list | tuple) and not is_numbers:
        dump = dict(zip(getattr(dump, "_fields", range(len(dump))), dump, strict=True))
    if isinstance(dump, Mapping):
        for key, x in dump.items():
            yield from _named(x, f"{name}.{key}" if name else str(key))
    elif dump is not None:
        yield name or SOLE_OUTPUT, dump


def _options_for(name: str, options: dict[str, Any]) -> dict[str, Any]:
    return {
        option: {str(key): x for key, x in value.items()}.get(name)
        if isinstance(value, Mapping)
        else value
        for option, value in options.items()
    }


def _read(name: str, source: Any, own: Array, options: dict[str, Any]) -> Array:
    """A dump that does not record its type or its shape takes those of the golden's output."""
    role = "the dump" if name == SOLE_OUTPUT else f"the dump of {name}"
    if not isinstance(source, Operand):
        if is_bool(source):
            source = as_array(source)
        fmt = get_any_format(options.pop("format"))
        source = Operand(source, fmt, ReadOptions.parse(**options), role=role)
    if not own.size:
        try:
            source.open(own.format).close()
        except (ArgumentError, FileError):  # only a dump that has elements can be opened
            return own
        raise ArgumentError(
            f"{source.name} has elements, but the golden gives the shape {spell_shape(own.shape)}"
        )
    if source.format is None and source.records_type and carries(source.own_format(), own.format):
        source = replace(source, format=own.format)
    with source.open_like(array_source(own)) as reader:
        dump, error = reader.load(), error_about(reader)
    if own.format == S64 and dump.format.is_integer:  # torch has no narrower type for indices
        dump = convert(dump, S64, saturate=True)
    if dump.format != own.format:
        raise (ArgumentTypeError if error is ArgumentError else error)(
            f"{source.name} holds {dump.format}, but the golden gives {own.format}; dump the "
            "kernel's own type, and end the golden with a cast to that type"
        )
    is_flat = dump.shape == (own.size,)
    if not (is_flat or dump.squeeze().shape == own.squeeze().shape):
        raise error(
            f"{source.name} has the shape {spell_shape(dump.shape)}, but the golden gives "
            f"{spell_shape(own.shape)}; if it is padded, give its shape and its valid region"
        )
    return Array(dump.codes.reshape(own.shape).copy(), own.format)
