"""Reads into a GPU the usual way: into pinned host memory, and from there over the bus."""

from feedcheck.io.blocking import BlockingEngine, read_into
from feedcheck.io.cuda import CudaGpu, PinnedSlot

#: It is a prime, so that on data of the usual sizes each lap checks other blocks.
_COPY_BACK_EVERY_READS = 61


class GpuEngine(BlockingEngine):
    """Its reads end in a GPU's memory. Now and then a block is copied back into a slot, to be checked."""

    sees_first_words = False
    _reads = 0

    def copy_back(self, target: memoryview) -> None:
        """Fills `target` from the block that was read last."""
        raise NotImplementedError

    def offers_for_check(self, length: int, is_wanted: bool) -> bool:
        is_due, self._reads = self._reads % _COPY_BACK_EVERY_READS == 0, self._reads + 1
        if is_due:
            self.copy_back(self.view_of(length))
        return is_due


class GpuCopyEngine(GpuEngine):
    """Two pinned blocks take turns, so that one is copied while the next is read."""

    def __init__(self, gpu: CudaGpu, block_bytes: int) -> None:
        super().__init__(block_bytes)
        self._latest, self._other = PinnedSlot(gpu, block_bytes), PinnedSlot(gpu, block_bytes)

    def read(self, file: int, offset: int, length: int) -> int:
        self._latest, self._other = self._other, self._latest
        self._latest.wait()
        filled = read_into(self._latest.host[:length], file, offset)
        self._latest.send(filled)
        return filled

    def copy_back(self, target: memoryview) -> None:
        self._latest.wait()
        self._latest.on_gpu.copy_back(target)

    def finish(self) -> None:
        self._other.wait()
        self._latest.wait()
        super().finish()

    def close(self) -> None:
        super().close()
        self._other.close()
        self._latest.close()
