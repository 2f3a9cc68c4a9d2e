"""A log's text: its first lines, all of its lines, and the lines that could not be read."""

from collections.abc import Iterator
from pathlib import Path

from feedcheck.base.errors import InputError
from feedcheck.base.secrets import shareable_url
from feedcheck.base.text_files import read_text

MOST_BYTES = 2_000_000_000
_HEAD_LINES, _HEAD_CHARS = 100, 200_000
_CHUNK_CHARS = 1_000_000
#: A tool's stray message or a line that was cut short is skipped. More than this means that the log is misread.
_FEW_ODD_LINES, _ODD_FRACTION = 3, 0.001


class LogFile:
    def __init__(self, name: str, text: str) -> None:
        self.name, self._text = name, text
        self.head = text[:_HEAD_CHARS].split("\n", _HEAD_LINES)[:_HEAD_LINES]
        if not any(map(str.strip, self.head)):
            raise InputError(f"{name}: is empty. Check the path.")
        self._most_odd_lines = max(_FEW_ODD_LINES, _ODD_FRACTION * text.count("\n"))
        self._odd_lines, self._first_odd = 0, (0, "")

    def take_text(self) -> str:
        """Gives the whole text, once. It is not kept, since it may be large."""
        text, self._text = self._text, ""
        return text

    def chunks(self) -> Iterator[tuple[int, str]]:
        """Goes through the text once, about 1 MB of whole lines at a time. Each comes with its first line's number."""
        text, start, number = self.take_text(), 0, 1
        while start < len(text):
            end = text.find("\n", start + _CHUNK_CHARS)
            chunk = text[start:] if end < 0 else text[start:end]
            yield number, chunk
            start, number = start + len(chunk) + 1, number + chunk.count("\n") + 1

    def skip(self, number: int, line: str, problem: str) -> None:
        """Notes a line that should have been a reading. It raises InputError as soon as there are too many."""
        odd = (number, f"line {number:,} ({line.strip()[:60]!r}) {problem}")
        self._first_odd = min(self._first_odd, odd) if self._odd_lines else odd
        self._odd_lines += 1
        if self._odd_lines > self._most_odd_lines:
            raise self._misread()

    def warnings(self, readings: int) -> list[str]:
        """Once all is read, says what was skipped. It raises InputError if that was more than a little.

        A warning is saved with the result, so it quotes nothing: a stray line may be a command with a password.
        """
        if self._odd_lines > max(min(_FEW_ODD_LINES, readings), _ODD_FRACTION * readings):
            raise self._misread()
        if not readings:
            raise InputError(f"{self.name}: has no readings. Give a log that covers the job.")
        others = f", and so were {self._odd_lines - 1:,} more" if self._odd_lines > 1 else ""
        warning = f"{self.name}: line {self._first_odd[0]:,} cannot be read. It was skipped{others}."
        return [warning] if self._odd_lines else []

    def _misread(self) -> InputError:
        fix = ", and more lines cannot be read. Correct or remove them" if self._odd_lines > 1 else ". Correct it"
        return InputError(f"{self.name}: {self._first_odd[1]}{fix}.")


def load_log(name: str) -> LogFile:
    if "://" in name:
        raise InputError(
            f"{shareable_url(name)}: is a URL. Save the log as a file, or give a server with --prometheus."
        )
    return LogFile(name, read_text(Path(name), MOST_BYTES, "Cut out the part that covers the job."))
