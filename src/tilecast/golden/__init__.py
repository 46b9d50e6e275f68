"""The golden workflow: generate hard inputs, verify a dump, judge a kernel, explain a failure."""

from typing import TYPE_CHECKING

from tilecast._support.guesses import publish

if TYPE_CHECKING:
    from tilecast.golden.case import Case
    from tilecast.golden.expecting.expected import Expected, expect
    from tilecast.golden.expecting.verdict import Verdict
    from tilecast.golden.explaining import explain
    from tilecast.golden.generating import generate
    from tilecast.golden.judging.result import Comparison, Mismatch
    from tilecast.golden.judging.tree import CaseResult, TreeComparison, verify_tree
    from tilecast.golden.judging.verify import verify
    from tilecast.golden.locating import locate
    from tilecast.golden.moves.result import Move, Whereabouts
    from tilecast.golden.report import Explanation, Finding

__all__ = [
    "Case",
    "CaseResult",
    "Comparison",
    "Expected",
    "Explanation",
    "Finding",
    "Mismatch",
    "Move",
    "TreeComparison",
    "Verdict",
    "Whereabouts",
    "expect",
    "explain",
    "generate",
    "locate",
    "verify",
    "verify_tree",
]

# Loaded on first use, so that `verify` starts without the others.
_MODULE_OF = {
    "Case": "case",
    "CaseResult": "judging.tree",
    "Comparison": "judging.result",
    "Expected": "expecting.expected",
    "Explanation": "report",
    "Finding": "report",
    "Mismatch": "judging.result",
    "Move": "moves.result",
    "TreeComparison": "judging.tree",
    "Verdict": "expecting.verdict",
    "Whereabouts": "moves.result",
    "expect": "expecting.expected",
    "explain": "explaining",
    "generate": "generating",
    "locate": "locating",
    "verify": "judging.verify",
    "verify_tree": "judging.tree",
}
publish(globals(), _MODULE_OF)
