"""What the first result of a loaded session tells the model."""

from typing import Any

_MOST_LISTED = 30
_MOST_NOTES = 20
_LONGEST_NOTE = 12_000


def as_text(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _listed(items: list[str]) -> str:
    more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def _with_reasons(lost: dict[str, str]) -> str:
    return _listed([f"{name[:100]} ({reason[:300]})" for name, reason in lost.items()])


def notes_for(header: dict[str, Any], facts: dict[str, Any], workspace: str) -> list[str]:
    notes, opening = list[str](), "The session was saved and loaded"
    given = set(facts["given"])
    lost = {name: why for name, why in header["lost"].items() if name not in given} | facts["lost"]
    if lost:
        notes.append(
            f"{opening}. These names were lost, and must be made again if they are needed: "
            f"{_with_reasons(lost)}."
        )
    if lost_files := header["lost_files"]:
        notes.append(f"{opening}. These files were lost: {_with_reasons(lost_files)}.")
    if different := facts["different_files"]:
        notes.append(
            f"{opening}. These files were in the workspace already, and have been left as they "
            f"are, though they differ from the saved ones: {_listed(different)}."
        )
    if old := facts["old_workspace"]:
        notes.append(
            f"{opening}, and its workspace has moved from {old} to {workspace}. "
            "Some variables still hold the old path."
        )
    before = {"Python": header["python"], **header["libraries"]}
    now = {"Python": facts["python"], **facts["libraries"]}
    changes = [f"{n} {before[n]} is now {now[n]}" for n in now if before.get(n, now[n]) != now[n]]
    if changes:
        notes.append(f"{opening} under other versions: {_listed(changes)}.")
    notes = [*notes, *header["notes"][len(notes) - _MOST_NOTES :]]
    return [as_text(note[:_LONGEST_NOTE]) for note in dict.fromkeys(notes)]
