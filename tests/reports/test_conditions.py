"""The conditions on the first page of a sign-off."""

import json
from pathlib import Path

import pytest

import feedcheck
from feedcheck.acceptance.folder import load_acceptance, runs_of
from feedcheck.acceptance.record import ArrayIdentity, CheckOutlook, Outlook
from feedcheck.acceptance.runner import Runner
from feedcheck.acceptance.spec import load_spec
from feedcheck.experiments.kind import SignOffFacts
from feedcheck.reports.conditions import conditions_table, disagreement_lines
from feedcheck.runs.storage_record import Controller
from tests.rigs.fake_ontap import PASSWORD, SERIALS, USER, fake_ontap
from tests.support import STORED, cluster_of


def test_the_array_is_stated_and_read_and_lies_under_the_digest(store, tmp_path, monkeypatch):
    monkeypatch.setenv("ONTAP_USERNAME", USER)
    monkeypatch.setenv("ONTAP_PASSWORD", PASSWORD)
    with fake_ontap(tmp_path) as array:
        Path("spec.toml").write_text(
            f'array_model = "NetApp AFF A90"\narray_firmware = "9.15.1 <b>"\n'
            f'ontap = "{array.url}"\nontap_ca = "ca.pem"\n'
            f'[[check]]\ndata = "{store}"\ntest = "checkpoint"\ncheckpoint = "2MB"\nmax_checkpoint_s = 60'
        )
        with pytest.raises(feedcheck.InputError, match="sends your ONTAP login"):
            feedcheck.accept("spec.toml", progress=False)
        assert not array.requests
        result = feedcheck.accept("spec.toml", allow_commands=True, out="out", progress=False)
    assert [each.serial for each in result.array.controllers] == SERIALS
    page = Path("out/sign-off.html").read_text()
    first = page[page.index("<body>") : page.index("Promised and measured")]
    for said in ("AFF-A90", "stated and read", SERIALS[3], "but the array gives ONTAP 9.16.1P3", "2 MB"):
        assert said in first
    assert "<b>" not in first and PASSWORD not in page and result.verify().unchanged
    record = json.loads(Path("out/acceptance.json").read_text())
    record["array"]["controllers"][0]["serial"] = "1"
    Path("out/acceptance.json").write_text(json.dumps(record))
    assert not feedcheck.load("out").verify().unchanged


def test_a_resumed_test_no_longer_says_that_an_array_which_has_answered_was_not_read(store, tmp_path, monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    def attempt(password, earlier=None):
        monkeypatch.setenv("ONTAP_PASSWORD", password)
        spec = load_spec(Path("spec.toml"), cluster_of(1))
        checks = [CheckOutlook(name=each.name) for each in spec.checks]
        outlook = Outlook(name="", spec="", ready=True, exit_status=0, estimated_s=0, checks=checks)
        runner = Runner(spec, outlook, tmp_path, interrupted, earlier=earlier)
        with pytest.raises(KeyboardInterrupt):
            runner.run(spec.checks[0])
        return runner.record()

    monkeypatch.setenv("ONTAP_USERNAME", USER)
    with fake_ontap(tmp_path) as array:
        check = f'[[check]]\ndata = "{store}"\ntest = "write"\nmin_write_mb_s = 1'
        Path("spec.toml").write_text(f'ontap = "{array.url}"\nontap_ca = "ca.pem"\n{check}')
        refused = attempt("mistyped")
        read = attempt(PASSWORD, refused)
    assert "refused the login" in refused.array.troubles[0]
    assert (read.array.troubles, [each.serial for each in read.array.controllers]) == ([], SERIALS)


@pytest.mark.parametrize(
    ("stated", "differs"),
    [
        ({"model": ["aff a90"], "serial": ["12, 11"], "firmware": ["9.16.1p3"]}, False),
        ({"serial": ["11", "12"], "firmware": ["NetApp Release 9.16.1P3"]}, False),
        ({"model": ["AFF A900"]}, True),
        ({"serial": ["11"]}, True),
        ({"firmware": ["9.16.1"]}, True),
    ],
)
def test_only_a_real_disagreement_is_shown(stated, differs):
    nodes = [Controller(name=x, model="AFF-A90", serial=x, firmware="ONTAP 9.16.1P3") for x in ("11", "12")]
    assert bool(disagreement_lines(ArrayIdentity(**stated, controllers=nodes))) == differs


def test_an_earlier_releases_test_says_what_it_did_not_state(tmp_path):
    page = feedcheck.load(STORED / "acceptance").report(tmp_path / "page.html").read_text()
    assert page.count("not stated") == 3 and "emulated" in page[page.index("Conditions") : page.index("Promised and")]


def test_a_thousand_checks_with_their_own_sizes_make_few_rows():
    acceptance = load_acceptance(STORED / "acceptance")
    run = next(iter(runs_of(acceptance, STORED / "acceptance").values()))
    checks = [acceptance.checks[0].changed(name=str(number)) for number in range(1000)]
    facts = {x.name: SignOffFacts(None, data=f"{x.name} GB", gpus=f"{int(x.name) % 2}") for x in checks}
    table = conditions_table(acceptance.changed(checks=checks), dict.fromkeys(facts, run), facts)
    assert len(table.rows) < 15 and ["", "others, each given with its check below", "checks 4-1000"] in table.rows
