"""examples/data_chat, as its page uses it, and in a real browser."""

import contextlib
import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from processes import eventually
from server import Server

EXAMPLE = Path(__file__).parents[2] / "examples" / "data_chat"


class Site:
    def __init__(self, stack, folder):
        self.stack, self.folder = stack, folder
        self.flags = "--jobs=1", "--timeout=120", "--store", folder / "store"
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/"
        self.server = stack.enter_context(Server(*self.flags))
        self.start_backend()

    def start_backend(self):
        flags = "--server", self.server.url, "--data", self.folder, "--port", str(self.port)
        self.backend = subprocess.Popen([sys.executable, EXAMPLE / "app.py", *flags])
        self.stack.callback(self.backend.wait), self.stack.callback(self.backend.kill)
        assert eventually(self.is_listening)

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def restart_backend(self):
        self.backend.kill(), self.backend.wait()
        self.start_backend()

    def restart_server(self):
        self.server.process.terminate(), self.server.process.wait()
        self.server = self.stack.enter_context(Server(*self.flags, "--port", self.server.port))


@pytest.fixture
def site(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Site(stack, tmp_path)


def visitor(site):
    client = site.stack.enter_context(httpx.Client(base_url=site.url, trust_env=False, timeout=120))
    assert "Data chat" in client.get("").text
    return client


def post(client, route, content=b"", **query):
    events = [*map(json.loads, client.post(route, params=query, content=content).iter_lines())]
    assert not any("fault" in event for event in events), events
    return events, client.get("turns").json()[-1]["steps"]


def test_a_conversation_with_an_upload_a_plot_an_edit_and_an_approval(site):
    ann, bob = visitor(site), visitor(site)
    events, steps = post(ann, "ask", (EXAMPLE / "sales.csv").read_bytes(), name="my sales.csv")
    shown = [event["output"] for event in events if "output" in event]
    assert shown == [output for step in steps for output in step["outputs"]]
    assert "<td>Kettle</td>" in shown[0]["text/html"] and "image/png" in shown[2]
    assert "North,1990" in ann.get("file?path=totals.csv").text
    for client, path in (bob, "totals.csv"), (ann, "../x"):
        assert client.get("file", params={"path": path}).status_code == 404
    post(ann, "ask", question="Averages")
    asks = post(ann, "ask", question="Send it", turn=1)[1][0]["asks"]
    assert ann.get("file?path=averages.csv").status_code == 404
    site.restart_backend()
    (sent,) = post(ann, "answer", call=asks["call"], yes=1)[1]
    assert sent["stdout"] == "Sent to team@example.com.\n"
    assert "no longer open" in ann.post("answer", params={"call": asks["call"], "yes": 1}).text


@pytest.mark.slow
def test_in_a_browser_a_conversation_survives_restarts(site, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    def ask(question):
        page.fill("#question", question)
        page.get_by_role("button", name="Ask").click()
        expect(page.locator("#status")).to_be_empty(timeout=120_000)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 800, "height": 1500})
        page.goto(site.url)
        page.set_input_files("#file", EXAMPLE / "sales.csv")
        ask("What are the totals?")
        ask("Send the report")
        site.restart_backend(), site.restart_server()
        page.reload()
        page.get_by_role("button", name="Approve").click()
        expect(page.get_by_text("Sent to team@example.com.")).to_be_visible(timeout=120_000)
        ask("And the averages?")
        expect(page.locator("img")).to_have_count(2)
        page.screenshot(path=tmp_path / "chat.png", full_page=True)
        page.get_by_role("button", name="Edit").nth(1).click()
        ask("The totals again")
        expect(page.locator("article")).to_have_count(2)
        expect(page.locator("img")).to_have_count(2)
        expect(page.locator(".problem")).to_have_count(0)
        assert page.request.get(site.url + "file?path=averages.csv").status == 404
        other = browser.new_page()
        other.goto(site.url)
        assert other.request.get(site.url + "turns").json() == []
