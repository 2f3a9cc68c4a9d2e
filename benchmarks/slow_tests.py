"""The tests that are too slow for `make test`: whole runs with further readers, NFS scenes and a plain install."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.support import row


def run(work: Path) -> Iterator[bool]:
    # One at a time, since the NFS guest and the frameworks fall short of their rigs' rates on shared cores.
    command = [sys.executable, "-m", "pytest", "-v", "-m", "bench"]
    done = subprocess.run(command, cwd=Path(__file__).parent.parent, env=os.environ | {"FEEDCHECK_REQUIRE_RIG": "1"})
    yield row("The tests marked `bench`", "failed" if done.returncode else "passed", met=not done.returncode)
