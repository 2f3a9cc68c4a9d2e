"""Compiles the C files in feedcheck/io while the package is built. Without a C compiler, it builds the rest."""

import os
import shlex
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from cffi import FFI
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FOLDER, TRACER, TRACER_LIBRARY = "feedcheck/io", "tracer.c", "libtracer.so"


def build_loops(sources: Path, target: Path) -> list[Path]:
    """Writes the library of the I/O loops, cffi's module of their declarations, and the tracer's library.

    It returns the files that it made, without the tracer if only that failed. None needs Python's headers.
    """
    library, declarations, tracer = target / "libloops.so", target / "_declarations.py", target / TRACER_LIBRARY
    # A failed build must not leave the files of older sources in use.
    for path in library, declarations, tracer:
        path.unlink(missing_ok=True)
    compiler = shlex.split(os.environ.get("CC") or "cc")
    options = "-O3", "-shared", "-fPIC", "-Werror=implicit-function-declaration"
    loops = sorted(set(sources.glob("*.c")) - {sources / TRACER})
    subprocess.run([*compiler, *options, "-o", library, *loops], check=True)
    # Only `watch --record` needs the tracer, and it builds only with glibc 2.28 or later.
    subprocess.run([*compiler, *options, "-o", tracer, sources / TRACER, "-Wl,--no-as-needed", "-l:libdl.so.2"])
    ffi = FFI()
    ffi.cdef((sources / "loops.h").read_text())
    ffi.set_source("feedcheck.io._declarations", None)
    ffi.emit_python_code(str(declarations))
    return [path for path in (library, declarations, tracer) if path.exists()]


class CompileLoops(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._work, sources = tempfile.TemporaryDirectory(), Path(self.root, FOLDER)
        try:
            # An editable install runs from the source tree, so its library goes there.
            built = build_loops(sources, sources if version == "editable" else Path(self._work.name))
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(
                f"Small and queued reads, and watch --record, need the C files in {FOLDER}, which failed: {error}"
            )
            return
        if TRACER_LIBRARY not in (path.name for path in built):
            self.app.display_warning(f"watch --record needs {FOLDER}/{TRACER}, which failed. It needs glibc 2.28.")
        if version != "editable":
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data["force_include"] |= {str(path): f"{FOLDER}/{path.name}" for path in built}
            build_data |= {"pure_python": False, "tag": f"py3-none-{platform}"}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._work.cleanup()
