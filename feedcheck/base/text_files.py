"""The one place that reads text files, as people save them."""

import logging
import os
from pathlib import Path

from feedcheck.base.errors import InputError, from_os_error
from feedcheck.base.units import format_bytes

MAX_BYTES = 1_000_000
#: Only so much is checked for NULs. A crash can leave a run of them further on, in a log that is otherwise whole.
_HEAD_CHARACTERS = 1024
#: For a file with no byte order mark. The last takes any bytes, so a comment in another encoding does no harm.
_ENCODINGS = ["utf-8", "windows-1252", "iso-8859-1"]

# The library logs a warning for an empty file, which Python would otherwise print.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


def read_text(path: Path, most_bytes: int = MAX_BYTES, if_too_large: str = "Check the path.") -> str:
    """Gives the whole file, with Unix line ends. `if_too_large` is the advice for a file of over `most_bytes`.

    UTF-16 needs a byte order mark. UTF-8 that was cut within a character is read as Windows-1252, which garbles names
    but no number.
    """
    from bs4 import UnicodeDammit  # It is slow to import, and most workers read no text.

    text = UnicodeDammit(_read_bytes(path, most_bytes, if_too_large), user_encodings=_ENCODINGS).unicode_markup or ""
    if "\0" in text[:_HEAD_CHARACTERS]:
        raise InputError(
            f"{path}: is not plain text, or is UTF-16 that is cut short or has no byte order mark. "
            "If it is packed, unpack it. Otherwise save it as text in UTF-8."
        )
    text = text.replace("\r\n", "\n")
    return text.replace("\r", "\n").rstrip("\x1a")


def _read_bytes(path: Path, most_bytes: int, if_too_large: str) -> bytes:
    try:
        with path.open("rb") as file:
            # A pipe has no size, so it is read up to the limit.
            size = os.fstat(file.fileno()).st_size
            raw = file.read(size or most_bytes + 1) if size <= most_bytes else b""
    except OSError as error:
        raise from_os_error(error, path) from None
    if max(size, len(raw)) > most_bytes:
        raise InputError(f"{path}: over {format_bytes(most_bytes)}, too large for such a file. {if_too_large}")
    return raw
