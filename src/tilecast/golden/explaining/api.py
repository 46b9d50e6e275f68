"""Finding out why a dump differs."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilecast._support.pipes import keeping_pipes
from tilecast.control import Profile, RoundingLike
from tilecast.errors import ArgumentError, FileError
from tilecast.formats import FormatLike, get_format
from tilecast.formats.blocks import find_block_format
from tilecast.golden.elements import code_and_value, differs
from tilecast.golden.explaining.command_line import Origin
from tilecast.golden.explaining.dumps import STORAGE_OPTIONS, load_dump, type_of_dump
from tilecast.golden.explaining.findings import NAN_BITS, Describer, Finding
from tilecast.golden.explaining.placements import (
    Indices,
    Storage,
    likely_storages,
    unlikely_storages,
)
from tilecast.golden.explaining.result import Example, Explanation, Residue
from tilecast.golden.explaining.search import Candidate, Search, applied
from tilecast.golden.explaining.traits import shared_traits
from tilecast.golden.job import Job, run
from tilecast.golden.operands import PathOrValues, is_path, load_operands
from tilecast.golden.operations.trials import edge_trial, showable_causes, unseen_causes
from tilecast.golden.request import Request, get_pad
from tilecast.io.channels import Channels
from tilecast.io.options import ReadOptions
from tilecast.ops.creation import Values
from tilecast.placement.shapes import ShapeLike, check_valid, spell_shape

_EXAMPLES = 5


def explain(
    x: PathOrValues,
    actual: PathOrValues,
    *,
    source: FormatLike = None,
    format: FormatLike = None,
    divisor: PathOrValues = None,
    operation: str | None = None,
    shape: ShapeLike | None = None,
    valid: ShapeLike | None = None,
    rounding: RoundingLike = None,
    saturate: bool | None = None,
    profile: Profile | str | None = None,
    multiplier: Values = None,
    zero_point: Values = None,
    flush_subnormals: bool | None = None,
    algo: str | None = None,
    quirks: Iterable[str] = (),
    pad: int = 0,
    **options: Any,
) -> Explanation:
    """Finds the causes that turn the reference result for `x` into the device's, `actual`.

    Args:
        x: The input, an array or a file. For a named operation of several, a tuple of them.
        divisor: The second input, if `x` is only the first.
        actual: An array, a file, or the device's bytes, in whatever layout they came.
        source, format: The types of the inputs and of the result, unless those say it.

    The other arguments are those of `generate`, and say what the kernel was meant to do.
    """
    options |= {"rounding": rounding, "saturate": saturate, "profile": profile, "algo": algo}
    options |= {"multiplier": multiplier, "zero_point": zero_point}
    request = Request.of(operation, format, quirks, flush_subnormals=flush_subnormals, **options)
    inputs = [x] if divisor is None else [x, divisor]
    if divisor is None and isinstance(x, tuple | list) and len(request.casebook().roles) > 1:
        inputs = list(x)
    reading = ReadOptions.parse(shape=shape, valid=valid)
    return diagnose(inputs, actual, source, request, pad, reading, ReadOptions())


@keeping_pipes()
def diagnose(
    inputs: Sequence[PathOrValues],
    actual: PathOrValues,
    source: FormatLike,
    request: Request,
    pad: int,
    reading: ReadOptions,
    dump_options: ReadOptions,
) -> Explanation:
    if blocks := find_block_format(request.format):
        raise ArgumentError(f"explain takes element types; verify compares {blocks} part by part")
    operation = request.casebook(len(inputs)).operation
    for operand in filter(is_path, inputs if is_path(actual) else ()):
        exist = os.path.exists(operand) and os.path.exists(actual)
        if exist and os.path.samefile(operand, actual) and reading.tensor == dump_options.tensor:
            raise FileError(f"{os.fspath(actual)} is both an input and the dump")
    arrays, shape = load_operands(inputs, None if source is None else get_format(source), reading)
    if not shape:
        arrays, shape = [array.reshape(1) for array in arrays], (1,)
    if request.format is None and operation.takes_format:
        request = replace(request, format=type_of_dump(actual, dump_options))
    job = request.job(arrays, shape)
    region, fmt = job.x.shape, job.destination

    dump, writing = load_dump(actual, fmt, dump_options, shape, region)
    assert writing.shape is not None
    given = Storage(dump, check_valid(region, writing.shape), writing)
    origin = _origin(inputs, job, request, reading, dump_options)
    input_is_plain = reading.layout is None and reading.nibble_order is None
    flat = job.select(np.ravel)
    describer = Describer(flat, get_pad(pad, fmt), origin)
    return _Diagnosis(flat, given, describer, actual).result(input_is_plain)


def _origin(
    inputs: Sequence[PathOrValues],
    job: Job,
    request: Request,
    reading: ReadOptions,
    dump_options: ReadOptions,
) -> Origin | None:
    """None unless all that the job reads is in files."""
    files = {name: request.settings[name] for name, x in job.parameters.items() if x.ndim}
    if not all(map(is_path, inputs)) or not all(isinstance(x, Channels) for x in files.values()):
        return None
    options = files | {"axis": next((x.axis for x in files.values()), None)} | vars(reading)
    options |= {f"out_{name}": getattr(dump_options, name) for name in STORAGE_OPTIONS}
    given = {name: value for name, value in options.items() if value is not None}
    return Origin(tuple(map(os.fspath, inputs)), given)


class _Diagnosis:
    def __init__(
        self, job: Job, given: Storage, describer: Describer, actual: PathOrValues
    ) -> None:
        self.job, self.given, self.describer = job, given, describer
        self.name = os.fspath(actual) if is_path(actual) else "the dump"
        self.search = Search(job, given if given.fits else None)

    def result(self, input_is_plain: bool) -> Explanation:
        job, search, given = self.job, self.search, self.given
        storages = likely_storages(given)
        found = search.find(storages)
        if not found:
            is_uniform = not any(parameter.ndim for parameter in job.parameters.values())
            others = unlikely_storages(given, job.source, input_is_plain and is_uniform)
            found = search.find(others) or search.extend()

        causes = self._findings(found)
        matches = any(not finding.names for finding in causes)
        nearest, remaining = None, None
        notes: list[str] = []
        if found:
            blind_spots = self._blind_spots(found, notes)
        else:
            blind_spots = ()
            closest = search.nearest()
            if closest is None or (not given.fits and 2 * closest[1].size > job.x.size):
                raise self._wrong_size()
            candidate, wrong = closest
            if candidate.count:
                nearest = self.describer.finding(candidate, None)
                remaining = self._residue(candidate, wrong, with_places=True)
            notes += self._hints()
        return Explanation(
            matches=matches,
            size=job.x.size,
            causes=() if matches else tuple(causes),
            nearest=nearest,
            blind_spots=blind_spots,
            _reference=str(job),
            _difference=self._difference(found) if given.fits else None,
            _remaining=remaining,
            _notes=tuple(notes),
            _roles=job.book.roles,
        )

    def _findings(self, found: list[Candidate]) -> list[Finding]:
        """One that gives the NaNs too outranks those that need a word about them."""
        findings = [
            self.describer.finding(one, self.search.output(one.numeric).codes) for one in found
        ]
        whole = [f for f in findings if not any(n.startswith(("nan=", NAN_BITS)) for n in f.names)]
        return sorted(whole or findings, key=lambda finding: len(finding.names))

    def _difference(self, found: list[Candidate]) -> Residue:
        wrong = np.flatnonzero(self.search.output(()).codes != self.given.read())
        if found and found[0].storage.causes:  # single elements say nothing about a layout
            return Residue(wrong.size, (), ())
        return self._residue(Candidate((), self.given), wrong, with_places=not found)

    def _residue(self, candidate: Candidate, wrong: Indices, with_places: bool) -> Residue:
        job, storage = applied(self.job, candidate.numeric), candidate.storage
        expected, dump = self.search.output(candidate.numeric).codes, storage.read()
        examples = tuple(
            Example(
                tuple(map(int, np.unravel_index(at, storage.region))),
                tuple(code_and_value(int(x.codes[at]), x.format) for x in job.inputs),
                code_and_value(int(expected[at]), job.destination),
                code_and_value(int(dump[at]), job.destination),
            )
            for at in wrong[:_EXAMPLES]
        )
        traits = shared_traits(job, expected, dump, wrong, storage.region if with_places else None)
        return Residue(wrong.size, traits, examples)

    def _blind_spots(self, found: list[Candidate], notes: list[str]) -> tuple[str, ...]:
        """Also notes whether other inputs would tell the causes apart."""
        best, trial = found[0].numeric, edge_trial(self.job)
        if len(found) > 1 and all(one.storage is found[0].storage for one in found):
            first, *others = (run(applied(trial, one.numeric)) for one in found)
            if any(differs(first, other.codes).any() for other in others):
                notes.append("The inputs of `tilecast generate` tell some of them apart.")
        rivals = {cause for one in found for cause in one.numeric}
        showable = [c for c in showable_causes(applied(trial, best)) if c not in rivals]
        unseen = unseen_causes(applied(self.job, best), self.search.output(best).codes, showable)
        return tuple(cause.name for cause in unseen)

    def _hints(self) -> list[str]:
        words = self.given.dump.words
        if words.size > 1 and (words == words[0]).all():
            return ["The dump holds one code throughout: the kernel may not have written it."]
        return []

    def _wrong_size(self) -> FileError:
        dump, given = self.given.dump, self.given
        needed = given.needed_words * dump.words.itemsize
        return FileError(
            f"{self.name} holds {dump.words.nbytes:,} bytes, but "
            f"{spell_shape(given.options.shape or ())} {dump.format} elements take {needed:,}, "
            "and no layout, row stride or packing accounts for that; check the types and the shape"
        )
