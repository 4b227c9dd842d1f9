"""SandboxFusion's routes, through its own client."""

import asyncio
import base64
import http.client
from concurrent.futures import ThreadPoolExecutor

import pytest
import sandbox_fusion
from sandbox_fusion import RunCodeRequest, RunJupyterRequest, SummaryMapping

from server import TOKEN, post


def encoded(data):
    return base64.b64encode(data).decode()


@pytest.fixture
def run(open_server):
    def run(code, language="python", **fields):
        request = RunCodeRequest(code=code, language=language, **fields)
        return sandbox_fusion.run_code(request, open_server.url, max_attempts=1)

    return run


ENDINGS = {
    "ok": ("print(input()[::-1])", "Success", 0, "cba\n", ""),
    "exit": ("print(1); raise SystemExit(3)", "Failed", 3, "1\n", ""),
    "quick exit": ("import os; print(1, flush=True); os._exit(0)", "Success", 0, "1\n", ""),
    "exception": ("1 / 0", "Failed", 1, "", "ZeroDivisionError"),
    "syntax": ("def", "Failed", 1, "", "SyntaxError"),
    "signal": ("import os; os.abort()", "Failed", -6, "", ""),
    "long": ("print('x' * 200_000)", "Success", 0, "x" * 200_000 + "\n", ""),
    "endless": ("while True: print('x' * 2**20)", "Failed", -9, None, "Limits.output"),
    "memory": ("bytearray(10**10)", "Failed", -9, "", "memory limit"),
}


@pytest.mark.parametrize(
    ("code", "status", "return_code", "stdout", "words"), ENDINGS.values(), ids=ENDINGS
)
def test_a_program_ends_as_a_script(run, code, status, return_code, stdout, words):
    reply = run(code, stdin="abc")
    ran = reply.run_result
    assert (reply.status, ran.status, reply.compile_result) == (status, "Finished", None)
    assert ran.return_code == return_code and stdout in (None, ran.stdout)
    assert words in ran.stderr
    assert sandbox_fusion.summary_run_code_result(reply, SummaryMapping()) == status


def test_a_time_limit_keeps_the_output_so_far(run):
    reply = run("print('so far')\nsum(range(10**13))", run_timeout=0.5)
    ran = reply.run_result
    assert (reply.status, ran.status, ran.return_code) == ("Failed", "TimeLimitExceeded", None)
    assert ran.stdout == "so far\n"


def test_files_go_in_and_come_out_of_the_workspace_alone(run, tmp_path):
    (secret := tmp_path / "secret").write_text("secret")
    files = {"lib/helper.py": encoded(b"n = 7"), "main.py": encoded(b"m = 6"), "none": None}
    code = f"""
import os, main
from lib import helper
open("out.bin", "wb").write(bytes([helper.n * main.m]))
os.symlink({str(secret)!r}, "link")
print(os.path.exists("none"))
"""
    fetched = ["out.bin", "missing", "link", str(secret), "../secret"]
    reply = run(code, files=files, fetch_files=fetched)
    assert (reply.run_result.stdout, reply.files) == ("False\n", {"out.bin": encoded(b"*")})
    assert "'link' is left out" in reply.message


@pytest.mark.parametrize(
    ("claim", "status", "words"), [(2, "Success", "1 passed"), (3, "Failed", "1 failed")]
)
@pytest.mark.slow
def test_pytest(run, claim, status, words):
    reply = run(f"def test_sum():\n    assert 1 + 1 == {claim}", "pytest", run_timeout=30)
    assert reply.status == status and words in reply.run_result.stdout


def test_another_language_is_the_sandboxs_error(run):
    with pytest.raises(Exception, match="runs python and pytest"):
        run("int main() {}", "cpp")


def test_a_crowd_is_queued_and_never_refused(run):
    with ThreadPoolExecutor(64) as threads:
        replies = list(
            threads.map(lambda n: run("print(2 * int(input()))", stdin=str(n)), range(128))
        )
    assert [reply.run_result.stdout for reply in replies] == [f"{2 * n}\n" for n in range(128)]


def test_the_token_may_be_the_urls_password(server):
    request, url = RunCodeRequest(code="print(1)", language="python"), server.url
    url = url.replace("//", f"//user:{TOKEN}@")
    assert sandbox_fusion.run_code(request, url, max_attempts=1).status == "Success"
    assert asyncio.run(sandbox_fusion.run_code_async(request, url, 1)).status == "Success"


def test_a_request_may_lower_the_memory_limit_but_not_raise_it(server):
    for asked, size, limit in ((64, 10**8, "64 MiB"), (10**6, 2**31, "1 GiB")):
        job = {"code": f"bytearray({size})", "language": "python", "memory_limit_MB": asked}
        assert f"memory limit of {limit}" in post(server, job)[1]["message"]


PYTHON = {"language": "python", "code": ""}
MALFORMED = {
    "no JSON": (b"{", 422, "Expecting"),
    "no UTF-8": (b'{"code": "\xff"}', 422, "utf-8"),
    "deep": (b"[" * 100_000, 422, "while decoding a JSON array"),
    "no code": ({"language": "python"}, 422, "code"),
    "no time": ({**PYTHON, "run_timeout": -1}, 422, "run_timeout"),
    "no base64": ({**PYTHON, "files": {"a": "x"}}, 422, "base64"),
    "a path that leaves": ({**PYTHON, "files": {"../a": ""}}, 422, "cannot be written"),
    "too many files": ({**PYTHON, "files": dict.fromkeys(range(3000), "")}, 422, "Limits.disk"),
}


@pytest.mark.parametrize(("body", "status", "words"), MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_request_is_told_its_fault(server, body, status, words):
    reply = post(server, body)
    assert reply[0] == status and words in reply[1]


def test_an_oversized_request_is_refused_before_it_is_read(server):
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Length": str(10**12)}
    connection.request("POST", "/run_code", b"{", headers)
    assert connection.getresponse().status == 413
    connection.close()


def run_jupyter(server, *cells, **fields):
    request = RunJupyterRequest(cells=cells, **fields)
    return sandbox_fusion.run_jupyter(request, server.url, max_attempts=1)


def test_every_cell_runs_in_one_kernel(open_server):
    cells = ["a = 123", "a", "print(a)", "import sys; print('e', file=sys.stderr)", "1 / 0"]
    reply = run_jupyter(open_server, *cells, "%%writefile out\nhi", fetch_files=["out"])
    assert (reply.status, reply.driver.return_code) == ("Success", 0)
    nothing, value, printed, complained, failed, _ = reply.cells
    assert (nothing.display, value.display) == ([], [{"text/plain": "123"}])
    assert (printed.stdout, complained.stderr) == ("123\n", "e\n")
    assert (failed.error[0]["ename"], failed.error[0]["evalue"]) == (
        "ZeroDivisionError",
        "division by zero",
    )
    assert base64.b64decode(reply.files["out"]).strip() == b"hi"


def test_cells_that_pass_their_total_time_fail(open_server):
    reply = run_jupyter(open_server, "1", "sum(range(10**13))", total_timeout=0.5)
    assert (reply.status, reply.driver.status, reply.cells) == ("Failed", "TimeLimitExceeded", [])
