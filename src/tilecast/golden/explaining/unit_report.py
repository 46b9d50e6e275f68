"""A fitted matrix unit in words, with what the data leaves open."""

from tilecast._support.arguments import alternatives
from tilecast.golden.products.fit import BLOCKS, FRACTION_BITS, Fit
from tilecast.golden.products.product import Product
from tilecast.golden.products.units import MODES, PLACES
from tilecast.plans.accumulation import Place
from tilecast.plans.matmul import BlockRule

_PLACES = {
    Place.BLOCK: "the running sum, which starts as c, is a term of each block",
    Place.AFTER: "each block is summed alone, and then added to the running sum",
    Place.LAST: "the running sum is a term of each block, and c is added last",
}


def describe(fit: Fit) -> str:
    rule = fit.product.plan.rule
    assert isinstance(rule, BlockRule)
    kept = rule.sum_format.fraction_bits
    to = f"{kept} fraction bits of " * (kept < rule.accumulator.fraction_bits)
    dealt = f", dealt to two blocks {rule.interleave} at a time" if rule.interleave else ""
    return (
        f"products are added in blocks of {rule.block}{dealt}; "
        f"each term keeps {rule.fraction_bits} fraction bits ({rule.alignment}); "
        f"a block's sum is rounded to {to}{rule.accumulator} ({rule.rounding}); {_PLACES[rule.c]}"
    )


def open_questions(fit: Fit) -> list[str]:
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


def searched(product: Product) -> str:
    longest = max(n for n in BLOCKS if n - 1 in BLOCKS)
    return (
        f"No block model fits. Tried were blocks of 1 to {longest}, of higher powers of two and of "
        f"all {product.k} products, {FRACTION_BITS[0]} to {FRACTION_BITS[-1]} fraction bits, every "
        "mode and every place of c. If the kernel is right, the unit lies outside the model."
    )


def _ranges(numbers: list[int], endless: int | None = None) -> list[str]:
    """`endless` stands for all that follow it too."""
    firsts = [n for n in numbers if n - 1 not in numbers]
    lasts = [n for n in numbers if n + 1 not in numbers]
    return [
        f"{first} or more" if last == endless else f"{first}" + f" to {last}" * (last > first)
        for first, last in zip(firsts, lasts, strict=True)
    ]
