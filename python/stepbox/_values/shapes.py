"""Classes whose instances are just their fields: dataclasses, models, enums and named tuples."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _derives(kind: type, module: str, name: str) -> bool:
    base = getattr(sys.modules.get(module), name, None)
    return base is not None and issubclass(kind, base) and kind is not base


def shape_of(kind: type) -> str | None:
    if _derives(kind, "enum", "Enum"):
        return "enum"
    if _derives(kind, "pydantic.main", "BaseModel") and hasattr(kind, "model_fields"):
        return "model"
    if hasattr(kind, "__dataclass_fields__"):
        return "dataclass"
    if issubclass(kind, tuple) and isinstance(getattr(kind, "_fields", None), tuple):
        return "tuple"
    return None


def fields_of(value: Any, shape: str) -> dict[str, Any]:
    if shape == "enum":
        return {"name": value.name, "value": value.value}
    if shape == "tuple":
        return dict(zip(value._fields, value, strict=True))
    if shape == "model":
        declared = type(value).model_fields
        fields = {name: item for name, item in vars(value).items() if name in declared}
        return fields | (value.model_extra or {})
    names = (field.name for field in sys.modules["dataclasses"].fields(value))
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def computed_fields(model: Any) -> list[str]:
    """Not `model_computed_fields`, which only instances have before pydantic 2.6."""
    return list(model.__pydantic_decorators__.computed_fields)


def distinct_names(classes: list[type]) -> dict[type, str]:
    """What the code and the prompt call each class. A later one of the same name gets a number."""
    own = {kind.__name__ for kind in classes}
    names: dict[type, str] = {}
    used: set[str] = set()
    for kind in dict.fromkeys(classes):
        name, count = kind.__name__, 1
        while name in used or (count > 1 and name in own):
            count += 1
            name = f"{kind.__name__}_{count}"
        names[kind] = name
        used.add(name)
    return names
