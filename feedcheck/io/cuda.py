"""A GPU's memory, and copies to it from pinned host memory, through the CUDA driver and with no framework."""

import mmap
import queue
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from cuda.bindings import driver

from feedcheck.base.errors import HostFault
from feedcheck.storage.pages import huge_pages

_UPLOAD_SLOTS, _UPLOAD_SLOT_BYTES, _MOST_PACKED_BYTES = 16, 2 << 20, 256 << 10


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Gives the driver's result, or raises its error."""
    status, *results = function(*arguments)
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise HostFault(f"{function.__name__} ran out of memory. Stop other programs on the GPUs, or lower --threads.")
    if status != driver.CUresult.CUDA_SUCCESS:
        raise HostFault(
            f"{function.__name__} failed with {status.name}. Check with nvidia-smi that the GPU is free and healthy."
        )
    return results[0] if results else None


def _address_of(memory: memoryview) -> int:
    return int(np.frombuffer(memory, np.uint8).ctypes.data)


class CudaGpu:
    """One GPU, in the context that the frameworks use too. Any thread may call it."""

    def __init__(self, ordinal: int) -> None:
        _call(driver.cuInit, 0)
        device = _call(driver.cuDeviceGet, ordinal)
        self._context = _call(driver.cuDevicePrimaryCtxRetain, device)
        self.uuid = bytes(_call(driver.cuDeviceGetUuid, device).bytes)

    def bind(self) -> None:
        """Makes it the calling thread's GPU."""
        _call(driver.cuCtxSetCurrent, self._context)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self.bind()
        return _call(function, *arguments)


class GpuBuffer:
    def __init__(self, gpu: CudaGpu, size_bytes: int) -> None:
        self._gpu = gpu
        self.address = int(gpu.call(driver.cuMemAlloc, size_bytes))

    def copy_back(self, target: memoryview) -> None:
        self._gpu.call(driver.cuMemcpyDtoH, _address_of(target), self.address, len(target))

    def close(self) -> None:
        self._gpu.call(driver.cuMemFree, self.address)


class PinnedSlot:
    """Pinned host memory, with its counterpart on the GPU. One thread fills `host`, and then sends it."""

    def __init__(self, gpu: CudaGpu, size_bytes: int) -> None:
        self._gpu = gpu
        # The driver's own pinned memory has small pages, which a direct read fills more slowly.
        memory = huge_pages(size_bytes)
        memory.madvise(mmap.MADV_DONTFORK)  # After a fork, a write could move us to other pages than the GPU copies.
        self.host = memoryview(memory)[:size_bytes]
        self._host_address = _address_of(self.host)
        gpu.call(driver.cuMemHostRegister, self._host_address, size_bytes, 0)
        self.on_gpu = GpuBuffer(gpu, size_bytes)
        self._stream = gpu.call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
        # A thread sleeps on such an event. On any other it would spin, and the wait would count as CPU time.
        flags = driver.CUevent_flags.CU_EVENT_BLOCKING_SYNC | driver.CUevent_flags.CU_EVENT_DISABLE_TIMING
        self._arrived = gpu.call(driver.cuEventCreate, flags)

    def send(self, size_bytes: int) -> None:
        """Starts the copy, and returns. `host` must stay as it is until `wait` has returned."""
        self._gpu.call(driver.cuMemcpyHtoDAsync, self.on_gpu.address, self._host_address, size_bytes, self._stream)
        _call(driver.cuEventRecord, self._arrived, self._stream)

    def wait(self) -> None:
        self._gpu.call(driver.cuEventSynchronize, self._arrived)

    def close(self) -> None:
        self.wait()
        _call(driver.cuEventDestroy, self._arrived)
        _call(driver.cuStreamDestroy, self._stream)
        _call(driver.cuMemHostUnregister, self._host_address)
        self.on_gpu.close()


class Uploader:
    """Moves what a reader's threads have read to one GPU, as a loader with pinned memory does.

    Small samples are packed into one slot, since the driver's calls cost more than copying them does.
    """

    def __init__(self, ordinal: int) -> None:
        gpu = CudaGpu(ordinal)
        self.sent_bytes = 0
        self._free: queue.SimpleQueue[PinnedSlot] = queue.SimpleQueue()
        for _ in range(_UPLOAD_SLOTS):
            self._free.put(PinnedSlot(gpu, _UPLOAD_SLOT_BYTES))
        self._packing, self._counting = threading.Lock(), threading.Lock()
        self._packed, self._packed_bytes = PinnedSlot(gpu, _UPLOAD_SLOT_BYTES), 0
        self._under_way: set[PinnedSlot] = set()

    def send(self, content: memoryview) -> None:
        """The caller may reuse `content` at once. It waits while the bus is behind, so a slow bus slows the reader."""
        source = np.frombuffer(content, np.uint8)
        if len(source) <= _MOST_PACKED_BYTES:
            self._pack(source.data)
            return
        for start in range(0, len(source), _UPLOAD_SLOT_BYTES):
            piece, slot = source[start : start + _UPLOAD_SLOT_BYTES], self._free_slot()
            np.frombuffer(slot.host, np.uint8)[: len(piece)] = piece  # NumPy copies without the GIL.
            self._send_slot(slot, len(piece))

    def wait(self) -> None:
        """Returns once all that was sent so far has arrived."""
        with self._packing:
            self._send_packed()
        with self._counting:
            slots, self._under_way = self._under_way, set()
        for slot in slots:
            slot.wait()

    def _pack(self, content: memoryview) -> None:
        with self._packing:
            if self._packed_bytes + len(content) > _UPLOAD_SLOT_BYTES:
                self._send_packed()
            self._packed.host[self._packed_bytes : self._packed_bytes + len(content)] = content
            self._packed_bytes += len(content)

    def _send_packed(self) -> None:
        if self._packed_bytes:
            self._send_slot(self._packed, self._packed_bytes)
            self._packed, self._packed_bytes = self._free_slot(), 0

    def _send_slot(self, slot: PinnedSlot, size_bytes: int) -> None:
        slot.send(size_bytes)
        with self._counting:
            self.sent_bytes += size_bytes
            self._under_way.add(slot)
        self._free.put(slot)

    def _free_slot(self) -> PinnedSlot:
        slot = self._free.get()
        slot.wait()
        return slot
