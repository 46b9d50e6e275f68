"""Assertions for pytest and unittest, and an adapter for pypto-lib's harness."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from tilecast import golden as goldens
from tilecast._support.guesses import publish
from tilecast.errors import ArgumentError
from tilecast.golden.judging.comparing import ZEROS_WOULD_PASS
from tilecast.golden.judging.verify import verify
from tilecast.golden.operand import PathOrValues

if TYPE_CHECKING:
    from tilecast.golden import Expected, Verdict

__all__ = ["Harness", "assert_kernel", "assert_matches"]


def assert_matches(actual: PathOrValues, golden: PathOrValues, **options: Any) -> None:
    """Raises AssertionError, with the report of `tilecast verify`, unless the two match.

    Takes arrays, tensors, paths or tuples of them, and the options of `tilecast.golden.verify`.
    Warns if an output of only zeros would also have met the bound, unless `allow_zeros` is set.
    """
    __tracebackhide__ = True
    comparison = verify(actual, golden, **options)
    if not comparison:
        raise AssertionError(str(comparison))
    if ZEROS_WOULD_PASS in comparison.warnings and not options.get("allow_zeros"):
        warnings.warn(ZEROS_WOULD_PASS.removeprefix("Warning: "), stacklevel=2)


def assert_kernel(
    dump: Any,
    function: Callable[..., Any],
    inputs: Any,
    *,
    quirks: Iterable[str] = (),
    causes: bool = True,
    **options: Any,
) -> "Verdict":
    """Raises AssertionError, with the verdict's report, unless a legal kernel may give the dump.

    `function` is the kernel's golden, in torch or NumPy. `inputs` and `quirks` are those of
    `tilecast.golden.expect`, and `dump` and the file options are those of its `judge`. The status
    "unsure" raises too. The verdict that is returned says how small an error would have been seen.
    After a failure it searches for the causes, which takes seconds, unless `causes` is false.
    """
    __tracebackhide__ = True
    verdict = goldens.expect(function, inputs, quirks=quirks).judge(dump, **options)
    if not verdict:
        if causes:
            _ = verdict.causes  # which adds them to the report
        raise AssertionError(str(verdict))
    return verdict


class Harness:
    """Puts tilecast's verdict in the place of the tolerances of pypto-lib's `run` and `run_jit`.

        harness = tc.testing.Harness(golden_fn)
        run_jit(..., golden_fn=harness.golden_fn, compare_fn=harness.compare_fn)

    `compare_fn` has a comparator for every output. After a run, `verdict` holds the result, and
    `verdict.causes` searches for the causes of a failure.
    """

    def __init__(self, golden_fn: Callable[..., Any], *, quirks: Iterable[str] = ()) -> None:
        self.compare_fn = _ForEveryOutput(self._compare)
        self.verdict: Verdict | None = None
        self._function = golden_fn
        self._quirks = [quirks] if isinstance(quirks, str) else list(quirks)
        self._expected: Expected | None = None
        self._dumps: Mapping[str, Any] = {}
        self._unanswered: set[str] = set()

    def golden_fn(self, tensors: dict[str, Any]) -> None:
        """Records the golden on these inputs, and fills in the outputs as the golden does."""
        self.verdict, self._expected, self._unanswered = None, None, set()
        self._expected = goldens.expect(self._function, (tensors,), quirks=self._quirks)
        self._function(tensors)

    def _compare(
        self, name: str, *_pair: Any, actual_outputs: Mapping[str, Any], **_others: Any
    ) -> tuple[bool, str]:
        if self._expected is None:
            raise ArgumentError(
                "the harness has not seen the golden run; pass golden_fn=harness.golden_fn, and "
                "leave out golden_data, with which pypto-lib does not call it"
            )
        # One output can depend on another, so all are judged at once, and again in each round.
        if actual_outputs is not self._dumps or name not in self._unanswered:
            self.verdict = self._expected.judge({k: x.cpu() for k, x in actual_outputs.items()})
            self._dumps, self._unanswered = actual_outputs, set(actual_outputs)
        self._unanswered.discard(name)
        assert self.verdict is not None
        if (output := self.verdict.outputs.get(name)) is None:  # it has no elements
            return True, ""
        return bool(output), "" if output else str(output)


class _ForEveryOutput:
    """Acts as a dict with a comparator under every name, since only a run shows the names."""

    def __init__(self, compare: Callable[..., tuple[bool, str]]) -> None:
        self._compare = compare

    def __contains__(self, name: str) -> bool:
        return True

    def __getitem__(self, name: str) -> Callable[..., tuple[bool, str]]:
        return partial(self._compare, name)

    # A copy into a dict would be empty, and every output would silently go back to `allclose`.
    __iter__ = None


publish(globals())
