"""Finding the units of the block model that give a dump."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tilecast.array import Array
from tilecast.control import Rounding
from tilecast.errors import Error
from tilecast.formats import BinaryFormat, Format
from tilecast.formats.catalog import FP16, FP32
from tilecast.golden.causes.cause import as_read
from tilecast.golden.inputs.codes import Random, distinct, interleaved
from tilecast.golden.unit_fit.units import FIELDS, MODES, PLACES, Terms, Units, results
from tilecast.ops.convert import convert
from tilecast.ops.creation import asarray
from tilecast.plans.accumulation import CHIPS, LONGEST_BLOCK, Accumulation, Place
from tilecast.plans.matmul import BlockRule
from tilecast.program.elements import Indices, bits_apart
from tilecast.program.products import Floats, Product, values_of

BLOCKS = (*range(1, 65), 128, 256, 512, LONGEST_BLOCK)
FRACTION_BITS = range(8, 41)  # with the longest block, a sum then fits FP64
LONGEST_K = 512  # the time grows with K, and a longer sum shows nothing new

_INTERLEAVED = [(block, n) for block in (8, 16, 32) for n in (1, 2, 4, 8) if n < block]
_SAMPLE = 4096  # dot products
_ROUNDS = 32
_TERMS_IN_A_ROUND = 1 << 20
_CONFIRMATIONS = 12


class Family(NamedTuple):
    """Units with one accumulator, and one type to which they convert their operands."""

    accumulator: BinaryFormat
    operands: Format | None
    units: Units

    def accumulation(self, index: int) -> Accumulation:
        unit: dict[str, Any] = dict(zip(FIELDS, self.units[index].tolist(), strict=True))
        rounding, usual = MODES[unit["rounding"]], _usual_rounding(self.accumulator)
        unit |= {
            "interleave": unit["interleave"] or None,
            "sum_bits": unit["sum_bits"] % self.accumulator.fraction_bits or None,
            "rounding": None if rounding is usual else rounding,
            "alignment": MODES[unit["alignment"]],
            "c": PLACES[unit["c"]],
        }
        return Accumulation(**unit, operands=self.operands)


@dataclass(frozen=True)
class Fit:
    product: Product  # with the simplest unit, which gives every value of the dump
    families: list[Family]  # the units that the data has not ruled out, that one included
    presets: tuple[str, ...]  # the chips that are among them

    def values(self, field: str) -> list[int]:
        """The values of this field that the data leaves open."""
        return sorted({x for each in self.families for x in np.unique(each.units[field]).tolist()})


def fit(product: Product, dump: Array) -> Fit | None:
    """Finds the units that give the dump, whatever accumulation the product itself has.

    Its quirks may change what it reads, but not how it computes.
    """
    product = product.select(slice(None))  # flat
    read, wanted = as_read(product), values_of(dump).ravel()
    at = _most_telling(read, dump)
    families = list(_families(read, wanted, at))

    def sieved(family: Family, keep: Any) -> Family:
        return _sieved(family._replace(units=family.units[keep]), read, wanted, at)

    def is_usual(units: Units) -> Any:
        return (units["rounding"] < 2) & (units["alignment"] < 3)

    # The usual modes are an eighth of all. If they find blocks, only those meet the other modes.
    blocks = np.concatenate([sieved(x, is_usual(x.units)).units["block"] for x in families])
    if blocks.size:
        likely = [sieved(x, np.isin(x.units["block"], blocks)) for x in families]
        if found := _confirmed(likely, product, wanted, at):
            return found
    others = [sieved(x, ~np.isin(x.units["block"], blocks)) for x in families]
    return _confirmed(others, product, wanted, at)


def _confirmed(families: list[Family], product: Product, wanted: Floats, at: Indices) -> Fit | None:
    """Runs the simplest unit on all elements. If it is wrong on some, those test the others."""
    read = as_read(product)
    for _ in range(_CONFIRMATIONS):
        if not (families := [family for family in families if family.units.size]):
            break
        chips = list(_chips(read, families))
        family, index = chips[0][1:] if chips else _simplest(families)
        fitted = _with_unit(product, family.accumulation(index), family.accumulator)
        wrong = np.flatnonzero(_differ(values_of(fitted.result).ravel(), wanted))
        if not wrong.size:
            witnessed = (_witnessed(x, family.units[index], read, wanted, at) for x in families)
            families = [x for x in witnessed if x.units.size] or families
            presets = dict.fromkeys(name for name, *_ in _chips(read, families))
            return Fit(fitted, families, tuple(presets))
        others = (
            x._replace(units=np.delete(x.units, index)) if x is family else x for x in families
        )
        families = [_sieved(x, read, wanted, wrong[:_SAMPLE]) for x in others]
    return None


def _witnessed(family: Family, best: Any, product: Product, wanted: Floats, at: Indices) -> Family:
    """Sieves until each value of each field belongs to a unit that gives all those elements.

    The sieve sees few elements while many units are left. So for each value, the unit that is most
    like `best` is run on all, as is each chip. An element that one gets wrong then tests the rest.
    """
    terms, at = _finite_terms(family, product, wanted, at)
    passed: set[bytes] = set()
    while True:
        units = family.units
        order = np.argsort(sum(units[name] != best[name] for name in FIELDS), kind="stable")
        chosen = {index for *_, index in _chips(product, [family])}
        for name in FIELDS:
            chosen.update(order[np.unique(units[name][order], return_index=True)[1]].tolist())
        new = np.array([x for x in sorted(chosen) if units[x].tobytes() not in passed])
        if not (new.size and at.size):
            return family
        gives = _gives(family._replace(units=units[new]), product, terms, wanted[at])
        is_right = gives.all(1)
        passed.update(unit.tobytes() for unit in units[new[is_right]])
        if not is_right.all():
            family = family._replace(units=np.delete(units, new[~is_right]))
            family = _sieved(family, product, wanted, at[np.unique(gives[~is_right].argmin(1))])


def _differ(x: Floats, y: Floats) -> Any:
    return (x != y) & ~(np.isnan(x) & np.isnan(y))


def _with_unit(product: Product, unit: Accumulation, accumulator: Format) -> Product:
    is_implied = accumulator == FP32 and product.destination != FP16
    return product.but(accumulation=unit, accumulator=None if is_implied else accumulator)


def _terms(family: Family, product: Product, at: Indices) -> Terms:
    unit = Accumulation(1, 1, operands=family.operands)
    assert product.places is not None
    return Terms.of(_with_unit(product, unit, family.accumulator).dots(product.places[at]))


def _most_telling(product: Product, dump: Array) -> Indices:
    """A sample that takes in turn an element with many wrong bits, and a random one."""
    at = Random(0).shuffled(np.arange(dump.size))
    exact = product.summed_exactly().result
    errors = bits_apart(exact.reshape(-1), dump.codes.ravel())
    # A result that has lost all its low bits says little, however wrong it is.
    errors = np.minimum(errors, _fraction_bits(values_of(dump).ravel()))
    worst = at[np.argsort(-errors[at], kind="stable")]
    return distinct(interleaved(worst[:_SAMPLE], at[:_SAMPLE]))[:_SAMPLE]


def _fraction_bits(values: Floats) -> Any:
    """How many fraction bits each value needs."""
    significands = np.ldexp(np.frexp(np.nan_to_num(values, posinf=0, neginf=0))[0], 53).astype(
        np.int64
    )
    return np.where(significands == 0, 0, 53 - np.frexp(significands & -significands)[1])


def _families(product: Product, wanted: Floats, at: Indices) -> Iterator[Family]:
    is_fp8 = all(isinstance(x, Array) and x.format.bits == 8 for x in (product.a, product.b))
    seen = int(_fraction_bits(wanted).max())
    for accumulator in (FP32, FP16) if seen <= FP16.fraction_bits else (FP32,):
        is_shown = seen < product.plan.destination.precision - 1  # and no mere effect of the cast
        units = _all_units(product, accumulator, seen if is_shown else 0)
        plain, widened = (Family(accumulator, fmt, units) for fmt in (None, FP16))
        yield plain
        # Widening shows only in the exponents of subnormals.
        if is_fp8 and (_terms(plain, product, at)[1] != _terms(widened, product, at)[1]).any():
            yield widened


def _all_units(product: Product, accumulator: BinaryFormat, seen_bits: int) -> Units:
    """A sum keeps all the accumulator's bits, or those of the terms, or those that were seen."""
    full = accumulator.fraction_bits
    shapes = [(block, 0) for block in BLOCKS if block < product.k] + [(product.k, 0)]
    shapes += [(block, n) for block, n in _INTERLEAVED if block < product.k]
    widths = {(x, min(kept, full)) for x in FRACTION_BITS for kept in (full, x, seen_bits or full)}
    modes = [
        (rounding, alignment) for rounding in range(len(MODES)) for alignment in range(len(MODES))
    ]
    places = [(n,) for n, x in enumerate(PLACES) if x is not Place.LAST or product.c is not None]
    parts = [np.array(sorted(x), np.int16) for x in (shapes, widths, modes, places)]
    table = parts[0]
    for part in parts[1:]:
        table = np.hstack([table.repeat(len(part), 0), np.tile(part, (len(table), 1))])
    return table.view([(name, np.int16) for name in FIELDS]).ravel()


