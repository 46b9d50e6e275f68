"""A fitted matrix unit as a cause, with what the data leaves open about it."""

from collections.abc import Iterator

import numpy as np

from tilecast._support.arguments import alternatives
from tilecast.array import Array
from tilecast.golden.causes.catalog import causes_for
from tilecast.golden.causes.cause import Causes, agree, applied, is_modelled
from tilecast.golden.causes.products import UNIT, unit_cause
from tilecast.golden.unit_fit.fit import BLOCKS, FRACTION_BITS, LONGEST_K, Fit, fit
from tilecast.golden.unit_fit.units import MODES, PLACES
from tilecast.plans.accumulation import CHIPS, Place
from tilecast.plans.matmul import BlockRule
from tilecast.program.elements import bits_apart
from tilecast.program.products import Product

# Some of half a million units would give fewer rounded elements than this by chance.
_LEAST_EVIDENCE = 32
# These units lie outside the range of the fit, so a fitted unit does not stand for them.
_UNFITTED = ("pto", *(name for name, chip in CHIPS.items() if chip.cube_of))
_PROBE = "`tilecast generate --op matmul --probe` writes inputs that show how a unit accumulates."
_PLACES = {
    Place.BLOCK: "the running sum, which starts as c, is a term of each block",
    Place.AFTER: "each block is summed alone, and then added to the running sum",
    Place.LAST: "the running sum is a term of each block, and c is added last",
}


def with_fitted_unit(
    product: Product, dump: Array, found: list[Causes], nearest: Causes
) -> tuple[list[Causes], list[str]]:
    """The sets of causes that give a flat product's dump, and notes on them.

    `found` are those that the search found. A fitted unit takes the place of the presets among
    them, since it also says which presets agree. If there are none, it is tried with `nearest`.
    """
    if any(all(cause.replaces != UNIT for cause in causes) for causes in found):
        return found, []
    note = _PROBE
    if product.k <= LONGEST_K and all(quirk.edit for quirk in product.quirks):
        rest = tuple(cause for cause in nearest if cause.edit and cause.replaces != UNIT)
        for causes in [rest] if found else _bases(product, dump, rest):
            base = applied(product, causes)
            at = np.flatnonzero(is_modelled(base))
            base, held = base.select(at), dump[at]
            inexact = np.count_nonzero(bits_apart(base.summed_exactly().result, held.codes))
            if inexact < _LEAST_EVIDENCE:
                break
            if fitted := fit(base, held):
                unit, accumulator = fitted.product["accumulation"], fitted.product.plan.accumulator
                cause = unit_cause(UNIT, _describe(fitted), unit, accumulator)
                kept = [x for x in found if any(each.name.startswith(_UNFITTED) for each in x)]
                return [*kept, (*causes, cause)], _open_questions(fitted)
            note = _PROBE if found else _searched(product)
    return found, [note]


def _bases(product: Product, dump: Array, nearest: Causes) -> Iterator[Causes]:
    """A coarse unit hides what happened to the operands first, so the likely ways are tried."""
    yield from dict.fromkeys([nearest, ()])
    base = applied(product, nearest)
    limit = 2 * bits_apart(base.result, dump.codes).sum()
    for cause in causes_for(base):
        is_likely = cause.name.startswith(("flush-inputs", "hf32-", "tf32-"))
        if is_likely and all(agree(cause, other) for other in nearest):
            other = cause.apply(base).result
            if (other.codes != base.result.codes).any() and bits_apart(
                other, dump.codes
            ).sum() < limit:
                yield (*nearest, cause)


def _describe(fit: Fit) -> str:
    rule = fit.product.plan.rule
    assert isinstance(rule, BlockRule)
    kept = rule.sum_format.fraction_bits
    to = f"{kept} fraction bits of " if kept < rule.accumulator.fraction_bits else ""
    dealt = f", dealt to two blocks {rule.interleave} at a time" if rule.interleave else ""
    return (
        f"products are added in blocks of {rule.block}{dealt}; "
        f"each term keeps {rule.fraction_bits} fraction bits ({rule.alignment}); "
        f"a block's sum is rounded to {to}{rule.accumulator} ({rule.rounding}); {_PLACES[rule.c]}"
    )


def _open_questions(fit: Fit) -> list[str]:
    product, blocks = fit.product, fit.values("block")
    choices = {
        "block": _ranges(blocks, product.k),
        "fraction_bits": _ranges(fit.values("fraction_bits"), FRACTION_BITS[-1]),
        "rounding": [MODES[n].value for n in fit.values("rounding")],
        "alignment": [MODES[n].value for n in fit.values("alignment")],
        "c": [PLACES[n].value for n in fit.values("c")],
        "sum_bits": _ranges(fit.values("sum_bits")),
        "interleave": [str(n or "none") for n in fit.values("interleave")],
        "operands": sorted({str(x.operands or "as they are").lower() for x in fit.families}),
        "accumulator": sorted({x.accumulator.name.lower() for x in fit.families}),
    }
    rows = [
        f"  {name}: {alternatives(values)}"
        for name, values in choices.items()
        if len(values) > 1 or any(word in values[0] for word in (" to ", " or more"))
    ]
    if product.c is None:
        rows.append("  where c is added: these inputs have none (generate with --start matrix)")
    lines = (
        ["The data leaves open, though not in every combination:", *rows]
        if rows
        else ["The data fixes each of those parameters."]
    )
    if fit.presets:
        lines.append(f"It also agrees with --accumulation {alternatives(fit.presets)}.")
    return [
        *lines,
        "Not fitted: the floor of a block's exponent, overflow, NaN codes and flushed results.",
    ]


def _searched(product: Product) -> str:
    longest = max(n for n in BLOCKS if n - 1 in BLOCKS)
    return (
        f"No block model fits. Tried were blocks of 1 to {longest}, of higher powers of two and of "
        f"all {product.k} products, {FRACTION_BITS[0]} to {FRACTION_BITS[-1]} fraction bits, every "
        "mode and every place of c. If the kernel is right, the unit lies outside the model."
    )


def _ranges(numbers: list[int], endless: int | None = None) -> list[str]:
    """Spells runs of numbers. `endless` also stands for all larger ones."""
    firsts = [n for n in numbers if n - 1 not in numbers]
    lasts = [n for n in numbers if n + 1 not in numbers]

    def spelled(first: int, last: int) -> str:
        if last == endless:
            return f"{first} or more"
        return f"{first} to {last}" if last > first else str(first)

    return [*map(spelled, firsts, lasts)]
