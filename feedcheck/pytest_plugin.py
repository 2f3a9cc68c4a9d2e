"""Collects acceptance specs as tests. It loads nothing else of feedcheck until a spec or the fixture is used."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

import feedcheck

if TYPE_CHECKING:
    from feedcheck.acceptance.runner import Runner
    from feedcheck.acceptance.spec import Check

_ALLOW = "--feedcheck-allow-commands"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(_ALLOW, action="store_true", help="as accept --allow-commands, for feedcheck specs")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> "_SpecFile | None":
    """By itself only `*.feedcheck.toml`; and any TOML file with checks that is named on the command line."""
    if file_path.name.endswith(".feedcheck.toml") or (
        file_path.suffix == ".toml"
        and parent.session.isinitpath(file_path)
        and b"[[check" in file_path.read_bytes().lower().replace(b"\0", b"").replace(b" ", b"")
    ):
        return _SpecFile.from_parent(parent, path=file_path)
    return None


@pytest.fixture(scope="session")
def feedcheck_run(tmp_path_factory: pytest.TempPathFactory) -> Callable[..., "feedcheck.Run"]:
    """`feedcheck.run`, quiet, with its run folder in pytest's temporary one."""

    def run(data: Any = None, **options: Any) -> "feedcheck.Run":
        return feedcheck.run(data, **{"progress": False, "out": tmp_path_factory.mktemp("feedcheck"), **options})

    return run


class _SpecFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        from feedcheck.acceptance.spec import load_spec

        try:
            self._spec = load_spec(self.path)
        except feedcheck.FeedcheckError as error:
            raise self.CollectError(str(error)) from None
        for check in self._spec.checks:
            yield _CheckItem.from_parent(self, name=check.name, spec=self, check=check)

    def with_baselines(self, check: "Check") -> list["Check"]:
        """All that running a check runs: its group, and their baselines."""
        from feedcheck.acceptance.together import groups_of

        group = next(group for group in groups_of(self._spec.checks) if check in group)
        baselines = [each for each in self._spec.checks if any(each.name == own.baseline for own in group)]
        return [*group, *(each for baseline in baselines for each in self.with_baselines(baseline))]

    @cached_property
    def runner(self) -> "Runner":
        from feedcheck.acceptance.outlook import outlook_of
        from feedcheck.acceptance.runner import Runner
        from feedcheck.api.calls import run_check
        from feedcheck.base.progress import ignore
        from feedcheck.runs.folder import new_folder

        stack = ExitStack()
        self.config.add_cleanup(stack.close)
        folder = stack.enter_context(new_folder(None))
        return Runner(self._spec, outlook_of(self._spec, folder, ignore), folder, partial(run_check, progress=False))


class _CheckItem(pytest.Item):
    def __init__(self, *, spec: _SpecFile, check: "Check", **keywords: Any) -> None:
        super().__init__(**keywords)
        self._file, self._check = spec, check

    def runtest(self) -> None:
        from feedcheck.reports.acceptance_answer import what_did_not_pass

        self._require_permission()
        try:
            result = self._file.runner.run(self._check)
        except feedcheck.FeedcheckError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        if result.outcome != "passed":
            page = [f"Page: {self._file.runner.record().folder}/{result.run}/report.html"] if result.run else []
            pytest.fail("\n".join([f"{result.outcome.upper()}: {what_did_not_pass(result)}", *page]), pytrace=False)

    def _require_permission(self) -> None:
        """A check runs its baseline and its group, so those need permission too."""
        for check in self._file.with_baselines(self._check):
            if why := check.why_not_allowed(self.config.getoption(_ALLOW), _ALLOW):
                pytest.fail(f"INCONCLUSIVE: {why}", pytrace=False)

    def reportinfo(self) -> tuple[Path, None, str]:
        return self.path, None, self.name
