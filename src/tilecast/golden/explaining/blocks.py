"""Explaining a block quantization: first its scales, and then its elements under those scales."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tilecast.array import Array
from tilecast.errors import Error, FileError, naming
from tilecast.formats import Codes, FormatLike, get_format
from tilecast.formats.blocks import BlockFormat, Family
from tilecast.formats.catalog import FP32
from tilecast.golden.blocks.job import FLUSH, HABITS, OF_SCALES, STORED_ONLY, BlockJob
from tilecast.golden.elements import counted, shortest_decimal
from tilecast.golden.explaining.block_dumps import FILE_SETTINGS, BlockDump
from tilecast.golden.explaining.command_line import generating_command, option_words
from tilecast.golden.explaining.diagnosis import Diagnosis
from tilecast.golden.explaining.dumps import STORAGE_OPTIONS
from tilecast.golden.explaining.findings import Describer, Finding
from tilecast.golden.explaining.placements import Storage
from tilecast.golden.explaining.result import Explanation, Residue, plain_residue
from tilecast.golden.explaining.search import Candidate
from tilecast.golden.job import Job, run
from tilecast.golden.operands import PathOrValues, is_path, load_operands
from tilecast.golden.request import Request
from tilecast.io.options import ReadOptions
from tilecast.ops.blocks.tensor_scale import get_tensor_scale
from tilecast.plans.blocks import SCALE_RULES

_STATED = {
    "scales": {"out_layout": "scale_layout", "out_fractal": "scale_fractal"},
    "elements": {f"out_{name}": f"out_{name}" for name in STORAGE_OPTIONS if name != "shape"},
}


class _Change(NamedTuple):
    """Departures from what was asked. Those of several stages add up."""

    named: tuple[tuple[str, str], ...] = ()
    settings: Mapping[str, Any] = {}
    quirks: tuple[str, ...] = ()
    storage: Mapping[str, Any] = {}
    caveats: tuple[str, ...] = ()
    has_rules: bool = False

    def plus(self, other: "_Change") -> "_Change":
        return _Change(
            (*self.named, *other.named),
            {**self.settings, **other.settings},
            (*self.quirks, *other.quirks),
            {**self.storage, **other.storage},
            (*self.caveats, *other.caveats),
            self.has_rules or other.has_rules,
        )

    def without(self, quirk: str) -> "_Change":
        named = tuple(x for x in self.named if x[0] != quirk)
        return self._replace(named=named, quirks=tuple(x for x in self.quirks if x != quirk))

    def applied(self, job: BlockJob) -> BlockJob:
        return job.but(*self.quirks, **self.settings) if self.quirks or self.settings else job


class _Part:
    """The diagnosis of the scales, or of the elements."""

    def __init__(self, name: str, job: Job, storage: Storage, dump: BlockDump) -> None:
        self.name, self.job = name, job.select(np.ravel)
        self._diagnosis = Diagnosis(
            self.job, storage, Describer(self.job, 0, None), dump.name(name)
        )
        found, self.best = self._diagnosis.candidates(input_is_plain=False)
        self.held = self.best.storage.read().reshape(job.x.shape)
        self.left = self._diagnosis.search.wrong(self.best, to_the_bit=not found)
        self.is_whole = bool(found)
        self.changes = [self._change(x) for x in found or [self.best]]

    @property
    def rank(self) -> tuple[bool, int, int]:
        return not self.is_whole, self.left.size, len(self.changes[0].named)

    def residue(self) -> Residue:
        residue = self._diagnosis.residue(self.best, self.left, with_places=True)
        return residue._replace(noun=self.name.removesuffix("s"), roles=self.job.book.roles)

    def misplacement(self) -> list[str]:
        lines = self._diagnosis.misplacement(self.best)
        return [f"Among the {self.name}:", *lines] if lines else []

    def _change(self, candidate: Candidate) -> _Change:
        diagnosis, is_scales = self._diagnosis, self.name == "scales"
        outcome = diagnosis.search.outcome(candidate.numeric)
        account = diagnosis.describer.account(candidate, outcome, self.is_whole)
        job, stated, caveats = account.job, _STATED[self.name], account.caveats
        if unstated := [name for name in account.stored if name not in stated]:
            words = ", ".join(x.removeprefix("out_").replace("_", " ") for x in unstated)
            caveats += (f"how the {self.name} are stored ({words}), which no option states",)
        prefix, label = (OF_SCALES, "scales: ") if is_scales else ("", "")
        lines = account.rules or [text for _, text in account.named]
        return _Change(
            tuple((prefix + x, label + y) for (x, _), y in zip(account.named, lines, strict=True)),
            {name: x for name, x in job.settings.items() if x != self.job[name]},
            tuple(prefix + x.name for x in job.quirks if x not in self.job.quirks),
            {stated[name]: x for name, x in account.stored.items() if name in stated},
            caveats,
            bool(account.rules),
        )


def explain_blocks(
    operand: PathOrValues,
    actual: PathOrValues,
    source: FormatLike,
    fmt: BlockFormat,
    request: Request,
    reading: ReadOptions,
    dump_options: ReadOptions,
) -> Explanation:
    (x,), shape = load_operands([operand], source and get_format(source), reading)
    job = BlockJob.of(x, fmt, request, FILE_SETTINGS)
    dump = BlockDump.of(actual, fmt, request.settings, dump_options, shape)
    options = {"from": x.format, "to": fmt, **request.settings, **vars(reading), "scale_file": None}
    options |= {f"out_{name}": getattr(dump_options, name) for name in STORAGE_OPTIONS}
    path = os.fspath(operand) if is_path(operand) else None
    return _BlockDiagnosis(job, dump, path, options).result()


class _BlockDiagnosis:
    def __init__(
        self, job: BlockJob, dump: BlockDump, path: str | None, options: Mapping[str, Any]
    ) -> None:
        self.given, self.dump, self.path, self.options = job, dump, path, options

    def result(self) -> Explanation:
        given, reference = self.given, self.given.run()
        wrong = {
            name: self._mismatches(name, given, x.codes) for name, x in reference.parts.items()
        }
        elements = self.dump.storage("elements", given)
        explanation = Explanation(
            matches=not any(wrong.values()),
            size=given.x.size,
            causes=(),
            nearest=None,
            blind_spots=(),
            _reference=str(given),
            _difference=None,
            _remaining=None,
            _notes=(),
            _roles=("input",),
            _parts={x: (wrong[x], y.size) for x, y in reference.parts.items() if x != "elements"},
        )
        if elements.fits:
            residue = plain_residue(reference.elements, elements.read(), [given.x])
            explanation = replace(explanation, _difference=residue)
        return explanation if explanation.matches else self._explained(explanation)

    def _explained(self, explanation: Explanation) -> Explanation:
        first = self._before_scales()
        job = first.applied(self.given)
        scales = _Part("scales", job.scale_job(), self.dump.storage("scales", job), self.dump)
        if not explanation.different:  # right elements mean that only the stored scales are wrong
            scales.changes.sort(key=lambda change: bool(change.settings))
        job = scales.changes[0].applied(job)
        between, elements = self._elements(job, scales.held)
        held = {"scales": scales.held, "elements": elements.held}
        for name in job.format.part_formats.keys() - held.keys():
            held[name] = self._whole_part(name, job)

        pairs = [(x, elements.changes[0]) for x in scales.changes]
        pairs += [(scales.changes[0], x) for x in elements.changes[1:]]
        changes = [first.plus(x).plus(between).plus(y) for x, y in pairs]
        if scales.is_whole and elements.is_whole:
            tried = [*self._on_device(changes[0]), *changes]
            if whole := [self._pruned(x, held) for x in tried if x.named and self._gives(x, held)]:
                return replace(explanation, causes=tuple(self._finding(x, True) for x in whole))

        notes, remaining = [], None
        if unproved := [part for part in (scales, elements) if not part.is_whole]:
            remaining = max(unproved, key=lambda part: part.left.size > 0).residue()
            notes += [line for part in unproved for line in part.misplacement()]
        best, whose = changes[0], "the dump's own"
        if STORED_ONLY in best.quirks and not any(x.startswith(OF_SCALES) for x in best.quirks):
            best, whose = best.without(STORED_ONLY), "the right"
        if not scales.is_whole:
            left = counted(elements.left.size, "element")
            notes.append(f"Under {whose} scales, that leaves {left} wrong.")
        for name, words in between.applied(job).element_job(scales.held)[1].items():
            if count := int(np.count_nonzero(words.codes != held[name])):
                notes.append(f"Under {whose} scales, {name} is wrong in {counted(count, 'block')}.")
        nearest = self._finding(best, False) if best.named else None
        return replace(explanation, nearest=nearest, _remaining=remaining, _notes=tuple(notes))

    def _mismatches(self, part: str, job: BlockJob, codes: Codes) -> int:
        """All of them, if the part has another size."""
        storage = self.dump.storage(part, job)
        return (
            int(np.count_nonzero(storage.read() != codes.ravel())) if storage.fits else codes.size
        )

    def _whole_part(self, part: str, job: BlockJob) -> Codes:
        storage = self.dump.storage(part, job)
        if not storage.fits:
            wanted = counted(job.sound.parts[part].size, f"{storage.dump.format} value")
            raise FileError(
                f"{self.dump.name(part)} must hold the {part} of {job.format}: {wanted}"
            )
        return storage.read().reshape(job.sound.parts[part].shape)

    def _before_scales(self) -> _Change:
        """What makes another job of the scales. Each must at least halve their mismatches."""
        change = self._tensor_scale()

        def share(other: _Change) -> float:
            with suppress(Error):  # such blocks do not fit the dump, or the device
                job = other.applied(self.given)
                codes = run(job.scale_job()).codes
                return self._mismatches("scales", job, codes) / codes.size
            return 1

        for _ in range(2):
            other = min((change.plus(x) for x in self._other_blocks()), key=share)
            change = other if 2 * share(other) < share(change) else change
        return change

    def _tensor_scale(self) -> _Change:
        own = self.given.sound.tensor_scale
        if own is None or (held := self._whole_part("tensor_scale", self.given)) == own.codes:
            return _Change()
        with naming(self.dump.name("tensor_scale")):
            scale = get_tensor_scale(Array(held, FP32))
        text = f"the tensor scale is {shortest_decimal(scale)}, not {shortest_decimal(own)}"
        return _Change((("tensor-scale", text),), {"tensor_scale": scale})

    def _other_blocks(self) -> Iterator[_Change]:
        job, blocking = self.given, self.given.blocking
        yield _habit(FLUSH)
        for axis in {*range(job.x.ndim)} - {blocking.axis}:
            yield _Change((("axis", f"the blocks lie along axis {axis}"),), {"axis": axis})
        for size in {16, 32, 64, 128} - {blocking.block_size}:
            yield _Change((("block-size", f"a block has {size} elements"),), {"block_size": size})
        yield from _hif4_rules(job)

    def _elements(self, job: BlockJob, scales: Codes) -> tuple[_Change, _Part]:
        """With the habits that bring them nearer, if the account is then the better one."""
        storage = self.dump.storage("elements", job)
        plain = _Part("elements", job.element_job(scales)[0], storage, self.dump)
        if plain.is_whole and not plain.best.numeric:
            return _Change(), plain

        def misses(change: _Change) -> int:
            codes = run(change.applied(job).element_job(scales)[0]).codes
            return int(np.count_nonzero(codes != plain.held))

        change, fewest = _Change(), misses(_Change())
        others = [_habit(name) for name in job.habits if name not in job.quirks]
        for other in sorted([*others, *_hif4_rules(job)], key=misses):
            if (count := misses(change.plus(other))) < fewest - 1:
                change, fewest = change.plus(other), count
        if not change.named:
            return change, plain
        part = _Part("elements", change.applied(job).element_job(scales)[0], storage, self.dump)
        return (change, part) if part.rank < plain.rank else (_Change(), plain)

    def _on_device(self, change: _Change) -> list[_Change]:
        """The device's rules for infinity and NaN, in place of the quirks that imitate them."""
        if not change.quirks or self.given.request.device:
            return []
        kept = tuple(x for x in change.named if x[0] not in change.quirks)
        named = (*kept, ("950", "infinities and NaNs are treated as by the 950's TQUANT"))
        return [_Change(named, {**change.settings, "device": "950"}, (), change.storage)]

    def _gives(self, change: _Change, held: Mapping[str, Codes]) -> bool:
        """Whether `generate` would compute every part so."""
        try:
            parts = change.applied(self.given).run().parts
        except Error:
            return False
        # A caveat may have excused the bits of NaNs, or what the kernel did not write.
        judged = held.keys() - ({"scales", "elements"} if change.caveats else set())
        return all(np.array_equal(parts[name].codes, held[name]) for name in judged)

    def _pruned(self, change: _Change, held: Mapping[str, Codes]) -> _Change:
        """A habit that was found with the elements can make a quirk of the scales needless."""
        for quirk in change.quirks if HABITS.keys() & {*change.quirks} else ():
            if not change.caveats and self._gives(change.without(quirk), held):
                change = change.without(quirk)
        return change

    def _finding(self, change: _Change, is_whole: bool) -> Finding:
        options = {**change.settings, "quirk": list(change.quirks), **change.storage}
        command = None
        if is_whole and self.path is not None:
            whole = {**self.options, **options, "quirk": [*self.given.quirks, *change.quirks]}
            stated = {name: x for name, x in whole.items() if x is not None}
            command = generating_command([self.path], stated)
        names, texts = zip(*change.named, strict=True)
        rules = texts if change.has_rules else ()
        return Finding(
            names, "; ".join(texts), tuple(option_words(options)), command, change.caveats, rules
        )


def _hif4_rules(job: BlockJob) -> Iterator[_Change]:
    """These decide how the elements are scaled too, and so are no mere cause of the scales."""
    for rule in SCALE_RULES[Family.HIF4] if job.format.family is Family.HIF4 else ():
        yield _Change(((rule.value, f"the scale rule is {rule}"),), {"scale_rule": rule})


def _habit(name: str) -> _Change:
    return _Change(((name, HABITS[name]),), quirks=(name,))
