"""The tests that are too slow for CI, such as those of Slurm, the notebooks and a plain install."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.support import row


def run(work: Path) -> Iterator[bool]:
    environment = os.environ | {"FEEDCHECK_REQUIRE_RIG": "1"}
    for marked, at_once in (("bench and not alone", 3), ("bench and alone", 1)):
        command = [sys.executable, "-m", "pytest", "-v", "-m", marked, "-n", str(at_once), "--dist", "loadgroup"]
        passed = subprocess.run(command, cwd=Path(__file__).parent.parent, env=environment).returncode == 0
        yield row(f"The tests marked `{marked}`", "passed" if passed else "failed", met=passed)
