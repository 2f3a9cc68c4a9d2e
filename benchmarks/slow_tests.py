"""The tests that are too slow for `make test`: whole runs with further readers, NFS scenes and a plain install."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.support import row

#: The NFS guest and the frameworks fall short of their rigs' rates on shared cores, so these run one at a time.
ALONE = ("tests/experiments/test_nfs.py", "tests/experiments/training/test_truth.py")


def passes(*arguments: str) -> bool:
    command = [sys.executable, "-m", "pytest", "-v", "-m", "bench", *arguments]
    environment = os.environ | {"FEEDCHECK_REQUIRE_RIG": "1"}
    return subprocess.run(command, cwd=Path(__file__).parent.parent, env=environment).returncode == 0


def run(work: Path) -> Iterator[bool]:
    alone_passed = passes(*ALONE)
    others_passed = passes("-n", "3", "--dist", "loadgroup", *(f"--ignore={path}" for path in ALONE))
    passed = alone_passed and others_passed
    yield row("The tests marked `bench`", "passed" if passed else "failed", met=passed)
