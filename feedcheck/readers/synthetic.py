"""No input at all: the device reuses one batch of its own."""

from feedcheck.devices import Batch
from feedcheck.readers.protocol import Partition, Stream


class _Endless:
    buffered_batches = 0

    def __init__(self, partition: Partition) -> None:
        self._batch = Batch(partition.batch_size, 0)

    def next_batch(self) -> Batch:
        return self._batch

    def close(self) -> None:
        pass


def open_stream(partition: Partition) -> Stream:
    return _Endless(partition)
