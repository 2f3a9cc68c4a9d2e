"""Storage whose limits are known, so that an answer can be checked: a folder mirrored through FUSE.

Needs root, a C compiler and libfuse 3's headers.
"""

import functools
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

NOBODY = 65534


@functools.cache
def missing():
    """What this machine lacks for the rig, or None."""
    if os.geteuid() != 0 or not os.path.exists("/dev/fuse"):
        return "root and /dev/fuse"
    tools = shutil.which("cc") and shutil.which("pkg-config")
    if not tools or subprocess.run(["pkg-config", "--exists", "fuse3"]).returncode:
        return "gcc, pkg-config and libfuse3-dev"
    return None


@functools.cache
def _server_binary():
    folder = tempfile.TemporaryDirectory(prefix="slowfs-")
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "fuse3"], text=True).split()
    binary = Path(folder.name, "slowfs")
    subprocess.run(["cc", "-O2", "-o", binary, Path(__file__).with_name("slowfs.c"), *flags, "-lm"], check=True)
    return binary, folder


@dataclass
class SlowStorage:
    path: Path
    server: subprocess.Popen
    #: Counted on the server's side, and known once the storage is unmounted.
    bytes_served: int | None = None
    bytes_written: int | None = None

    def hang(self):
        """Stops answering, like a dead hard mount."""
        self.server.send_signal(signal.SIGSTOP)

    def resume(self):
        self.server.send_signal(signal.SIGCONT)


@contextmanager
def slow_storage(data, mb_s=0, **behaviours):
    """All readers share `mb_s`, and 0 is no limit. Rates are in MB/s. Delays overlap, so more threads hide them.

    open_ms, read_ms, lookup_ms     a delay on every open, read, or name that the kernel has not cached
    write_rate                      without it, the mount is read-only
    shared_rate                     a further limit, which reads and writes share
    cache_mb, miss_rate             the array's own cache (LRU, empty at the start), and its disks behind it
    burst_mb, after_burst           burst credits: after so many MB, this rate replaces `mb_s`
    slow_every, slow_rate           a slow constituent: files whose first number is a multiple of this share the rate
    stall_every, stall              nothing moves for the last so many seconds of every period
    """
    work = Path(tempfile.mkdtemp(prefix="slowfs-"))
    work.chmod(0o755)
    mount, stats = work / "mnt", work / "stats.json"
    mount.mkdir()
    settings = [f"{name.replace('_', '-')}={value}" for name, value in {"rate": mb_s, **behaviours}.items()]
    server = subprocess.Popen([_server_binary()[0], data, mount, stats, *settings])
    storage = SlowStorage(mount, server)
    try:
        deadline = time.monotonic() + 10
        while not os.path.ismount(mount):
            assert time.monotonic() < deadline and server.poll() is None, "the mount did not come up"
            time.sleep(0.02)
        yield storage
    finally:
        storage.resume()
        server.terminate()
        server.wait(30)
        subprocess.run(["umount", "-l", mount], capture_output=True)
        if stats.exists():
            counts = json.loads(stats.read_text())
            storage.bytes_served, storage.bytes_written = counts["bytes_served"], counts["bytes_written"]
            stats.unlink()
        mount.rmdir()
        work.rmdir()


def warm(folder):
    """Reads everything into the page cache."""
    for path in Path(folder).rglob("*"):
        if path.is_file():
            path.read_bytes()


def as_nobody(command):
    """Runs as a user who owns nothing. The one capability kept finds a Python that lives in root's home."""
    keep = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    return ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", *keep, *command]
