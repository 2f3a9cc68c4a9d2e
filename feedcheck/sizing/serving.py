"""What serving groups ask of the arrays, and what they get from a given build.

The KV cache's reads and writes share the arrays' time with training's reads and checkpoints. After a restart all
serving groups read their models at once, and any may be the last to finish. The other groups' traffic goes on.
"""

import math
from collections.abc import Iterator
from functools import cached_property

from feedcheck.base.measured import known
from feedcheck.base.units import GB, TB, all_of, format_bytes, format_gb_s, format_seconds, percent, plural
from feedcheck.runs.codes import Code
from feedcheck.sizing.array_time import ArrayTime, no_time_to_read, restore_in_words, restore_s, transfer_s_within
from feedcheck.sizing.bandwidth import Bandwidth, server_links
from feedcheck.sizing.groups import bare
from feedcheck.sizing.limits import Need
from feedcheck.sizing.record import Serving
from feedcheck.sizing.scaling import scaling_of
from feedcheck.sizing.study import Group, Study

READS_AND_WRITES, START_TIME = "reads and writes", "start time"
_DEFAULT_START_S, _DAY_S = 300.0, 86_400
#: The usual rating of drives that are sold for mostly reads.
_USUAL_DRIVE_WRITES = 1


class ServingLimits(ArrayTime):
    """`needs` gives the arrays that the serving groups ask for, and `on` one group's figures on a number of arrays."""

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self._groups = [group for group in study.groups if group.serving]
        self._models_gb = sum(group.count * known(group.serving).start_gb for group in self._groups)

    @cached_property
    def _loading_gb_s(self) -> float:
        """What one healthy array gives to the servers that load their models."""
        measured = self._study.measured
        if not (measured.start_gb_s and measured.distinct_start_gb_s):
            return self._reads.healthy_gb_s
        models = {known(group.serving).model for group in self._groups}
        readers_of_a_byte = self._models_gb * GB / sum(model.weight_bytes for model in models)
        most_gb_s = self._reads.healthy_gb_s if measured.read_gb_s else math.inf
        return min(most_gb_s, measured.start_gb_s, measured.distinct_start_gb_s * readers_of_a_byte)

    def needs(self) -> Iterator[Need]:
        if self._study.kv_write_gb_s:
            yield self._reads_and_writes()
        for group in self._groups:
            yield from self._start(group)

    def _reads_and_writes(self) -> Need:
        study = self._study
        parts = [f"{self._arrays_busy(group):,.2f} for {group.label}" for group in study.groups]
        gives = f"reads {format_gb_s(self._reads.healthy_gb_s)} or writes {format_gb_s(self._writes.healthy_gb_s)}"
        if (read_gb_s := study.measured.kv_read_gb_s) and (write_gb_s := study.measured.kv_write_gb_s):
            gives = (
                f"was measured to load {format_gb_s(read_gb_s)} of KV cache while it stores {format_gb_s(write_gb_s)}"
            )
        why = (
            f"An array {gives}, and may be busy {percent(self._fraction_left)} of the time. The servers keep "
            f"{self._busy:,.2f} arrays busy{f': {all_of(parts)}' if len(parts) > 1 else ''}."
        )
        return Need(READS_AND_WRITES, self._busy / self._fraction_left, why)

    def _start_limit_s(self, group: Group) -> float:
        """A limit that the user sets must be met. The default is met as far as the servers' links allow."""
        if given := group.settings.start_time:
            return given
        what = f"reading a model after a restart may take {format_seconds(_DEFAULT_START_S)}"
        self._study.figures.assume(what, f"If it may not, give {bare(self._study.where, 'start_time')}.")
        links = server_links(self._study, group.server)
        link_s = known(group.serving).start_gb / links.planned_gb_s if links and links.planned_gb_s else 0
        return max(_DEFAULT_START_S, restore_s(link_s))

    def _start(self, group: Group) -> Iterator[Need]:
        serving, limit_s = known(group.serving), self._start_limit_s(group)
        if (transfer_s := transfer_s_within(limit_s)) <= 0:
            yield no_time_to_read(START_TIME, "Reading a model", limit_s)
            return
        what, server_gb_s = f"{serving.model.name} {restore_in_words(limit_s)}", serving.start_gb / transfer_s
        own = f"To read {format_bytes(serving.start_gb * GB)} of {what}"
        yield from self._burst_through_links(own, group, server_gb_s)
        if server_gb_s > (measured_gb_s := self._measured_server_gb_s(group)):
            fact = (
                f"To read {serving.model.name} in {format_seconds(limit_s)}, each server needs "
                f"{format_gb_s(server_gb_s)}, and the bench's got {format_gb_s(measured_gb_s)}. "
                "If the servers set that pace, more arrays will not shorten the start."
            )
            self._study.figures.warn(Code.UNCHECKED, fact)
        planned_gb_s = self._loading_gb_s * self._reads.planned_gb_s / self._reads.healthy_gb_s
        array = Bandwidth(self._loading_gb_s, planned_gb_s, self._reads.halved_by)
        weights, busy = format_bytes(self._models_gb * GB), self._busy - self._arrays_busy(group)
        aim = f"After a restart, the servers read {weights} of weights at once. To read {what},"
        yield self._burst(START_TIME, aim, self._models_gb / transfer_s, "reads", array, busy)

    def start_gb_s(self, group: Group, arrays: int) -> float:
        """The rate at which each of a group's servers reads its model, with nothing down."""
        free = self._free(arrays) + self._arrays_busy(group)
        start_gb = known(group.serving).start_gb
        needed_gb_s = start_gb / transfer_s_within(self._start_limit_s(group))
        most_gb_s = min(self._link_gb_s(group), max(needed_gb_s, self._measured_server_gb_s(group)))
        return min(free * self._loading_gb_s * start_gb / self._models_gb, most_gb_s)

    def _measured_server_gb_s(self, group: Group) -> float:
        return (self._study.measured.server_start_gb_s or math.inf) * known(group.serving).hosts

    def _free(self, arrays: int) -> float:
        return max(0.0, scaling_of(self._study, healthy=True).in_effect(arrays) - self._busy)

    def _link_gb_s(self, group: Group) -> float:
        links = server_links(self._study, group.server)
        return links.healthy_gb_s if links else math.inf

    def on(self, group: Group, arrays: int | None) -> Serving:
        serving, count = known(group.serving), group.count
        return Serving(
            model=serving.model.name,
            kv_bytes_per_token=serving.model.kv_bytes_per_token,
            weight_bytes=serving.model.weight_bytes,
            tokens_per_s=count * serving.tokens_per_s,
            hit_rate=serving.hit_rate,
            read_gb_s=count * serving.mean_read_gb_s,
            write_gb_s=count * serving.mean_write_gb_s,
            peak_read_gb_s=count * serving.read_gb_s,
            peak_write_gb_s=count * serving.write_gb_s,
            store_tb=count * serving.store_bytes / TB,
            start_limit_s=self._start_limit_s(group),
            start_s=restore_s(serving.start_gb / self.start_gb_s(group, arrays)) if arrays else None,
            kv_speedup=self._speedup(group, arrays) if arrays and serving.tokens_per_s else None,
            prefill_tokens_per_s=serving.prefill.tokens_per_s or None,
            model_gpus=serving.model_gpus,
            model_source=serving.model.source,
            prefill_source=serving.prefill.source,
            traffic_source=serving.source,
        )

    def _speedup(self, group: Group, arrays: int) -> float:
        """One load gets at most what the other traffic leaves of the arrays, and of its host's links."""
        study, serving, free = self._study, known(group.serving), self._free(arrays)
        if not (request_gb_s := study.measured.request_gb_s):
            what = "one load of KV cache gets all that is left of an array, though its own threads often get less"
            advice = f"To measure it, give {bare(study.where, 'supply_from')} a bench with --test kv-cache."
            study.figures.assume(what, advice)
        elif not study.measured.request_was_alone:
            # That speed was measured beside as much KV traffic as any array of this build gets.
            free += sum(map(self._arrays_busy, self._groups))
        # However many arrays are idle, no more than one of them is counted for one load.
        arrays_gb_s = min(1, free) * (request_gb_s or self._reads.healthy_gb_s)
        links_gb_s = (self._link_gb_s(group) - serving.read_gb_s) / serving.hosts
        gb_s = min(arrays_gb_s, links_gb_s)
        if gb_s < serving.recompute_gb_s:
            advice = f"To size without offload, give a {bare(study.where, 'kv_size')} of 0 and no traffic."
            if gb_s == arrays_gb_s and free < 1:
                advice = f"A larger {bare(study.where, 'reserve')} leaves it more. {advice}"
            study.figures.warn(
                Code.SLOW_KV_LOADS,
                f"Loading the cache of {serving.model.name} is slower than recomputing it, so offload saves GPU time "
                f"but lengthens the wait. On {plural(serving.model_gpus, 'GPU')}, the fewest that hold the model, it "
                f"is computed at {format_gb_s(serving.recompute_gb_s)}. A load gets {format_gb_s(gb_s)} "
                f"{'from the arrays' if gb_s == arrays_gb_s else 'through the links'}.",
                advice,
            )
        return gb_s / serving.recompute_gb_s


def written_tb_per_day(study: Study, usable_tb: float | None) -> float | None:
    """Adds up the KV caches' writes and the checkpoints, and warns if they may wear the drives out."""
    if not (gb_s := study.total(lambda group: group.serving.mean_write_gb_s if group.serving else 0)):
        return None
    tb = (gb_s + sum(job.checkpoint_gb / job.every_s for job in study.jobs)) * _DAY_S * GB / TB
    if usable_tb and tb / usable_tb > _USUAL_DRIVE_WRITES:
        fact = (
            f"At this traffic the usable capacity is written {tb / usable_tb:,.1f} times a day, and many drives are "
            f"rated for {_USUAL_DRIVE_WRITES} write a day. The drives' endurance must be confirmed by their vendor."
        )
        study.figures.warn(Code.ENDURANCE, fact)
    return tb
