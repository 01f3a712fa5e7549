"""Run independent tasks here, or on any executor."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from threadpoolctl import threadpool_info, threadpool_limits

from cmbnb.progress import progress


def thread_settings(count: int) -> dict[str, str]:
    """The environment variables that hold the numerical libraries to this many threads."""
    return {f"{library}_NUM_THREADS": str(count) for library in ("OMP", "OPENBLAS", "MKL")}


def _on_one_thread[Item, Result](
    function: Callable[[Item], Result], caller: int, item: Item
) -> Result:
    if os.getpid() != caller:
        # For libraries that the task has yet to load, which threadpoolctl cannot reach.
        os.environ.update(thread_settings(1))
    if numba := sys.modules.get("numba"):
        numba.set_num_threads(1)
    with threadpool_limits(1):
        return function(item)


def in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """Yield ``function(item)`` in order, from as many threads as BLAS may use, each with one.

    For NumPy work of which matrix products are only a part, so that BLAS alone would idle.
    """
    if len(items) < 4:
        yield from map(function, items)
        return
    count = min((pool["num_threads"] for pool in threadpool_info()), default=1)
    with threadpool_limits(1), ThreadPoolExecutor(count) as executor:
        yield from executor.map(function, items)


def cores() -> int:
    """How many cores this process may use."""
    return os.process_cpu_count() or 1


def run_all[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    executor: Executor | None = None,
    label: str | None = None,
) -> Iterator[Result]:
    """Yield ``function(item)`` for each item, in order.

    Parameters
    ----------
    function
        The task. On an executor with other processes it must be picklable.
    items
        One argument for each task.
    executor
        Where to run, such as a process pool or Dask's ``client.get_executor()``. Each task then
        gets one thread. By default the tasks run here, one after another.
    label
        Title of a line of progress, which is drawn on a terminal or in a notebook.
    """
    tasks = list(items)
    with ExitStack() as stack:
        results: Iterator[Result]
        if executor is None:
            results = map(function, tasks)
        else:
            # Worker threads share BLAS's limit with us, and would restore each other's value.
            stack.enter_context(threadpool_limits(1))
            results = executor.map(partial(_on_one_thread, function, os.getpid()), tasks)
        task = stack.enter_context(progress(label, len(tasks))) if label else None
        for result in results:
            if task:
                task.advance()
            yield result
