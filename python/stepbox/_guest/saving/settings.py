"""The settings of libraries, which the code can change and no variable holds."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from stepbox._guest.saving.differences import is_own
from stepbox._guest.saving.outcomes import FAILURES, reason_for

# Each takes the module. A getter returns None if there is nothing to keep.
Accessors = tuple[Callable[[Any], Any], Callable[[Any, Any], object]]


def _functions(get: str, set: str) -> Accessors:
    return lambda module: getattr(module, get)(), lambda module, state: getattr(module, set)(state)


def _set_each(assign: Callable[[str, Any], object], values: dict[str, Any]) -> None:
    """A setting that this version refuses costs no other."""
    refused = []
    for name, value in values.items():
        try:
            assign(name, value)
        except FAILURES:
            refused.append(name)
    if refused:
        raise ValueError(f"these settings were refused: {', '.join(refused)}")


def _set_warnings(warnings: Any, filters: list[Any]) -> None:
    warnings.resetwarnings()
    warnings.filters[:] = filters


def _get_csv(csv: Any) -> object:
    options = ("delimiter", "doublequote", "escapechar", "lineterminator", "quotechar")
    options += ("quoting", "skipinitialspace", "strict")  # type: ignore[assignment]
    dialects = {
        name: {option: getattr(csv.get_dialect(name), option) for option in options}
        for name in csv.list_dialects()
    }
    return csv.field_size_limit(), dialects


def _set_csv(csv: Any, state: Any) -> None:
    csv.field_size_limit(state[0])
    _set_each(lambda name, options: csv.register_dialect(name, **options), state[1])


def _get_logging(logging: Any) -> object:
    """Without handlers of a library's own classes. Its import adds them again."""
    loggers = {"": logging.root, **logging.root.manager.loggerDict}
    state = {}
    for name, logger in loggers.items():
        if isinstance(logger, logging.Logger):
            handlers = [
                each
                for each in logger.handlers
                if is_own(each) or type(each).__module__ in ("logging", "logging.handlers")
                if type(each) is not logging.NullHandler
            ]
            if handlers or logger.level or logger.filters or not logger.propagate:
                state[name] = logger.level, logger.propagate, logger.filters, handlers
    return logging.root.manager.disable, state


def _set_logging(logging: Any, state: Any) -> None:
    logging.disable(state[0])
    for name, (level, propagate, filters, handlers) in state[1].items():
        logger = logging.getLogger(name)
        logger.setLevel(level)
        logger.propagate, logger.filters = propagate, filters
        kinds = {type(handler) for handler in handlers}
        logger.handlers = [each for each in logger.handlers if type(each) not in kinds] + handlers


def _set_numpy(numpy: Any, state: Any) -> None:
    numpy.seterr(**state["errors"])
    numpy.set_printoptions(**state["printing"])


def _get_pandas(pandas: Any) -> object:
    config = sys.modules["pandas._config.config"]
    changed = {}
    for name, option in config._registered_options.items():
        holder, key = config._get_root(name)  # Which, unlike get_option, warns of nothing.
        if holder[key] is not option.defval and holder[key] != option.defval:
            changed[name] = holder[key]
    return changed or None


def _get_matplotlib(matplotlib: Any) -> object:
    defaults, maps = dict(dict.items(matplotlib.rcParamsDefault)), matplotlib.colormaps
    settings = {
        name: value
        for name, value in dict.items(matplotlib.rcParams)
        if value != defaults.get(name) and (name != "backend" or type(value) is str)
    }
    added = {name: maps[name] for name in maps if name not in maps._builtin_cmaps}
    return {"settings": settings, "colormaps": added}


def _set_matplotlib(matplotlib: Any, state: Any) -> None:
    for name, colormap in state["colormaps"].items():
        if name not in matplotlib.colormaps:
            matplotlib.colormaps.register(colormap, name=name)
    _set_each(matplotlib.rcParams.__setitem__, state["settings"])


def _get_pyplot(pyplot: Any) -> object:
    """The open figures, with the current one last."""
    from stepbox._guest.display import figures

    managers = sys.modules["matplotlib._pylab_helpers"].Gcf.figs
    found = {number: manager.canvas.figure for number, manager in managers.items()}
    return [(number, each, figures.is_unchanged(each)) for number, each in found.items()] or None


def _set_pyplot(pyplot: Any, state: Any) -> None:
    """Loading has opened each figure, but under a new number."""
    from stepbox._guest.display import figures

    managers = sys.modules["matplotlib._pylab_helpers"].Gcf.figs
    managers.clear()
    for number, figure, was_shown in state:
        managers[number] = figure.canvas.manager
        managers[number].num = number
        vars(figure)["_number" if "_number" in vars(figure) else "number"] = number
        if was_shown:
            figures.mark_unchanged(figure)


# By module. Files have these names, and a state in the form that its getter gives.
_ACCESSORS: dict[str, Accessors] = {
    "calendar": _functions("firstweekday", "setfirstweekday"),
    "csv": (_get_csv, _set_csv),
    "decimal": _functions("getcontext", "setcontext"),
    "locale": (
        lambda locale: locale.setlocale(locale.LC_ALL),
        lambda locale, name: locale.setlocale(locale.LC_ALL, name),
    ),
    "logging": (_get_logging, _set_logging),
    "random": _functions("getstate", "setstate"),
    "socket": _functions("getdefaulttimeout", "setdefaulttimeout"),
    "warnings": (lambda warnings: list(warnings.filters), _set_warnings),
    "matplotlib": (_get_matplotlib, _set_matplotlib),
    "matplotlib.pyplot": (_get_pyplot, _set_pyplot),
    "numpy": (lambda np: {"errors": np.geterr(), "printing": np.get_printoptions()}, _set_numpy),
    "numpy.random": _functions("get_state", "set_state"),
    "pandas": (_get_pandas, lambda pandas, options: _set_each(pandas.set_option, options)),
    "sklearn": (lambda sklearn: sklearn.get_config(), lambda sk, state: sk.set_config(**state)),
    "torch": _functions("get_rng_state", "set_rng_state"),
}


def library_states(lost: dict[str, str]) -> dict[str, object]:
    """Under names that no variable can have. A getter that fails is entered in `lost`."""
    states = {}
    for name, (get, _) in _ACCESSORS.items():
        try:
            if (module := sys.modules.get(name)) and (state := get(module)) is not None:
                states[f"<{name}>"] = state
        except FAILURES as fault:
            lost[f"<{name}>"] = reason_for(fault)
    return states


def is_library_state(name: str) -> bool:
    return name.startswith("<") and name[1:-1] in _ACCESSORS


def set_library_state(name: str, state: object) -> None:
    module = name[1:-1]
    __import__(module)
    _ACCESSORS[module][1](sys.modules[module], state)
