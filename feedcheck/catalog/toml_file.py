"""The one place that reads TOML, as people save it."""

import re
import tomllib
from pathlib import Path
from typing import Any

from feedcheck.base.errors import InputError
from feedcheck.base.text_files import read_text


def read_toml(path: Path) -> dict[str, Any]:
    lines = read_text(path).split("\n")
    try:
        return tomllib.loads("\n".join(_plain_spaces(line) for line in lines))
    except RecursionError:
        raise InputError(f"{path}: nested too deeply. Write each setting as key = value.") from None
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = lines[int(place[1]) - 1] if place else lines[-1]
        raise InputError(
            f"{path}: {error}: {line.strip()[:80]!r}. Write each setting once, as key = value, with text "
            'in straight quotes ("), a point for decimals and # before a comment.'
        ) from None


def _plain_spaces(line: str) -> str:
    """Text pasted from a web page has no-break spaces. Those within quotes are the user's own."""
    return re.sub(r"""("(?:\\.|[^"\\])*"|'[^']*')|[\xa0\u202f]""", lambda match: match[1] or " ", line)
