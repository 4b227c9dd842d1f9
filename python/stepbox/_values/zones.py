"""The zone of a pandas value, made again by the library that it came from.

pandas 2 takes Paris from pytz and Paris from zoneinfo for different dtypes, so a column whose zone
had changed library would no longer concatenate or merge with the one that it was copied from.
"""

from datetime import timedelta, timezone, tzinfo
from typing import Any

from stepbox._values.formats import require
from stepbox._values.times import zone_for_key, zone_key

ZONE = (tzinfo, tuple)
_MINUTE = timedelta(minutes=1)


def describe(zone: tzinfo | None) -> Any:
    """The zone itself, or (its library, its name or fixed offset)."""
    library = type(zone).__module__.partition(".")[0]
    if zone is None or library not in ("pytz", "dateutil"):
        return zone
    name = zone_key(zone) or zone.utcoffset(None)
    return zone if name is None else (library, name)


def rebuild(described: Any) -> Any:
    if not isinstance(described, tuple):
        return described
    library, name = described
    require(library in ("pytz", "dateutil") and type(name) in (str, timedelta), "its zone is wrong")
    # This also checks the name, which dateutil would take for any path.
    standard = zone_for_key(name) if type(name) is str else timezone(name)
    try:
        return (_from_pytz if library == "pytz" else _from_dateutil)(name) or standard
    except (ImportError, KeyError):
        return standard


def _from_pytz(name: str | timedelta) -> Any:
    pytz = __import__("pytz")
    return pytz.timezone(name) if isinstance(name, str) else pytz.FixedOffset(name // _MINUTE)


def _from_dateutil(name: str | timedelta) -> Any:
    tz = __import__("dateutil.tz").tz
    if isinstance(name, str):
        return tz.gettz(name)
    return tz.tzoffset(None, name) if name else tz.UTC
