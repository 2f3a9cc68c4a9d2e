import json
from pathlib import Path

import pytest
from pytest import approx

import feedcheck
from tests.experiments.logs.made import (
    BEGAN,
    GPU_CSV,
    RATE_CSV,
    START,
    assert_is_the_job,
    at,
    correlated,
    iostat,
    iostat_json,
    lines,
    mb_s,
    nfsiostat,
    percent,
    stamped,
    wrapped,
)
from tests.support import cli

SMI = "%Y/%m/%d %H:%M:%S.000"
UTC = {"gpu_zone": "UTC", "read_zone": "UTC"}
COUNTED_GPUS, COUNTED_READS = {"gpu_start": at(1), "gpu_interval": 1}, {"read_start": BEGAN, "read_interval": 1}
NO_HEADER = lines("", lambda s, g: f"{at(s, SMI)}, {percent(s, g)} %, 7 %, 20146 MiB")
DMON = lines("# gpu    pwr  sm   mem\n# Idx  W  %  %", lambda s, g: f"   {g}   631   {percent(s, g)}   9 ")


def grafana(*headings, cell="{}%"):
    """An export with a column for each series. The GPUs take turns in its columns."""
    header = ",".join('"{}"'.format(heading.replace('"', '""')) for heading in ("Time", *headings))
    return lines(
        header, lambda s, _: ",".join([at(s), *(cell.format(percent(s, n % 3)) for n in range(len(headings)))]), 1
    )


