"""Opens and describes the sessions of an integration, all with the same options."""

from collections.abc import Callable, Mapping
from typing import Any

from stepbox import Session
from stepbox._host.extension import check_option_names, effective_policy
from stepbox.integrations._signatures.catalog import searchable
from stepbox.integrations._signatures.functions import Tools
from stepbox.integrations.prompt import describe

NamedTools = Mapping[str, Callable[..., Any]]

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
        self.tools = searchable(tools, options.get("variables") or ())
        self.pool = pool
        self.make: Callable[..., Session] = Session if pool is None else pool.session
        self.options = {**options, "tools": self.tools or None, "policy": self.policy}

    def open(self) -> Session:
        return self.make(**self.options)

    def check(self) -> None:
        """Raise now for a bad option or a machine without a sandbox, not in an agent's run."""
        self.open().close()

    def describe(self, *, images: bool, tools: NamedTools | None = None) -> str:
        """`tools` are told of in place of the factory's."""
        options = {name: self.options[name] for name in _DESCRIBED if name in self.options}
        options |= {} if tools is None else {"tools": tools}
        return describe(**options, pool=self.pool, images=images, final_answer=False)
