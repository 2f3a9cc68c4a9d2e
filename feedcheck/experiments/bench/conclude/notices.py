"""Why a figure may not be the storage's own: what may have flattered it, and what may have held it back."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from feedcheck.analysis.array_cache import cache_reservation, stated_bytes, unknown_cache
from feedcheck.analysis.counters import DONE_OPERATIONS, READ_BYTES, WRITTEN_BYTES
from feedcheck.analysis.network import usable_link_mb_s
from feedcheck.analysis.thresholds import COLD, FEWEST_TIMED_READS, HOST_BOUND, link_is_full
from feedcheck.base.measured import known, reaches
from feedcheck.base.units import MB, percent
from feedcheck.experiments.bench.conclude.figures import backlog_s, rates_mb_s
from feedcheck.experiments.bench.evidence import BenchEvidence, BenchStage, Measured
from feedcheck.experiments.bench.quantities import QUANTITIES, Quantity, format_figure
from feedcheck.experiments.bench.resolve import ResolvedBench
from feedcheck.experiments.location import Location
from feedcheck.runs.bench_record import BenchSetup, Measurement, ResultWarning
from feedcheck.runs.codes import Code
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.record import Notice
from feedcheck.storage.proof import NoProof, ServerCount

#: A rate that ends below this fraction of its best trial has lost what made that trial fast.
_BURST_SPENT = 0.7
#: The packets' headers leave about 0.8 to 0.9 of a PCIe link for data.
_PCIE_FULL = 0.75
#: Python runs one thread at a time, which can hold back a busy process only if it makes very many reads.
_MANY_READS_S = 5000
#: On a host whose cores are this busy, the test waits its turn for them.
_BUSY_HOST = 0.7
#: That wait can halve a figure of small requests, or one of large requests, that takes this fraction of the cores.
_SMALL_REQUESTS_CPU, _LARGE_REQUESTS_CPU = 0.05, 0.25
#: The NFS requests with which a client asks its server about a file, or opens it.
_ASKING = ("GETATTR", "LOOKUP", "OPEN", "OPEN_NOATTR")


class BenchNotices:
    """Adds to each measurement why it may be too good, and keeps that for the warnings."""

    def __init__(self, bench: ResolvedBench, evidence: BenchEvidence, hostnames: Sequence[str]) -> None:
        self._bench, self._evidence, self._hostnames = bench, evidence, hostnames
        self._names: dict[Notice, list[str]] = defaultdict(list)
        #: The paced tests that fell behind, and may have done so for want of threads.
        self._short_of_threads: set[str] = set()

    def added_to(
        self, found: Measurement, measured: Measured, too_little: Notice | None = None, own_limit: Notice | None = None
    ) -> Measurement:
        """A test may have reasons of its own: that the figure rests on `too_little`, or a limit of the test host."""
        quantity = QUANTITIES[found.name]
        given = quantity.test == "model-load" and self._evidence.model_locations
        locations = given or self._evidence.locations
        found = found.changed(link_fraction=_link_fraction(measured, locations, self._hostnames))
        reservation = self._reservation(quantity, found, measured, locations) or too_little
        found = found.changed(read_back_meanwhile=self._wrote_over_checked_data(quantity, measured))
        limit = _host_limit(found, measured) or own_limit or self._too_few_requests(found, measured)
        held = "--rate set the limit, not the storage." if found.offered and not found.fell_behind else None
        cached = None if reservation else array_cache_reservation(self._bench.setup, locations[0].mount, found)
        if quantity.test == "kv-cache" and quantity.reads and not reservation:
            cached = cached or known(self._evidence.kv_cache).cache_reservation
        of_cache = Notice(code=Code.SMALL_DATASET, message=cached) if cached else None
        reasons = [reservation] if reservation else [of_cache, limit]
        for notice in filter(None, [*reasons, *self._other_notices(quantity, found)]):
            self._names[notice].append(found.name)
        if found.interval and found.cold_fraction and not reservation:
            # Only the cold fraction is sure to be the storage's work.
            (low, high), cold = found.interval, found.cold_fraction
            found = found.changed(interval=(low * cold, high) if quantity.more_is_better else (low, high / cold))
        return found.changed(
            doubt=reservation.message if reservation else cached,
            may_be_cached=bool(cached),
            host_limit=limit.message if limit else held if quantity.is_rate else None,
        )

    def _too_few_requests(self, found: Measurement, measured: Measured) -> Notice | None:
        """Says if more requests in flight might have raised the rate. It takes a test's rates before its latency."""
        setup, is_rate = self._bench.setup, QUANTITIES[found.name].is_rate
        if found.fell_behind and is_rate and (measured.still_rising or not measured.trials):
            requests_s = known(found.offered) * (1 if found.name == "read_ops_s" else MB / known(found.block_bytes))
            threads = known(found.threads) / (2 if found.test == "mixed" else 1)
            # With a smaller backlog than that, the storage had been given every request that was due.
            if backlog_s(found) * requests_s / setup.hosts >= threads:
                self._short_of_threads.add(found.test)
        if found.offered:
            if not (found.fell_behind and found.test in self._short_of_threads):
                return None
            said = "Every thread was busy, so the threads may have set the limit, and not the storage."
        elif measured.still_rising and is_rate:
            said = "The rate was still rising at the most requests that were tried."
        else:
            return None
        cure = "Drop --threads" if setup.threads else "Give more --threads"
        if setup.size_bytes and 2 * known(found.in_flight) * (found.block_bytes or 0) > setup.size_bytes:
            cure += ", and raise --size to make room for more"
        return Notice(code=Code.STILL_RISING, message=f"{said} {cure}.")

    def _wrote_over_checked_data(self, quantity: Quantity, measured: Measured) -> bool:
        files = measured.files if self._bench.has_events and quantity.test == "write" else None
        return files is not None and bool(files.written.max() > files.file_bytes)

    def notices(self, measurements: Sequence[Measurement]) -> Iterator[Notice]:
        for notice, names in self._names.items():
            every = len(names) == len([each for each in measurements if not QUANTITIES[each.name].derived]) > 1
            yield ResultWarning.of(notice, [] if every else names)

    def _reservation(
        self, quantity: Quantity, found: Measurement, measured: Measured, locations: Sequence[Location]
    ) -> Notice | None:
        for proof in (each.proof for each in locations):
            if isinstance(proof, NoProof) and (quantity.reads or not proof.hides_only_reads):
                return Notice(code=Code.CLIENT_CACHE, message=f"{proof.obstacle}.")
            if quantity.test == "model-load" and isinstance(proof, ServerCount) and proof.fs_cache:
                return Notice(code=Code.CLIENT_CACHE, message="FS-Cache may have served this. Mount without fsc.")
        if measured.answered_locally or _outran_its_requests(found):
            message = "This host's kernel answered from its own cache, without asking the storage."
            return Notice(code=Code.CLIENT_CACHE, message=message)
        shared = quantity.test in ("visibility", "model-load")
        if shared and self._share_a_cache(locations):
            message = "Some ranks share one machine's mount, and so its cache. Run one rank on each server."
            return Notice(code=Code.CLIENT_CACHE, message=message)
        if quantity.reads and not reaches(found.cold_fraction, COLD):
            shown = f"Only {percent(found.cold_fraction)}" if found.cold_fraction else "None"
            message = f"{shown} of the reads were proven cold. Stop other programs that use these files."
            return Notice(code=Code.CLIENT_CACHE, message=message)
        if quantity.unit == "ms" and found.latency and not reaches(found.latency.reads, FEWEST_TIMED_READS):
            return Notice(
                code=Code.FEW_READS,
                message=f"Too few {'reads' if quantity.reads else 'writes'} were timed. Give a longer --duration.",
            )
        return None

    def _share_a_cache(self, locations: Sequence[Location]) -> bool:
        caches = {(name, each.mount.device) for name, each in zip(self._hostnames, locations, strict=True)}
        return len(caches) < len(locations)

    def _other_notices(self, quantity: Quantity, found: Measurement) -> Iterator[Notice]:
        if found.fell_behind and quantity.is_rate:
            message = (
                f"The rate of {format_figure(known(found.offered))} {quantity.unit} was not reached. Its latency is "
                "that of the backlog, and grows with --duration."
            )
            yield Notice(code=Code.RATE_NOT_REACHED, message=message)
        # Only the measurement itself is kept from a stated cache, and not its trials.
        trials = [] if quantity.reads and stated_bytes(self._bench.setup.array_cache) else found.trials
        best_trial = max((trial.value for trial in trials), default=0)
        falls = found.slowed_to is not None or (found.value or 0) < _BURST_SPENT * best_trial
        if falls and quantity.is_rate and (found.cpu_fraction or 0) < HOST_BOUND / 2:
            message = (
                "It slowed down as it went on, as when a cache fills or credits run out. Give a longer --duration."
            )
            yield Notice(code=Code.SLOWED, message=message)


