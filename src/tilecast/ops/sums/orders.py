"""Each order of a sum, as passes over its terms. exact/sums.py has the rules and sources."""

from tilecast.ops.sums.terms import Passes, Terms
from tilecast.plans.sums import Order

_BLOCK = 8  # FP32 lanes in 32 bytes


def add_up(passes: Passes, terms: Terms, order: Order, lanes: int) -> Terms:
    """Sums one or more terms in `order`. The devices' orders work on vectors of `lanes` terms."""
    match order:
        case _ if terms.format.is_integer:  # wrapping makes all orders agree
            return passes.chain(terms, 0)
        case Order.EXACT:
            return passes.exactly(terms)
        case Order.SEQUENTIAL:
            return passes.chain(terms, 0)
        case Order.PAIRWISE:
            width = max(1 << (terms.length - 1).bit_length(), 2)
            return passes.trees(terms, width, passes.adder.identity)
        case Order.ROW_950:
            return _vector_by_vector(passes, terms, lanes)
        case Order.COLUMN_950 | Order.COLUMN_A2:
            width = 2 if order is Order.COLUMN_950 else 1
            return passes.chain(terms.part(1), terms.part(0, 1), width)
        case Order.BINARY_950 if terms.length == 1:
            return passes.chain(terms, 0)
        case Order.BINARY_950 | Order.BINARY_A2:
            return _paired_down(passes, terms, to_first=order is Order.BINARY_A2)
        case Order.ROW_A2:
            return passes.trees(_in_one_vector(passes, terms, lanes), lanes)
    assert order is Order.SPECIAL_A2
    blocks = passes.trees(terms, _BLOCK**2 if terms.length >= 512 else _BLOCK)
    block = _paired_down(passes, blocks.in_vectors(_BLOCK))
    return passes.trees(block.in_lanes(_BLOCK), _BLOCK)


def _vector_by_vector(passes: Passes, terms: Terms, lanes: int) -> Terms:
    whole, tail = terms.split(lanes)
    if not (whole.length and terms.are_many_rows):
        return passes.chain(passes.trees(terms, lanes), 0)
    total = passes.chain(whole, 0, lanes)
    return passes.chain(passes.padded(tail, lanes), total, lanes) if tail.length else total


def _in_one_vector(passes: Passes, terms: Terms, lanes: int) -> Terms:
    if terms.length <= lanes:
        return terms
    whole, tail = terms.split(lanes)
    vectors = whole.in_vectors(lanes)
    if vectors.length == 1:
        vectors = passes.padded(vectors, 1)
    elif tail.length or vectors.length % 2:  # otherwise the first round needs no special care
        vectors = _paired(passes, vectors, 2, to_first=True)
    if tail.length:
        leading = vectors.in_lanes(lanes).part(0, tail.length)
        passes.add_to(leading.in_vectors(tail.length), 0, tail.in_vectors(tail.length))
    return _paired_down(passes, vectors).in_lanes(lanes)


def _paired_down(passes: Passes, terms: Terms, to_first: bool = False) -> Terms:
    """Adds neighbouring terms, round after round, until one is left."""
    while terms.length > 1:
        # Rounds that leave nothing over are done together.
        width = max(terms.length & -terms.length, 2)
        terms = _paired(passes, terms, width, to_first)
    return passes.converted(terms)


def _paired(passes: Passes, terms: Terms, width: int, to_first: bool) -> Terms:
    """Adds each `width` neighbours. A term that is left over joins the first sum or the last."""
    whole, leftover = terms.split(width)
    sums = passes.trees(whole, width)
    if leftover.length:
        passes.add_to(sums, 0 if to_first else sums.length - 1, leftover)
    return sums
