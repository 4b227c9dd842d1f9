"""The host's dataclasses, models, enums and named tuples: describing them, and rebuilding them."""

import dataclasses
import enum
import site
import sys
import sysconfig
from collections import deque
from functools import cache, cached_property
from types import FunctionType
from typing import Any

from stepbox._values.formats import Inconsistent, all_are, require
from stepbox._values.shapes import computed_fields, fields_of, shape_of

_PLAIN_DEFAULTS = {
    *("NoneType", "bool", "int", "float", "complex", "str", "bytes"),
    *("Decimal", "date", "time", "datetime", "timedelta", "PosixPath", "UUID"),
}
_BEHAVIOUR = (FunctionType, property, cached_property, classmethod, staticmethod)
_MOST_FAULTS = 10


@cache
def _library_folders() -> tuple[str, ...]:
    return tuple(f"{path}/" for path in (sysconfig.get_path("stdlib"), *site.getsitepackages()))


def describe(kind: Any) -> list[Any]:
    """[shape, module, qualified name, whether the worker should import it, details]."""
    shape = shape_of(kind)
    path = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    installed = kind.__module__ != "__main__" and path.startswith(_library_folders())
    details = _DETAILS[shape](kind) | {"doc": kind.__doc__, "left_behind": _left_behind(kind)}
    return [shape, kind.__module__, kind.__qualname__, installed, details]


def _left_behind(kind: type) -> list[str]:
    """The class's own methods and properties, which a stand-in lacks."""
    return [
        name
        for base in kind.__mro__
        if base.__module__.partition(".")[0] not in ("builtins", "enum", "pydantic")
        for name, member in vars(base).items()
        if not name.startswith("_") and isinstance(member, _BEHAVIOUR)
    ]


def is_plain_default(value: object) -> bool:
    if type(value) in (tuple, frozenset):
        return all(map(is_plain_default, value))  # type: ignore[call-overload]
    return type(value).__name__ in _PLAIN_DEFAULTS or isinstance(value, enum.Enum)


def _default(required: bool, value: object, factory: Any) -> list[Any]:
    """How the worker fills a field that the code leaves out. Other factories run only here."""
    if required:
        return ["required", None]
    if factory in (list, dict, set):
        return ["empty", factory()]
    return ["value", value] if factory is None and is_plain_default(value) else ["host", None]


def _dataclass_details(kind: Any) -> dict[str, Any]:
    fields = []
    for field in dataclasses.fields(kind):
        factory = None if field.default_factory is dataclasses.MISSING else field.default_factory
        required = field.init and factory is None and field.default is dataclasses.MISSING
        options = {name: bool(getattr(field, name)) for name in ("init", "repr", "compare")}
        options["kw_only"] = field.kw_only is True
        fields.append([field.name, *_default(required, field.default, factory), options])
    options = {name: getattr(kind.__dataclass_params__, name) for name in ("frozen", "order")}
    options["unsafe_hash"] = kind.__hash__ is not None
    return {"fields": fields, "options": options}


def _model_details(kind: Any) -> dict[str, Any]:
    fields = []
    for name, field in kind.model_fields.items():
        default = _default(field.is_required(), field.default, field.default_factory)
        fields.append([name, *default, {"alias": field.alias, "repr": field.repr}])
    fields += [[name, "host", None, {}] for name in computed_fields(kind)]
    return {"fields": fields, "options": {"frozen": bool(kind.model_config.get("frozen"))}}


def _enum_details(kind: Any) -> dict[str, Any]:
    bases = ("IntFlag", "Flag", "IntEnum", "StrEnum", "Enum")
    return {
        "base": next(name for name in bases if issubclass(kind, getattr(enum, name, ()))),
        "mixin": next(
            (base.__name__ for base in (int, str, float) if issubclass(kind, base)), None
        ),
        "members": [[name, member.value] for name, member in kind.__members__.items()],
    }


def _tuple_details(kind: Any) -> dict[str, Any]:
    defaults = list(getattr(kind, "_field_defaults", {}).values())
    plain = all(map(is_plain_default, defaults))
    return {"fields": list(kind._fields), "defaults": defaults if plain else []}


