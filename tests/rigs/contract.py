"""The example contract, scaled down to a rig that gives a few MB/s, and to a couple of minutes."""

import json
import re

from feedcheck.catalogs import shipped


def scaled_contract(data, scratch, mount_type, takeover, giveback, mb_s, most_outage_s):
    """The rig must give at least `mb_s` for reads and for writes. The storage is down from 5 s to 10 s."""
    text = (shipped("pipelines") / "specs" / "contract.toml").read_text()
    commands = iter([takeover, giveback])
    text = re.sub(r"(?m)^command = .*", lambda _: f"command = {json.dumps(next(commands))}", text)
    changes = {
        "/mnt/flexgroup/scratch": str(scratch),
        "/mnt/flexgroup/imagenet": str(data),
        '"1 TB"': "0",
        '"nfs"': f'"{mount_type}"',
        'gpu_model = "h100"\ngpus = 8': f"gpu_rate = {mb_s * 4}\nbatch_size = 4\ngpus = 1\nthreads = 2\nrepeats = 2",
        'size = "4 TB"': f'size = "{mb_s * 4} MB"\nduration = 4',
        '"8 GB/s"': str(mb_s / 2),
        '"4 GB/s"': str(mb_s / 2),
        "duration = 10\n": "duration = 0.5\n",
        "= 10000": "= 1",
        "= 50000": "= 1",
        '"112 GB"': f'"{mb_s} MB"',
        '"5min"': "5",
        '"8h"': "25",
        '"20min"': "15",
        '"2min"': "5",
        '"12min"': "10",
        "max_outage_s = 120": f"max_outage_s = {most_outage_s}",
    }
    for old, new in changes.items():
        assert old in text, old
        text = text.replace(old, new)
    return text


def nightly_spec(folder):
    """The shipped nightly spec, for a folder on the FUSE rig."""
    text = (shipped("pipelines") / "specs" / "nightly.toml").read_text()
    return text.replace("/mnt/flexgroup/scratch", str(folder)).replace('"nfs"', '"fuse"')
