"""Quantities as people type and read them. MB and GB are decimal."""

import math
import re
from collections.abc import Callable, Mapping, Sequence

MB = 1e6
GB = 1e9
TB = 1e12
BTU_H_PER_WATT = 3.412
#: Multiples of it fall evenly between 0 and 1.
GOLDEN = (math.sqrt(5) - 1) / 2

_BYTES = {"": 1.0, "b": 1.0}
for _power, _prefix in enumerate("kmgtp", start=1):
    _BYTES |= {_prefix: 1e3**_power, f"{_prefix}b": 1e3**_power, f"{_prefix}ib": 1024.0**_power}
_TIME_PART = re.compile(r"([\d.]+ ?(?!e\d)[a-z]+)(?:, | and | |, and )?")
_SECONDS = {
    "": 1.0,
    **dict.fromkeys(["ms", "msec", "millisecond", "milliseconds"], 1e-3),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60.0),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600.0),
    **dict.fromkeys(["d", "day", "days"], 86400.0),
}
_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*([a-z%/]*)")
#: In much of the world, 14.300 is fourteen thousand three hundred.
DOT_OR_THOUSANDS = re.compile(r"[+-]?(?!0)\d+\.\d{3}")
_MOST_CHARACTERS = 100
_RATE = re.compile(r"(.*?)\s*([kmgt]i?)(bytes?|bits?|b)\s*(/s|/sec|ps|e)", re.IGNORECASE)


def _as_text(value: object) -> str:
    """A float from a program was not typed, so it gets an exponent where its dot could be taken for thousands."""
    text = str(value).strip()
    if len(text) > _MOST_CHARACTERS:
        raise ValueError(f"has over {_MOST_CHARACTERS} characters. Give one number, with its unit")
    return f"{text}e0" if not isinstance(value, str) and DOT_OR_THOUSANDS.fullmatch(text) else text


def parse_quantity(value: object, units: Mapping[str, float], example: str) -> float:
    text = _as_text(value).lower()
    if re.search(r"\d,\d", text):
        raise ValueError(f"has a comma, which may mean decimals or thousands. Write it like {example}")
    match = _QUANTITY.fullmatch(text)
    if not match or match[2] not in units or float(match[1]) * units[match[2]] == float("inf"):
        raise ValueError(f"is not understood. Write it like {example}")
    if DOT_OR_THOUSANDS.fullmatch(match[1]):
        decimal = f"{match[1]}0" if match[1][-1] != "0" else match[1].rstrip("0").rstrip(".")
        raise ValueError(
            "has a dot before three digits, which may mean decimals or thousands. "
            f"Write {match[1].replace('.', '')} or {decimal} in place of {match[1]}"
        )
    return float(match[1]) * units[match[2]]


def parse_bytes(value: object) -> int:
    return round(parse_quantity(value, _BYTES, "500MB, 143GB or 1.5TiB"))


def parse_seconds(value: object) -> float:
    """Of several parts, as in "1h30m", each needs a unit, and a smaller one than the part before it."""
    example = "30, 90s, 10min, 2h or 1h30m"
    text = " ".join(_as_text(value).lower().split())
    parts = _TIME_PART.findall(text) if re.fullmatch(f"(?:{_TIME_PART.pattern}){{2,5}}", text) else [text]
    seconds = sum(parse_quantity(part, _SECONDS, example) for part in parts)
    units = [part.lstrip("0123456789. ") for part in parts]
    sizes = [_SECONDS.get(unit, 0) if unit else 0 for unit in units]
    if len(parts) > 1 and (0 in sizes or sizes != sorted(set(sizes), reverse=True)):
        raise ValueError(f"is not understood. Write it like {example}")
    return seconds


def measured_in(unit: str, sizes: Mapping[str, float], example: str) -> Callable[[object], float]:
    """A parser whose result, and whose bare numbers, are in `unit`."""
    scaled = {name: size / sizes[unit] for name, size in sizes.items()} | {"": 1.0}
    return lambda value: parse_quantity(value, scaled, example)


