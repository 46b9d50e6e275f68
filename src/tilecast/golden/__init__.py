"""The golden workflow: generate hard inputs, verify a dump, explain a mismatch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tilecast.golden.case import Case
    from tilecast.golden.comparison import Comparison, Mismatch
    from tilecast.golden.diagnosis import explain
    from tilecast.golden.explanation import Explanation
    from tilecast.golden.findings import Finding
    from tilecast.golden.generation import generate
    from tilecast.golden.verification import verify

__all__ = [
    "Case",
    "Comparison",
    "Explanation",
    "Finding",
    "Mismatch",
    "explain",
    "generate",
    "verify",
]

# Loaded on first use, so that `verify` starts without the other two.
_MODULE_OF = {
    "Case": "case",
    "Comparison": "comparison",
    "Explanation": "explanation",
    "Finding": "findings",
    "Mismatch": "comparison",
    "explain": "diagnosis",
    "generate": "generation",
    "verify": "verification",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
