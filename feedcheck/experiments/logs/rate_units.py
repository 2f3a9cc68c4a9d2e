"""The units in which logs give rates. Each function gives the MB/s that one such unit is, or None."""

import re

from feedcheck.base.units import MB

_UNIT = r"(?P<prefix>[kmgt]?)(?P<binary>i?) ?(?P<kind>bytes?|bits?|b)"
_PER_SECOND = r"(?P<per>ps|[/_ ](?:per[_ ])?s(?:ec(?:ond)?)?)"


def mb_s_of_unit(unit: str) -> float | None:
    """Grafana leaves out the "/s" where a panel's unit is plain bytes."""
    return _mb_s(re.fullmatch(f"{_UNIT}{_PER_SECOND}?", unit, re.IGNORECASE))


def mb_s_of_heading(heading: str) -> float | None:
    """From a name like "read_mb_s" or "Reads (MiB/s)", or from a query that does no arithmetic on bytes."""
    if named := re.search(f"(?<![a-z]){_UNIT}{_PER_SECOND}(?![a-z])", heading, re.IGNORECASE):
        return _mb_s(named)
    query = re.sub(r"\{.*?\}", "", heading).lower()
    is_in_bytes = "bytes" in query and not re.search(r"[*/]|[kmgt]i?bytes|(lo|ga)bytes", query)
    return 1 / MB if is_in_bytes else None


def _mb_s(found: re.Match[str] | None) -> float | None:
    if found is None:
        return None
    prefix, kind, per = found["prefix"], found["kind"], found["per"] or ""
    # In a name like read_mb_s the case says nothing, and bytes are meant. A typed "mbps" may be either.
    in_a_name = per.startswith("_")
    # Nor does it where a heading was put into capitals, or into title case: "MBPS", "Mb/S", "Read Mb S".
    if not in_a_name and (per == "PS" or (kind == "b" and per != per.lower())):
        return None
    if kind == "b" and prefix.islower() and prefix != "k" and not in_a_name:
        return None
    in_bits = kind.lower().startswith("bit") or (kind == "b" and not in_a_name)
    size: float = (1024 if found["binary"] else 1000) ** " kmgt".index(prefix.lower() or " ")
    return size / (8 if in_bits else 1) / MB
