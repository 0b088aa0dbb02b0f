"""Sharing work among threads. Tasks never depend on how many there are."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")

# More threads than this would mostly wait for the GIL.
MAX_THREADS = min(os.cpu_count() or 1, 8)


@functools.lru_cache(maxsize=1)
def _pool(process: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(MAX_THREADS, "keras_cinit")


def run_tasks(task: Callable[[Item], None], items: Sequence[Item], threads: int) -> None:
    """Call ``task`` on each item, on up to ``threads`` threads, this one included."""
    remaining = iter(items)

    def work() -> None:
        for item in remaining:
            task(item)

    helpers = min(threads, MAX_THREADS, len(items)) - 1
    futures = [_pool(os.getpid()).submit(work) for _ in range(helpers)]
    try:
        work()
    finally:
        list(remaining)  # after an error or an interruption, start nothing more
        for future in futures:
            future.result()
