"""A row's optional fields. Files may use these names for other things, so a misfit only warns."""

from typing import Any

from stepbox import Limits

# Part of output format 1: a resumed batch knows by it which stored rows had a field ignored.
IGNORED = "The row's field "
_DATA_SETS_TESTS = ("test", "test_list", "input_output", "public_test_cases")


def usable_extras(fields: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The fields that apply, and a warning for each of the others.

    Tests that cannot be read are a ValueError, since a row that ran without them would be `ok`.
    """
    cases = None
    warnings: list[str] = []
    if fields.get("cases") is None:
        warnings += [
            f'{IGNORED}"{name}" was ignored: to judge by a data set\'s tests, give --problems.'
            for name in _DATA_SETS_TESTS
            if fields.get(name)
        ]
    elif not (cases := _cases(fields)):
        warnings.append(f'{IGNORED}"cases" was ignored: it holds no tests.')
    extras, misfits = extras_beside(cases, fields)
    return extras, warnings + misfits


def extras_beside(cases: object, fields: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """As `usable_extras`, for a row whose `cases` have been read already, or are None."""
    extras: dict[str, Any] = {"cases": cases} if cases else {}
    warnings: list[str] = []
    if fields.keys().isdisjoint(_READERS):
        return extras, warnings
    for name, read in _READERS.items():
        if fields.get(name) is None or (name in _RULES and "cases" not in extras):
            continue
        try:
            if name == "script" and fields[name] and fields.get("code") is None:
                raise ValueError('it goes with "code", not "steps"')
            extras[name] = read(fields[name], extras)
        except (TypeError, ValueError) as fault:
            warnings.append(f'{IGNORED}"{name}" was ignored: {str(fault).removesuffix(".")}.')
    return extras, warnings


def _cases(fields: dict[str, Any]) -> object:
    from stepbox._host.datasets.case_shapes import cases_in, looks_like_tests

    if not looks_like_tests(fields["cases"]):
        return None
    if fields.get("code") is None:
        raise ValueError('"cases" goes with "code", not "steps"')
    try:
        return cases_in(fields["cases"])
    except (TypeError, ValueError, AttributeError, RecursionError) as fault:
        raise ValueError(f'"cases" cannot be read: {fault}') from None


def _compare(value: object, _: object) -> object:
    from stepbox._host.judging.judge import check_comparison

    check_comparison(value, None)
    return value


def _tolerance(value: object, extras: dict[str, Any]) -> object:
    from stepbox._host.judging.judge import check_comparison

    check_comparison(extras.get("compare", "lines"), value)
    return value


def _flag(value: object, _: object) -> object:
    if not isinstance(value, bool):
        raise ValueError("it must be true or false")
    return value


def _stdin(value: object, extras: dict[str, Any]) -> bytes:
    if "cases" in extras:
        raise ValueError("each case has its own")
    if not isinstance(value, str):
        raise ValueError("it must be a string")
    return value.encode(errors="surrogateescape")


def _files(value: object, _: object) -> object:
    if not isinstance(value, dict) or not all(isinstance(each, str) for each in value.values()):
        raise ValueError("it must be an object from path to text")
    return value


def _limits(value: object, _: object) -> Limits:
    if not isinstance(value, dict):
        raise ValueError('it must be an object such as {"timeout": 2}')
    if unknown := value.keys() - Limits()._fields():
        raise ValueError(f"there is no limit named {min(unknown)[:40]!r}")
    return Limits(**value)


_RULES = {
    "compare": _compare,
    "tolerance": _tolerance,
    "stop_early": _flag,
    "isolated": _flag,
    "each_test": _flag,
}
_READERS: dict[str, Any] = {
    **_RULES,
    "script": _flag,
    "stdin": _stdin,
    "files": _files,
    "limits": _limits,
}
