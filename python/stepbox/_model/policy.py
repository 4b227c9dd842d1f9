"""What the code may reach."""

from __future__ import annotations

import os

from stepbox._model.frozen import Frozen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any, Literal

    StrPath = str | os.PathLike[str]

CONFINEMENTS = ("required", "best_effort", "off")


def _items(name: str, value: Any) -> tuple[Any, ...]:
    if isinstance(value, str | bytes | os.PathLike):
        return (value,)
    try:
        return tuple(value or ())
    except TypeError:
        raise TypeError(f"{name} must be a list, not {value!r}") from None


def names(name: str, value: object) -> tuple[str, ...]:
    """One string or several, checked."""
    items = _items(name, value)
    for item in items:
        if not isinstance(item, str):
            raise TypeError(f"{name} must hold strings, not {item!r}")
    return items


def absolute_path(name: str, value: Any) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise TypeError(f"{name} takes paths, not {value!r}")
    path = os.fsdecode(value)
    if not path or "\0" in path:
        raise ValueError(f"{name} takes paths, not {path!r}")
    return os.path.abspath(os.path.expanduser(path))


def _network(network: object) -> bool | tuple[str, ...]:
    if isinstance(network, bool):
        return network
    if not hasattr(network, "__iter__") or hasattr(network, "items"):
        raise TypeError(f"Policy.network must be True, False or a list of hosts, not {network!r}")
    from stepbox._model.hosts import plain_entry

    return tuple(dict.fromkeys(map(plain_entry, names("Policy.network", network)))) or False


def _environment(env: Any) -> dict[str, str]:
    if not hasattr(env, "items"):
        env = {name: os.environ[name] for name in names("Policy.env", env) if name in os.environ}
    for name, value in env.items():
        if not isinstance(name, str) or not isinstance(value, str):
            raise TypeError(f"Policy.env must map strings to strings, but {name!r} does not")
        if not name or "=" in name or "\0" in name + value:
            raise ValueError(f"Policy.env cannot hold the variable {name!r}")
    return dict(sorted(env.items()))


class Policy(Frozen):
    """What the code may reach.

    `read`, `write`, `network`, `processes`, `shell`, `env` and `confinement` are enforced by the
    kernel (docs/reference/security.md). `imports`, `allow` and `deny` guide well-meaning code
    (docs/reference/guards.md). `env` is a mapping, or the names of the host's variables to copy.
    `network` is True for every host, or a list of the allowed ones (docs/guides/network.md).
    `shell` includes `processes` (docs/guides/shell.md).
    """

    __module__ = "stepbox"

    read: tuple[str, ...]
    write: tuple[str, ...]
    network: bool | tuple[str, ...]
    processes: bool
    shell: bool = False
    imports: tuple[str, ...] | None
    deny: tuple[str, ...]
    allow: tuple[str, ...] | None
    confinement: Literal["required", "best_effort", "off"]
    _env: tuple[tuple[str, str], ...]

    def __init__(
        self,
        *,
        read: Iterable[StrPath] | StrPath | None = (),
        write: Iterable[StrPath] | StrPath | None = (),
        network: bool | Iterable[str] = False,
        processes: bool = False,
        shell: bool = False,
        env: Mapping[str, str] | Iterable[str] | None = None,
        imports: Iterable[str] | None = None,
        deny: Iterable[str] | None = (),
        allow: Iterable[str] | None = None,
        confinement: Literal["required", "best_effort", "off"] = "required",
    ) -> None:
        for name, flag in (("processes", processes), ("shell", shell)):
            if not isinstance(flag, bool):
                raise TypeError(f"Policy.{name} must be True or False, not {flag!r}")
        if confinement not in CONFINEMENTS:
            raise ValueError(
                f"Policy.confinement must be one of {CONFINEMENTS}, not {confinement!r}"
            )
        self.__dict__.update(
            read=tuple(absolute_path("Policy.read", p) for p in _items("Policy.read", read)),
            write=tuple(absolute_path("Policy.write", p) for p in _items("Policy.write", write)),
            network=_network(network),
            processes=processes or shell,
            shell=shell,
            imports=None if imports is None else names("Policy.imports", imports),
            deny=names("Policy.deny", deny),
            allow=None if allow is None else names("Policy.allow", allow),
            confinement=confinement,
            _env=tuple(_environment(env).items()),
        )
        if self.imports or self.allow or self.deny:
            from stepbox._model.rule_names import check_operations, check_patterns

            check_patterns(self.imports or ())
            check_operations("allow", self.allow or ())
            check_operations("deny", self.deny)

    @property
    def env(self) -> dict[str, str]:
        return dict(self._env)

    def _fields(self) -> dict[str, Any]:
        return {**super()._fields(), "env": self._env}

    def __repr__(self) -> str:
        # The values of env are often secrets, and reprs end up in logs.
        fields = {**self._fields(), "env": tuple(self.env)}
        for name in ("processes", "shell"):  # Batch results store a digest of this text.
            if not fields[name]:
                del fields[name]
        return f"Policy({', '.join(f'{name}={value!r}' for name, value in fields.items())})"


class Protection(Frozen):
    """One thing that confinement does. True if it is in force."""

    __module__ = "stepbox"

    name: str
    active: bool
    detail: str

    def __init__(self, *, name: str, active: bool, detail: str) -> None:
        self.__dict__.update(name=name, active=active, detail=detail)

    def __bool__(self) -> bool:
        return self.active


def pool_terms(policy: Policy) -> dict[str, object]:
    """The part of a policy that a pool fixes for all its sessions."""
    network = policy.network
    return {
        "env": policy._env,
        "network": network if isinstance(network, bool) else frozenset(network),
        "processes": policy.processes,
        "shell": policy.shell,
        "confinement": policy.confinement,
    }


def require_policy(policy: object) -> Policy:
    if not isinstance(policy, Policy):
        raise TypeError(f"policy must be a stepbox.Policy, not {type(policy).__name__}")
    return policy


DEFAULT_POLICY = Policy()
