"""Spreading work on long columns over the cores. NumPy and Arrow release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

from ite_nets.data.memmap import trim

MIN_ROWS = 25_000
"""With fewer, Python's own work, which threads cannot share, outweighs the libraries'."""
MAX_ROWS_AT_ONCE = 20_000_000
"""Over all threads, since each holds several copies of its column."""

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_threads(work: Callable[[Item], Result], items: Iterable[Item], rows: int) -> list[Result]:
    """Results, and the first error, come in the items' order. Each item has that many `rows`."""
    return list(stream_threads(work, items, rows))


def stream_threads(
    work: Callable[[Item], Result], items: Iterable[Item], rows: int
) -> Iterator[Result]:
    """Like `map_threads`, but only a few results ahead of the caller."""

    def work_and_trim(item: Item) -> Result:
        result = work(item)
        trim()
        return result

    threads = min(pa.cpu_count(), 8, MAX_ROWS_AT_ONCE // rows) if rows >= MIN_ROWS else 1
    if threads < 2:
        yield from map(work_and_trim, items)
        return
    started: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            started.append(pool.submit(work_and_trim, item))
            if len(started) > 2 * threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