def _sieved(family: Family, product: Product, wanted: Floats, at: Indices) -> Family:
    """Drops units that get one of those elements wrong. As they thin out, it takes more at once."""
    terms, at = _finite_terms(family, product, wanted, at)
    units, wanted, done = family.units, wanted[at], 0
    for _ in range(_ROUNDS):
        if done >= wanted.size or not units.size:
            break
        rows = slice(done, done := done + max(_TERMS_IN_A_ROUND // (units.size * product.k), 1))
        gives = _gives(family._replace(units=units), product, terms.select(rows), wanted[rows])
        units = units[gives.all(1)]
    return family._replace(units=units)


def _finite_terms(
    family: Family, product: Product, wanted: Floats, at: Indices
) -> tuple[Terms, Indices]:
    terms = _terms(family, product, at)
    usable = np.isfinite(terms.products).all(1) & np.isfinite(terms.c) & np.isfinite(wanted[at])
    return terms.select(usable), at[usable]


def _gives(family: Family, product: Product, terms: Terms, wanted: Floats) -> Any:
    """Whether each unit, in a row, gives each element."""
    totals, plan = results(family.units, terms, family.accumulator), product.plan
    cast = convert(
        asarray(totals), plan.destination, rounding=plan.rounding, saturate=plan.saturate
    )
    return (values_of(cast) == wanted) | np.isnan(totals) & plan.saturate


def _usual_rounding(accumulator: Format) -> Rounding:
    return Rounding.RNE if accumulator == FP16 else Rounding.RTZ


def _chips(product: Product, families: list[Family]) -> Iterator[tuple[str, Family, int]]:
    for name, chip in CHIPS.items():
        for family in families:
            with suppress(Error):  # it has no such types
                plan = product.but(accumulation=chip, accumulator=family.accumulator).plan
                rule = plan.rule
                assert isinstance(rule, BlockRule)
                has_no_twin = all(x.operands is None for x in families)
                if has_no_twin or bool(rule.interleave) == (family.operands is not None):
                    found = np.flatnonzero(family.units == _record(rule, product.k, family.units))
                    yield from ((name, family, index) for index in found.tolist())


def _record(rule: BlockRule, k: int, like: Units) -> Any:
    shape = min(rule.block, k), rule.interleave or 0
    modes = MODES.index(rule.rounding), MODES.index(rule.alignment)
    widths = rule.fraction_bits, rule.sum_format.fraction_bits
    return np.array((*shape, *widths, *modes, PLACES.index(rule.c)), like.dtype)


def _simplest(families: list[Family]) -> tuple[Family, int]:
    """The fewest departures from the defaults. Terms that were never seen to lose bits keep all."""
    best = []
    for family in families:
        units, accumulator = family.units, family.accumulator
        bits = units["fraction_bits"]
        departures = np.sum([units[name] > 0 for name in ("interleave", "alignment", "c")], 0)
        departures += units["sum_bits"] < accumulator.fraction_bits
        departures += family.operands is not None
        widths = np.where(bits == FRACTION_BITS[-1], 0, bits)
        index = np.lexsort((units["rounding"], widths, units["block"], departures))[0]
        best.append((departures[index], family, int(index)))
    return min(best, key=lambda each: each[0])[1:]
