"""Explaining one output of a program by the causes of the step that computes it.

The common causes are tried first, then rules or a matrix unit that are fitted to the dump, and
then moves of the elements.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tilecast.array import Array
from tilecast.errors import FileError
from tilecast.formats import Codes, FloatFormat
from tilecast.golden.causes.catalog import causes_for, full_name
from tilecast.golden.causes.cause import Cause, Causes, applied, is_modelled
from tilecast.golden.causes.lengths import Summing
from tilecast.golden.causes.regions import Facts
from tilecast.golden.causes.rules import Rule, split_rules
from tilecast.golden.factors import find_fit
from tilecast.golden.inputs.edges import edge_trial, has_edges
from tilecast.golden.moves.result import Move, Whereabouts
from tilecast.golden.moves.search import MOST_ELEMENTS, find_moves
from tilecast.golden.noise import is_numeric, values
from tilecast.golden.patterns import describe_rank
from tilecast.golden.sampling import spread
from tilecast.golden.search.account import Account, Departure
from tilecast.golden.search.any_order import enclosure_note, holds_in_some_order
from tilecast.golden.search.evidence import outweighs_chance
from tilecast.golden.search.rule_sets import find_rules, nan_rules
from tilecast.golden.search.search import WRONG_BITS, WRONG_ELEMENTS, Candidate, Search, joined
from tilecast.golden.search.storages import Storage, likely_storages, unlikely_storages
from tilecast.golden.wording import code_and_value, counted, share
from tilecast.placement.shapes import spell_shape
from tilecast.program.elements import Indices, Sort, bits_apart, differs, distance, is_nan, place
from tilecast.program.elementwise import Elementwise
from tilecast.program.products import Product
from tilecast.program.steps import Step

NAN_BITS = "nan-bits"
_SAMPLE = 1024


class OutputDiagnosis:
    """The search runs when this is made.

    Attributes:
        accounts: Those that give every element, the simplest first. An empty one is a match.
        nearest: The first of them, or else the account that comes nearest.
        found, best: The candidates behind those accounts.
        left: The elements that `nearest` gets wrong.
    """

    def __init__(self, step: Step, given: Storage, name: str, pad: int, doubts_input: bool) -> None:
        """`name` is what an error calls the dump. `doubts_input` also tries other input layouts."""
        self.step, self.given, self._name, self._pad = step.flat, given, name, pad
        self.is_product = isinstance(step, Product)
        self.search = Search(self.step, given, WRONG_BITS if self.is_product else WRONG_ELEMENTS)
        self.notes: list[str] = []
        self.found, self.best = self._candidates(doubts_input)
        self.accounts, self.nearest, self.left = self._conclusion()

    def _conclusion(self) -> tuple[list[Account], Account, Indices]:
        none = np.zeros(0, np.intp)
        if not self.found and (allowed := self.within_bound(self.best)):
            account = (*self._departures(self.best), allowed)
            return [account], account, none
        if not self.found and (moves := self._moves()) is not None:
            account = (*self._departures(self.best), *map(self._moved, moves.moves))
            if not moves._is_complete:
                return [], account, moves._left_at
            if moves.left:
                vacated = counted(moves.left, "element")
                self.notes.append(
                    f"The move has no source for {vacated}, so any data may lie there."
                )
            return [account], account, none
        # No way to add the right products leaves errors of a low rank.
        may_be_unit = self.is_product and (self.found or not self._rank())
        on_unit = self._fit_unit() if may_be_unit else []
        if self.found:
            self.notes += on_unit
            accounts = self._whole_accounts()
            return accounts, accounts[0], none
        if accounts := self._in_some_order():
            return accounts, accounts[0], none
        left = self.search.wrong(self.best, to_the_bit=not self.is_product)
        if left.size and (pattern := self._pattern()):
            self.notes.append(pattern)
        elif left.size and isinstance(self.step, Product):
            self.notes += [*on_unit, enclosure_note(self.step, self._dump, self.best.causes)]
        return [], self._departures(self.best), left

    @property
    def _dump(self) -> Array:
        return Array(self.held, self.step.destination)

    @property
    def held(self) -> Codes:
        """The dump's codes, in the order of the elements."""
        return self.best.storage.read()

    # Finding candidates

    def _candidates(self, doubts_input: bool) -> tuple[list[Candidate], Candidate]:
        step, search, given = self.step, self.search, self.given
        storages = likely_storages(given)
        found = search.find(storages, most_causes=2)
        if not found:
            is_uniform = doubts_input and isinstance(step, Elementwise) and not step.channels
            storages += unlikely_storages(given, step.source if is_uniform else None)
            found = search.find(storages, most_causes=3)
        if found and all(map(self._may_be_chance, found)):
            return [], found[0]
        if found:
            found = self._subtlest_first(found)
            return found, found[0]

        storage = search.nearest_storage(given)
        if storage is None:
            raise self._wrong_size()
        if self.is_product or not step.takes_rules:
            # Each cause must at least halve the distance, which chance does not.
            leads = (Candidate(causes, storage) for causes in (*search.leads(storage), ()))
            return [], min(leads, key=lambda one: search.errors(one).sum() * 2 ** len(one.causes))
        # A rule that gives one code for the last elements looks like an unwritten region.
        for each in [given, storage] if storage.written and given.fits else [storage]:
            starts = [x for x in search.leads(each) if not self._may_be_chance(Candidate(x, each))]
            best, is_doubtful = find_rules(search, each, starts)
            if not (left := search.wrong(best).size):
                return [] if is_doubtful else [best], best
        if not given.fits and 2 * left > step.size:
            raise self._wrong_size()
        return [], best

    def _may_be_chance(self, candidate: Candidate) -> bool:
        """One of a product's many causes, or a fitted amount, may match a few flipped bits."""
        causes, search = candidate.causes, self.search
        if not any(self.is_product or cause.choices > 1 for cause in causes):
            return False
        fixed = bits_apart(search.output(()), candidate.storage.read())
        fixed *= search.errors(candidate) == 0
        return not outweighs_chance(causes, fixed[is_modelled(applied(self.step, causes))])

    def _subtlest_first(self, found: list[Candidate]) -> list[Candidate]:
        """Of rare causes that fit alike, one that spoils most inputs would have been noticed."""
        is_rare = any(cause.is_rare for cause in found[0].causes)
        if len(found) == 1 or not (is_rare and has_edges(self.step)):
            return found
        trial = edge_trial(self.step)
        right = trial.result.codes
        return sorted(
            found, key=lambda one: differs(applied(trial, one.causes).result, right).sum()
        )

    def _fit_unit(self) -> list[str]:
        """Gives notes on the unit, or on the units that were tried in vain."""
        from tilecast.golden.unit_fit.account import with_fitted_unit

        assert isinstance(self.step, Product)
        storage, found = self.best.storage, [one.causes for one in self.found]
        fitted, notes = with_fitted_unit(self.step, self._dump, found, self.best.causes)
        if fitted != found:
            self.found = [Candidate(causes, storage) for causes in fitted]
            self.best = self.found[0]
        return notes

    def _in_some_order(self) -> list[Account]:
        """The accounts of terms that are misread, and then added in an order that is not known."""
        step, storage = self.step, self.best.storage
        if not isinstance(step, Summing) or storage.written:
            return []
        misread = tuple(x for x in self.best.causes if x.edit and not x.has_options)
        lengths = (x for x in (*causes_for(step), *self.search.fitted(())) if x.replaces == "tail")
        tried = dict.fromkeys([misread, *((cause,) for cause in lengths)])
        found = [Candidate(x, storage) for x in tried if holds_in_some_order(step, self._dump, x)]
        text, caveat = "the rest is within what the order of addition may change", "the last bits"
        order = Departure("any-order", text, step.name, caveats=(caveat,))
        return [
            (*self._departures(one), replace(order, caveats=(caveat, *self._open(one))))
            for one in found
        ]

    def _pattern(self) -> str:
        """A sentence on the errors that the best candidate leaves, if they have a pattern."""
        output, region = self.search.output(self.best.causes), self.best.storage.region
        fmt = output.format
        if output.size > MOST_ELEMENTS or not is_numeric(fmt):
            return ""
        columns = region[-1] if 1 < region[-1] < output.size else 0
        text = self._rank()
        if fit := find_fit(values(self.held, fmt), values(output.codes, fmt), fmt, columns):
            text = str(fit)
            if fit.outliers.size:
                text += f" That leaves {counted(fit.outliers.size, 'element')}."
        if text and self.best.causes:
            return f"With the nearest cause, {text[0].lower()}{text[1:]}"
        return text

    def _rank(self) -> str:
        output, region = self.search.output(self.best.causes), self.best.storage.region
        return describe_rank(self.held.reshape(region), output.codes.reshape(region), output.format)

    def _moves(self) -> Whereabouts | None:
        """What no cause gives may be right results in wrong places. This can change `best`."""
        if self.step.size > MOST_ELEMENTS:
            return None
        storage = self.given if self.best.storage.written and self.given.fits else self.best.storage
        dump, causes = storage.read(), self.best.causes

        def trace(causes: Causes) -> Whereabouts:
            output = self.search.output(causes)
            return find_moves(dump, output.codes, output.format, storage.region, tolerance=0)

        found = trace(causes)
        if not found.moves:
            return None
        if not found._is_complete:
            for other in {(), self._beside(found.moves[0], causes, dump)} - {causes}:
                if 2 * (better := trace(other)).left < found.left:
                    found, causes = better, other
        self.best = Candidate(causes, storage)
        return found

    def _beside(self, move: Move, causes: Causes, dump: Codes) -> Causes:
        """Adds the cause under which a scattered move gives the most elements."""
        if move._reach is None:
            return causes
        at = spread(np.flatnonzero((move._reach >= 0) & (move._reach < dump.size)), _SAMPLE)
        sample = applied(self.step.select(move._reach[at]), causes)
        options = {causes: sample.result}
        for cause in causes_for(sample):
            if not cause.is_rare and (edited := cause.apply(sample)).is_offered():
                options[joined(causes, cause)] = edited.result
        fits = (x for x, result in options.items() if result.format == sample.destination)
        return max(fits, key=lambda x: np.count_nonzero(options[x].codes == dump[at]))

    def within_bound(self, candidate: Candidate) -> Departure | None:
        """If all that the candidate gets wrong is as near as the device's documents promise."""
        step, held = applied(self.step, candidate.causes), candidate.storage.read()
        bound, fmt = step.max_ulp, step.destination
        if not bound or not isinstance(fmt, FloatFormat):
            return None
        output = self.search.output(candidate.causes)
        wrong = np.flatnonzero(differs(output, held))
        if not wrong.size:
            return None
        wanted, got = place(output.codes[wrong], fmt), place(held[wrong], fmt)
        steps = distance(wanted.ordinal, got.ordinal)
        # One step below the smallest normal, a device that flushes gives zero.
        is_flushed = (steps == fmt.normal_rank) & ((wanted.ordinal == 0) | (got.ordinal == 0))
        is_just_below = Facts(step.select(wrong)).exponent == fmt.min_exponent - 1
        is_flushed &= (wanted.sort == Sort.NORMAL) | is_just_below
        is_near = ((steps > 0) & (steps <= bound)) | is_flushed
        if not (is_near & (wanted.sort < Sort.NAN) & (got.sort < Sort.NAN)).all():
            return None
        text = (
            f"{share(steps.size, held.size)} of the elements are off by at most {bound} ulp, "
            "which is within the device's documented bound"
        )
        caveat = f"the last bit, which no source fixes; verify with --max-ulp {bound}"
        return Departure("within-bound", text, self.step.name, caveats=(caveat,))

    def _wrong_size(self) -> FileError:
        dump, given = self.given.dump, self.given
        needed = given.needed_words * dump.words.itemsize
        return FileError(
            f"{self._name} holds {dump.words.nbytes:,} bytes, but "
            f"{spell_shape(given.options.shape or ())} {dump.format} elements take {needed:,}, "
            "and no layout, row stride or packing accounts for that; check the types and the shape"
        )

    # From candidates to accounts

    def _whole_accounts(self) -> list[Account]:
        """One that gives the NaNs too is better than those that need a word about them."""

        def is_about_nans(departure: Departure) -> bool:
            return departure.name.startswith(("nan=", "nan-result=", NAN_BITS))

        accounts = [self._whole_account(candidate) for candidate in self.found]
        return sorted([x for x in accounts if not any(map(is_about_nans, x))] or accounts, key=len)

    def _whole_account(self, candidate: Candidate) -> Account:
        """The search ignores the codes of NaNs and the padding, so those are settled here."""
        storage = candidate.storage
        account = (
            *self._departures(candidate),
            *self._nan_codes(candidate),
            *self._padding(storage),
        )
        caveats = []
        if storage.has_tail:
            caveats.append("what follows the last row")
        if (
            storage.dump.format.bits == 4
            and not storage.is_packed
            and storage.dump.words.max() > 0xF
        ):
            caveats.append("the copies of the sign in the high nibbles")
        if (unknown := self._open(candidate)) and not account:
            return (
                Departure(
                    "unknown-terms", "some sums run past the input", self.step.name, caveats=unknown
                ),
            )
        caveats += unknown
        if not account:
            return account
        return (*account[:-1], replace(account[-1], caveats=(*account[-1].caveats, *caveats)))

    def _open(self, candidate: Candidate) -> tuple[str, ...]:
        """A caveat, if elements differ that the candidate says nothing about."""
        step = applied(self.step, candidate.causes)
        if not any(quirk.leaves_open for quirk in step.quirks):
            return ()
        at = np.flatnonzero(~is_modelled(step))
        if np.array_equal(step.select(at).result.codes, candidate.storage.read(at)):
            return ()
        return (f"{counted(at.size, 'element')} whose last terms lie past the end of an input",)

    def _departures(self, candidate: Candidate) -> Account:
        causes = [cause for cause in candidate.causes if not isinstance(cause, Rule)]
        rules = [cause for cause in reversed(candidate.causes) if isinstance(cause, Rule)]
        extents = self._extents(candidate) if rules else {}
        return (
            *(self._departure(cause, extents.get(cause, "")) for cause in (*causes, *rules)),
            *(replace(x, step=self.step.name) for x in candidate.storage.departures),
        )

    def _departure(self, cause: Cause, extent: str = "") -> Departure:
        name = full_name(self.step, cause)
        return Departure(name, cause.text, self.step.name, cause, extent=extent)

    def _moved(self, move: Move) -> Departure:
        extent = ", such as ".join(filter(None, [f"{move.count:,} {move.where}", move.example]))
        caveats = ("the places of the results, which no option states",)
        return Departure(move.name, move.text, self.step.name, None, (), caveats, extent, move)

    def _extents(self, candidate: Candidate) -> dict[Cause, str]:
        """For each rule, how many elements it decides, and in how many of those it is right."""
        rules = split_rules(applied(self.step, candidate.causes))[1]
        output, ruled_by = self.search.outcome(candidate.causes)
        counts = np.bincount(ruled_by, minlength=len(rules) + 1)
        wrong = differs(output, candidate.storage.read())
        misses = np.bincount(ruled_by[wrong], minlength=len(rules) + 1)
        extents: dict[Cause, str] = {}
        for rule, count, missed in zip(
            rules, counts[1:].tolist(), misses[1:].tolist(), strict=True
        ):
            extent = counted(count, "element")
            extents[rule] = f"only {count - missed:,} of {extent}" if missed else extent
        return extents

    def _nan_codes(self, candidate: Candidate) -> Account:
        output, storage, name = (
            self.search.output(candidate.causes),
            candidate.storage,
            self.step.name,
        )
        if self.is_product:  # the sign of a zero and the bits of a NaN are the unit's own affair
            if not (count := self.search.wrong(candidate, to_the_bit=True).size):
                return ()
            text = "a zero has the other sign, or a NaN other bits"
            caveat = f"the bits of {counted(count, 'such element')}"
            return (Departure("zeros-and-nans", text, name, caveats=(caveat,)),)
        at = np.flatnonzero(is_nan(output.codes, output.format))
        at = at[storage.is_written(at)]
        at = at[is_modelled(applied(self.step.select(at), candidate.causes))] if at.size else at
        held, codes = storage.read(at), output.codes[at]
        if not (count := int(np.count_nonzero(held != codes))):
            return ()
        if not any(isinstance(cause, Rule) for cause in candidate.causes):
            nans = applied(self.step.select(at), candidate.causes)
            if rules := nan_rules(nans, codes, held, output.size):
                return tuple(map(self._departure, reversed(rules)))
        text = "NaNs have other bits, such as a sign or a payload"
        caveat = f"the bits of {counted(count, 'NaN')}; verify with --equal-nan"
        return (Departure(NAN_BITS, text, name, caveats=(caveat,)),)

    def _padding(self, storage: Storage) -> Account:
        held, fmt, name = storage.padding(), storage.dump.format, self.step.name
        if (held == self._pad).all():
            return ()
        if (held != held[0]).any():
            caveat = "the padding; verify with --valid, or with the row stride"
            return (Departure("padding", "the padding holds other data", name, caveats=(caveat,)),)
        text = f"the padding holds {code_and_value(int(held[0]), fmt)}"
        return (Departure("padding", text, name, options=(("pad", fmt.hex(int(held[0]))),)),)
