"""An earlier acceptance test, with which `accept --baseline` compares each check of the same name."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from feedcheck.acceptance.comparison import BASELINE_LOSS, AcceptanceWithRuns, compare_check, load_test, outcome_of
from feedcheck.acceptance.record import Acceptance, Baseline, CheckResult, LimitResult
from feedcheck.base.errors import InputError
from feedcheck.base.parsers import USUAL_MAX_LOSS
from feedcheck.base.units import percent
from feedcheck.experiments.baseline import LOSS, reason_with_name
from feedcheck.experiments.limit import AnyLimit, Bound, Limit
from feedcheck.runs.folder import ACCEPTANCE
from feedcheck.runs.opening import acceptance_folder
from feedcheck.runs.record import Saved

#: It stands among each check's limits, but is no key of a spec.
BASELINE_LIMIT: AnyLimit = Limit(
    BASELINE_LOSS,
    Bound.AT_MOST,
    LOSS,
    lambda *_: (),
    words="No figure is clearly more than {} worse than in the baseline",
)
LEFT_OUT = "The baseline has this check, and the spec lacks it. Put it back, or make a new baseline."


@dataclass(frozen=True)
class BaselineTest:
    record: Baseline
    test: AcceptanceWithRuns

    @property
    def promise(self) -> str:
        return BASELINE_LIMIT.promise_in_words(self.record.max_loss)

    @property
    def left_out(self) -> list[CheckResult]:
        """The baseline's checks that the spec lacks. Nothing shows that they are no worse, so the test cannot pass."""
        return [
            CheckResult(name=name, outcome="inconclusive", reason=LEFT_OUT, finished=False, promises=[self.promise])
            for name in self.record.left_out
        ]

    def with_comparison(self, result: CheckResult, run: Saved) -> CheckResult:
        """Adds each figure against the baseline's, and a limit that has the worst of their outcomes."""
        max_loss = self.record.max_loss
        figures = compare_check(self.test, result, run, max_loss)
        outcome = outcome_of(figures)
        own = sorted((x for x in figures if x.outcome == outcome), key=lambda x: (x.loss is None, -(x.loss or 0)))
        limit = LimitResult(
            name=BASELINE_LIMIT.name,
            outcome=outcome,
            promised=max_loss,
            measured=own[0].loss,
            interval=own[0].interval,
            gpus=own[0].gpus,
            margin=None if own[0].loss is None else max_loss - own[0].loss,
            reason=" ".join(dict.fromkeys(filter(None, map(reason_with_name, own)))) or None,
        )
        return result.changed(against_baseline=figures, limits=[*result.limits, limit])


def open_baseline(
    named: str | None, max_loss: float | None, checks: Collection[str], resumed: Acceptance | None
) -> BaselineTest | None:
    """`named` and `max_loss` are the options. A resumed test keeps those that it began with."""
    begun = resumed.baseline if resumed else None
    if begun:
        named, max_loss = named or begun.folder, max_loss or begun.max_loss
    if not named:
        if max_loss:
            raise InputError("--max-loss is a loss against an earlier test. Name its folder with --baseline.")
        return None
    if not (folder := acceptance_folder(Path(named).absolute())):
        raise InputError(f"{named}: has no {ACCEPTANCE}. Give --baseline the folder of an earlier feedcheck accept.")
    test = load_test(folder)
    if test.changed:
        raise InputError(f"{folder}: {test.changed[0]} has been changed since it was saved. Use another baseline.")
    if not test.runs.keys() & set(checks):
        raise InputError(
            f"{folder}: measured no check that has a name from this spec. Give --baseline a test of the same spec."
        )
    record = Baseline(
        folder=str(folder),
        name=test.record.name,
        started_at=test.record.started_at,
        outcome=test.record.outcome,
        digest=test.record.digest,
        max_loss=max_loss or USUAL_MAX_LOSS,
        left_out=[name for name in test.runs if name not in checks],
    )
    if resumed and (not begun or (begun.digest, begun.max_loss) != (record.digest, record.max_loss)):
        how = f"the baseline {begun.folder} and a loss of {percent(begun.max_loss)}" if begun else "no baseline"
        raise InputError(f"The test to resume began with {how}. Go on in the same way, or start a new test.")
    return BaselineTest(record, test)
