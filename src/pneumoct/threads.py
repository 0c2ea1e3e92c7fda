"""Using the processor's cores and its memory well."""

import ctypes
import os
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# By mallopt(3): all threads share one heap, which serves blocks of up to 32 MB, and keeps up to
# 256 MB that are free.
_M_ARENA_MAX, _M_MMAP_THRESHOLD, _M_TRIM_THRESHOLD = -8, -3, -1
_ALLOCATOR_SETTINGS = {_M_ARENA_MAX: 1, _M_MMAP_THRESHOLD: 2**25, _M_TRIM_THRESHOLD: 2**28}


def thread_count() -> int:
    """The cores that this process may run on, or PNEUMOCT_THREADS."""
    asked = os.environ.get("PNEUMOCT_THREADS", "")
    if asked.isdecimal() and int(asked) > 0:
        return int(asked)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """For work in NumPy, SciPy and OpenCV, which let go of the interpreter's lock."""
    if len(items := list(items)) < 2 or thread_count() == 1:
        return [work(item) for item in items]
    with ThreadPoolExecutor(thread_count()) as pool:
        return list(pool.map(work, items))


def together(*jobs: Callable[[], object]) -> None:
    """Run jobs that do not depend on each other."""
    in_threads(lambda job: job(), jobs)


def in_background(work: Callable[..., Result], *arguments: object) -> Callable[[], Result]:
    """Begin work on another core, or do it now if there is none. What is returned waits for it."""
    if thread_count() == 1:
        done = work(*arguments)
        return lambda: done
    pool = ThreadPoolExecutor(1)
    begun = pool.submit(work, *arguments)
    pool.shutdown(wait=False)
    return begun.result


def reuse_freed_memory() -> None:
    """For a process of our own: stop paying the system for fresh pages with every slice."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        for parameter, value in _ALLOCATOR_SETTINGS.items():
            libc.mallopt(parameter, value)
