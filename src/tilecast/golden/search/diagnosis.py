"""Explaining a program's outputs one after the other, each from the dump's own earlier outputs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tilecast.array import Array
from tilecast.errors import ArgumentError, Error, FileError
from tilecast.golden.causes.catalog import causes_for, full_name, removals
from tilecast.golden.causes.cause import agree, applied
from tilecast.golden.command_line import Origin, changed_options, reproducing_command
from tilecast.golden.inputs.edges import edge_trial, has_edges, showable_causes, unseen_causes
from tilecast.golden.operand import Operand
from tilecast.golden.report import Explanation, Finding, Mismatches, examples_of
from tilecast.golden.request import Request, Setup
from tilecast.golden.search.account import Account, Departure, edited
from tilecast.golden.search.beam import beam_search
from tilecast.golden.search.output import OutputDiagnosis
from tilecast.golden.search.search import Candidate
from tilecast.golden.search.storages import Dump, Storage
from tilecast.golden.search.traits import shared_traits
from tilecast.golden.wording import counted
from tilecast.io.blocks import open_part
from tilecast.io.options import WriteOptions
from tilecast.placement.shapes import Shape, check_valid
from tilecast.program.blocks import BlockScales
from tilecast.program.elements import Indices, differs
from tilecast.program.elementwise import Elementwise
from tilecast.program.steps import Program, Step

_MOST_EARLIER_CAUSES = 3
_OPTIONS_OF_SCALES = {"out_layout": "scale_layout", "out_fractal": "scale_fractal"}


class Diagnosis:
    def __init__(
        self, request: Request, setup: Setup, dump: Operand, origin: Origin | None
    ) -> None:
        program, reading = setup.program, request.reading
        self.program, self._pad, self._origin = program, setup.pad, origin
        self._main, self._has_parts = program.last.name, len(program.outputs) > 1
        self._dumps = dump.parts() if self._has_parts else {self._main: dump}
        self._shape = dump.placement.shape or setup.frames[-1].shape
        self._storages: dict[tuple[str, Shape], Storage] = {}
        self._parts: dict[str, tuple[int, int]] = {}
        self._doubts_input = reading.layout is None and reading.nibble_order is None

    def explanation(self) -> Explanation:
        program, main = self.program, self._main
        if self._has_parts:
            for name, result in program.results().items():
                self._parts[name] = self._count_wrong(program[name], result), result.size
            if not any(count for count, _ in self._parts.values()):
                return self._report(True, Mismatches(0, (), ()))

        outputs, alternatives = self._explain_outputs()
        unexplained = [output for output in outputs.values() if not output.accounts]
        accounts = [] if unexplained else self._confirmed(alternatives, outputs)
        notes = [note for output in outputs.values() for note in output.notes]
        difference = self._difference(outputs[main])
        if accounts == [()]:
            return self._report(
                True, difference, blind_spots=self._blind_spots(outputs[main], notes)
            )
        words = outputs[main].given.dump.words
        if words.size > 1 and (words == words[0]).all():
            notes.append("The dump holds one code throughout: the kernel may not have written it.")
        if accounts:
            blind_spots = self._blind_spots(outputs[main], notes)
            notes += self._bound_note(outputs[main])
            causes = tuple(self._finding(account, is_whole=True) for account in accounts)
            return self._report(
                False, difference, causes=causes, blind_spots=blind_spots, _notes=(*notes,)
            )

        nearest = self._without_idle_quirks(tuple(x for each in alternatives for x in each[0]))
        remaining = None
        if unexplained and (nearest or self._has_parts):
            worst = max(unexplained, key=lambda output: output.left.size > 0)
            remaining = self._mismatches(worst, worst.best, worst.left, with_places=True)
        if self._has_parts:
            notes += [_part_note(name, output) for name, output in outputs.items()]
        finding = self._finding(nearest, is_whole=False) if nearest else None
        return self._report(
            False, difference, nearest=finding, _remaining=remaining, _notes=(*notes,)
        )

    def _report(self, matches: bool, difference: Mismatches | None, **more: object) -> Explanation:
        parts = {name: counts for name, counts in self._parts.items() if name != self._main}
        size = self._parts[self._main][1] if self._parts else self.program.last.size
        return Explanation(matches, size, str(self.program), difference, parts, **more)  # type: ignore[arg-type]

    # Reading the dump

    def _storage(self, step: Step, region: Shape) -> Storage:
        """How the user says that this step's output is stored."""
        if (key := (step.name, region)) not in self._storages:
            self._storages[key] = self._read(step, region)
        return self._storages[key]

    def _read(self, step: Step, region: Shape) -> Storage:
        operand = replace(self._dumps[step.name], format=step.destination)
        words, options = operand.load_words(step.physical_shape(self._shape), region)
        dump = Dump(words, step.destination)
        storage = Storage(dump, check_valid(region, options.shape or ()), options)
        may_be_paired = operand.is_file and (operand.records_type or not storage.fits)
        if isinstance(step, BlockScales) and may_be_paired:
            # DynamicMxQuant stores its scales in padded pairs, which only this reader knows.
            blocks = step.whole.format, step.blocking, self._shape
            with (
                suppress(FileError),
                open_part(
                    operand.source, step.name, *blocks, operand.placement, as_printed=True
                ) as part,
            ):
                dump = Dump(part.read(0, part.size), step.destination)
                return Storage(dump, region, WriteOptions(shape=region))
        return storage

    def _count_wrong(self, step: Step, result: Array) -> int:
        """All elements count as wrong if the dump has another size."""
        storage = self._storage(step, result.shape)
        if not storage.fits:
            return result.size
        return int(np.count_nonzero(storage.read() != result.codes.ravel()))

    # Searching

    def _explain_outputs(self) -> tuple[dict[str, OutputDiagnosis], list[list[Account]]]:
        """For each output its diagnosis, and its whole accounts or else the nearest one."""
        program, outputs, alternatives = self.program, {}, []
        for name in program.outputs:
            earlier, output = self._explain_output(program, name)
            accounts = [(*earlier, *own) for own in output.accounts or [output.nearest]]
            if self._has_parts and not self._parts[self._main][0]:
                # An option would change every step, but the main result is as it should be.
                accounts.sort(key=lambda account: any(map(_is_option, account)))
            outputs[name] = output
            alternatives.append(accounts)
            if name != program.outputs[-1]:
                held = Array(output.held.reshape(output.given.region), output.step.destination)
                program = edited(program, accounts[0]).knowing(name, held)
        return outputs, alternatives

    def _diagnosis(self, program: Program, name: str) -> OutputDiagnosis:
        step, dump = program.bound(name), self._dumps[name].name
        doubts_input = self._doubts_input and not self._has_parts
        try:
            return OutputDiagnosis(
                step, self._storage(step, step.shape), dump, self._pad, doubts_input
            )
        except ArgumentError as error:
            if not self._has_parts:
                raise
            raise FileError(f"{dump}: {error}") from None

    def _explain_output(self, program: Program, name: str) -> tuple[Account, OutputDiagnosis]:
        """Also gives the causes at earlier steps, if the output is better explained with them."""
        try:
            plain = self._diagnosis(program, name)
        except FileError:  # an earlier cause may give the output the dump's size
            if not (earlier := self._earlier_causes(program, name, None)):
                raise
            return earlier, self._diagnosis(edited(program, earlier), name)
        is_right = plain.accounts and not any(x.cause or x.move for x in plain.nearest)
        if not is_right and (earlier := self._earlier_causes(program, name, plain)):
            other = self._diagnosis(edited(program, earlier), name)
            if _is_better(other, plain):
                return earlier, other
        return (), plain

    def _earlier_causes(
        self, program: Program, name: str, plain: OutputDiagnosis | None
    ) -> Account:
        """The causes at the steps before this output that bring it nearest to the dump."""
        offered = [x for x in self._offered(program, program.steps_before(name)) if not _is_rare(x)]
        if not offered:
            return ()

        def successors(account: Account) -> Iterator[Account]:
            for more in offered:
                if all(x != more and _agree(x, more) for x in account):
                    yield tuple(x for x in offered if x in account or x is more)

        def wrong_share(account: Account) -> float:
            with suppress(Error):  # such blocks do not fit the dump, or the device
                step = edited(program, account).bound(name)
                if plain and step.shape == plain.given.region:
                    return float(np.mean(step.result.codes.ravel() != plain.held))
                return self._count_wrong(step, step.result) / step.size
            return 1.0

        start: Account = ()
        least = 1.5 / program.bound(name).size  # each cause must fix two elements
        widths = [1] * _MOST_EARLIER_CAUSES
        shares = beam_search(start, successors, wrong_share, widths, lambda x, old: x < old - least)
        return min(shares, key=lambda account: shares[account] + least * len(account))

    def _offered(self, program: Program, steps: list[Step]) -> list[Departure]:
        return [
            Departure(full_name(step, cause), cause.text, step.name, cause)
            for step in steps
            for cause in (*removals(step), *causes_for(program.bound(step.name)))
        ]

    def _confirmed(
        self, alternatives: list[list[Account]], outputs: dict[str, OutputDiagnosis]
    ) -> list[Account]:
        """Joins the accounts of the outputs, and keeps those that give all outputs in one run."""
        if not self._has_parts:
            return alternatives[0]
        firsts = [each[0] for each in alternatives]
        accounts = [tuple(itertools.chain(*firsts))]
        for at, each in enumerate(alternatives):
            accounts += (
                tuple(itertools.chain(*firsts[:at], x, *firsts[at + 1 :])) for x in each[1:]
            )

        def gives_the_dump(account: Account) -> bool:
            excused = {x.step for x in account if x.caveats}
            with suppress(Error):
                results = edited(self.program, account).results()
                return all(
                    name in excused or np.array_equal(results[name].codes.ravel(), output.held)
                    for name, output in outputs.items()
                )
            return False

        whole = [*dict.fromkeys(map(self._without_idle_quirks, filter(gives_the_dump, accounts)))]
        if not whole or not any(map(self._is_quirk, whole[0])):
            return whole
        # A rare option, such as a device, is simpler than the quirks that imitate it.
        kept = tuple(x for x in whole[0] if not self._is_quirk(x))
        rare = filter(_is_rare, self._offered(self.program, [self.program.steps[0]]))
        return [*filter(gives_the_dump, ((*kept, option) for option in rare)), *whole]

    def _is_quirk(self, departure: Departure) -> bool:
        after = edited(self.program, (departure,))
        return len(after.quirk_names) > len(self.program.quirk_names)

    def _without_idle_quirks(self, account: Account) -> Account:
        """A cause that was found with a later output can make an earlier quirk needless."""
        if not self._has_parts:
            return account

        def results(account: Account) -> list[bytes]:
            return [x.tobytes() for x in edited(self.program, account).results().values()]

        wanted = results(account)
        for quirk in filter(self._is_quirk, account):
            if results(rest := tuple(x for x in account if x is not quirk)) == wanted:
                account = rest
        return account

    # Reporting

    def _finding(self, account: Account, is_whole: bool) -> Finding:
        storage: dict[str, object] = {}
        caveats = [caveat for departure in account for caveat in departure.caveats]
        for departure in account:
            for option, value in departure.options:
                if spelled := self._spelling(departure.step, option):
                    storage[spelled] = value
                else:
                    what = option.removeprefix("out_").replace("_", " ")
                    part = departure.step if self._has_parts else "results"
                    caveats.append(f"how the {part} are stored ({what}), which no option states")
        after, moves = edited(self.program, account), tuple(x.move for x in account if x.move)
        command = None
        if self._origin and not moves and (is_whole or not self._has_parts):
            command = reproducing_command(after, self._origin, storage)
        texts = [self._text(departure) for departure in account]
        lines = [
            f"{text} ({x.extent})" if x.extent else text
            for text, x in zip(texts, account, strict=True)
        ]
        return Finding(
            names=tuple(map(self._name, account)),
            text="; ".join(texts),
            options=changed_options(self.program, after, storage),
            command=command,
            caveats=tuple(dict.fromkeys(caveats)),
            rules=tuple(lines) if lines != texts else (),
            moves=moves,
        )

    def _name(self, departure: Departure) -> str:
        prefix = "" if departure.cause else self.program[departure.step].quirk_prefix
        return prefix + departure.name

    def _text(self, departure: Departure) -> str:
        is_minor_part = departure.step in self._parts and departure.step != self._main
        return f"{departure.step}: {departure.text}" if is_minor_part else departure.text

    def _spelling(self, output: str, option: str) -> str | None:
        """The command's option for a way to store this output, if it has one."""
        if output != self._main:
            return _OPTIONS_OF_SCALES.get(option) if output == "scales" else None
        if self._has_parts:
            return option if option.startswith("out_") and option != "out_shape" else None
        # The options of the inputs describe the result only if both have one shape.
        is_of_output = option.startswith("out_") or option == "pad"
        return option if is_of_output or isinstance(self.program.last, Elementwise) else None

    def _difference(self, output: OutputDiagnosis) -> Mismatches | None:
        """The elements of the main result that differ from the program as it was given."""
        storage = output.given
        if not storage.fits:
            return None
        step = self.program.bound(self._main).flat
        wrong = np.flatnonzero(step.result.codes != storage.read())
        if (
            output.found and output.best.storage.departures
        ):  # single elements say nothing of a layout
            return Mismatches(wrong.size, (), ())
        return _mismatches(step, step.result, storage, wrong, with_places=not output.found)

    def _mismatches(
        self, output: OutputDiagnosis, candidate: Candidate, wrong: Indices, with_places: bool
    ) -> Mismatches:
        step, result = (
            applied(output.step, candidate.causes),
            output.search.output(candidate.causes),
        )
        found = _mismatches(step, result, candidate.storage, wrong, with_places)
        is_minor_part = step.name != self._main
        return found._replace(noun=step.name.removesuffix("s")) if is_minor_part else found

    def _bound_note(self, output: OutputDiagnosis) -> list[str]:
        if not (output.found and output.given.fits):
            return []
        allowed = output.within_bound(Candidate((), output.given))
        return [f"Also, {allowed.text}."] if allowed else []

    def _blind_spots(self, output: OutputDiagnosis, notes: list[str]) -> tuple[str, ...]:
        """The common causes that these inputs hide. Notes if others tell the found ones apart."""
        found = output.found
        if self._has_parts or not (found and has_edges(output.step)):
            return ()
        best, trial = found[0].causes, edge_trial(output.step)
        if len(found) > 1 and all(one.storage is found[0].storage for one in found):
            first, *others = (applied(trial, one.causes).result for one in found)
            if any(differs(first, other.codes).any() for other in others):
                notes.append("The inputs of `tilecast generate` tell some of them apart.")
        rivals = {cause for one in found for cause in one.causes}
        showable = [cause for cause in showable_causes(applied(trial, best)) if cause not in rivals]
        unseen = unseen_causes(applied(output.step, best), output.search.output(best), showable)
        return tuple(cause.name for cause in unseen)


def _mismatches(
    step: Step, expected: Array, storage: Storage, wrong: Indices, with_places: bool
) -> Mismatches:
    dump = storage.read()
    examples = examples_of(wrong, storage.region, step.element_inputs, expected, dump)
    traits = shared_traits(
        step, expected.codes, dump, wrong, storage.region if with_places else None
    )
    return Mismatches(wrong.size, traits, examples, step.roles)


def _is_better(first: OutputDiagnosis, second: OutputDiagnosis) -> bool:
    if first.accounts and second.accounts:
        return len(first.nearest) < len(second.nearest)
    if first.accounts or second.accounts:
        return bool(first.accounts)
    return 2 * first.left.size * second.step.size < second.left.size * first.step.size


def _part_note(name: str, output: OutputDiagnosis) -> str:
    if output.accounts:
        return f"{name}: accounted for."
    return f"{name}: {counted(output.left.size, 'value')} left unexplained."


def _is_option(departure: Departure) -> bool:
    return bool(departure.cause and departure.cause.has_options)


def _is_rare(departure: Departure) -> bool:
    return bool(departure.cause and departure.cause.is_rare)


def _agree(first: Departure, second: Departure) -> bool:
    return not (first.cause and second.cause) or agree(first.cause, second.cause)
