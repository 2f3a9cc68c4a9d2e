"""Compiles feedcheck/storage/loops.c while the package is built. Without a C compiler, it builds the rest."""

import os
import shlex
import subprocess
import sysconfig
import tempfile
import zlib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCE, LIBRARY = "feedcheck/storage/loops.c", "feedcheck/storage/libloops.so"


class CompileLoops(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._work = tempfile.TemporaryDirectory()
        # An editable install runs from the source tree, so its library goes there.
        built = Path(self.root, LIBRARY) if version == "editable" else Path(self._work.name, "libloops.so")
        compiler = shlex.split(os.environ.get("CC") or "cc")
        crc = zlib.crc32(Path(self.root, SOURCE).read_bytes())
        options = "-O2", "-shared", "-fPIC", "-Werror=implicit-function-declaration", f"-DSOURCE_CRC={crc}u"
        try:
            subprocess.run([*compiler, *options, "-o", built, Path(self.root, SOURCE)], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"Small reads will be slower, since {SOURCE} was not compiled: {error}")
            return
        if version != "editable":
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data["force_include"][str(built)] = LIBRARY
            build_data |= {"pure_python": False, "tag": f"py3-none-{platform}"}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._work.cleanup()