GPU_LOGS = {
    "exponents": (GPU_CSV.replace("100 %", "1.0E+02").replace(" 0 %", " 0.0E+00"), {}),
    "Grafana": (grafana("GPU 0", "GPU 1", "GPU 2"), {}),
    "Grafana, with a host that is called gpu7": (grafana("gpu7 - GPU 0", "gpu7 - GPU 1", "gpu7 - GPU 2"), {}),
    "Grafana, with one name for all": (grafana(*["DCGM_FI_DEV_GPU_UTIL"] * 3, cell="{}"), {}),
    "Grafana, with other metrics": (grafana(*(f"GPU {g} {what}" for what in ("memory", "util") for g in "012")), {}),
    "Grafana, with the labels of two hosts": (
        grafana(*(f'{{gpu="{g}", hostname="{host}"}}' for host in ("dgx10", "dgx1.example.org") for g in "012")),
        {"host": "dgx1"},
    ),
    "Grafana, a row for each series": (
        lines("Series;Time;Value", lambda s, g: f"GPU {g};{at(s)};{percent(s, g)},00"),
        {},
    ),
    "units": (GPU_CSV, {}),
    "no units, other columns first": (
        lines(
            "name, timestamp, uuid, utilization.memory [%], utilization.gpu [%]",
            lambda s, g: f"NVIDIA H100, {at(s, SMI)}, GPU-{g}, 55, {percent(s, g)}",
        ),
        UTC,
    ),
    "a wrapper's own header": (
        lines("timestamp,gpu_index,utilization_gpu_percent", lambda s, g: f"{at(s)},{g}, {percent(s, g)}"),
        {},
    ),
    "no header and no index": (
        NO_HEADER,
        {"gpu_columns": "timestamp,utilization.gpu,utilization.memory,memory.total", "gpu_count": 3, **UTC},
    ),
    "from a spreadsheet": (
        ("GPU utilization, node 3\r\n;;\r\n" + GPU_CSV.upper().replace(", ", ";").replace(" %", ",0")).encode("utf-16"),
        {},
    ),
    "restarted, with a message and a cut line": (
        GPU_CSV.replace(
            f"{at(30)}, 0", f"{GPU_CSV.splitlines()[0]}\nUnable to determine the device handle\n{at(30)}, 0"
        )
        + at(71),
        {},
    ),
    "in another zone": (GPU_CSV.replace("T09", " 04").replace("Z,", ","), {"gpu_zone": "UTC-5"}),
    "dmon": (DMON, COUNTED_GPUS),
    "dmon with dates": (
        lines(
            "#Date  Time  gpu  sm\n#YYYYMMDD HH:MM:SS Idx %",
            lambda s, g: f" {at(s, '%Y%m%d   %H:%M:%S')}  {g}  {percent(s, g)}",
        ),
        UTC,
    ),
    "dmon with times": (
        lines("#Time  gpu  sm\n#HH:MM:SS Idx %", lambda s, g: f" {at(s, '%H:%M:%S')}  {g}  {percent(s, g)}"),
        {"gpu_start": BEGAN, **UTC},
    ),
    "dcgmi": (lines("#Entity   GPUTL  POWER\nID", lambda s, g: f"GPU {g}   {percent(s, g)}   N/A"), COUNTED_GPUS),
    "dcgmi's shares, with MIG instances": (
        lines("#Entity   GRACT\nID", lambda s, g: f"GPU {g}   {percent(s, g) / 100:.3f}\nGPU-I {g}   0.123"),
        COUNTED_GPUS,
    ),
}
NVME = iostat("Device  tps  kB_read/s  kB_wrtn/s", lambda name, rate: f"{name}  1.00  {rate / 1024:.2f}  0.00")
READ_LOGS = {
    "nfsiostat, a figure to a line": (wrapped(nfsiostat()), COUNTED_READS),
    "nfsiostat through ts": (stamped(nfsiostat(), "mounted", "%b %d %H:%M:%S", every_line=True), UTC),
    "nfsiostat through awk": (stamped(wrapped(nfsiostat()), "mounted", "[%F %T]", every_line=True), UTC),
    "nfsiostat with seconds since 1970": (stamped(nfsiostat(), "mounted", "%s", every_line=True), {}),
    "nfsiostat with a date before each report": (
        stamped(nfsiostat(["/home", "/mnt/data"]), "on /home", "=== %a %b %d %T UTC %Y ==="),
        {"mount": "/mnt/data"},
    ),
    "nfsiostat with a zone's name": (
        stamped(nfsiostat(), "mounted", "%a %b %d %T CET %Y").replace(" 09:", " 10:"),
        {"read_zone": "Europe/Berlin"},
    ),
    "nfsiostat after one date": (f"{BEGAN}\n{nfsiostat()}", {"read_interval": 1}),
    "iostat through ts": (stamped(NVME, "Device", "%F %T", every_line=True), {"mount": "sda1", **UTC}),
    "iostat in colour": (NVME.replace("sda1  ", "\x1b[32msda1\x1b[0m  "), {"mount": "sda1", **COUNTED_READS}),
    "iostat -o JSON": (iostat_json("MB_read/s", 2**20), {"mount": "sda1", **COUNTED_READS}),
    "iostat -o JSON -xt, killed": (
        iostat_json("rkB/s", 1024, "%m/%d/%y %T").rstrip("]}\n\t") + '}]},\n{"timestamp": "03/1',
        {"mount": "sda1", **UTC},
    ),
    "iostat of an NVMe device with two paths": (
        iostat(
            "Device  tps  kB_read/s",
            lambda name, rate: (
                "nvme0n1 0 0" if name == "sda" else f"nvme0c0n1 1 {rate / 4096:.2f}\nnvme0c1n1 1 {3 * rate / 4096:.2f}"
            ),
        ),
        {"mount": "/dev/nvme0n1", **COUNTED_READS},
    ),
    "exponents": (lines("time;MB/s", lambda s, _: f"{at(s)};{mb_s(s):.3E}".replace(".", ","), 1), {}),
    "points for thousands, as the user says": (
        lines("time,kB/s", lambda s, _: f"{at(s)},{mb_s(s) * 1000:,}".replace("100,", "100."), 1),
        {"decimal_mark": "comma"},
    ),
    "three decimals, too many for thousands": (RATE_CSV.replace(",100\n", ",100.000\n"), {}),
    "nfsiostat": (nfsiostat(), COUNTED_READS),
    "nfsiostat of three mounts": (
        nfsiostat(["/home", "/mnt/data", "/mnt/data2"]),
        {"mount": "/mnt/data/", **COUNTED_READS},
    ),
    "iostat": (
        iostat("Device  tps  kB_read/s  kB_wrtn/s", lambda name, rate: f"{name}  1.00  {rate / 1024:.2f}  0.00"),
        {"mount": "/dev/sda1", **COUNTED_READS},
    ),
    "iostat -xmt, in Germany": (
        iostat(
            "Device  r/s  rMB/s  wMB/s",
            lambda name, rate: f"{name} 1,00 {rate / 2**20:.2f} 0,00".replace(".", ","),
            "%d.%m.%Y %H:%M:%S",
        ),
        {"mount": "sda1", **UTC},
    ),
    "iostat -ht": (
        iostat("tps kB_read/s Device", lambda name, rate: f"1.00 {rate / 2**20:.1f}M {name}", "%m/%d/%Y %I:%M:%S %p"),
        {"mount": "sda1", **UTC},
    ),
    "Grafana, formatted": (
        lines(
            'sep=,\n"Time","/home","/mnt/data"',
            lambda s, _: f"{at(s, '%F %T')},1 GB/s,{mb_s(s) / 1.048576:.2f} MiB/s",
            1,
        ),
        {"mount": "/mnt/data", **UTC},
    ),
    "Grafana, raw": (
        lines(
            '"Time","rate(nfs_read_bytes_total[1m])"',
            lambda s, _: f"{(START.timestamp() + s) * 1000:.0f},{mb_s(s)}e6",
            1,
        ),
        {},
    ),
    "a row for each mount": (
        lines("Series;Time;Value", lambda s, g: f"{'ab'[g]};{at(s)};{mb_s(s) * 8 if g else 5},00", 2),
        {"mount": "b", "read_unit": "Mbit/s"},
    ),
    "thousands, newest first, and no header": (
        "\n".join(reversed(lines("", lambda s, _: f'{at(s)},"{mb_s(s) * 10**6:,}"', 1).splitlines())),
        {"read_columns": "time,B/s"},
    ),
}


