"""The phrases and sentences that the answers of `size` and of `plan` share."""

from collections import Counter
from collections.abc import Iterator, Sequence

from feedcheck.base.answer import NOT_MEASURED
from feedcheck.base.units import (
    GB,
    TB,
    all_of,
    format_bytes,
    format_duration,
    format_gb_s,
    format_seconds,
    percent,
    plural,
)
from feedcheck.runs.codes import Code
from feedcheck.sizing.checkpoints import CHECKPOINT_WRITES
from feedcheck.sizing.demand import GIVEN_DEMAND, workload_in_words
from feedcheck.sizing.limits import READ_BANDWIDTH
from feedcheck.sizing.record import JobCheckpoints, ServerGroup, Serving, Sizing, SizingNotice
from feedcheck.sizing.stated_limits import LARGE_SYSTEM
from feedcheck.sizing.tiers import REFERENCE_ARCHITECTURE

#: Warnings that the answer may be too hopeful, or holds on a condition. They stand in it, above the notes.
_CAUTIONS = {
    *(Code.LOW_RATE, Code.ASSUMED_RATE, Code.GUIDANCE, Code.OTHER_GPU, Code.ASSUMED_SERVERS),
    *(Code.UNCOUNTED_CACHE, Code.CACHE_TOO_SMALL),
    *(Code.NODES, Code.FIO_CACHE, Code.SMALL_DATASET, Code.LOCAL_DISK, Code.WOULD_STARVE, Code.NO_PLATEAU),
    *(Code.CHECKPOINT_LOSS, Code.CHECKPOINT_MEMORY, Code.CHECKPOINTS_TOGETHER, Code.SMALL_CHECKPOINT, Code.UNSTAGGERED),
    *(Code.UNCHECKED, Code.NEARLY_FULL, Code.CLUSTERS, Code.NOT_SIZED),
    *(Code.ASSUMED_TRAFFIC, Code.HIT_RATE, Code.SERVING_OVERLOAD, Code.SLOW_KV_LOADS, Code.ENDURANCE),
}
#: The same for a plan. These come before the others.
_URGENT = {Code.NO_PLAN, Code.POWER_FEEDS}


def is_caution(warning: SizingNotice) -> bool:
    return warning.code in _CAUTIONS | _URGENT


def cautions_and_notes(warnings: Sequence[SizingNotice], with_advice: bool = True) -> tuple[list[str], list[str]]:
    in_order = sorted(warnings, key=lambda each: each.code not in _URGENT)
    said = [(is_caution(each), each.message if with_advice else each.fact) for each in in_order]
    return [text for caution, text in said if caution], [text for caution, text in said if not caution]


def servers_of(sizing: Sizing, joined_by: str | None = None) -> str:
    counts = Counter[str]()
    for group in sizing.groups:
        counts[group.server] += group.servers
    kinds = [f"{servers:,} x {server}" for server, servers in counts.items()]
    return joined_by.join(kinds) if joined_by else all_of(kinds)


def limit_label(sizing: Sizing, name: str) -> str:
    """The limit on checkpoint writes counts the reads too, and says so where they are most of it."""
    fed = {limit.name: limit.servers or 0 for limit in sizing.limits}
    return f"reads and {name}" if name == CHECKPOINT_WRITES and fed[name] > fed[READ_BANDWIDTH] / 2 else name


def storage_of(name: str, arrays: int, shelves: int | None) -> str:
    kind = plural(arrays, name) if name == "array" else f"{arrays:,} x {name}"
    return kind + (f" with {shelves:,} {'shelf' if shelves == 1 else 'shelves'}" if shelves else "")


def amount_of(cost: float, currency: str | None) -> str:
    return f"{cost:,.0f} {currency or ''}".rstrip()


def fullness(stored_tb: float | None, usable_tb: float | None) -> str:
    return percent(stored_tb / usable_tb) if stored_tb and usable_tb else NOT_MEASURED


def fine_percent(fraction: float | None) -> str:
    if fraction is None:
        return NOT_MEASURED
    return percent(fraction) if fraction >= 0.1 else f"{fraction * 100:.1f} %"


def demand_lines(sizing: Sizing) -> list[str]:
    several = len({group.workload for group in sizing.groups}) > 1
    lines = []
    for group in sizing.groups:
        if group.serving:
            lines.append(_serving_demand_line(group, group.serving))
            continue
        one = f"{group.name}: one" if group.name else "One"
        on = f" on {workload_in_words(group.workload)}" if several and group.workload != GIVEN_DEMAND else ""
        given = ", as given" if group.samples_per_s is None and "given" in group.demand_sources.values() else ""
        lines.append(f"{one} {group.server}{on} needs {group.demand_arithmetic}{given}.")
    return lines


