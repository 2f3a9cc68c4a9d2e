"""A plan's assumptions and sources, as one table for the customer."""

from collections import defaultdict

from feedcheck.base.answer import Table
from feedcheck.reports.sizing_phrases import source_rows
from feedcheck.runs.codes import Code
from feedcheck.sizing.planning.record import RackPlan
from feedcheck.sizing.record import SizingNotice

#: Warnings that qualify an input, by the subject under which the table has them.
_SUBJECTS = {
    **dict.fromkeys((Code.ASSUMED_RATE, Code.LOW_RATE, Code.OTHER_GPU, Code.GUIDANCE), "GPUs' rates"),
    Code.ASSUMED_TRAFFIC: "Serving",
    Code.MEASURED_SUPPLY: "The measurement",
    Code.ASSUMED_WRITES: "Writes",
    Code.ASSUMED_PDUS: "Power feeds",
}
_FIGURES = {"units": "height", "power_w": "power", "weight_kg": "weight"}


def is_assumption(warning: SizingNotice) -> bool:
    return warning.code in (Code.ASSUMED, Code.ASSUMED_SERVERS, *_SUBJECTS)


def assumptions_table(plan: RackPlan) -> Table:
    sources, assumed = defaultdict(list), defaultdict(list)
    for subject, sentence in source_rows(plan.sizing):
        sources[subject].append(sentence)
    for model, own in plan.sources.items():
        for source in dict.fromkeys(own.values()):
            figures = ", ".join(_FIGURES[figure] for figure in own if own[figure] == source)
            sources[model].append(f"{figures.capitalize()}: {source}.")
    for warning in filter(is_assumption, plan.warnings):
        subject, sentence = _subject_and_sentence(warning)
        assumed[subject].append(sentence)
    rows = [
        [subject, basis, " ".join(sentences)]
        for basis, said in (("assumed", assumed), ("source", sources))
        for subject, sentences in said.items()
    ]
    return Table(["Subject", "Basis", "Detail"], rows, prose_columns=(0, 1, 2))


def _subject_and_sentence(warning: SizingNotice) -> tuple[str, str]:
    """The table's headings take the place of an opening like "Assumed for the AFF A90:"."""
    said = f"{warning.assumption}." if warning.assumption else warning.fact
    return warning.device or _SUBJECTS.get(warning.code, "General"), said[0].upper() + said[1:]
