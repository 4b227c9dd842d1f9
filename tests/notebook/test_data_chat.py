"""examples/data_chat, as its page uses it."""

import json
import runpy
import threading
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

from stepbox import Limits

EXAMPLE = Path(__file__).parents[2] / "examples" / "data_chat"


def test_an_upload_gives_a_table_a_plot_and_a_download(make_session):
    session = make_session(notebook=True, limits=Limits(timeout=120))
    fetch = build_opener(ProxyHandler({})).open
    with runpy.run_path(str(EXAMPLE / "app.py"))["Chat"](0, session) as chat:
        threading.Thread(target=chat.serve_forever, args=[0.01]).start()
        try:
            assert b"Data chat" in fetch(chat.url).read()
            upload = (EXAMPLE / "sales.csv").read_bytes()
            look, summary = json.load(fetch(f"{chat.url}ask?name=my+sales.csv", upload))
            assert "<td>Kettle</td>" in look["outputs"][0]["text/html"]
            assert summary["outputs"][1]["image/png"].startswith("iVBORw0KGgo")
            assert [file["path"] for file in summary["files"]] == ["totals.csv"]
            assert b"North,1990" in fetch(f"{chat.url}file?path=totals.csv").read()
            fetch(f"{chat.url}ask?question=Averages", b"")
            assert {"averages.csv", "totals.csv"} < {*session.list_files()}
            edited = json.load(fetch(f"{chat.url}ask?question=Averages&turn=0", b""))
            assert [step["error"] for step in edited] == [None, None]
            assert ("totals.csv" in session.list_files(), session.run("totals").ok) == (
                False,
                False,
            )
            for wrong in (f"{chat.url}file?path=../x", chat.url.replace(chat.root, "/")):
                with pytest.raises(HTTPError, match="404"):
                    fetch(wrong)
        finally:
            chat.shutdown()
