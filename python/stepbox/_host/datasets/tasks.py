"""What each data set's row says: its tests, its own solution, and how its harness compares."""

import base64
import json
import re
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from stepbox._host.datasets.case_shapes import Cases, cases_in, parsed
from stepbox._host.datasets.replies import Completion, code_of

_MOST_UNPACKED = 1 << 30
_FUTURE = re.compile(r"^from __future__ import [\w, ]+\r?\n", re.MULTILINE)
# EvalPlus stores only inputs, and compares with the task's own solution.
_AGAINST_REFERENCE = """\
import copy, json, numpy

own = {{}}
exec({reference!r}, own)
for args in json.loads({inputs!r}):
    found, tolerance = {entry}(*copy.deepcopy(args)), {tolerance!r}
    if {entry!r} == "find_zero":  # Any root will do.
        assert abs(own["poly"](*args, float(found))) <= tolerance, f"{{found!r:.200}} is no root"
        continue
    expected = own[{entry!r}](*copy.deepcopy(args))
    if found == expected:
        continue
    items = expected if isinstance(expected, list | tuple) else [expected]
    if items and all(isinstance(item, float) for item in items):
        tolerance = tolerance or 1e-6
    message = f"for {{args!r:.200}}: expected {{expected!r:.200}}, got {{found!r:.200}}"
    assert tolerance and type(found) is type(expected), message
    assert numpy.shape(found) == numpy.shape(expected), message
    assert numpy.allclose(found, expected, rtol=1e-7, atol=tolerance), message
"""


