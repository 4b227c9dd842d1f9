"""What a step may use."""

from __future__ import annotations

from stepbox._model.frozen import Frozen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_LARGEST = 2**63 - 1
_UNITS = {"": 1, "b": 1}
for _power, _prefix in enumerate("kmgt", 1):
    _UNITS[_prefix + "b"] = 1000**_power
    _UNITS |= dict.fromkeys((_prefix, _prefix + "i", _prefix + "ib"), 1024**_power)


class _Unset:
    def __repr__(self) -> str:
        return "<default>"


_UNSET: Any = _Unset()


def _refuse_type(name: str, value: object, wanted: str) -> TypeError:
    return TypeError(f"Limits.{name} must be {wanted} or None, not {value!r}")


def _seconds(name: str, value: Any) -> float | None:
    if isinstance(value, bool | str | bytes) or not hasattr(value, "__float__"):
        raise _refuse_type(name, value, "a number of seconds")
    if not value > 0:
        raise ValueError(f"Limits.{name} must be above 0, not {value!r}. None turns it off.")
    if value > _LARGEST:
        return None
    return value if type(value) is int else float(value)


def _whole(name: str, value: Any, least: int, wanted: str = "a whole number") -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise _refuse_type(name, value, wanted)
    if value < least:
        raise ValueError(f"Limits.{name} must be at least {least}, not {value}. None turns it off.")
    return min(int(value), _LARGEST)


def _count(name: str, value: object) -> int:
    return _whole(name, value, 0)


def _positive(name: str, value: object) -> int:
    return _whole(name, value, 1)


def _size(name: str, value: object) -> int:
    if isinstance(value, str):
        text = value.strip().lower()
        number = text.rstrip("kmgtib")
        try:
            count = int(float(number) * _UNITS[text[len(number) :]])
        except (ValueError, KeyError, OverflowError):
            count = -1
        if count < 0:
            raise ValueError(
                f'Limits.{name} must be a size such as "512MiB" or "2GB", not {value!r}'
            )
        value = count
    return _whole(name, value, 0 if name == "disk" else 1, 'bytes, a size such as "512MiB",')


_PARSERS: dict[str, Callable[[str, Any], float | None]] = {
    "timeout": _seconds,
    "total_timeout": _seconds,
    "cpu_time": _seconds,
    "tool_timeout": _seconds,
    "memory": _size,
    "disk": _size,
    "output": _count,
    "int_bits": _positive,
    "operations": _count,
    "while_iterations": _count,
    "tool_calls": _count,
    "threads": _positive,
    "value_size": _size,
    "processes": _count,
    "checkpoints": _count,
}
# A test keeps these the same as those of include/stepbox/limits.h.
_DEFAULTS: dict[str, float | None] = dict.fromkeys(_PARSERS)
_DEFAULTS |= {"timeout": 30.0, "total_timeout": 1800.0, "memory": 2 << 30, "disk": 1 << 30}
_DEFAULTS |= {"output": 50_000, "int_bits": 10_000_000, "tool_calls": 10_000, "threads": 64}
_DEFAULTS |= {"value_size": 256 << 20, "processes": 32, "checkpoints": 32}


class Limits(Frozen):
    """What a step may use. None turns a limit off; docs/reference/limits.md says what each counts.

    Sizes are bytes or strings such as "512MiB", and read back as bytes. Passed to `Session.run`,
    only the fields that were given override the session's.
    """

    __module__ = "stepbox"

    timeout: float | None
    total_timeout: float | None
    cpu_time: float | None
    tool_timeout: float | None
    memory: int | None
    disk: int | None
    output: int | None
    int_bits: int | None
    operations: int | None
    while_iterations: int | None
    tool_calls: int | None
    threads: int | None
    value_size: int | None
    processes: int | None
    checkpoints: int | None
    _given: dict[str, Any]

    def __init__(
        self,
        *,
        timeout: float | None = _UNSET,
        total_timeout: float | None = _UNSET,
        cpu_time: float | None = _UNSET,
        tool_timeout: float | None = _UNSET,
        memory: int | str | None = _UNSET,
        disk: int | str | None = _UNSET,
        output: int | None = _UNSET,
        int_bits: int | None = _UNSET,
        operations: int | None = _UNSET,
        while_iterations: int | None = _UNSET,
        tool_calls: int | None = _UNSET,
        threads: int | None = _UNSET,
        value_size: int | str | None = _UNSET,
        processes: int | None = _UNSET,
        checkpoints: int | None = _UNSET,
    ) -> None:
        given = {
            name: None if value is None else _PARSERS[name](name, value)
            for name, value in locals().items()
            if name in _PARSERS and value is not _UNSET
        }
        self.__dict__.update(_DEFAULTS, **given, _given=given)

    def __repr__(self) -> str:
        return f"Limits({', '.join(f'{name}={value!r}' for name, value in self._given.items())})"


def overlay(base: Limits, override: Limits) -> Limits:
    """`base`, with the fields that were given to `override`."""
    return Limits(**{**base._given, **override._given})


def require_limits(limits: object) -> Limits:
    if not isinstance(limits, Limits):
        raise TypeError(f"limits must be a stepbox.Limits, not {type(limits).__name__}")
    return limits
