"""Reads into a GPU through cuFile, which is GPUDirect Storage, and asks cuFile which way the reads went.

cuFile falls back to ordinary reads without a word, and `driver_open` can hang. So only a worker calls it, the
fallback is forbidden, and no rate counts until `DirectCounts` bears it out.
"""

import errno
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
from cuda.bindings import cufile

from feedcheck.io.cuda import CudaGpu, GpuBuffer
from feedcheck.io.engine import DirectRefused
from feedcheck.io.gpu_copy import GpuEngine

#: The level of statistics that has each GPU's counts.
_STATISTICS_LEVEL = 3
#: Several times the size of CUfileStatsLevel3_t, which grows from one release to the next.
_STATISTICS_BYTES = 64 << 10
#: The start of CUfilePerGpuStats_t in cufile.h, less the UUID and the fields that are not in `DirectCounts`.
_GPU_COUNTS = struct.Struct("=16x Q 32x QQQQ")


class DirectCounts(NamedTuple):
    """What cuFile has read into one GPU since it was opened."""

    read_bytes: int
    #: Reads by the kernel's PCI P2PDMA, and by the nvidia-fs module. Both are direct.
    p2p_reads: int
    nvfs_reads: int
    #: Reads that fell back to host memory.
    posix_reads: int
    unaligned_reads: int


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except cufile.cuFileError as error:
        # The rest of its text advises the fallback.
        raise DirectRefused(str(error).partition(":")[0]) from None


def open_cufile(gpu: CudaGpu, fall_back: bool = False) -> None:
    """With `fall_back`, every read goes through host memory, which is only for testing the statistics."""
    gpu.bind()
    with _refusals():
        for parameter in ("PROPERTIES_ALLOW_COMPAT_MODE", "FORCE_COMPAT_MODE"):
            cufile.set_parameter_bool(getattr(cufile.BoolConfigParameter, parameter), fall_back)
        cufile.driver_open()
    with suppress(cufile.cuFileError):  # Without statistics, `direct_counts` finds none.
        cufile.set_stats_level(_STATISTICS_LEVEL)
        cufile.stats_start()


def direct_counts(gpu: CudaGpu) -> DirectCounts | None:
    """None if cuFile has no counts for this GPU.

    The bindings have a class for the statistics, but it fits only one release of cuFile, and another may be installed.
    So the GPU's counts are found by its UUID, which stands right before them.
    """
    statistics = np.zeros(_STATISTICS_BYTES, np.uint8)
    with suppress(cufile.cuFileError):
        cufile.get_stats_l3(statistics.ctypes.data)
    start = statistics.tobytes().find(gpu.uuid)
    return None if start < 0 else DirectCounts(*_GPU_COUNTS.unpack_from(statistics.data, start))


class GpuDirectEngine(GpuEngine):
    def __init__(self, gpu: CudaGpu, block_bytes: int) -> None:
        super().__init__(block_bytes)
        self._gpu, self._buffer = gpu, GpuBuffer(gpu, block_bytes)
        self._handles: dict[int, int] = {}
        # Past the GPU's limit on registered memory, cuFile reads into buffers of its own on the GPU, still directly.
        with suppress(cufile.cuFileError):
            cufile.buf_register(self._buffer.address, block_bytes, 0)

    def adopt(self, fd: int, name: str) -> int:
        self._gpu.bind()
        description = cufile.Descr()
        description.type, description.handle.fd = cufile.FileHandleType.OPAQUE_FD, super().adopt(fd, name)
        with _refusals():
            self._handles[fd] = cufile.handle_register(description.ptr)
        return fd

    def close_file(self, file: int) -> None:
        if file in self._handles:
            cufile.handle_deregister(self._handles.pop(file))
        super().close_file(file)

    def read(self, file: int, offset: int, length: int) -> int:
        try:
            with _refusals():
                filled: int = cufile.read(self._handles[file], self._buffer.address, length, offset, 0)
        except ValueError as error:
            # The bindings take the errno of a failed read for one of cuFile's codes: "5 is not a valid OpError".
            number = int(str(error).split()[0])
            if number in (errno.EINVAL, errno.EOPNOTSUPP):
                raise DirectRefused(os.strerror(number)) from None
            raise OSError(number, f"{os.strerror(number)}, in a read through cuFile") from None
        if filled < 0:
            raise DirectRefused(f"error {-filled}")
        return filled

    def copy_back(self, target: memoryview) -> None:
        self._buffer.copy_back(target)

    def close(self) -> None:
        super().close()
        with suppress(cufile.cuFileError):
            cufile.buf_deregister(self._buffer.address)
        self._buffer.close()