def rate_in(unit_bytes_s: float, refuses_lower_case: bool = False) -> Callable[[object], float]:
    """A parser of bandwidth, in a unit of so many bytes a second. The case of a letter tells bits from bytes.

    For a link, "100gbps" means bits. In a promise of storage it may mean bytes, so `refuses_lower_case` refuses it.
    """

    def parse(value: object) -> float:
        example, text = "25 GB/s, 200 Gb/s or 100GbE", _as_text(value)
        if not (match := _RATE.fullmatch(text)):
            return parse_quantity(text, {"": 1}, example)
        amount, prefix, kind, per = match.groups()
        if kind == "b" and prefix[0] in "mgt" and (per.startswith("/") or (refuses_lower_case and per.lower() != "e")):
            raise ValueError(f"may mean bits or bytes. Write it like {example}")
        in_bytes = per.lower() != "e" and (kind == "B" or kind.lower().startswith("byte"))
        size = _BYTES[f"{prefix.lower()}b"] / (1 if in_bytes else 8)
        return parse_quantity(amount, {"": size / unit_bytes_s}, example)

    return parse


parse_gb_s, parse_gbit_s = rate_in(GB), rate_in(GB / 8)
parse_w, parse_kw = (
    measured_in(unit, {"w": 1, "kw": 1e3, "btu/h": 1 / BTU_H_PER_WATT}, "3500 W or 30kW") for unit in ("w", "kw")
)
parse_kg = measured_in("kg", {"kg": 1, "t": 1e3, "lb": 0.45359237, "lbs": 0.45359237}, "60 kg or 134 lb")
parse_gb, parse_tb = (measured_in(unit, _BYTES, "512 GB or 1.5 TiB") for unit in ("gb", "tb"))
parse_units = measured_in("u", {"u": 1, "ru": 1}, "42 or 42U")


def format_gb_s(gb_s: float) -> str:
    if 0 < gb_s < 0.01:
        return f"{format_bytes(gb_s * GB)}/s"
    return f"{gb_s:,.0f} GB/s" if gb_s >= 100 else f"{gb_s:.3g} GB/s"


def format_bytes(count: float, digits: int = 3) -> str:
    for unit, size in (("PB", 1e15), ("TB", TB), ("GB", GB), ("MB", MB), ("kB", 1e3)):
        if count >= size * 0.9995:
            return f"{count / size:,.0f} {unit}" if count / size >= 999.5 else f"{count / size:.{digits}g} {unit}"
    return f"{count:.0f} B"


def format_size_option(count: float) -> str:
    """As it is typed on a command line, like 1.5GB."""
    return format_bytes(count).replace(" ", "")


def format_mb_s(mb_s: float) -> str:
    return f"{mb_s:,.0f} MB/s" if mb_s >= 10 else f"{mb_s:.2g} MB/s"


def format_duration(seconds: float) -> str:
    """Roughly, as in "45 s", "12 min" or "8 h 5 min"."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return " ".join(f"{count:,} {unit}" for count, unit in ((hours, "h"), (minutes, "min")) if count)


def format_seconds(seconds: float) -> str:
    """A time that is promised or predicted, as in "1.5 s", "370 s" or "30 min"."""
    if seconds >= 600 and seconds % 60 == 0:
        return format_duration(seconds)
    return f"{seconds:.2g} s" if seconds < 9.95 else f"{seconds:,.0f} s"


def format_time(timestamp: str) -> str:
    """From ISO 8601, to the second and with its time zone."""
    parts = re.fullmatch(r"(.{10})T(.{8})[.\d]*([+-].+)", timestamp)
    return f"{parts[1]} {parts[2]} UTC{parts[3].removesuffix('+00:00')}" if parts else timestamp


def percent(fraction: float) -> str:
    return f"{fraction * 100:.0f} %"


def plural(count: float, noun: str) -> str:
    """A mean, unlike a whole number, is given to three digits."""
    shown = f"{float(f'{count:.3g}'):,.10g}" if isinstance(count, float) else f"{count:,}"
    return f"{shown} {noun}{'' if shown == '1' else 's'}"


def printable(text: str) -> str:
    """Control codes in a name must not reach the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)


def either(names: Sequence[str]) -> str:
    """Lists alternatives, as in "a, b or c"."""
    return all_of(names, "or")


def all_of(names: Sequence[str], last_word: str = "and") -> str:
    """Lists the names, as in "a, b and c"."""
    return f" {last_word} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
