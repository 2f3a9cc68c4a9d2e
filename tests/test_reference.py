"""The help, the pages that are generated from the declarations, and the links between pages."""

import re
import shlex
from dataclasses import make_dataclass
from pathlib import Path

import pytest

from docs.reference import generate
from feedcheck.base.options import fill, option, text
from feedcheck.cli import parsers
from feedcheck.cli.common import options_in
from feedcheck.experiments.limit import SECONDS, Bound, Limit
from feedcheck.runs.codes import Code

ROOT = Path(__file__).parent.parent
COMMANDS = parsers()[1]


@pytest.fixture(scope="module")
def pages():
    return generate.pages()


def test_the_reference_pages_are_current(pages):
    stale = [name for name, text in pages.items() if (generate.FOLDER / name).read_text() != text]
    assert not stale, "Run `make reference`, or `python -m docs.reference.generate`, and commit docs/reference."


def test_a_page_has_what_the_declarations_say(pages):
    assert "| `--gpus-per-server N` | so that the answer can count servers | 8 |" in pages["options.md"]
    assert "| `points` | list of [Point](#point) | One for each GPU count that was tried. |" in pages["json.md"]
    assert "| `udp` | The mount uses UDP. | Mount over TCP. |" in pages["warnings.md"]
    assert "| `max_restore_s` | `checkpoint` | s | Restoring a checkpoint: at most *N*. |" in pages["spec.md"]
    assert "| `array_step` | How many arrays are added at a time. | `1` |" in pages["catalog-keys.md"]
    assert "| `stream`, `random`, `mmap` | `native`, `dali` unless in gzip, `tfdata`, `torch` |" in pages["formats.md"]
    assert "`feedcheck.run(data=None, *, progress=True, **options)`" in pages["python.md"]
    assert "`narrow_by`" in pages["json.md"] and "narrowing_advice" not in pages["json.md"]


def test_every_code_is_on_the_page(pages):
    assert [code for code in Code if f"| `{code}` |" not in pages["warnings.md"]] == []


def test_the_options_that_warnings_name_exist(pages):
    named = set(re.findall(r"`(--[a-z-]+)", pages["warnings.md"])) - {"--direct", "--rw"}  # These two are fio's.
    assert named and named <= set(re.findall(r"--[a-z-]+", pages["options.md"]))


def test_a_key_a_limit_or_a_code_without_a_description_stops_the_generator():
    with pytest.raises(ValueError, match=r"Keys\.colour has no description"):
        generate._key_table(make_dataclass("Keys", [("colour", str, option(None, text))]))
    with pytest.raises(ValueError, match="max_wait_s has no description"):
        generate._limit_table([Limit("max_wait_s", Bound.AT_MOST, SECONDS, lambda *_: ())])
    for comment in ("", "The mount uses UDP.", "Fix: Mount over TCP."):
        with pytest.raises(ValueError, match="udp has no description"):
            generate._warning_row(Code.UDP, comment)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_ends_with_examples_that_parse(name):
    parser = COMMANDS[name]
    shown = re.findall(r"^  feedcheck (.*)", parser.format_help().partition("\nexamples:\n")[2], re.MULTILINE)
    assert shown, "Give add_command some examples."
    for line in shown:
        command, *words = shlex.split(line.partition(" -- ")[0])
        arguments = parser.parse_args(words)
        assert command == name
        if parser.settings:
            fill(parser.settings, options_in(arguments, parser.settings))


def test_help_shows_the_common_options_first():
    first, *_, last, _ = re.findall(r"^(\S.*):\n +(\S+)", COMMANDS["size"].format_help(), re.MULTILINE)
    assert (first, last) == (("common options", "--server"), ("options of every command", "--json"))


def test_every_link_in_the_manual_leads_to_a_file_and_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        for path, anchor in set(re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text())):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
