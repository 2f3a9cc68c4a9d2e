"""What a plan was asked for, in words for the customer."""

from collections.abc import Iterator

from feedcheck.base.answer import count
from feedcheck.base.units import format_bytes, format_gb_s, format_seconds, percent, plural
from feedcheck.sizing.checkpoints import DEFAULT_TIME_LOST
from feedcheck.sizing.demand import GIVEN_DEMAND, workload_in_words
from feedcheck.sizing.planning.record import RackPlan
from feedcheck.sizing.record import ServerGroup

_FAILURES = {"controller": "one controller", "switch": "one switch", "either": "one controller or one switch"}


def requirements_of(plan: RackPlan) -> Iterator[tuple[str, str]]:
    """What was asked for, each with its heading."""
    given = plan.inputs
    for group, own in zip(plan.sizing.groups, given["group"] or [{}] * len(plan.sizing.groups), strict=True):
        servers = f"{group.servers:,} x {group.server}"
        sentences = [f"{servers}."] if group.name else []
        sentences += ["They are already there."] if group.owned else []
        sentences += [
            _work_of(group, plan.sizing.precision_applies),
            *([] if group.serving else _checkpoint_limits(given | own)),
        ]
        yield group.name or servers, " ".join(sentences)
    for job in plan.sizing.checkpoints:
        how = ", while the GPUs go on" if job.asynchronous else ""
        size, every = format_bytes(job.checkpoint_bytes), format_seconds(job.every_s)
        yield "Checkpoints", f"{job.name} on the {job.server} writes {size} every {every}{how}."
    pausing = [job for job in plan.sizing.checkpoints if not job.asynchronous]
    if pausing and not given["max_time_lost"]:
        most = percent(DEFAULT_TIME_LOST)
        yield "Time lost", f"Checkpoints may cost a job {most} of its GPU time, unless another limit is stated above."
    if len(pausing) > 1:
        turns = "take turns, and never" if given["stagger_checkpoints"] else "may"
        yield "Overlap", f"The jobs {turns} write their checkpoints at the same time."
    if size := given["dataset_size"]:
        growth = f", growing by {percent(given['data_growth'])} a year for {given['years']:g} years"
        yield "Data", f"{format_bytes(size)} today{growth if given['data_growth'] else ''}."
    down = f", also with {_FAILURES[given['survive']]} down" if given["survive"] in _FAILURES else ""
    reserve = f"{percent(given['reserve'])} of its bandwidth in reserve"
    traffic = "reads and writes" if plan.sizing.written_tb_per_day else "reads"
    yield "Storage", f"The {plan.sizing.storage} keeps up with the GPUs' {traffic}, with {reserve}{down}."
    if plan.sizing.tier_source:
        tier = f"the {given['tier']} tier of NVIDIA's reference architecture"
        yield "Tier", f"The storage meets {tier}, in proportion to the servers that have one."
    if len(plan.phases) > 1:
        counts = ", then ".join(count(phase.servers) for phase in plan.phases)
        spread = " The data must be spread over its new arrays too." * (plan.arrays > plan.phases[0].arrays)
        yield "Phases", f"{counts} servers. A later phase moves no device or cable.{spread}"
    for kind in plan.rack_kinds:
        racks = f"Up to {plural(kind.count, 'rack')} of " if kind.count else "Racks of "
        feeds = f" Each has {kind.feeds} feeds." if kind.feeds else ""
        yield (
            f"Racks: {kind.name}" if kind.name else "Racks",
            f"{racks}{kind.units}U, each with at most {kind.power_kw:g} kW of power, {kind.cooling_kw:g} kW of cooling "
            f"and {kind.weight_kg:,g} kg.{feeds}{' They are already there.' if kind.owned else ''}",
        )


def _work_of(group: ServerGroup, precision_applies: bool) -> str:
    if serving := group.serving:
        cache = f", at {serving.tokens_per_s:,.0f} prompt tokens/s, with its KV cache on the storage"
        start = f"After a restart, reading the model may take {format_seconds(serving.start_limit_s)}."
        return f"They serve {serving.model}{cache if serving.tokens_per_s else ''}. {start}"
    cached = f" {percent(group.cache_share)} of their reads come from their own caches." if group.cache_share else ""
    if group.workload == GIVEN_DEMAND:
        return f"Each reads {format_gb_s(group.demand_gb_s)} from the storage.{cached}"
    has_precision = precision_applies and group.samples_per_s and not group.tokens_per_s
    precision = f", at {group.precision} precision" if has_precision else ""
    return f"They train {workload_in_words(group.workload)}{precision}.{cached}"


def _checkpoint_limits(settings: dict[str, float | None]) -> Iterator[str]:
    if pause_s := settings["checkpoint_time"]:
        yield f"A checkpoint may pause them for {format_seconds(pause_s)}."
    if lost := settings["max_time_lost"]:
        yield f"Checkpoints may cost {lost * 100:g} % of their time."
    if restore_s := settings["restore_time"]:
        yield f"A restore may take {format_seconds(restore_s)}."
    if kept := settings["checkpoints_kept"]:
        yield f"They keep {plural(int(kept), 'checkpoint')}."