def _outran_its_requests(found: Measurement) -> bool:
    """An NFS 4 server can delegate a file to the client at any time, which then stats and opens it by itself."""
    if not found.nfs or QUANTITIES[found.name].operation not in ("stat", "open"):
        return False
    return sum(found.nfs.operations_per_s.get(name, 0) for name in _ASKING) < COLD * (found.value or 0)


def _link_fraction(measured: Measured, locations: Sequence[Location], hostnames: Sequence[str]) -> float | None:
    """Of the busiest machine's link, in either direction. Ranks on one machine share it."""
    speeds_mb_s = [usable_link_mb_s([each.mount]) for each in locations]
    if not measured.stages or None in speeds_mb_s:
        return None
    stage, fractions = measured.stages[-1], defaultdict[str, float](float)
    for rank, (name, speed_mb_s) in enumerate(zip(hostnames, speeds_mb_s, strict=True)):
        moved = max(stage.trace.latest(counter.on_host(rank)) for counter in (READ_BYTES, WRITTEN_BYTES))
        fractions[name] += moved / stage.took_s.get(rank, stage.elapsed_s) / MB / (speed_mb_s or 1)
    return max(fractions.values())


def _host_limit(found: Measurement, measured: Measured) -> Notice | None:
    if found.read_back_meanwhile:
        message = "It ran out of room, and had to read data back before it wrote over it. Give a larger --size."
        return Notice(code=Code.OUT_OF_ROOM, message=message)
    if link_is_full(found.link_fraction):
        return Notice(
            code=Code.LINK_LIMIT, message="A server's network link was full. Add links, or servers with --hosts."
        )
    if measured.stages and (limit := _gpu_limit(measured.stages[-1])):
        return limit
    if reaches(found.cpu_fraction, HOST_BOUND):
        message = "The test host's CPUs set the limit, not the storage. Add cores, threads, or servers (--hosts)."
        return Notice(code=Code.CLIENT_LIMIT, message=message)
    return None


