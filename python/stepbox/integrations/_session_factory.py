"""The options that an integration makes its sessions with."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from stepbox import Session
from stepbox._host.extension import check_option_names, effective_policy
from stepbox.integrations._signatures.functions import Tools, by_name
from stepbox.integrations.prompt import describe

CODE_ARGUMENT = "The Python code to run."
CODE_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {"code": {"type": "string", "description": CODE_ARGUMENT}},
    "required": ["code"],
    "additionalProperties": False,
}
_DESCRIBED = ("tools", "variables", "limits", "policy", "rollback", "notebook")


class SessionFactory:
    """The options of `Session`, with a pool to take sessions from if there is one."""

    def __init__(self, *, tools: Tools | None = None, pool: Any = None, **options: Any) -> None:
        check_option_names(options)
        self.policy = effective_policy(options.get("policy"), pool)
        self.tools = by_name(tools)
        self._new_session: Callable[..., Session] = Session if pool is None else pool.session
        self._load: Callable[..., Session] = (
            Session.load if pool is None else lambda *path, **options: pool.load(*path, **options)
        )
        self.options = {**options, "tools": self.tools or None, "policy": self.policy}

    def open(self) -> Session:
        return self._new_session(**self.options)

    def load(self, path: Path, tools: Mapping[str, Callable[..., Any]]) -> Session:
        """`tools` join the factory's, so that the saved variables can refer to them."""
        return self._load(path, **{**self.options, "tools": {**self.tools, **tools}})

    def check(self) -> None:
        """Raise now for a bad option or a machine without a sandbox, not in an agent's run."""
        self.open().close()

    def describe(self, *, images: bool) -> str:
        options = {name: self.options[name] for name in _DESCRIBED if name in self.options}
        return describe(**options, images=images, final_answer=False)
