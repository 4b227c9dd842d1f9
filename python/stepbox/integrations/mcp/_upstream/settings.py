"""The list of servers, in the forms that Claude Desktop, Cursor and VS Code keep it.

A message names a place, and never a value, since any value may be a secret.
"""

from __future__ import annotations

import json
import logging
import os
import re
import shlex
import shutil
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from stepbox.integrations.mcp._upstream import jsonc
from stepbox.integrations.mcp._upstream.jsonc import Place

_SECTIONS: tuple[Place, ...] = (("mcpServers",), ("servers",), ("mcp", "servers"), ("mcp.servers",))
# These only tell an editor where an entry came from.
_WITHOUT_EFFECT = {"gallery", "version", "name"}
_VARIABLE = re.compile(r"\$\{([^{}]*)\}")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
# The settings files of the stepbox processes that have started this one.
_ANCESTORS = "STEPBOX_SERVERS_ABOVE"

_logger = logging.getLogger("stepbox.servers")
_Text = Annotated[
    str,
    BeforeValidator(lambda value: json.dumps(value) if isinstance(value, int | float) else value),
]


class OAuth(BaseModel):
    model_config = ConfigDict(extra="forbid")

    issuer: str | None = None
    client_id: str | None = Field(None, validation_alias=AliasChoices("clientId", "CLIENT_ID"))
    client_secret: str | None = Field(
        None, validation_alias=AliasChoices("clientSecret", "CLIENT_SECRET")
    )
    scopes: list[str] | None = None
    redirect_uri: str | None = Field(None, alias="redirectUri")
    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"


class Entry(BaseModel):
    """One server."""

    model_config = ConfigDict(extra="allow")

    type: Literal["stdio", "http", "streamable-http", "streamableHttp", "sse"] | None = Field(
        None, validation_alias=AliasChoices("type", "transport")
    )
    command: str = ""
    args: list[_Text] = []
    env: dict[str, _Text | None] = {}
    env_file: str | None = Field(None, alias="envFile")
    cwd: str | None = None
    url: str = ""
    headers: dict[str, _Text] = {}
    oauth: OAuth | None = Field(None, validation_alias=AliasChoices("oauth", "auth"))
    description: str = ""
    disabled_tools: list[str] = Field([], alias="disabledTools")

    @property
    def may_sign_in(self) -> bool:
        return bool(self.url) and "authorization" not in map(str.lower, self.headers)


