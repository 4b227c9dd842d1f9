import pytest


@pytest.fixture(autouse=True)
def own_tokens_and_no_browser(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    monkeypatch.setenv("BROWSER", "true")
