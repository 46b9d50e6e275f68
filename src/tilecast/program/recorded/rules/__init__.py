"""The one table of rules. A rule takes a step, the run and its operands, and gives an estimate."""

from collections.abc import Callable

from tilecast.program.recorded.estimate import Estimate
from tilecast.program.recorded.rules import arithmetic, choices, moves, roundings, sums

RULES: dict[str, Callable[..., Estimate]] = {
    "given": moves.given,
    "view": moves.view,
    "write": moves.write,
    "move": moves.move,
    "widen": moves.widen,
    "escape": moves.escape,
    "unknown": moves.unknown,
    "constant": roundings.constant,
    "cast": roundings.cast,
    "round": roundings.to_whole,
    "reinterpret": roundings.reinterpret,
    "exact": roundings.exact,
    "call": roundings.call,
    "add": arithmetic.add,
    "subtract": arithmetic.add,
    "multiply": arithmetic.multiply,
    "square": arithmetic.square,
    "divide": arithmetic.divide,
    "negative": arithmetic.change_sign,
    "absolute": arithmetic.change_sign,
    "loosen": roundings.loosen,
    "exp": arithmetic.exp,
    "pointwise": arithmetic.pointwise,
    "prod": arithmetic.product,
    "ramp": arithmetic.ramp,
    "power": arithmetic.power,
    **dict.fromkeys(("reciprocal", "sqrt", "rsqrt"), arithmetic.root),
    **dict.fromkeys(arithmetic.FUNCTIONS, arithmetic.function),
    "sum": sums.total,
    "fold": sums.fold,
    "accumulate": sums.accumulate,
    "contract": sums.contract,
    "matmul": sums.matmul,
    "maximum": choices.larger_or_smaller,
    "minimum": choices.larger_or_smaller,
    "max": choices.extreme,
    "min": choices.extreme,
    "compare": choices.compare,
    "rank": choices.rank,
}
