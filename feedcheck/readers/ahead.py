"""Prepares loose files just ahead of a framework that opens them itself."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from feedcheck.readers.protocol import Partition


class Preparer:
    """Preparing costs an open of its own, so it has its own threads and adds nothing to the reader's wait."""

    def __init__(self, partition: Partition) -> None:
        self._cache, self._companions = partition.cache, partition.dataset.companions
        threads = min(256, max(16, 2 * partition.threads))
        self._pool = ThreadPoolExecutor(threads)
        self.lead_files = 2 * threads

    def prepared(self, paths: Iterable[str]) -> Iterator[str]:
        pending: deque[tuple[str, Future[None]]] = deque()

        def oldest() -> str:
            path, future = pending.popleft()
            future.result()
            return path

        for path in paths:
            pending.append((path, self._pool.submit(self._prepare, path)))
            if len(pending) > self.lead_files:
                yield oldest()
        while pending:
            yield oldest()

    def _prepare(self, path: str) -> None:
        self._cache.prepare(path)
        for companion in self._companions:
            with suppress(FileNotFoundError):
                self._cache.prepare(companion.of(path))

    def close(self) -> None:
        self._pool.shutdown()
