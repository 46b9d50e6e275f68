"""Marking the steps that a legal kernel may do in another way, which depends on their context."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

from tilecast.program.recorded.record import MOVES, SUMS, Record, Recorded

_ADDITIONS = ("add", "subtract")
_PRODUCTS = ("matmul", "contract")
_NO_ARITHMETIC = MOVES | {"cast", "maximum", "minimum", "negative", "absolute"}
_FREEDOMS = (
    *("chain_format", "is_optional", "is_rescaled"),
    *("is_averaged", "term_bias", "is_enclosed", "is_final", "is_share"),
)
_FEWEST_AVERAGED = 32  # the noise of a cast with shorter rows, such as one of scales, stays whole


def with_freedoms(record: Record) -> Record:
    """Gives these settings to the steps that they hold for. Call it again after an edit.

    - `chain_format`: an addition feeds another, so the kernel may add the terms in another order.
    - `is_optional`: a product is rounded and then added, so the kernel may fuse the two.
    - `is_rescaled`: powers of e are cast and then summed, as online softmax does at another scale.
    - `is_averaged`: a sum follows the rounding, so its errors are noise and not a bias.
    - `term_bias`: by this share, narrow functions may move all terms of a sum to one side.
    - `is_enclosed`: it follows narrow arithmetic and no sum follows it. A few coarse roundings
      are bounded more tightly by their worst case than by their variance.
    - `is_final`: no arithmetic follows the rounding.
    - `is_share`: a few terms are divided by their own sum, so their errors partly cancel.
    """
    powers = _spreading(record, lambda x: x.operation == "exp", _keeps_powers)
    narrow = _spreading(record, _is_narrow, lambda x: x.data)
    summed = {
        x.name for x in record.leading_to(x.name for x in record.steps if x.operation in SUMS)
    }
    computing = (x for x in record.steps if x.operation not in _NO_ARITHMETIC)
    inner = {x.name for x in record.leading_to(name for x in computing for name in x.inputs)}
    bias: dict[str, float] = {}
    for step in record.steps:
        inherited = (bias[x] for x in step.data if record[x].operation not in SUMS)
        bias[step.name] = max(inherited, default=0.0)
        if step.operation == "loosen":  # an ulp is at most two roundings
            bias[step.name] += max(2, step["roundings"]) * 2.0 ** -step["format"].precision

    def freedoms(step: Recorded) -> Iterator[tuple[str, Any]]:
        if step.name in narrow and step.name not in summed:
            yield "is_enclosed", True
        if step.operation == "divide" and _is_share(record, step):
            yield "is_share", True
        if step.operation in SUMS and bias[step.name]:
            yield "term_bias", bias[step.name]
        if step.operation in _ADDITIONS and not step.destination.is_integer:
            rounded = [x for x in record.readers[step.name] if x.settings.get("is_implicit")]
            result = rounded[0] if rounded else step
            if _feeds(record, result, _ADDITIONS):
                yield "chain_format", result.destination
        if step.operation not in ("cast", "round", "loosen"):
            return
        if step.name not in inner:
            yield "is_final", True
        if step.name in summed and max(step.shape[-1:], default=0) >= _FEWEST_AVERAGED:
            yield "is_averaged", True
        if step.operation == "cast" and step.name in powers and _feeds(record, step, _PRODUCTS):
            yield "is_rescaled", True
        is_product = record[step.inputs[0]].operation in ("multiply", "square", *_PRODUCTS)
        if step.settings.get("is_implicit") and is_product and _feeds(record, step, _ADDITIONS):
            yield "is_optional", True

    def marked(step: Recorded) -> Recorded:
        settings = {key: x for key, x in step.settings.items() if key not in _FREEDOMS}
        new = dict(freedoms(step))
        is_same = not new and len(settings) == len(step.settings)
        return step if is_same else replace(step, settings=settings | new)

    return replace(record, steps=tuple(map(marked, record.steps)))


def _is_share(record: Record, step: Recorded) -> bool:
    divisor = record[step.inputs[1]]
    if divisor.operation == "add" and record[divisor.inputs[1]].operation == "constant":
        divisor = record[divisor.inputs[0]]
    is_own_sum = divisor.operation == "sum" and divisor.inputs[0] == step.inputs[0]
    return is_own_sum and step.size < _FEWEST_AVERAGED * divisor.size


def _is_narrow(step: Recorded) -> bool:
    return step.operation == "loosen" or bool(step.settings.get("is_implicit"))


def _keeps_powers(step: Recorded) -> Collection[str]:
    if step.operation in MOVES or step.operation in ("multiply", "loosen", "cast"):
        return step.data
    return step.inputs[:1] if step.operation == "divide" else ()


def _spreading(
    record: Record,
    starts: Callable[[Recorded], bool],
    carriers: Callable[[Recorded], Collection[str]],
) -> set[str]:
    """The steps that start a property, and those that get it from one of their carriers."""
    found: set[str] = set()
    for step in record.steps:
        if starts(step) or not found.isdisjoint(carriers(step)):
            found.add(step.name)
    return found


def _feeds(record: Record, step: Recorded, operations: tuple[str, ...]) -> bool:
    """Whether one of these operations reads the step, directly or through views and moves."""
    waiting, seen = [step], set()
    while waiting:
        for reader in record.readers[waiting.pop().name]:
            if reader.operation in operations:
                return True
            if reader.operation in MOVES and reader.operation != "write" and reader not in seen:
                seen.add(reader)
                waiting.append(reader)
    return False
