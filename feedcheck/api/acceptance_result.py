"""An acceptance test that can show, check and save itself."""

import math
from functools import partial
from pathlib import Path

import pyarrow as pa

from feedcheck.acceptance.digest import sealed, verification_of
from feedcheck.acceptance.folder import load_acceptance, runs_of
from feedcheck.api.base import Result
from feedcheck.api.common import PathLike, full_path
from feedcheck.api.result import Run
from feedcheck.base.errors import bugs_as_faults
from feedcheck.reports import acceptance_answer, html, sign_off
from feedcheck.runs.folder import SIGN_OFF


class AcceptanceResult(Result):
    """Get one from `feedcheck.accept` or `load`. Every key of `acceptance.json` is an attribute, at any depth."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._acceptance = folder, load_acceptance(folder)
        self._changed = verification_of(folder, with_page=False).changed_files
        #: Where it is now, which may not be where it was made.
        self.folder = str(folder)
        super().__init__(self._acceptance, partial(acceptance_answer.answer_of, changed=self._changed))

    def __fspath__(self) -> str:
        """So that it can be given wherever its folder can."""
        return self.folder

    def runs(self) -> dict[str, Run]:
        """The run of each check that has one, by the check's name."""
        return {check.name: Run(self._folder / check.run) for check in self._acceptance.checks if check.run}

    def table(self) -> pa.Table:
        """One row for each limit that is a number."""
        limits = ((check, limit) for check in self._acceptance.checks for limit in check.limits)
        rows = [{"check": x.name, **limit.model_dump()} for x, limit in limits if not isinstance(limit.promised, str)]
        return pa.Table.from_pylist(rows)

    def verify(self) -> Result:
        """Holds the folder against its digest. The result has the keys of `report --verify --json`."""
        return Result(verification_of(self._folder), acceptance_answer.verification_answer)

    def report(self, path: PathLike | None = None) -> Path:
        """Writes the sign-off page, by default into the test's folder, and returns where."""
        target = self._folder / SIGN_OFF if path is None else full_path(path)
        runs = runs_of(self._acceptance, self._folder)
        with bugs_as_faults("the drawing of the page"):
            most_bytes = sign_off.room_in(self._folder, self._acceptance) if path is None else math.inf
            page = sign_off.page_of(self._acceptance, self._folder, runs, self._changed, most_bytes)
        html.write_page(target, sealed(page, self._acceptance.digest))
        return target
