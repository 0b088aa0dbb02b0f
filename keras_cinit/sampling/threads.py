"""Sharing work among threads. No result depends on how many threads there are."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext

# More than eight threads would mostly wait for the GIL.
MAX_THREADS = min(os.process_cpu_count() or 1, 8)


@functools.lru_cache(maxsize=1)
def _pool(process: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(MAX_THREADS, "keras_cinit")


def run_tasks[Item](
    task: Callable[[Item], None],
    items: Sequence[Item],
    threads: int,
    scope: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> None:
    """Call ``task`` on each item, on up to ``threads`` threads, this one included.

    Each of the other threads works within a scope of its own from ``scope``.
    """
    remaining = iter(items)

    def work() -> None:
        for item in remaining:
            task(item)

    def work_in_scope() -> None:
        with scope():
            work()

    others = min(threads, MAX_THREADS, len(items)) - 1
    futures = [_pool(os.getpid()).submit(work_in_scope) for _ in range(others)]
    try:
        work()
    finally:
        list(remaining)  # after an error or an interruption, start nothing more
        for future in futures:
            future.result()
