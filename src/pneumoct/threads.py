"""How many processor cores to use."""

import os


def thread_count() -> int:
    """The cores that this process may run on, or PNEUMOCT_THREADS."""
    asked = os.environ.get("PNEUMOCT_THREADS", "")
    if asked.isdecimal() and int(asked) > 0:
        return int(asked)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
