"""The mount table, from /proc alone."""

import os
import re
from pathlib import Path

from feedcheck.base.paths import is_url
from feedcheck.runs.environment_record import Mount


def unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def mount_of(path: str, mountinfo: str | None = None) -> Mount:
    """The mount that holds an absolute path without symbolic links. It never touches the path."""
    if is_url(path):
        protocol, _, rest = path.partition("://")
        root = f"{protocol}://{rest.partition('/')[0]}"
        return Mount(path=root, type=protocol.lower(), source=root, options="")
    if mountinfo is None:
        mountinfo = os.fsdecode(Path("/proc/self/mountinfo").read_bytes())
    above: dict[str, tuple[str, Mount]] = {}
    for line in mountinfo.split("\n"):
        head, separator, tail = line.partition(" - ")
        fields = head.split(" ")
        point = unescape(fields[4]) if separator else None
        if point is not None and f"{path}/".startswith(point.rstrip("/") + "/"):
            type, source, super_options = tail.split(" ")[:3]
            options = unescape(",".join(dict.fromkeys([*fields[5].split(","), *super_options.split(",")[1:]])))
            mount = Mount(path=point, type=type, source=unescape(source), options=options, device=fields[2])
            above[fields[0]] = ("" if fields[1] == fields[0] else fields[1], mount)
    found = Mount(path="/", type="unknown", source="unknown", options="")
    # Down the tree as the kernel goes: a mount hides those deeper in its parent, as an automount hides its trigger.
    children = [id for id, (parent, _) in above.items() if parent not in above]
    while children:
        top = min(reversed(children), key=lambda id: len(above[id][1].path))
        found, children = above[top][1], [id for id, (parent, _) in above.items() if parent == top]
    return found
