"""What all results can do."""

from collections.abc import Callable
from typing import Any

from feedcheck.base.answer import Answer
from feedcheck.runs.base import Record


class Result:
    """Shows itself in a terminal and in Jupyter. Every key of its JSON is an attribute, at any depth."""

    def __init__(self, record: Record, answer_of: Callable[[Any], Answer]) -> None:
        self._record, self._answer_of = record, answer_of

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in type(self._record).model_fields:
            raise AttributeError(f"this {type(self).__name__} has no attribute {name!r}")
        return getattr(self._record, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *type(self._record).model_fields})

    def to_dict(self) -> dict[str, Any]:
        """What the command prints with `--json`."""
        return self._record.model_dump(mode="json")

    def _answer(self) -> Answer:
        return self._answer_of(self._record)

    def __repr__(self) -> str:
        return "\n".join(self._answer().lines)

    def _repr_html_(self) -> str:
        from feedcheck.reports import html  # With plotly, which is slow to load.

        return html.fragment_of(self._answer())
