from types import SimpleNamespace

from feedcheck.base.progress import Progress
from feedcheck.reports import live


def test_a_line_shows_the_mean_of_the_readings_since_the_line_before(monkeypatch, capsys):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(live, "time", clock)
    with live.live_progress(redraw=False) as tell:
        for second, busy in enumerate([1, 0, 0, 0, 0, 1, 1, 1, None, 0], start=1):
            clock.monotonic = lambda second=second: second
            tell(Progress("Watching", utilization=busy, read_mb_s=100 * (busy or 0), momentary=True))
    assert capsys.readouterr().err.splitlines() == ["Watching: 20 % busy, 20 MB/s", "Watching: 75 % busy, 60 MB/s"]