def _serving_demand_line(group: ServerGroup, serving: Serving) -> str:
    who = (
        f"{f'{group.name}: serving' if group.name else 'Serving'} {serving.model} on {group.servers:,} x {group.server}"
    )
    if not serving.tokens_per_s:
        return f"{who} keeps no KV cache on the arrays."
    store = f"{format_bytes(serving.store_tb * TB)} of KV cache"
    parts = f"of which {percent(serving.hit_rate)} are found in {store}"
    gb_s = serving.tokens_per_s * serving.kv_bytes_per_token / GB
    if serving.read_gb_s + serving.write_gb_s > 1.01 * gb_s:
        parts = (
            f"with {store}. As the hit rate is not sure, the build allows for {percent(serving.read_gb_s / gb_s)} of "
            f"that to be read, and also for {percent(serving.write_gb_s / gb_s)} to be written"
        )
    line = (
        f"{who} reads {format_gb_s(serving.read_gb_s)} and writes {format_gb_s(serving.write_gb_s)} in all: "
        f"{serving.tokens_per_s:,.0f} prompt tokens/s x {format_bytes(serving.kv_bytes_per_token)}, {parts}."
    )
    if serving.peak_write_gb_s > serving.write_gb_s:
        peaks = f"{format_gb_s(serving.peak_read_gb_s)} and {format_gb_s(serving.peak_write_gb_s)}"
        line += f" The build is for the busiest minutes, with {peaks}."
    return line


def serving_lines(sizing: Sizing) -> list[str]:
    """Says what the serving groups get from the build, and how much they write to it."""
    lines = []
    for group in sizing.groups:
        if (serving := group.serving) and serving.start_s:
            line = (
                f"After a restart, {group.servers:,} x {group.server} read {serving.model} "
                f"({format_bytes(serving.weight_bytes)}) in {format_seconds(serving.start_s)}, of "
                f"{format_seconds(serving.start_limit_s)} allowed."
            )
            if serving.kv_speedup and serving.kv_speedup >= 1:
                gpus = plural(serving.model_gpus, "GPU")
                line += (
                    f" Loading a hit is at best {serving.kv_speedup:,.1f} times as fast as recomputing it on {gpus}."
                )
            lines.append(line)
    if tb := sizing.written_tb_per_day:
        writes = tb / sizing.usable_tb if sizing.usable_tb else 0
        wear = f", which is {writes:,.2f} times the usable capacity" if writes >= 0.01 else ""
        lines.append(f"A whole day of this traffic writes {format_bytes(tb * TB)}{wear}.")
    return lines


def workload_alone_line(sizing: Sizing) -> list[str]:
    """Says what the workload alone would need, where the tier sets the build or adds to it."""
    matters = sizing.limited_by == REFERENCE_ARCHITECTURE or sizing.workload_arrays != sizing.arrays
    if not (matters and sizing.workload_arrays and sizing.arrays):
        return []
    covered = sizing.changed(groups=[group for group in sizing.groups if group.has_tier])
    servers = "the servers" if covered.groups == sizing.groups else f"the {servers_of(covered)}"
    return [
        f"This meets the {sizing.inputs['tier']} tier of NVIDIA's reference architecture, in proportion to {servers}. "
        f"The workload alone would need {plural(sizing.workload_arrays, 'array')}."
    ]


def range_line(sizing: Sizing) -> list[str]:
    """Says how sure the number of arrays is, unless the inputs' ranges all lead to the same."""
    if not sizing.arrays_range or not sizing.narrow_by:
        return []
    fewest, most = sizing.arrays_range
    span = f"{fewest:,} to {most:,} arrays" if most else f"{plural(fewest, 'array')} or more"
    taken = "the figures that are stated here" if sizing.start_s else "the rates that were published"
    covers = "all of that" if most == sizing.arrays else taken
    return [
        f"Some inputs are uncertain, so the true need may be {span}. This build covers {covers}. "
        f"To narrow the range the most, measure {sizing.narrow_by}."
    ]


