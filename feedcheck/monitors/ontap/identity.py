"""Asks an ONTAP cluster which controllers it has."""

from typing import Any

from feedcheck.monitors.ontap.client import OntapClient, reading_answers
from feedcheck.runs.storage_record import Controller


def controllers_of(client: OntapClient) -> list[Controller]:
    """It raises `ArrayTrouble` if they cannot be read. A node that is down may give only its name."""
    with reading_answers():
        return list(map(_controller_in, client.records("/api/cluster/nodes", fields="model,serial_number,version")))


def _controller_in(node: dict[str, Any]) -> Controller:
    # A version reads like "NetApp Release 9.16.1P3: Thu Apr 24 02:50:10 UTC 2025".
    release = node.get("version", {}).get("full", "").partition(":")[0].removeprefix("NetApp Release").strip()
    firmware = f"ONTAP {release}" if release else None
    return Controller(name=node["name"], model=node.get("model"), serial=node.get("serial_number"), firmware=firmware)
