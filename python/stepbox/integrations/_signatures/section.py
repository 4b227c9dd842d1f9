"""The part of a prompt that tells of the tools: in full, or in outline if the code can search."""

from __future__ import annotations

import sys
from collections import Counter

from stepbox._host.extension import Help
from stepbox.integrations._signatures.catalog import MOST_SHOWN, Finder, Search, flattened
from stepbox.integrations._signatures.stubs import Functions, definitions

# In characters: for namespaces' functions in full, and for each list of an outline.
_ROOM_IN_FULL = 12_000
_ROOM_IN_OUTLINE = 1_400
_RESULTS = (
    "A namespace's function gives data of its return type, or text where that is str: use "
    "json.loads if the text is JSON. With pictures or files it gives a File (.data, .text, "
    ".mime_type, .save(path)) or a list of texts and Files. A failure is an exception. Keep large "
    "results in variables, and print only what you need."
)


def functions_section(tools: Functions) -> str:
    finders = {name: tool for name, tool in tools.items() if isinstance(tool, Finder)}
    own = {name: tool for name, tool in tools.items() if name not in finders}
    functions, remarks = flattened(own)
    search, covered = None, set()
    for name, tool in finders.items():
        if isinstance(tool, Search):
            search = name
            covered = {key for key, each in tool.catalog.tools.items() if own.get(key) is each}
    findable = [name for name in functions if name.partition(".")[0] in covered]
    plain = [name for name in findable if "." not in name]
    members = {name: functions[name] for name in findable if "." in name}
    left_out = plain if len(plain) > MOST_SHOWN else []
    if members and (len(findable) > MOST_SHOWN or len(definitions(members, own)) > _ROOM_IN_FULL):
        left_out = [*left_out, *members]
    hidden = set(left_out)
    parts = []
    if shown := {name: each for name, each in functions.items() if name not in hidden}:
        parts.append(
            "These functions are already defined. Do not import them.\n"
            f"```python\n{definitions(shown, own)}\n```"
        )
    if len(plain) > MOST_SHOWN:
        parts.append(f"{len(plain):,} functions are already defined: {_some(plain)}.")
    if remarks:
        parts += [_namespaces(remarks, functions), _RESULTS]
    if search is not None:
        parts.append(_advice(search, finders, is_needed=bool(hidden)))
    return "\n\n".join(parts)


def _some(names: list[str]) -> str:
    text = ", ".join(names)
    if len(text) <= _ROOM_IN_OUTLINE:
        return text
    kept = text[:_ROOM_IN_OUTLINE].split(", ")[:-1]
    return f"{', '.join(kept)} and {len(names) - len(kept):,} more"


def _namespaces(remarks: dict[str, str], functions: Functions) -> str:
    counts = Counter(name.partition(".")[0] for name in functions if "." in name)
    heads = {name: f"{name} ({counts[name]:,})" for name in remarks}
    room = min((_ROOM_IN_OUTLINE - len("".join(heads.values()))) // len(heads) - 8, 300)
    text = "These namespaces are already defined, each with this many functions:"
    if room < 30:
        text += f" {_some(list(heads.values()))}."
    else:
        for name, remark in remarks.items():
            remark = " ".join(remark.split())
            text += f"\n- {heads[name]} {remark[:room]}{'...' * (len(remark) > room)}".rstrip()
    if module := next((name for name in remarks if name in sys.stdlib_module_names), None):
        text += f"\nFor the module of that name, write `import {module} as {module}_module`."
    return text


def _advice(search: str, finders: Functions, *, is_needed: bool) -> str:
    text = "Look a function up before you call it. " * is_needed
    text += f'print({search}("what you want to do")) gives the typed signatures that match best.'
    for name, tool in finders.items():
        if isinstance(tool, Help):
            text += f" {name}(function) prints all about one, and {name}(namespace) lists its own."
    return text