class Task(NamedTuple):
    cases: Cases
    reference: str | None = None
    """The row's own solution, whole."""
    prompt: str = ""
    """The code that a completion continues."""
    comparison: Mapping[str, Any] = {}
    """The judge's options that match the data set's own harness."""

    def with_comparison(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The judge's `options`, and the data set's comparison unless they have their own."""
        comparison = {} if options.keys() & {"compare", "tolerance"} else self.comparison
        return {**comparison, **options}

    def program(self, completion: Completion) -> str:
        code = code_of(completion)
        if not self.prompt:
            return code
        return "".join(_FUTURE.findall(code)) + self.prompt + _FUTURE.sub("", code)


def task_of(row: Mapping[str, Any]) -> Task:
    if not isinstance(row, Mapping):
        raise TypeError(f"a row must be a dict, not {type(row).__name__}")
    # Tables are exported with null for the columns that a row does not use.
    row = {
        name: value.tolist() if hasattr(value, "tolist") else value
        for name, value in row.items()
        if value is not None
    }
    for field, read in _READERS.items():
        if field in row:
            try:
                return read(row)
            except KeyError as missing:
                raise ValueError(f'a row with "{field}" needs "{missing.args[0]}" too') from None
            except (TypeError, ValueError, AttributeError, RecursionError) as fault:
                raise ValueError(f'the row\'s "{field}" cannot be read: {fault}') from None
    fields = ", ".join(f'"{str(name)[:40]}"' for name in list(row)[:12]) or "none"
    raise ValueError(f"the row has no tests of a known data set. Its fields: {fields}")


def task_of_truth(truth: Any) -> Task:
    """A trainer's ground truth is a whole row, or only its tests. Either may be JSON text."""
    if isinstance(truth, str) and truth.lstrip().startswith("{"):
        truth = parsed(truth)
    if isinstance(truth, Mapping) and truth.keys() & _READERS.keys() and not _is_case(truth):
        return task_of(truth)
    is_apps = isinstance(truth, Mapping) and "inputs" in truth
    return _apps({"input_output": truth}) if is_apps else Task(cases_in(truth))


def _is_case(fields: Mapping[str, Any]) -> bool:
    return fields.keys() <= {"test", "names", "setup", "id", "name"}


def _text(row: Mapping[str, Any], name: str) -> str:
    if not isinstance(value := row[name], str):
        raise ValueError(f'"{name}" must be text, not {type(value).__name__}')
    return value


def _whole_solution(row: Mapping[str, Any]) -> str | None:
    return next((_text(row, name) for name in ("solution", "code") if name in row), None)


def _judges_own(row: Mapping[str, Any]) -> Task:
    return Task(cases_in(row["cases"]), _whole_solution(row))


def _continued(row: Mapping[str, Any], prompt: str, cases: Cases) -> Task:
    rest = _text(row, "canonical_solution") if "canonical_solution" in row else None
    return Task(cases, None if rest is None else prompt + rest, prompt)


def _evalplus(row: Mapping[str, Any]) -> Task:
    if "assertion" in row:
        raise ValueError(
            "this form of MBPP+ leaves its inputs' types and its comparisons to EvalPlus's code. "
            'Use the rows that have "test", which EvalPlus publishes as evalplus/mbppplus'
        )
    prompt, entry = _text(row, "prompt"), _text(row, "entry_point")
    test = _AGAINST_REFERENCE.format(
        reference=prompt + _text(row, "canonical_solution"),
        inputs=json.dumps([*row["base_input"], *row.get("plus_input", ())]),
        entry=entry,
        tolerance=float(row.get("atol", 0)),
    )
    return _continued(row, prompt, [{"test": test, "names": [entry]}])


def _mbpp(row: Mapping[str, Any]) -> Task:
    # `test_setup_code` uses the solution's classes, so it is part of the test.
    start = "\n".join([*row.get("test_imports", ()), row.get("test_setup_code", "")])
    assertions, reference = "\n".join(row["test_list"]), _whole_solution(row)
    # A task's function may be named as a built-in is, such as `sum`.
    defined = re.findall(r"^(?:def|class)\s+(\w+)", reference or "", re.MULTILINE)
    names = sorted({*defined} & {*re.findall(r"(?<![\w.])(\w+)\s*\(", assertions)})
    if not (test := _text(row, "test") if "test" in row else assertions).strip():
        raise ValueError("it is empty")
    return Task([{"test": f"{start}\n{test}\n", "names": names}], reference)


def _test_code(row: Mapping[str, Any]) -> Task:
    test = _text(row, "test")
    if "complete_prompt" in row:  # BigCodeBench
        case = {"test": test, "names": [_text(row, "entry_point")]}
        return _continued(row, _text(row, "complete_prompt"), [case])
    if "entry_point" not in row:
        return Task([{"test": test}], _whole_solution(row))
    prompt, entry = _text(row, "prompt"), _text(row, "entry_point")
    if entry.isidentifier():  # HumanEval, whose prompt has helpers that the test uses.
        case = {"test": f"{prompt}\n{test}\ncheck({entry})\n", "names": [entry]}
        return _continued(row, prompt, [case])
    # LeetCodeDataset, whose entry is like "Solution().twoSum" and whose prompt has node classes.
    return Task([{"setup": prompt, "test": f"{test}\ncheck({entry})\n"}], row.get("completion"))


def _livecodebench(row: Mapping[str, Any]) -> Task:
    def value_of(field: Any) -> Any:
        if not isinstance(field, str):
            return field
        return parsed(field if field.lstrip().startswith(("[", "{")) else _unpacked(field))

    tests = [*value_of(row["public_test_cases"]), *value_of(row["private_test_cases"] or [])]
    function = value_of(row.get("metadata") or {}).get("func_name")
    return Task(cases_in(tests, function), comparison={} if function else {"tolerance": 0})


def _unpacked(field: str) -> str:
    """The field is base64 of zlib of a pickle of one string. Its opcodes are listed, never run."""
    try:
        inflater = zlib.decompressobj()
        data = inflater.decompress(base64.b64decode(field), _MOST_UNPACKED)
    except (zlib.error, ValueError):
        raise ValueError("its tests are neither JSON nor packed as LiveCodeBench's are") from None
    if not inflater.eof:
        raise ValueError(f"its packed tests are cut short, or over {_MOST_UNPACKED:,} bytes")
    import pickletools

    texts: list[str] = []
    for opcode, argument, _ in pickletools.genops(data):
        if "UNICODE" in opcode.name and not texts:
            texts.append(str(argument))
        elif opcode.name not in ("PROTO", "FRAME", "MEMOIZE", "PUT", "BINPUT", "STOP"):
            raise ValueError("its packed tests are a pickle of more than one string")
    return "".join(texts)


def _apps(row: Mapping[str, Any]) -> Task:
    if row["input_output"] == "":
        raise ValueError("it is empty")
    cases, solutions = cases_in(row["input_output"]), row.get("solutions") or []
    solutions = parsed(solutions) if isinstance(solutions, str) else solutions
    comparison = {"compare": "tokens", "tolerance": 1e-5} if "stdin" in cases[0] else {}
    return Task(cases, next(iter(solutions), None), comparison=comparison)


def _verl(row: Mapping[str, Any]) -> Task:
    return task_of_truth(row["reward_model"]["ground_truth"])


# By the field that holds the tests. Where a row has several, the first has all of its tests.
_READERS = {
    "cases": _judges_own,
    "base_input": _evalplus,
    "test_list": _mbpp,
    "test": _test_code,
    "public_test_cases": _livecodebench,
    "input_output": _apps,
    "reward_model": _verl,
}
