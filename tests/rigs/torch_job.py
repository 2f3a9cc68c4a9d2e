"""A real PyTorch input pipeline, with a pause in place of each step on the GPU. It tells the stand-in NVML how busy
that GPU was, as the real one does: the share of the last quarter of a second."""

import argparse
import mmap
import os
import threading
import time
from collections import deque
from pathlib import Path

import torch
from real_jobs import report_utilization
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

parser = argparse.ArgumentParser()
parser.add_argument("data")
for name, default in {
    "workers": 2, "seconds": 6.0, "rate": 100.0, "batch": 4, "decode-ms": 0.0, "pause-every": 0.0, "sleep": 0.0,
    "checkpoint": "", "checkpoint-mb": 40, "mapped": "",
}.items():  # fmt: skip
    parser.add_argument(f"--{name}", type=type(default), default=default)
options = parser.parse_args()
steps = deque(maxlen=100)


def load(path):
    """Each epoch reads from the storage, as that of a dataset larger than RAM would."""
    with open(path, "rb") as file:
        size = len(file.read())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    until = time.thread_time() + options.decode_ms / 1000
    while time.thread_time() < until:
        pass
    return torch.tensor(size)


class Mapped(torch.utils.data.Dataset):
    """Rows of one mapped file, as Hugging Face's datasets are."""

    def __init__(self, path):
        with open(path, "rb") as file:
            self.bytes = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)

    def __len__(self):
        return len(self.bytes) // 100_000

    def __getitem__(self, row):
        return sum(self.bytes[row * 100_000 : (row + 1) * 100_000 : 4096])


def pause():
    time.sleep(options.sleep)
    if options.checkpoint:
        with open(options.checkpoint, "wb") as file:
            torch.save(torch.ones(options.checkpoint_mb * 250_000), file)
            os.fsync(file.fileno())


def train(loader):
    began = paused = None
    while True:
        for _ in loader:
            now = time.monotonic()
            began, paused = began or now, paused or now
            # A GPU runs on while the next batch is fetched.
            start = max(now, steps[-1][1]) if steps else now
            steps.append((start, start + options.batch / options.rate))
            time.sleep(start - now)
            if now - began > options.seconds:
                return
            if options.pause_every and now - paused > options.pause_every:
                pause()
                paused = time.monotonic()
        if options.mapped:
            return


dataset = Mapped(Path(options.data, options.mapped)) if options.mapped else ImageFolder(options.data, loader=load)
threading.Thread(target=report_utilization, args=(steps, "0"), daemon=True).start()
train(DataLoader(dataset, options.batch, shuffle=not options.mapped, num_workers=options.workers))
steps.clear()
time.sleep(0.1)
