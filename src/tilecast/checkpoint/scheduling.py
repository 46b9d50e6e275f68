"""Running tasks on this machine's threads or on a Dask cluster, with results in a fixed order.

Tasks only read. One that a dying worker had begun can therefore simply run again.
"""

import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import tilecast
from tilecast._support.optional import require
from tilecast.engine.threads import thread_count
from tilecast.errors import ArgumentError, ArgumentTypeError, Error, FileAccessError

# None for this machine, a distributed.Client, or the address of a Dask scheduler.
Scheduler = Any
Progress = Callable[[int, int], object] | None
Result = TypeVar("Result")

# These bound the memory: a thread holds a slab's temporaries, and a finished task its result.
_MOST_THREADS = 6
_MOST_TASKS_AHEAD = 128


class Runner(NamedTuple):
    start: Callable[
        ..., Callable[[], Any]
    ]  # starts a task, and returns a function that waits for its result
    tasks_ahead: int

    def map(self, work: Callable[..., Result], tasks: Iterable[Any]) -> Iterator[Result]:
        """`work(*task)` for each task, in order. Only a few are begun before they are asked for."""
        pending: deque[Any] = deque()
        try:
            for task in tasks:
                pending.append(self.start(work, *task))
                if len(pending) >= self.tasks_ahead:
                    yield pending.popleft()()
            while pending:
                yield pending.popleft()()
        finally:
            pending.clear()  # Dask drops a task that nothing refers to


def counting(progress: Progress, total: int) -> Callable[[int], None]:
    """A function that takes the amount just done, and tells `progress` the amount so far."""
    if progress is not None and not callable(progress):
        raise ArgumentTypeError(f"progress must be a function of (done, total), not {progress!r}")
    done = 0

    def advance(amount: int) -> None:
        nonlocal done
        done += amount
        if progress is not None:
            progress(done, total)

    return advance


@contextmanager
def running_on(scheduler: Scheduler) -> Iterator[Runner]:
    if scheduler is not None:
        with _on_cluster(scheduler) as runner:
            yield runner
        return
    threads = min(thread_count(), _MOST_THREADS)
    pool = ThreadPoolExecutor(threads, thread_name_prefix="tilecast-checkpoint")
    try:
        yield Runner(lambda *task: pool.submit(*task).result, 2 * threads)
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _on_cluster(scheduler: Scheduler) -> Iterator[Runner]:
    distributed = require("distributed", "a scheduler")
    from distributed.comm import CommClosedError

    if not isinstance(scheduler, str | distributed.Client):
        raise ArgumentTypeError(
            f"scheduler must be an address or a distributed.Client, not {scheduler!r}"
        )
    client = _connect(distributed, scheduler) if isinstance(scheduler, str) else scheduler

    @contextmanager
    def reporting_failures() -> Iterator[None]:
        try:
            yield
        except Exception as error:
            is_lost = isinstance(error, distributed.KilledWorker | CommClosedError | CancelledError)
            if isinstance(error, Error) or (client.status == "running" and not is_lost):
                raise
            reason = " ".join(str(error).split())
            raise Error(f"the Dask cluster did not finish the work: {reason}") from error

    def start(work: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
        key = f"tilecast-{work.__name__.strip('_')}-{uuid.uuid4().hex}"
        with reporting_failures():
            future = client.submit(_Task(tilecast.__version__, work, arguments), key=key)
        wait: Callable[[], Any] = future.result
        return reporting_failures()(wait)

    try:
        if client.status != "running":
            raise ArgumentError(f"the Dask client is {client.status}; pass one that is running")
        threads = sum(client.nthreads().values())
        if not threads:
            warnings.warn("the Dask cluster has no worker yet; waiting for one", stacklevel=1)
        # A cluster that adapts to its load only grows if more is asked than it can do.
        yield Runner(start, min(max(4 * threads, 16), _MOST_TASKS_AHEAD))
    finally:
        if client is not scheduler:
            client.close()


def _connect(distributed: Any, address: str) -> Any:
    try:
        if not address.strip():
            raise ValueError("the address is empty")
        distributed.comm.get_address_host_port(address)
        return distributed.Client(address, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise ArgumentError(
            f"cannot reach a Dask scheduler at {address!r} ({error}); "
            "give the address that it prints, as tcp://HOST:PORT"
        ) from error


@dataclass(frozen=True)
class _Task:
    """Hides its arguments from Dask, which would search them for keys and subtasks."""

    version: str
    work: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __call__(self) -> Any:
        if self.version != tilecast.__version__:
            raise Error(
                f"a Dask worker has tilecast {tilecast.__version__} and this machine "
                f"{self.version}; install the same version on all"
            )
        try:
            return self.work(*self.arguments)
        except FileAccessError as error:
            raise FileAccessError(
                f"a Dask worker {error}; every worker must see the checkpoint at that path"
            ) from None
