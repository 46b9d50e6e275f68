"""What can be proved about a sum or a product whose order of addition is not known."""

from contextlib import suppress

import numpy as np

from tilecast.array import Array
from tilecast.errors import Error
from tilecast.golden.causes.cause import Causes, applied, as_read, is_modelled
from tilecast.golden.causes.lengths import Summing
from tilecast.golden.noise import spacing
from tilecast.golden.sampling import spread_over
from tilecast.golden.search.evidence import outweighs_chance
from tilecast.golden.wording import counted
from tilecast.program.products import Floats, Product, values_of

_SAMPLE = 256
_FEWEST_BITS = 13  # that any known matrix unit keeps


def holds_in_some_order(step: Summing, dump: Array, causes: Causes) -> bool:
    """Whether the dump is within a flat step's enclosure with these causes, and needs each."""
    if not causes or any(x.edit is None or x.has_options for x in (*causes, *step.quirks)):
        return False
    at = spread_over(step.size, _SAMPLE)
    sample, held = step.select(at), Array(dump.codes[at], dump.format)
    with suppress(Error):  # some types have no enclosure
        if _bits_outside(applied(sample, causes), held).any():
            return False
        is_telling = is_modelled(applied(sample, causes))
        for cause in causes:
            others = [x for x in causes if x != cause]
            bits = _bits_outside(applied(sample, others), held)[is_telling]
            if not outweighs_chance(causes, bits):
                return False
        return not _bits_outside(applied(step, causes), dump).any()
    return False


def enclosure_note(step: Product, dump: Array, nearest: Causes) -> str:
    """Says whether the order of the additions could account for what is left."""
    product = applied(step, nearest)
    subject, kept = "With the nearest cause, the dump" if nearest else "The dump", product.kept_bits
    if not (count := int(np.count_nonzero(_bits_outside(product, dump)))):
        return (
            f"{subject} lies within the enclosure for {kept} fraction bits, so the way in which "
            "the products are added may be all that is left."
        )
    text = f"{subject} has {counted(count, 'element')} outside the enclosure for {kept} fraction "
    if kept <= _FEWEST_BITS or _bits_outside(product, dump, _FEWEST_BITS).any():
        return text + "bits, which no order of addition accounts for."
    return text + (
        f"bits. It lies within the one for {_FEWEST_BITS} bits, but that is so wide that it also "
        "hides wrong terms. Generated inputs tell the two apart."
    )


@np.errstate(all="ignore")
def _bits_outside(step: Summing, dump: Array, kept_bits: int | None = None) -> Floats:
    """For each element, the logarithm of how many widths it lies outside its enclosure, or 0."""
    read, values = as_read(step), values_of(dump)
    lower, upper = (values_of(end).ravel() for end in read.enclosure(kept_bits or read.kept_bits))
    is_outside = (values < lower) | (values > upper)
    is_outside |= np.where(np.isnan(values), ~np.isnan(upper), np.isnan(lower))
    width = upper - lower + spacing(upper, dump.format)
    bits = np.log2(1 + np.maximum(lower - values, values - upper) / width)
    return np.where(is_outside & is_modelled(step), np.fmin(bits, dump.format.bits), 0)