@pytest.mark.parametrize(("text", "options"), GPU_LOGS.values(), ids=GPU_LOGS)
def test_each_kind_of_gpu_log_gives_the_same_job(text, options):
    run = correlated(gpus=text, **options)
    assert_is_the_job(run)
    assert len(run.gpus) == 2 and run.logs.unused_gpus[0].endswith("2")


@pytest.mark.parametrize(("text", "options"), READ_LOGS.values(), ids=READ_LOGS)
def test_each_kind_of_read_log_gives_the_same_job(text, options):
    assert_is_the_job(correlated(reads=text, **options))


def rates(header, cell, format="%FT%TZ"):
    return lines(header, lambda s, _: f"{at(s, format)};{cell(s)}", 1)


REFUSED = {
    "no header": ({"gpus": NO_HEADER}, "--gpu-columns"),
    "too few names": ({"gpus": NO_HEADER, "gpu_columns": "timestamp,utilization.gpu"}, "has 4 cells"),
    "no index": ({"gpus": NO_HEADER, "gpu_columns": "timestamp,utilization.gpu,a,b"}, "--gpu-count"),
    "no times": ({"gpus": DMON}, "--gpu-start .* --gpu-interval"),
    "MIG": ({"gpus": lines("# gpu sm", lambda s, g: f"{g} -")}, "MIG"),
    "fractions": ({"gpus": GPU_CSV.replace("100 %", "0.97").replace(" %\n", "\n")}, "may be a fraction"),
    "a wrong column": ({"gpus": GPU_CSV.replace("100 %", "631 W")}, r"line 2 .*'631 W' for a utilization"),
    "packed": ({"gpus": b"\x1f\x8b\x08\0\0\0\0\0\0\3abc"}, "unpack"),
    "nfsiostat's times": ({"reads": nfsiostat()}, "--read-start .* --read-interval"),
    "two mounts": ({"reads": nfsiostat(["/home", "/mnt/data"]), **COUNTED_READS}, "/home.*/mnt/data.*--mount"),
    "no unit": ({"reads": rates("Time;Value", mb_s)}, "--read-unit"),
    "arithmetic": ({"reads": rates("Time;rate(read_bytes_total[1m])/1e6", mb_s)}, "--read-unit"),
    "a comma": ({"reads": rates("Time;MB/s", lambda s: "1,250")}, "decimals or thousands"),
    "bits or bytes": ({"reads": rates("Time;Read Mb S", mb_s)}, "--read-unit"),
    "years": ({"gpus": "#Time gpu sm\n" + "23:00:00 0 1\n01:00:00 0 1\n" * 800, "gpu_start": BEGAN}, "over two years"),
    "a point": ({"reads": rates("Time;MB/s", lambda s: "1.250" if s % 2 else "950")}, "1.250.*--decimal-mark"),
    "both marks": ({"reads": rates("Time;MB/s", lambda s: "1.5" if s % 2 else "2,5")}, "both 1.5 and 2,5"),
    "a zone's name": ({"reads": rates("Time;MB/s", mb_s, "%F %T CST"), **UTC}, "CST.*--read-zone"),
    "two hosts": ({"gpus": grafana("dgx1 GPU 0", "dgx2 GPU 0")}, "'dgx1' and 'dgx2'.*--host"),
    "two hosts with no names": ({"gpus": grafana("GPU 0", "GPU 0")}, "2 series for GPU 0"),
    "temperatures": ({"gpus": grafana("GPU 0 temp", "GPU 1 temp", cell="{}")}, "no header with a column of util"),
    "reads and writes as one": ({"reads": iostat("Device tps kB/s", lambda name, _: f"{name} 1 1")}, "without -s"),
    "a counter": ({"reads": rates("Time;read_bytes_total", lambda s: s * 10**8)}, "running total"),
    "day or month": ({"reads": rates("Time;MB/s", mb_s, "03/04/2026 %T")}, "--date-order"),
    "other zones": ({"reads": RATE_CSV.replace("Z,", "-02:00,")}, "do not overlap: the reads begin 2 h after"),
    "an idle option": ({"gpu_query": "up"}, "--gpu-query has no effect"),
    "a second clock": ({"gpu_interval": 5}, "has times of its own"),
}