def local_cache_lines(sizing: Sizing) -> list[str]:
    """Says what the servers' caches serve, and what it costs while they are empty."""
    if not (first := sizing.first_epoch):
        return []
    fractions = {f"{fine_percent(x.cache_share)} of a {x.server}'s reads": None for x in sizing.groups if x.cache_share}
    serve = f"The servers' own caches serve {all_of(list(fractions))}."
    if first.gpu_time_lost < 0.005:
        return [f"{serve} The storage also keeps up while they are empty."]
    cost = (
        f"While they are empty, the servers ask for {format_gb_s(first.demand_gb_s)} and get "
        f"{format_gb_s(first.read_gb_s)}, so the first epoch takes {format_duration(first.epoch_s)} in place of "
        f"{format_duration(first.later_epoch_s)}."
    )
    if first.fill_s and first.fill_s > first.epoch_s:
        cost += (
            " If the loader shuffles, the epochs that follow are slow too. They speed up only as each server fills its "
            f"SSDs with its own copy, which takes at least {format_duration(first.fill_s)}."
        )
    return [serve, cost]


def source_rows(sizing: Sizing) -> list[tuple[str, str]]:
    """Where each input comes from, as a subject and a sentence."""
    rows: dict[tuple[str, str], None] = {}
    for group in sizing.groups:
        if group.serving:
            rows |= {(group.serving.model, said): None for said in _serving_sources(group, group.serving)}
            continue
        for workload, source in group.demand_sources.items():
            on = "" if workload == GIVEN_DEMAND else f" on {workload_in_words(workload)}"
            subject = "rate" if group.samples_per_s else "demand"
            rows[f"{group.server}{on}", f"The {subject} of a {group.server}{on} {_is_from(source)}."] = None
        rows |= {(f"The record of {name}", said): None for name, said in group.from_records.items()}
    supply = f"from {sizing.supply_source}" if sizing.supply_is_cited else sizing.supply_source
    reads = f"The {sizing.storage}'s read rate of {format_gb_s(sizing.supply_gb_s)} {_is_from(supply)}."
    rows[sizing.storage, reads] = None
    if sizing.tier_source:
        tier = f"The figures of the {sizing.inputs['tier']} tier are from {sizing.tier_source}."
        rows["Reference architecture", tier] = None
    return list(rows)


def _serving_sources(group: ServerGroup, serving: Serving) -> Iterator[str]:
    yield f"The sizes of {serving.model} are from {serving.model_source}."
    if serving.tokens_per_s:
        yield f"The traffic of {serving.model} is {serving.traffic_source}."
        rate = f"{serving.prefill_tokens_per_s:,.0f} tokens/s for each GPU of a {group.server}"
        yield f"The prefill rate of {rate} {_is_from(serving.prefill_source)}."


def _is_from(source: str) -> str:
    return "was given" if source == "given" else f"is {source}"


def large_system_line(sizing: Sizing) -> list[str]:
    return [limit.arithmetic for limit in sizing.limits if limit.name == LARGE_SYSTEM]


def worse_pauses_s(job: JobCheckpoints, failure: str | None) -> dict[str, float | None]:
    """The job's pause in each case that is worse than the usual one, by the words for that case."""
    return {
        f"with {failure} down": job.degraded_pause_s,
        "if the jobs write at once": job.together_pause_s,
        "with both": job.worst_pause_s,
    }


def checkpoints_line(job: JobCheckpoints, failure: str | None) -> str:
    """`failure` is the sizing's. The line gives the pause in each case that the build allows for."""
    size, every = format_bytes(job.checkpoint_bytes), format_seconds(job.every_s)
    pause, lost = format_seconds(job.pause_s), fine_percent(job.gpu_time_lost)
    pauses = f"pauses the GPUs for {pause} in every {every}, which is {lost} of their time"
    written = f", and is written in {format_seconds(job.checkpoint_s)} while they go on" if job.asynchronous else ""
    longer = [
        f"{format_seconds(seconds)} ({fine_percent(min(1, seconds / job.every_s))}) {case}"
        for case, seconds in worse_pauses_s(job, failure).items()
        if seconds and not job.asynchronous
    ]
    at_worst = f" The pause is up to {all_of(longer)}." if longer else ""
    return (
        f"{'With nothing down, a' if job.degraded_pause_s else 'A'} checkpoint of {job.name} "
        f"({size}, from {round(job.servers):,} x {job.server}) {pauses}{written}. "
        f"Restoring it takes {format_seconds(job.restore_s)}.{at_worst}"
    )


def capacity_line(usable_tb: float, stored_tb: float) -> str:
    return f"It has {format_bytes(usable_tb * TB)} usable, for {format_bytes(stored_tb * TB)} that must be stored."
