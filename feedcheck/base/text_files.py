"""The one place that reads text files, as people save them."""

import math
import os
import re
from pathlib import Path

from charset_normalizer import from_bytes

from feedcheck.base.errors import InputError, from_os_error

MAX_BYTES = 1_000_000
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def read_text(path: Path, most_bytes: int = MAX_BYTES) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(min(most_bytes, os.fstat(file.fileno()).st_size or MAX_BYTES) + 1)
    except OSError as error:
        raise from_os_error(error, path) from None
    if len(raw) > most_bytes:
        raise InputError(f"{path}: over {most_bytes // 10**6} MB, too large for such a file. Check the path.")
    # Keys, numbers and paths do not look like any language, so no reading is thrown out for looking messy.
    matches = from_bytes(raw, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    if not (readings := [str(each) for match in matches for each in (match, *match.submatch)]):
        raise InputError(f"{path}: not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return re.sub(r"\r\n?", "\n", min(readings, key=_oddness).rstrip("\x1a"))


def _oddness(text: str) -> tuple[bool, float]:
    """Our files are mostly ASCII. The library's own ranking is for prose, and misreads names in short files."""
    return "\0" in text, -len(text.encode("ascii", "ignore")) / max(1, len(text))
