"""From the limits to a ratio, a count of arrays, and their cost."""

import math
from fractions import Fraction

from feedcheck.base.units import GB, format_bytes, format_gb_s, percent, plural
from feedcheck.sizing.limits import CAPACITY, CHECKPOINTS, SERVER_LINKS, SWITCH_PORTS, capacity_of, limits_of
from feedcheck.sizing.record import Sizing, SizingLimit
from feedcheck.sizing.study import Study

#: 22.5 / 4.5 is 5, whatever floating point makes of it.
_ROUNDING = 1e-9


def whole_ratio(servers: float) -> Fraction:
    """Servers for each array: whole servers, or one server for whole arrays."""
    if servers + _ROUNDING >= 1:
        return Fraction(math.floor(servers + _ROUNDING))
    return Fraction(1, math.ceil(1 / servers - _ROUNDING)) if servers else Fraction(0)


def sizing_of(study: Study) -> Sizing:
    settings, figures = study.settings, study.figures
    limits, capacity = limits_of(study), capacity_of(study)
    # The checkpoints' limit includes the reads', and is named only if they cost a whole server.
    binding = min(
        (limit for limit in limits if limit.servers is not None),
        key=lambda limit: (whole_ratio(limit.servers or 0), limit.name == CHECKPOINTS, limit.servers),
    )
    ratio = whole_ratio(binding.servers or 0)
    servers = settings.servers or ratio.numerator or 1
    for_speed = math.ceil(servers / ratio) if ratio else None
    arrays = for_speed and max(for_speed, capacity.arrays or 0)
    limits += capacity.limits
    clusters = None
    if arrays and arrays > 1 and (most := figures.get(study.storage, "cluster_arrays")):
        clusters = math.ceil(arrays / most)
        limits.append(SizingLimit(name="cluster", arithmetic=f"one holds {most} arrays: {plural(clusters, 'cluster')}"))
        if clusters > 1:
            figures.warn("clusters", f"{arrays:,} arrays make {clusters:,} clusters, and no volume spans two of them.")
    samples_per_s, cold_gb_s = study.mean(lambda load: load.samples_per_s), study.mean(lambda load: load.gb_s)
    if settings.cache_share:
        figures.warn(
            "cold-epoch", f"Until its cache is full, as in the first epoch, a server needs {format_gb_s(cold_gb_s)}."
        )
    power_w, cost = (_total(study, name, servers, arrays) if arrays else None for name in ("power_w", "price"))
    thousands = servers * samples_per_s / 1000
    headroom, drop = _margins(limits, ratio)
    return Sizing(
        server=study.server.name,
        storage=study.storage.name if study.storage else "array",
        workload=" + ".join(f"{percent(x.share)} {x.name}" if x.share < 1 else x.name for x in study.loads),
        precision=settings.precision,
        precision_applies=not (settings.demand or settings.server_rate or settings.demand_from),
        servers_per_storage=int(ratio) if ratio.denominator == 1 else float(ratio),
        ratio=f"{ratio.denominator}:{ratio.numerator}" if ratio else None,
        limited_by=CAPACITY if arrays != for_speed else binding.name,
        demand_gb_s=study.demand_gb_s,
        supply_gb_s=study.supply_gb_s,
        samples_per_s=samples_per_s,
        sample_bytes=cold_gb_s * GB / samples_per_s,
        demand_source="; ".join(dict.fromkeys(load.source for load in study.loads)),
        supply_source=study.supply_source,
        servers=servers,
        arrays=arrays,
        capacity_arrays=capacity.arrays,
        clusters=clusters or (1 if arrays == 1 else None),
        volumes=capacity.volumes,
        demand_headroom=headroom,
        build_headroom=_margins(limits, Fraction(servers, arrays))[0] if arrays else None,
        demand_drop_to_gain=drop,
        power_w_per_1000_samples_s=None if power_w is None else power_w / thousands,
        cost_per_1000_samples_s=None if cost is None else cost / thousands,
        demand_arithmetic=_demand_arithmetic(study),
        limits=limits,
        warnings=figures.notices,
    )


def _margins(limits: list[SizingLimit], ratio: Fraction) -> tuple[float | None, float | None]:
    if not ratio:
        return None, None
    exact = min(x.servers for x in limits if x.servers is not None and x.name not in (SWITCH_PORTS, SERVER_LINKS))
    better = ratio + 1 if ratio >= 1 else Fraction(1, math.ceil(1 / ratio) - 1)
    capped = any(x.name == SWITCH_PORTS and (x.servers or 0) < better for x in limits)
    headroom = min([exact / ratio - 1, *(x.headroom for x in limits if x.headroom is not None)])
    return max(0.0, headroom), None if capped else 1 - exact / better


def _total(study: Study, name: str, servers: int, arrays: int) -> float | None:
    """Of the servers and the arrays. An unknown figure is never counted as 0 without a word."""
    server, storage = study.figures.get(study.server, name), study.figures.get(study.storage, name)
    if server is not None and storage is not None:
        return float(server * servers + storage * arrays)
    if name == "power_w" and server:
        study.figures.warn(
            "power-incomplete", "The array's power is not known, so the power given is the servers' alone."
        )
        return float(server * servers)
    if name == "power_w" or server is not None or storage is not None:
        study.figures.warn(
            "unknown", f"The {'server' if server is None else 'array'} has no {name}, so there is no total."
        )
    return None


def _demand_arithmetic(study: Study) -> str:
    parts = [
        f"{f'{load.share:.3g} x ' if load.share < 1 else ''}{load.samples_per_s:,.0f} samples/s x "
        + format_bytes(load.sample_bytes, 4)
        for load in study.loads
    ]
    cold = " + ".join(parts)
    if study.settings.cache_share:
        cold = f"({cold}) x {study.uncached:.3g} not cached"
    return f"{cold} = {format_gb_s(study.demand_gb_s)}"
