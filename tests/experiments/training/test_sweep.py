"""The pieces that a worker reads for the sweep."""

from pathlib import Path
from types import SimpleNamespace

from feedcheck.datasets.model import Dataset
from feedcheck.experiments.training.load.job import TrainingState
from feedcheck.experiments.training.load.sweep import Sweep, read_pieces


def test_a_file_that_has_shrunk_gives_its_pieces_from_what_is_left():
    Path("shard").write_bytes(b"x" * 8192)
    state = TrainingState(Dataset("raw", ["shard"], 1 << 20, 1, exact=True, shard_sizes=[1 << 20]))
    worker = SimpleNamespace(host=0, hosts=1, number=0, state=lambda kind: state, tell=lambda message: None)
    sweep = Sweep([(0, 0.1), (0, 0.9)], piece_bytes=4096, workers=1, threads=1, direct=False, mirrors=(), most_s=60)
    assert [(piece.file_bytes, piece.bytes) for piece in read_pieces(worker, sweep)] == [(8192, 4096)] * 2
