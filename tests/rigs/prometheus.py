"""Prometheus's programs. Debian's packages are only unpacked, since installing them would start servers."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "feedcheck-prometheus-rig")


def program(name):
    """Gives the path of the program in Debian's package of that name, or skips the test."""
    if not shutil.which(name) and not (_CACHE / name).exists():
        _CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_CACHE) as work:
            script = f"apt-get download -qq {name} && dpkg-deb --extract *.deb . && mv usr/bin/* .."
            subprocess.run(["timeout", "120", "sh", "-c", script], cwd=work, capture_output=True)
    found = shutil.which(name) or shutil.which(name, path=_CACHE)
    return found or (pytest.fail if os.environ.get("FEEDCHECK_REQUIRE_RIG") else pytest.skip)(f"needs {name}")
