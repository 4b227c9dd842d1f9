"""What the code learns of a tool's exception: its classes and its message, but no traceback."""

_MAX_MESSAGE = 50_000
_PLAIN = (str, int, float, bytes, bool, type(None))
_MAX_MEMBERS = 20
_MAX_GROUP_DEPTH = 5


def _message(error: BaseException) -> str:
    try:
        message = str.__str__(str(error))
    except Exception:
        return "<exception str() failed>"
    return message if len(message) <= _MAX_MESSAGE else message[:_MAX_MESSAGE] + "... (cut short)"


def _is_plain(value: object) -> bool:
    if type(value) is tuple:
        return len(value) < 20 and all(type(item) in _PLAIN for item in value)
    return type(value) in _PLAIN and not (
        isinstance(value, str | bytes) and len(value) > _MAX_MESSAGE
    )


def _arguments(error: BaseException, message: str) -> tuple[object, ...]:
    """A class that words its own message may keep in its arguments what it does not show."""
    shows_them = not hasattr(type(error).__str__, "__code__")
    return error.args if shows_them and all(map(_is_plain, error.args)) else (message,)


def _description(error: BaseException, depth: int) -> dict[str, object]:
    message = _message(error)
    # The lineage holds only Exceptions: a tool's SystemExit must not pass for the code's own.
    lineage = [kind for kind in type(error).__mro__ if issubclass(kind, Exception)]
    fields: tuple[str, ...] = ()
    if isinstance(error, OSError):
        fields = ("errno", "strerror", "filename", "filename2")
    values = {name: getattr(error, name) for name in fields}
    members: list[BaseException] = []
    if any(kind.__name__ == "ExceptionGroup" for kind in lineage) and depth < _MAX_GROUP_DEPTH:
        members = getattr(error, "exceptions", [])[:_MAX_MEMBERS]
    return {
        "name": type(error).__name__,
        "lineage": [(str(kind.__module__), kind.__qualname__) for kind in lineage],
        "message": getattr(error, "message", message) if members else message,
        "args": _arguments(error, message),
        "fields": {
            name: value for name, value in values.items() if value is not None and _is_plain(value)
        },
        "members": [_description(member, depth + 1) for member in members],
    }


def describe(error: BaseException) -> tuple[dict[str, object], str]:
    """What stepbox._guest.tool_errors.rebuild takes, and a line for Result.tool_calls."""
    name, message = type(error).__name__, _message(error)
    summary = f"{name}: {message}" if message else name
    return _description(error, 0), summary.encode(errors="backslashreplace").decode()
