"""Signing in, against the SDK's own authorization server on loopback."""

import secrets
import stat
import time
import urllib.request
import webbrowser
from pathlib import Path

import pytest
from mcp.server.auth.provider import AccessToken, AuthorizationCode, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from starlette.responses import JSONResponse

from integrations.code_mode import crm
from integrations.code_mode.upstreams import failure, serving, session_over, value
from stepbox.integrations.mcp._upstream.transports import token_folder


class Provider:
    """Its user says yes at once, unless `refuses`."""

    def __init__(self):
        self.clients, self.codes, self.tokens, self.refuses = {}, {}, {}, False

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        code = secrets.token_hex()
        given = params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code, scopes=[], expires_at=time.time() + 60, client_id=client.client_id, **given
        )
        answer = {"error": "access_denied"} if self.refuses else {"code": code}
        return construct_redirect_uri(str(params.redirect_uri), state=params.state, **answer)

    async def load_authorization_code(self, client, code):
        return self.codes.get(code)

    async def exchange_authorization_code(self, client, code):
        return self.issue(client.client_id)

    def issue(self, client_id):
        token = secrets.token_hex()
        self.tokens[token] = AccessToken(token=token, client_id=client_id, scopes=[])
        return OAuthToken(access_token=token)

    async def load_access_token(self, token):
        return self.tokens.get(token)

    def app(self, url):
        settings = AuthSettings(
            issuer_url=url,
            resource_server_url=f"{url}/mcp",
            validate_token_resource=False,
            client_registration_options=ClientRegistrationOptions(enabled=True),
        )
        return crm.make(auth=settings, auth_server_provider=self).streamable_http_app()


@pytest.fixture
def visits(monkeypatch):
    """The browser only follows the redirects."""
    visited, opener = [], urllib.request.build_opener(urllib.request.ProxyHandler({}))
    monkeypatch.setattr(
        webbrowser, "open", lambda url: (visited.append(url), opener.open(url).close())
    )
    return visited


def test_the_user_signs_in_once_and_the_token_is_kept_for_the_host_alone(visits):
    with serving(Provider().app) as url:
        for _ in range(2):
            with session_over({"crm": {"url": f"{url}/mcp"}}) as session:
                assert value(session, "crm.export(2)") == "xx"
                [file] = Path(token_folder()).iterdir()
                assert failure(session, f"open({str(file)!r})").startswith("PermissionError")
    assert len(visits) == 1 and stat.S_IMODE(file.stat().st_mode) == 0o600


def test_a_refused_sign_in_is_an_exception(visits):
    (provider := Provider()).refuses = True
    with serving(provider.app) as url, session_over({"crm": {"url": f"{url}/mcp"}}) as session:
        assert failure(session, "crm.export(1)").endswith("not available: signing in failed")


def test_a_registered_client_is_used(visits):
    provider = Provider()
    with serving(provider.app) as spare:
        redirect = f"{spare}/back"
    provider.clients["ours"] = OAuthClientInformationFull(
        client_id="ours", redirect_uris=[redirect], token_endpoint_auth_method="none"
    )
    with serving(provider.app) as url:
        oauth = {"issuer": url, "clientId": "ours", "redirectUri": redirect}
        with session_over({"crm": {"url": f"{url}/mcp", "oauth": oauth}}) as session:
            assert value(session, "crm.export(1)") == "x"
    assert [token.client_id for token in provider.tokens.values()] == ["ours"]


def test_a_service_signs_in_without_a_browser(visits):
    provider, bodies = Provider(), []

    def with_the_grant(url):
        app = provider.app(url)

        async def serve(scope, receive, send):
            if scope.get("path") != "/token":
                return await app(scope, receive, send)
            bodies.append((await receive())["body"])
            token = provider.issue("service").model_dump(exclude_none=True)
            await JSONResponse(token)(scope, receive, send)

        return serve

    with serving(with_the_grant) as url:
        oauth = {"issuer": url, "clientId": "a", "clientSecret": "b", "grant": "client_credentials"}
        with session_over({"crm": {"url": f"{url}/mcp", "oauth": oauth}}) as session:
            assert value(session, "crm.export(1)") == "x"
    assert b"grant_type=client_credentials" in bodies[0] and not visits
