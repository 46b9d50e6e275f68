"""Explaining the dump of a matrix product."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilecast.array import Array
from tilecast.errors import FileError
from tilecast.formats import Codes
from tilecast.formats.catalog import FP32
from tilecast.golden.elements import counted
from tilecast.golden.explaining.command_line import generating_command, option_words
from tilecast.golden.explaining.dumps import STORAGE_OPTIONS, load_dump, type_of_dump
from tilecast.golden.explaining.findings import Finding, padding_of
from tilecast.golden.explaining.misplaced import plain_misplacement
from tilecast.golden.explaining.placements import Storage, likely_storages
from tilecast.golden.explaining.result import Explanation, plain_residue
from tilecast.golden.explaining.unit_report import describe, open_questions, searched
from tilecast.golden.operands import PathOrValues, is_path
from tilecast.golden.products import faults as known
from tilecast.golden.products.fit import LONGEST_K, Fit, fit
from tilecast.golden.products.product import Fault, Product, values_of
from tilecast.golden.products.request import ProductRequest
from tilecast.golden.products.search import Faults, Found, remoteness, search, unequal
from tilecast.golden.request import Request, get_pad
from tilecast.io.options import ReadOptions
from tilecast.placement.shapes import check_valid, spell_shape

# Some of half a million units would give fewer rounded elements than this by chance.
_LEAST_EVIDENCE = 32
_PROBE = "`tilecast generate --op matmul --probe` writes inputs that show how a unit accumulates."


def explain_product(
    inputs: Sequence[PathOrValues],
    actual: PathOrValues,
    source: Any,
    request: Request,
    pad: int,
    reading: ReadOptions,
    dump_options: ReadOptions,
) -> Explanation:
    if request.format is None:
        request = replace(request, format=type_of_dump(actual, dump_options))
    product, physical = ProductRequest.of(source, request, reading, ()).load(inputs)
    fmt, expected = product.destination, product.run().codes.ravel()
    dump, writing = load_dump(actual, fmt, dump_options, physical.result, product.shape)
    given = Storage(dump, check_valid(product.shape, writing.shape or ()), writing)
    storages = [x for x in likely_storages(given) if x.written is None]
    if not storages:
        raise FileError(
            f"{os.fspath(actual) if is_path(actual) else 'the dump'} holds {dump.words.nbytes:,} "
            f"bytes, but {spell_shape(physical.result)} {fmt} elements take "
            f"{given.needed_words * dump.words.itemsize:,}; check the types and the shape"
        )
    storage = min(storages, key=lambda x: remoteness(expected, x.read(), fmt) * 2 ** len(x.causes))

    options = None
    if all(map(is_path, inputs)):
        sources = ",".join(dict.fromkeys(str(x.format).lower() for x in (product.a, product.b)))
        options = {
            "input": list(map(os.fspath, inputs)),
            "op": "matmul",
            "from": sources,
            "to": fmt,
        }
        options |= {**request.settings, **vars(reading)}
        options |= {f"out_{name}": getattr(dump_options, name) for name in STORAGE_OPTIONS}
        options |= {"pad": fmt.hex(pad)} if pad else {}
    return _Diagnosis(product, expected, storage, get_pad(pad, fmt), options).result(given)


class _Diagnosis:
    def __init__(
        self,
        product: Product,
        expected: Codes,
        storage: Storage,
        pad: int,
        options: dict[str, Any] | None,
    ) -> None:
        self.product, self.expected = product, expected
        self.storage, self.options = storage, options
        self.dump = Array(storage.read(), product.destination)
        self.pad, self.padding = pad, padding_of(storage, pad)
        self.notes: list[str] = []

    def result(self, given: Storage) -> Explanation:
        product, dump = self.product, self.dump
        matches = self.storage is given and np.array_equal(self.expected, dump.codes)
        matches &= not self.padding.named
        found, moves = Found([] if matches else [()], ()), []
        if unequal(self.expected, dump.codes, dump.format).any():
            found = search(product, self.expected, dump)
            if not found.causes:
                moves = plain_misplacement(known.applied(product, found.nearest).run(), dump.codes)
            found = found if moves else self._with_fit(found)

        nearest = remaining = None
        if not matches and not found.causes:
            self.notes += moves or [self._enclosure_note(known.applied(product, found.nearest))]
            if found.nearest or self.storage.causes:
                nearest = self._finding(found.nearest, is_whole=False)
                remaining = plain_residue(known.applied(product, found.nearest).run(), dump.codes)
        reference = Array(self.expected.reshape(product.shape), dump.format)
        return Explanation(
            matches=matches,
            size=dump.size,
            causes=tuple(self._finding(faults, is_whole=True) for faults in found.causes),
            nearest=nearest,
            blind_spots=(),
            _reference=str(product),
            _difference=plain_residue(reference, given.read()) if given.fits else None,
            _remaining=remaining,
            _notes=tuple(self.notes),
            _roles=(),
        )

    def _with_fit(self, found: Found) -> Found:
        """A fitted unit takes the place of presets, of which it says which agree."""
        if any(not any(x.topic == known.UNIT for x in faults) for faults in found.causes):
            return found
        best = found.causes[0] if found.causes else found.nearest
        rest = tuple(x for x in best if not x.compute and x.topic != known.UNIT)
        if self.product.k > LONGEST_K or any(x.compute for x in self.product.quirks):
            self.notes.append(_PROBE)
            return found
        is_searched = False
        for faults in [rest] if found.causes else self._bases(rest):
            base = known.applied(self.product, faults)
            exact = base.but(accumulation=None, accumulator=None).run().codes
            if unequal(exact, self.dump.codes, self.dump.format).sum() < _LEAST_EVIDENCE:
                break
            is_searched = True
            if fitted := fit(base, self.dump):
                self.notes += open_questions(fitted)
                ideal = [x for x in found.causes if any(y.name.startswith("pto") for y in x)]
                return Found([*ideal, (*faults, self._unit(fitted))], ())
        self.notes.append(searched(self.product) if is_searched and not found.causes else _PROBE)
        return found

    def _bases(self, nearest: Faults) -> Iterator[Faults]:
        """A coarse unit hides what happened to the operands first, so the likely ways are tried."""
        yield from dict.fromkeys([nearest, ()])
        stated, dump = {x.topic for x in (*nearest, *self.product.quirks)}, self.dump
        likely = (known.FLUSH.name, "hf32-", "tf32-")
        base = known.applied(self.product, nearest)
        own = base.run().codes
        for fault in known.faults_of(base):
            if fault.name.startswith(likely) and fault.topic not in stated:
                other = known.applied(base, [fault]).run().codes
                limit = 2 * remoteness(own, dump.codes, dump.format)
                if (other != own).any() and remoteness(other, dump.codes, dump.format) < limit:
                    yield (*nearest, fault)

    def _unit(self, fitted: Fit) -> Fault:
        settings = {x: fitted.product.settings.get(x) for x in ("accumulation", "accumulator")}
        return Fault("accumulation", describe(fitted), known.UNIT, settings)

    def _finding(self, faults: Faults, is_whole: bool) -> Finding:
        before, after = self.product, known.applied(self.product, faults)
        changes = {x: y for x, y in after.settings.items() if y != before.settings.get(x)}
        if "accumulator" in before.settings.keys() - after.settings.keys():
            changes["accumulator"] = FP32
        changes |= {
            "quirk": [x.name for x in faults if not x.settings],
            **dict(self.storage.changes),
        }
        named = [*((x.name, x.text) for x in faults), *self.storage.causes]
        caveats, command = [], None
        if is_whole:
            named, caveats = named + self.padding.named, [*self.padding.caveats]
            if self.padding.code != self.pad:
                changes["pad"] = self.dump.format.hex(self.padding.code)
        if is_whole and (count := int((after.run().codes.ravel() != self.dump.codes).sum())):
            named.append(("zeros-and-nans", "a zero has the other sign, or a NaN other bits"))
            caveats.append(f"the bits of {counted(count, 'such element')}")
        if is_whole and self.options is not None:
            whole = self.options | changes | {"quirk": [x.name for x in after.quirks]}
            command = generating_command(
                whole.pop("input"), {x: y for x, y in whole.items() if y is not None}
            )
        return Finding(
            names=tuple(name for name, _ in named),
            text="; ".join(text for _, text in named),
            options=tuple(option_words({x: y for x, y in changes.items() if y is not None})),
            command=command,
            caveats=tuple(caveats),
        )

    def _enclosure_note(self, nearest: Product) -> str:
        """Whether the order of the additions could account for what is left."""
        product, values = replace(nearest.as_read(), quirks=()), values_of(self.dump)
        subject = "The dump" if nearest is self.product else "With the nearest cause, the dump"
        widths = sorted({product.kept_bits, min(product.kept_bits, 13)}, reverse=True)
        for bits in widths:
            lower, upper = (values_of(end).ravel() for end in product.enclosure(bits))
            is_outside = (values < lower) | (values > upper)
            is_outside |= np.where(np.isnan(values), ~np.isnan(upper), np.isnan(lower))
            if not is_outside.any():
                return (
                    f"{subject} lies within the enclosure for {bits} fraction bits, so the way in "
                    "which the products are added may be all that is left."
                )
        return (
            f"{subject} has {counted(int(is_outside.sum()), 'element')} outside the enclosure for "
            f"{widths[-1]} fraction bits, which no order of addition accounts for."
        )
