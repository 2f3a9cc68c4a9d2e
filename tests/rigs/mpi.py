"""Several MPI ranks on this machine, which talk over shared memory and the loopback."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

_ROOT = Path(__file__).parents[2]
MPIRUN = "mpirun --allow-run-as-root --oversubscribe --bind-to none --mca btl self,vader --mca oob_tcp_if_include lo"


@contextmanager
def ranks(*commands):
    """Each has a working folder of its own, so that nothing can rely on a shared one."""
    if not shutil.which("mpirun"):
        (pytest.fail if os.environ.get("FEEDCHECK_REQUIRE_RIG") else pytest.skip)("needs Open MPI")
    line = MPIRUN.split()
    for rank, command in enumerate(commands):
        Path(f"rank{rank}").mkdir()
        line += [*([":"] if rank else []), "-n", "1", "-wdir", os.path.abspath(f"rank{rank}"), *map(str, command)]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(_ROOT), os.environ.get("PYTHONPATH", "")])}
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=variables) as job:
        try:
            yield job
        finally:
            job.terminate()