@pytest.mark.parametrize(("given", "said"), REFUSED.values(), ids=REFUSED)
def test_what_would_have_to_be_guessed_is_asked_for_and_nothing_is_left(given, said):
    with pytest.raises(feedcheck.InputError, match=said):
        correlated(**given)
    assert not Path("feedcheck-runs").exists()


def test_the_hour_that_comes_twice_is_kept_apart():
    local = [f"2026/10/25 02:{minute:02}:00" for minute in range(60)] * 2
    gpus = "timestamp,index,utilization.gpu\n" + "".join(f"{x},0,{100 - 60 * (n >= 60)}\n" for n, x in enumerate(local))
    reads = "time,MB/s\n" + "".join(f"2026-10-25T0{n // 60}:{n % 60:02}:00Z,50\n" for n in range(120))
    run = correlated(gpus, reads, gpu_zone="Europe/Berlin")
    assert run.timeline()["utilization"].to_pylist() == [1] * 60 + [0.4] * 60
    with pytest.raises(feedcheck.InputError, match="summer time"):
        correlated(gpus, reads, gpu_zone="UTC+2")


def test_busy_gpus_are_fed_only_where_both_logs_cover_the_time():
    busy, reads = GPU_CSV.replace(" 0 %", " 100 %"), RATE_CSV.replace(",0\n", ",100\n")
    run = correlated(busy, reads)
    assert (run.verdict, run.confidence) == ("fed", "low") and "logs-only" in [each.code for each in run.warnings]
    assert feedcheck.size(server="dgx-h100", demand_from=run).demand_gb_s == approx(0.1 / 3 * 8)

    def with_a_gap(text):
        return "".join(line for line in text.splitlines(True) if not at(20) <= line[:20] <= at(50))

    assert correlated(with_a_gap(busy), reads).verdict == correlated(busy, with_a_gap(reads)).verdict == "inconclusive"


def test_a_coarser_log_sets_the_step_and_start_and_end_trim_both():
    reads = "time,MB/s\n" + "".join(f"{at(s)},{mb_s(s)}\n" for s in range(5, 71, 5))
    run = correlated(reads=reads, start=START.replace(second=15), end=at(45))
    assert run.interval_s == 5 and run.timeline()["utilization"].to_pylist() == [1, 1, 0, 1, 1, 0]


