"""Progress bars on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tilecast._support.escaping import printable

_STEPS = 10_000


@contextmanager
def progress(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the amount just done. Only a terminal shows the bar."""
    if not sys.stderr.isatty():
        yield lambda _done: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(printable(description)), total=total)
        yield lambda done: bar.advance(task, done)


@contextmanager
def share_done(description: str) -> Iterator[Callable[[float, float], None]]:
    """A progress bar for work whose amount is known only once it has begun."""
    with progress(description, _STEPS) as advance:
        shown = 0

        def show(done: float, total: float) -> None:
            nonlocal shown
            before, shown = shown, int(_STEPS * done // total)
            advance(shown - before)

        yield show