def busy_host(found: Measurement) -> Notice | None:
    """Says if other programs, or the kernel's own threads, may have kept the test from the cores that it needed."""
    needed = _SMALL_REQUESTS_CPU if QUANTITIES[found.name].has_small_requests else _LARGE_REQUESTS_CPU
    if not (reaches(found.host_cpu_fraction, _BUSY_HOST) and reaches(found.cpu_fraction, needed)):
        return None
    message = f"The test host's CPUs were {percent(known(found.host_cpu_fraction))} busy. Run it on an idle host."
    return Notice(code=Code.CLIENT_LIMIT, message=message)


def _gpu_limit(stage: BenchStage) -> Notice | None:
    """It takes a limit on every GPU, since any other could have made up for the rest."""
    if not stage.gpus:
        return None
    links = [each.path.pcie for each in stage.gpus]
    # A GPU that takes more than its PCIe link could carry has another way in, as on Grace.
    if all(
        link and _PCIE_FULL <= rate / link.speed_mb_s <= 1 for link, rate in zip(links, rates_mb_s(stage), strict=True)
    ):
        return Notice(code=Code.BUS_LIMIT, message="Each GPU's PCIe link was full. Check their slots, or add GPUs.")
    busy = all(each.user_cpu_s / stage.elapsed_s >= HOST_BOUND for each in stage.gpus)
    if busy and stage.rate(DONE_OPERATIONS) / len(stage.gpus) >= _MANY_READS_S:
        message = "The process that reads for each GPU set the limit, not the storage. Give a larger --block-size."
        return Notice(code=Code.CLIENT_LIMIT, message=message)
    return None


def array_cache_reservation(setup: BenchSetup, mount: Mount | None, found: Measurement) -> str | None:
    """A bench gets behind a stated cache with data of its own. It cannot do that with a given model."""
    if not QUANTITIES[found.name].reads:
        return None
    # A load that was given up has no working set, and passes no limit.
    if found.test == "model-load" and setup.model and found.gave_up_s is None:
        return cache_reservation(setup.array_cache, mount, known(found.working_set_bytes))
    return unknown_cache(setup.array_cache, mount, found.working_set_bytes or 0)