def test_the_command_gives_a_watchs_keys_folder_and_page_in_which_a_name_stays_text():
    Path("gpus.csv").write_text(GPU_CSV)
    Path("reads.csv").write_text(RATE_CSV.replace("read_mb_s", "<script>x</script> MB/s"))
    done = cli("correlate", "--gpu-log", "gpus.csv", "--read-log", "reads.csv", "--out", "out", "--json")
    run = feedcheck.load("out")
    assert (done.returncode, json.loads(done.stdout), run.kind) == (0, run.to_dict(), "watch")
    assert "Logs prove little" in done.stderr and "GPU 2" in done.stderr and run.gpu_timeline().num_rows == 140
    page = Path("out/report.html").read_text()
    assert "&lt;script&gt;x" in page and "<script>x" not in page


STEADY = lines("time,read_mb_s", lambda s, _: f"{at(s)},{100 + s % 3}", 1)


@pytest.mark.parametrize(
    ("third", "verdict"),
    [
        (lambda s: "0 %", "fed"),
        (lambda s: "1 %", "inconclusive"),
        (lambda s: "[N/A]", "inconclusive"),
        (lambda s: "100 %" if s < 2 else "[GPU is lost]", "inconclusive"),
    ],
)
def test_a_gpu_that_is_starved_or_lost_is_not_left_out_as_unused(third, verdict):
    log = lines(
        "timestamp, index, utilization.gpu [%]", lambda s, g: f"{at(s)}, {g}, {third(s) if g == 2 else '100 %'}"
    )
    assert correlated(log, STEADY).verdict == verdict


def test_logs_that_cover_a_small_part_of_the_time_asked_for_are_not_fed():
    log = lines("timestamp, index, utilization.gpu [%]", lambda s, g: f"{at(s)}, {g}, 100 %")
    run = correlated(log, STEADY, start=BEGAN, end=at(3600))
    assert run.verdict == "inconclusive" and "only a part" in run.reason