_DETAILS: dict[str | None, Any] = {
    "dataclass": _dataclass_details,
    "model": _model_details,
    "enum": _enum_details,
    "tuple": _tuple_details,
}


def state_of(value: Any, shape: str) -> Any:
    if shape == "enum":
        return value.value if isinstance(value, enum.Flag) else value.name
    if shape == "tuple":
        return list(value)
    fields = fields_of(value, shape)
    if shape == "dataclass":
        return fields
    fields |= {name: getattr(value, name) for name in computed_fields(type(value))}
    return [fields, list(value.model_fields_set)]


def weigh(kind: Any, state: Any) -> int:
    """Validation turns a range into a list, and Decimal("1e999999999") into an int."""
    weight = 0
    pending = [state] if hasattr(kind, "__pydantic_validator__") else []
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            pending += [*item, *item.values()]
        elif isinstance(item, list | tuple | set | frozenset | deque):
            pending += item
        elif type(item) is range or type(item).__name__ == "RangeIndex":
            weight += 40 * abs((item.stop - item.start) // item.step)
        elif type(item).__name__ == "Decimal":
            weight += item.adjusted() ** 2 // 64
    return weight


def rebuild(kind: Any, state: Any) -> object:
    """The class's own constructor or validators make the value, and may refuse."""
    try:
        return _REBUILD[shape_of(kind)](kind, state)
    except Inconsistent as error:
        raise Inconsistent(str(error), kind.__name__) from None
    except Exception as error:
        raise Inconsistent(_explain(error)[:2000], kind.__name__) from error


def _explain(error: Any) -> str:
    if type(error).__name__ != "ValidationError" or not hasattr(error, "errors"):
        return f"{type(error).__name__}: {error}"
    # The text leaves out the rejected input, which could be the object behind a handle.
    return "validation failed: " + "; ".join(
        f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".removeprefix(": ")
        for fault in error.errors()[:_MOST_FAULTS]
    )


def _check_fields(fields: Any) -> None:
    require(type(fields) is dict and all_are(str, fields), "its fields are malformed")


def _rebuild_dataclass(kind: Any, fields: dict[str, Any]) -> object:
    _check_fields(fields)
    late = [field for field in dataclasses.fields(kind) if not field.init and field.name in fields]
    late_names = {field.name for field in late}
    value = kind(**{name: item for name, item in fields.items() if name not in late_names})
    for field in late:
        current = getattr(value, field.name, dataclasses.MISSING)
        computed = current is not field.default and field.default_factory is dataclasses.MISSING
        if not computed:
            object.__setattr__(value, field.name, fields[field.name])
    return value


def _rebuild_model(kind: Any, state: list[Any]) -> object:
    require(type(state) is list and len(state) == 2, "its fields are malformed")
    fields, given = state
    _check_fields(fields)
    require(type(given) is list and all_are(str, given), "its fields are malformed")
    fields = {name: fields[name] for name in fields if name not in computed_fields(kind)}
    if kind.__pydantic_root_model__:
        return kind.model_validate(fields["root"])
    if "by_name" in kind.model_validate.__code__.co_varnames:  # pydantic 2.11 and later.
        value = kind.model_validate(fields, by_name=True)
    else:
        aliases = {name: field.alias for name, field in kind.model_fields.items()}
        value = kind.model_validate({aliases.get(name) or name: fields[name] for name in fields})
    value.model_fields_set.intersection_update(given)
    return value


def _rebuild_enum(kind: Any, state: Any) -> object:
    if issubclass(kind, enum.Flag):
        require(type(state) is int and state.bit_length() <= 1024, "its value is not a flag")
        return kind(state)
    require(type(state) is str and state in kind.__members__, "it has no such member")
    return kind[state]


def _rebuild_tuple(kind: Any, items: list[Any]) -> object:
    require(type(items) is list, "its items are malformed")
    return kind(*items)


_REBUILD: dict[str | None, Any] = {
    "dataclass": _rebuild_dataclass,
    "model": _rebuild_model,
    "enum": _rebuild_enum,
    "tuple": _rebuild_tuple,
}
