"""Where work runs: each task in a process apart, on this machine or under a Dask worker."""

import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TypeVar

import psutil

from pneumoct.batch.settings import CaseSettings
from pneumoct.errors import InputError
from pneumoct.subprocesses import IsolatedProcess, ProcessLostError
from pneumoct.threads import thread_count

Outcome = TypeVar("Outcome")

# A scan of a thousand slices takes this much.
WORKER_BYTES = 3 * 2**30
# A container's limit, under cgroups 2 and 1. Dask reads the same, but takes a second to import.
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_CONNECT_SECONDS = 20
_QUEUED_PER_THREAD, _QUEUED_AT_LEAST = 3, 64

# Each worker thread keeps a process from case to case, with its networks loaded.
_of_thread = threading.local()


@dataclass(frozen=True)
class LostTask:
    """What stands for the outcome of a task that crashed, hung or lost its worker."""

    reason: str


def run_isolated(
    process: IsolatedProcess, task: Callable[[], Outcome], settings: CaseSettings
) -> Outcome | LostTask:
    try:
        return process.call(task, settings.timeout)
    except ProcessLostError as error:
        # What it printed while at work may hold a path.
        printed = error.last_words if settings.keep_paths or not error.had_begun else ""
        return LostTask(f"{error} {printed}".strip())


def run_tasks(
    tasks: Mapping[str, Callable[[], Outcome]],
    settings: CaseSettings,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Generator[tuple[str, Outcome | LostTask], None, None]:
    """Each task's name and outcome, as it ends. Close the iterator to stop the workers."""
    if not tasks:
        return
    waiting, running = iter(tasks.items()), dict[Future[Outcome | LostTask], str]()
    with _cluster(scheduler) if scheduler else _local(workers, len(tasks)) as (executor, count):
        while True:
            # A cluster may still be growing, and a whole cohort at once would fill the scheduler.
            room = max(_QUEUED_AT_LEAST, _QUEUED_PER_THREAD * count()) - len(running)
            for name, task in islice(waiting, max(room, 0)):
                running[executor.submit(_work, task, settings)] = name
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                try:
                    outcome = future.result()
                except Exception as error:  # Dask has given up on it, or it could not be started
                    outcome = LostTask(f"Its worker failed ({type(error).__name__}).")
                yield running.pop(future), outcome


def _work(task: Callable[[], Outcome], settings: CaseSettings) -> Outcome | LostTask:
    if not hasattr(_of_thread, "process"):
        _of_thread.process = IsolatedProcess(threads=1)
    return run_isolated(_of_thread.process, task, settings)


def _memory_bytes() -> int:
    limits = [psutil.virtual_memory().total]
    for file in _MEMORY_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limits)


@contextmanager
def _local(workers: int | None, task_count: int) -> Iterator[tuple[Executor, Callable[[], int]]]:
    """Threads that wait on the processes. A local Dask cluster would open ports."""
    count = min(task_count, workers or max(1, min(thread_count(), _memory_bytes() // WORKER_BYTES)))
    processes = [IsolatedProcess(max(1, thread_count() // count)) for _ in range(count)]
    unassigned = iter(processes)
    pool = ThreadPoolExecutor(
        count, initializer=lambda: setattr(_of_thread, "process", next(unassigned))
    )
    with pool, ExitStack() as stack:
        for process in processes:
            stack.enter_context(closing(process))
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        yield pool, lambda: count


@contextmanager
def _cluster(scheduler: str) -> Iterator[tuple[Executor, Callable[[], int]]]:
    from distributed import Client

    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}.") from error
    with client:
        yield client.get_executor(pure=False), lambda: sum(client.nthreads().values())
