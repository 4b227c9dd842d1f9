"""Dates, times and zones."""

import os
import re
import sys
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from functools import cache, partial
from typing import Any

from stepbox._values.formats import NONE, Format, Inconsistent, Reduced, named, require

_DATETIME_TEXT = 0
_EPOCH_SECONDS = 1
_DATE_TEXT = 1004
_MINUTE = timedelta(minutes=1)
_RFC_3339 = re.compile(r"(.{19})(?:\.(\d{1,30}))?(?:[Zz]|([+-]\d\d:\d\d))")
_ZONE_KEY = re.compile(r"[\w+-]{1,40}(/[\w+-]{1,40}){0,3}", re.ASCII)


def reduce(value: Any, room: int) -> Reduced:
    if isinstance(value, datetime):
        return _reduce_datetime(value)
    if isinstance(value, date):
        return _DATE_TEXT, date.isoformat(value)
    if isinstance(value, time):
        wall_time = time.isoformat(value.replace(tzinfo=None))
        return named("datetime.time", wall_time, value.fold, value.tzinfo)
    if isinstance(value, timedelta):
        return named("datetime.timedelta", value.days, value.seconds, value.microseconds)
    if isinstance(value, timezone):
        return named("datetime.timezone", value.utcoffset(None), _given_name(value))
    if isinstance(value, tzinfo):
        if (key := zone_key(value)) is not None:
            return named("zoneinfo.ZoneInfo", key)
        if (offset := value.utcoffset(None)) is not None:
            return named("datetime.timezone", offset, None)
    return NotImplemented  # type: ignore[no-any-return]


def _given_name(zone: timezone) -> str | None:
    arguments = zone.__getinitargs__()  # type: ignore[attr-defined]
    return arguments[1] if len(arguments) > 1 else None


def zone_key(zone: tzinfo) -> str | None:
    """The IANA name of a zone from zoneinfo, pytz or dateutil."""
    key = getattr(zone, "key", None) or getattr(zone, "zone", None)
    if key is None:
        key = str(getattr(zone, "_filename", "")).rpartition("zoneinfo/")[2]
    return key if isinstance(key, str) and _ZONE_KEY.fullmatch(key) else None


def _reduce_datetime(value: datetime) -> Reduced:
    zone, fold = value.tzinfo, value.fold
    if zone is None:
        return named("datetime.datetime", datetime.isoformat(value), fold, None)
    if not isinstance(zone, timezone):
        zone, fold = _portable_zone(value, zone)
    elif not fold and not zone.utcoffset(None) % _MINUTE and _given_name(zone) is None:
        return _DATETIME_TEXT, datetime.isoformat(value).replace("+00:00", "Z")
    return named("datetime.datetime", datetime.isoformat(value.replace(tzinfo=None)), fold, zone)


def _portable_zone(value: datetime, zone: tzinfo) -> tuple[tzinfo | None, int]:
    """A zone and fold of the standard library's that give the same instant."""
    offset = value.utcoffset()
    if (key := zone_key(zone)) is not None:
        if "zoneinfo" in sys.modules and type(zone) is sys.modules["zoneinfo"].ZoneInfo:
            return zone, value.fold
        for fold in (0, 1) if _is_zone(key) else ():
            if value.replace(tzinfo=zone_for_key(key), fold=fold).utcoffset() == offset:
                return zone_for_key(key), fold
    return None if offset is None else timezone(offset), 0


@cache
def _packaged_zones() -> set[str]:
    import zoneinfo

    return zoneinfo.available_timezones()


def _is_zone(key: str) -> bool:
    # ZoneInfo would import a module named after a key that it has no file for.
    import zoneinfo

    return _ZONE_KEY.fullmatch(key) is not None and (
        any(os.path.isfile(f"{folder}/{key}") for folder in zoneinfo.TZPATH)
        or key in _packaged_zones()
    )


@cache
def zone_for_key(key: str) -> tzinfo:
    import zoneinfo

    require(_is_zone(key), f"there is no time zone {key[:100]!r}")
    return zoneinfo.ZoneInfo(key)


def _from_rfc_3339(text: str) -> datetime:
    match = _RFC_3339.fullmatch(text)
    if match is None:
        raise Inconsistent("it is not an RFC 3339 time")
    seconds, fraction, offset = match.groups("")
    return datetime.fromisoformat(f"{seconds}.{fraction:0<6.6}{offset or '+00:00'}")


def _from_iso(kind: type[datetime | time], text: str, fold: int, zone: tzinfo | None) -> object:
    return kind.fromisoformat(text).replace(tzinfo=zone, fold=fold)


def _timezone(offset: timedelta, name: str | None) -> timezone:
    return timezone(offset) if name is None else timezone(offset, name)


FORMATS = {
    _DATETIME_TEXT: Format(_from_rfc_3339, str),
    _EPOCH_SECONDS: Format(lambda at: datetime.fromtimestamp(at, timezone.utc), (int, float)),
    _DATE_TEXT: Format(date.fromisoformat, str),
    "datetime.datetime": Format(partial(_from_iso, datetime), str, int, (tzinfo, NONE)),
    "datetime.time": Format(partial(_from_iso, time), str, int, (tzinfo, NONE)),
    "datetime.timedelta": Format(timedelta, int, int, int),
    "datetime.timezone": Format(_timezone, timedelta, (str, NONE)),
    "zoneinfo.ZoneInfo": Format(zone_for_key, str),
}
