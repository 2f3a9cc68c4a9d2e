from pathlib import Path

import pytest

from feedcheck import InputError
from feedcheck.acceptance.spec import load_spec
from feedcheck.catalogs import shipped

SPEC = """name = "Row 7"
data = "/mnt/data"
gpu_rate = 312.5

[[check]]
name = "first"
gpus = 8
min_utilization = 0.9
min_read_mb_s = 250
"""


def load(text, encoding="utf-8"):
    Path("spec.toml").write_bytes(text.encode(encoding))
    return load_spec(Path("spec.toml"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_spec_as_people_save_and_type_it_is_the_same_spec(encoding):
    typed = SPEC.replace("0.9", '"90 %"').replace("250", '"2 Gb/s"').replace("min_utilization", "Min-Utilization")
    assert load(typed.replace("check", "Check").replace("\n", "\r\n"), encoding).checks == load(SPEC).checks


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("min_utilization", "min_utilisation", "check 1: min_utilisation .* Did you mean min_utilization"),
        ("gpu_rate", "max_stal_s", "Did you mean max_stall_s"),
        ("0.9", "90", "out of range"),
        ("250", '"0.4 gb/sec"', "bits or bytes"),
        ("gpus = 8", 'gpus = "1,024"', "looks like thousands"),
        ("[[check]]", "[check]", "double brackets"),
        ("= 250", "= 250\n[[chek]]\nmin_read_mb_s = 1", "Did you mean check"),
        ("= 250", '= 250\n[[check]]\nname = "first"', "check 2: the name"),
        ("= 250", '= 250\n[[check]]\nworkload = "resnet5"', "check 2: workload: .*resnet50"),
        ("gpu_rate = 312.5", "", "device cuda"),
        ('data = "/mnt/data"', "", "data is missing"),
        ("gpus = 8", "max_loss = 0.05", "needs a baseline .* accept --baseline"),
        ("gpus = 8", "max_checkpoint_s = 5", "needs checkpoint"),
        ("gpus = 8", "gpus = 8\nmin_gpus_fed = 9", "9 GPUs in all, but the check has gpus = 8 on 1 server. .* --hosts"),
        ("gpus = 8", "gpus = 8\nservers = 2\nmin_gpus_fed = 16", "it is for 2 servers, and 1 would run it"),
        ("gpus = 8", "min_window_utilization = 0.8\nduration = 5", "10 s or more"),
    ],
)
def test_a_mistake_anywhere_is_refused_before_anything_is_measured(old, new, said, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(InputError, match=f"^spec.toml: .*{said}"):
        load(SPEC.replace(old, new))


@pytest.mark.parametrize("path", sorted((shipped("pipelines") / "specs").glob("*.toml")), ids=lambda path: path.name)
def test_the_example_specs_are_valid(path):
    text = path.read_text().replace('device = "cuda"', 'gpu_model = "v100"\ndecode = "cpu"')
    assert all(check.limits for check in load(text).checks)


def test_a_checks_own_key_wins_over_the_specs_rival_and_no_model_is_named_for_another_rate():
    def setup(shared, own):
        return load(f'data = "/mnt/data"\n{shared}\n[[check]]\n{own}').checks[0].resolved.setup

    h100 = setup("", 'gpu_model = "h100"')
    assert setup("gpu_rate = 100", 'gpu_model = "h100"') == h100 and "H100" in h100.gpu_model
    for given in (setup('gpu_model = "h100"', "gpu_rate = 100"), setup("", 'gpu_rate = 100\ngpu_model = "h100"')):
        assert (given.gpu_model, given.gpu_rate) == (None, 100)
    assert setup("gpu_rate = 100\nduration = 30", "epochs = 2").duration_s is None


BENCH_CHECK = '\n[[check]]\nname = "writes"\ndata = "/mnt/scratch"\ntest = "write"\nmin_write_mb_s = "2 GB/s"\n'


def test_a_key_above_the_checks_holds_for_those_that_take_it():
    training, writes = load('size = "1TB"\nduration = 30\n' + SPEC + BENCH_CHECK).checks
    assert (training.resolved.setup.duration_s, writes.resolved.setup.duration_s) == (30, 30)
    assert (writes.resolved.setup.size_bytes, list(writes.limits.values())) == (10**12, [2000])


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('data = "/mnt/scratch"', "", "check 2: /mnt/data lies in a dataset"),
        ('test = "write"', "", 'min_write_mb_s .* line like test = "write"'),
        ('test = "write"', 'test = "read"', 'min_write_mb_s needs test = "write"'),
        ('min_write_mb_s = "2 GB/s"', "", "nothing is promised. Add a limit, like min_write_mb_s"),
        ('test = "write"', 'test = "write,checkpoint"', "means nothing without its size"),
        ('test = "write"', 'test = "write"\ncheckpoint = "1GB"', "checkpoint is for the test checkpoint"),
        ('test = "write"', 'test = "write,random-read"\nmax_p99_read_ms = 5', "needs a line like threads"),
        ('test = "write"', 'test = "write"\ngpus = 8', "for a check without a test"),
        ('test = "write"', 'test = "write"\nbaseline = "first"\nmax_loss = 0.1', "is of another kind"),
    ],
)
def test_a_check_with_a_test_is_refused_with_its_fix(old, new, said):
    with pytest.raises(InputError, match=said):
        load(SPEC + BENCH_CHECK.replace(old, new))


EVENT = '[[check.event]]\nat = "2min"\ncommand = "true"\n'


@pytest.mark.parametrize(("limit", "timeout_s"), [("max_stall_s = 120", 180), ("max_outage_s = 120", 180), ("", 60)])
def test_the_timeout_outlasts_what_the_spec_allows(limit, timeout_s):
    assert [check.resolved.timeout_s for check in load(SPEC + limit).checks] == [timeout_s]


def test_a_check_with_events_lasts_beyond_the_last_and_inherits_no_description():
    spec = load('description = "All of it."\n' + SPEC + EVENT)
    (check,) = spec.checks
    assert (check.resolved.setup.duration_s, check.description, spec.heading.description) == (180, None, "All of it.")


@pytest.mark.parametrize(
    ("added", "said"),
    [
        ("max_recovery_s = 60", "needs an event"),
        ("max_outage_s = 0.1", "out of range"),
        ("duration = 60\n" + EVENT, "due at 120 s, and the duration is 60 s"),
        ("epochs = 2\n" + EVENT, "in place of epochs"),
        (EVENT + "max_outage_s = 60", "event 1: max_outage_s is the check's"),
        (EVENT + 'prompt = "Pull it."', "event 1: give it either"),
        (EVENT + EVENT.replace("2min", "1min"), "event 2: at 60 s is before"),
        (EVENT.replace("command", "comand"), "Did you mean command"),
        (EVENT.replace('at = "2min"', ""), "has no time"),
        (EVENT.replace("[[check.event]]", "[check.event]"), "double brackets"),
        (EVENT.replace("check.event", "event"), "belongs to a check"),
        ('vendor = "Us"', "Move it above"),
        (BENCH_CHECK.replace('"write"', '"write,read"') + EVENT, "one steady test"),
    ],
)
def test_a_mistake_in_an_event_is_refused_with_its_fix(added, said):
    with pytest.raises(InputError, match=said):
        load(SPEC + added)