@pytest.mark.parametrize(
    ("heading", "value", "options", "said"),
    [
        ("read_bytes_total", lambda s: min(s, 2) * 10**8, {}, "running total"),
        ("read bytes", lambda s: s // 7 * 10**8, {}, "running total"),
        ("/mnt/scratch MB/s", lambda s: 100, {"mount": "/mnt/data"}, "matches none"),
    ],
)
def test_a_column_that_is_not_this_mounts_rate_is_refused(heading, value, options, said):
    with pytest.raises(feedcheck.InputError, match=said):
        correlated(reads=lines(f"time,{heading}", lambda s, _: f"{at(s)},{value(s)}", 1), **options)


def test_times_of_day_are_in_the_zone_of_the_start():
    log = lines("#Time gpu sm\n#HH:MM:SS Idx %", lambda s, g: f"{at(s + 3600, '%H:%M:%S')} {g} {percent(s, g)}")
    assert_is_the_job(correlated(log, gpu_start="2026-03-14T10:00:01+01:00"))


@pytest.mark.parametrize(
    ("column", "said"), [("host", "several to choose from"), ("box", "several rows for each time")]
)
def test_the_rows_of_several_hosts_are_not_averaged(column, said):
    table = lines(f"time,{column},read MB/s", lambda s, host: f"{at(s)},dgx{host},{900 if host else mb_s(s)}", 2)
    with pytest.raises(feedcheck.InputError, match=said):
        correlated(reads=table)
    assert_is_the_job(correlated(reads=table.replace("box", "series"), mount="dgx0"))


def test_a_column_of_latencies_is_not_taken_for_the_reads():
    assert_is_the_job(
        correlated(reads=lines("Time,Read latency,Throughput", lambda s, _: f"{at(s)},12,{mb_s(s)} MB/s", 1))
    )


def test_a_folder_picks_the_mount_that_holds_it_and_a_damaged_heading_is_named():
    assert_is_the_job(correlated(reads=nfsiostat(["/mnt/data", "/mnt"]), mount="/mnt/data/imagenet", **COUNTED_READS))
    run = correlated(reads=nfsiostat().replace("read:", "?read:", 1), **COUNTED_READS)
    assert "skipped-lines" in [warning.code for warning in run.warnings]


def test_ranks_that_wait_in_turn_add_up_though_the_reads_are_logged_less_often():
    """In one second of four, one GPU has no data, and the seven others spin as they wait for it."""
    gpus = lines(GPU_CSV.partition("\n")[0], lambda s, g: f"{at(s)}, {g}, {0 if s % 32 == 4 * g else 100} %", 8)
    reads = "time,read_mb_s\n" + "".join(f"{at(second)},100\n" for second in range(0, 71, 7))
    run = correlated(gpus, reads)
    assert run.verdict != "fed" and run.utilization == approx(0.75, abs=0.03)


def test_mig_instances_are_not_averaged_into_one_gpu():
    gpus = lines("timestamp,gpu,GPU_I_ID,DCGM_FI_DEV_GPU_UTIL", lambda s, g: f"{at(s)},0,{g},{100 if g else 75}")
    run = correlated(gpus)
    assert (len(run.gpus), run.utilization) == (3, approx(0.75))


@pytest.mark.parametrize("overflow", ["4611686018427387904.00", "429496729.60"])
def test_a_reading_at_which_a_counter_overflowed_is_skipped(overflow):
    before, _, after = NVME.rpartition("sda1  1.00  97656.25")
    run = correlated(reads=f"{before}sda1  1.00  {overflow}{after}", mount="sda1", **COUNTED_READS)
    assert run.read_mb_s == approx(100 * 50 / 70, rel=0.02) and "overflows" in str(run.warnings)


def test_a_device_that_shows_no_reads_points_to_one_that_does():
    run = correlated(reads=NVME.replace("6835.94", "0.00"), mount="sda", **COUNTED_READS)
    assert run.verdict != "fed" and "no reads at all, but sda1 does" in str(run.warnings)


def nfs_report(operations_s, kib_s):
    return f"f:/d mounted on /d:\nread: ops/s kB/s\n {operations_s:.3f} {kib_s:.3f} 1.0 0 (0.0%) 1.0 1.0\n"


def test_nfsiostat_in_a_loop_counts_no_mean_since_mounting():
    twice = "".join(f"{at(s - 1)}\n{nfs_report(9, 9e6)}{nfs_report(5, mb_s(s) * 1e6 / 1024)}" for s in range(1, 71))
    assert_is_the_job(correlated(reads=twice))
    once = "".join(f"{at(s)}\n{nfs_report((1e6 + 400 * s) / (5000 + s), 5e4)}" for s in range(71))
    with pytest.raises(feedcheck.InputError, match="mean since mounting"):
        correlated(reads=once)


def test_a_bad_line_far_into_a_table_is_named_by_its_number(monkeypatch):
    monkeypatch.setattr("feedcheck.experiments.logs.log_file._CHUNK_CHARS", 500)
    for bad in ("a,b", f"{at(50)}, 0, high", 'x, "0, 1', "never, 0, 1 %"):
        rows = GPU_CSV.splitlines()
        run = correlated("\n".join([*rows[:50], "", "# a note", *rows[50:150], bad, *rows[150:]]))
        assert_is_the_job(run)
        assert "line 153 " in str(run.warnings)


@pytest.mark.parametrize(
    "url",
    [
        "http://s3cret:s3cret@127.0.0.1:1",
        "http://s3cret@127.0.0.1:1",
        "http://127.0.0.1:1/?token=s3cret",
        "http://127.0.0.1:1/#s3cret",
        "127.0.0.1:1?token=s3cret",
        "http://me:s3cret/x",
    ],
)
def test_a_secret_in_a_url_is_neither_kept_nor_shown(url):
    Path("gpus.csv").write_text(GPU_CSV)
    with pytest.raises(feedcheck.InputError) as refusal:
        feedcheck.correlate(gpu_log="gpus.csv", start=BEGAN, end=at(70), progress=False, prometheus=url)
    assert "s3cret" not in str(refusal.value) and not Path("feedcheck-runs").exists()
