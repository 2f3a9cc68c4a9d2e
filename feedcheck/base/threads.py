"""Overlaps slow calls, such as opens on a network mount."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from feedcheck.base.progress import Listener, Progress

T = TypeVar("T")
R = TypeVar("R")
#: How often `map_small_calls` looks at whether its calls have been waiting.
_JUDGED_S = 0.02


def map_in_threads(
    function: Callable[[T], R], items: Sequence[T], doing: str, tell: Listener, threads: int = 32
) -> list[R]:
    """Like `map`, with progress, and without the future for each item that millions of files cannot afford."""
    results: dict[int, R] = {}
    todo = enumerate(items)
    abandoned = threading.Event()

    def work() -> None:
        try:
            for index, item in todo:
                if abandoned.is_set():
                    return
                results[index] = function(item)
                tell(Progress(doing, len(results) / len(items)))
        except BaseException:
            abandoned.set()
            raise

    with ThreadPoolExecutor(threads) as pool:
        try:
            for future in [pool.submit(work) for _ in range(min(threads, len(items)))]:
                future.result()
        finally:
            abandoned.set()
    return [results[index] for index in range(len(items))]


def map_small_calls(function: Callable[[T], R], items: Sequence[T], doing: str, tell: Listener) -> list[R]:
    """Like `map_in_threads`, for brief calls. It starts threads only once the calls spend half of their time waiting.

    While they do not wait, as on cached metadata, threads would only fight over the GIL.
    """
    results: list[R] = []
    began_s, cpu_s = time.monotonic(), time.thread_time()
    for item in items:
        results.append(function(item))
        if (took_s := time.monotonic() - began_s) > _JUDGED_S:
            if time.thread_time() - cpu_s < took_s / 2:
                break
            began_s, cpu_s = time.monotonic(), time.thread_time()
            tell(Progress(doing, len(results) / len(items)))
    return results + map_in_threads(function, items[len(results) :], doing, tell)