class Settings:
    """`entries` are the servers that are on. `files` were read for them."""

    def __init__(self, source: str | os.PathLike[str] | Mapping[str, Any]) -> None:
        self.files: list[str] = []
        self.entries: dict[str, Entry] = {}
        self._lines: dict[Place, int] = {}
        self._path: Path | None = None
        self._folder, self._is_of_project = Path.cwd(), False
        document = source if isinstance(source, Mapping) else self._read(Path(source).expanduser())
        sections = {place: _at(document, place) for place in _SECTIONS}
        if all(section is None for section in sections.values()):
            raise self._fault((), 'there is no "mcpServers" or "servers" at the top')
        for place, section in sections.items():
            if not isinstance(section, Mapping | None):
                raise self._fault(place, "it must be an object, from names to servers")
            self._inputs = _at(document, (*place[:-1], "inputs"))
            for name, given in (section or {}).items():
                if name in self.entries:
                    raise self._fault((*place, name), "another server has this name")
                if (entry := self._entry(given, (*place, name))) is not None:
                    self.entries[name] = entry

    def _read(self, path: Path) -> Any:
        self._path = path
        self.files.append(os.path.realpath(path))
        if self.files[0] in os.environ.get(_ANCESTORS, "").splitlines():
            raise ValueError(f"{path} has a server that starts stepbox with this same file")
        folder = path.absolute().parent
        self._is_of_project = folder.name in (".vscode", ".cursor")
        self._folder = folder.parent if self._is_of_project else folder
        try:
            document, self._lines = jsonc.parse(path.read_bytes())
        except OSError as fault:
            raise ValueError(f"{path} cannot be read: {fault.strerror}") from None
        except json.JSONDecodeError as fault:
            where = f"{path}, line {fault.lineno}, column {fault.colno}"
            raise ValueError(f"{where}: {fault.msg.removesuffix(' at')}") from None
        except RecursionError:
            raise ValueError(f"{path} is nested too deeply") from None
        return document

    def where(self, place: Place) -> str:
        known = (place[:length] for length in range(len(place), 0, -1))
        line = next((self._lines[each] for each in known if each in self._lines), 1)
        source = "the settings" if self._path is None else f"{self._path}, line {line}"
        return f"{source}, at {'.'.join(map(str, place))}" if place else source

    def _fault(self, place: Place, text: str) -> ValueError:
        return ValueError(f"{self.where(place)}: {text}")

    def _entry(self, given: Any, place: Place) -> Entry | None:
        if not isinstance(given, Mapping):
            raise self._fault(place, 'a server must be an object with "command" or "url"')
        given = {key: value for key, value in given.items() if value is not None}
        for key, when_off in (("disabled", True), ("enabled", False)):
            if not isinstance(flag := given.pop(key, not when_off), bool):
                raise self._fault((*place, key), "it must be true or false")
            if flag is when_off:
                return None
        for key in self._validated(given, place).model_extra or ():
            del given[key]
            if key not in _WITHOUT_EFFECT:
                _logger.warning("stepbox: %s: this key is not used.", self.where((*place, key)))
        entry = self._validated(self._resolved(given, place), place)
        if bool(entry.command) == bool(entry.url):
            raise self._fault(place, 'a server needs either "command" or "url"')
        if entry.type is not None and (entry.type == "stdio") != bool(entry.command):
            raise self._fault(
                (*place, "type"), 'it must be "stdio" exactly if there is a "command"'
            )
        if entry.url:
            self._check_http(entry, place)
            return entry
        self._complete_command(entry, place)
        return None if self._is_this_stepbox(entry) else entry

    def _validated(self, given: Mapping[str, Any], place: Place) -> Entry:
        try:
            return Entry.model_validate(given)
        except ValidationError as faults:
            fault = faults.errors()[0]
            raise self._fault((*place, *fault["loc"]), fault["msg"]) from None

    def _resolved(self, given: dict[str, Any], place: Place) -> dict[str, Any]:
        """With its variables filled in. Those of the server's own `env` count in its other keys."""
        variables: dict[str, Any] = dict(os.environ)
        env = {}
        if name := given.pop("envFile", None):
            at = (*place, "envFile")
            env = self._read_env_file(self._expanded(name, variables, at), at)
        env |= self._expanded(given.pop("env", {}), variables | env, (*place, "env"))
        return {**self._expanded(given, variables | env, place), "env": env}

    def _read_env_file(self, name: str, place: Place) -> dict[str, str | None]:
        from dotenv import dotenv_values

        path = self._folder / os.path.expanduser(name)
        self.files.append(os.path.realpath(path))
        try:
            with open(path, encoding="utf-8-sig") as file:
                return dict(dotenv_values(stream=file))
        except (OSError, UnicodeError) as fault:
            reason = getattr(fault, "strerror", "it is not UTF-8")
            raise self._fault(place, f"the file cannot be read: {reason}") from None

    def _expanded(self, value: Any, variables: Mapping[str, Any], place: Place) -> Any:
        if isinstance(value, str):
            return _VARIABLE.sub(lambda found: self._value(found[1], variables, place), value)
        if isinstance(value, Mapping):
            return {k: self._expanded(v, variables, (*place, k)) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self._expanded(each, variables, place) for each in value]
        return value

    def _value(self, reference: str, variables: Mapping[str, Any], place: Place) -> str:
        of_editors = {
            "workspaceFolder": str(self._folder),
            "workspaceFolderBasename": self._folder.name,
            "userHome": os.path.expanduser("~"),
            "pathSeparator": os.sep,
            "/": os.sep,
        }
        if reference in of_editors:
            return of_editors[reference]
        name, has_default, text = reference.removeprefix("env:").partition(":-")
        default = text if has_default else None
        if name.startswith("input:"):
            key = name.removeprefix("input:")
            name = "STEPBOX_INPUT_" + re.sub(r"\W", "_", key).upper()
            for each in self._inputs if isinstance(self._inputs, list) else ():
                if _at(each, ("id",)) == key:
                    default = each.get("default")
        elif not name.isidentifier():
            raise self._fault(place, "it has a ${...} that is no variable of the environment")
        value = variables.get(name)
        if value is None and default is None:
            raise self._fault(place, f"set the environment variable {name}, or disable this server")
        return str(default if value in (None, "") and default is not None else value)

    def _check_http(self, entry: Entry, place: Place) -> None:
        try:
            parts = urlsplit(entry.url)
            is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_url = False
        if not is_url:
            raise self._fault((*place, "url"), "it must be an http:// or https:// address")
        for name, value in entry.headers.items():
            value = entry.headers[name] = value.strip()
            if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                raise self._fault((*place, "headers", name), "a header must be one line of ASCII")
        if (oauth := entry.oauth) is None:
            return
        if not entry.may_sign_in:
            raise self._fault(place, "it has both an Authorization header and settings for OAuth")
        if oauth.client_id and not oauth.issuer:
            raise self._fault(place, 'a client id needs the "issuer" that it is registered with')
        if oauth.grant == "client_credentials" and not (oauth.client_id and oauth.client_secret):
            raise self._fault(place, 'this grant needs "clientId" and "clientSecret"')

    def _complete_command(self, entry: Entry, place: Place) -> None:
        entry.command = os.path.expanduser(entry.command)
        if entry.cwd is not None or self._is_of_project:
            entry.cwd = str(self._folder / os.path.expanduser(entry.cwd or ""))
        is_a_file = os.path.exists(os.path.join(entry.cwd or "", entry.command))
        if not (entry.args or is_a_file or shutil.which(entry.command)):
            try:  # Cursor takes a whole command line.
                entry.command, *entry.args = shlex.split(entry.command)
            except ValueError:
                raise self._fault((*place, "command"), "it is no command line") from None
        if self._path is not None:
            entry.env[_ANCESTORS] = f"{os.environ.get(_ANCESTORS, '')}\n{self.files[0]}".strip()

    def _is_this_stepbox(self, entry: Entry) -> bool:
        """A client's own settings have the entry that starts stepbox with those settings."""
        words = [part for word in entry.args for part in word.split("=", 1)]
        return self._path is not None and any(
            flag == "--servers"
            and os.path.realpath(Path(entry.cwd or "", os.path.expanduser(path))) == self.files[0]
            for flag, path in pairwise(words)
        )


def _at(value: Any, place: Place) -> Any:
    for key in place:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value
