"""Ordinary programs work, or the model is told why not."""

import os
import pwd
import shutil
import socket
import sys
import zipfile
from pathlib import Path
from unittest import mock

import pytest

import stepbox
from loopback import Resolver
from security.harness import require_landlock
from stepbox import Limits, Policy

COMMIT = "git -c user.name=T -c user.email=t@example.org commit -qm first"
PATIENT = Limits(timeout=240)


def needs(program):
    is_there = shutil.which(program, path="/usr/local/bin:/usr/bin:/bin")
    return pytest.mark.skipif(not is_there, reason=f"needs {program}")


def write_wheel(folder, files):
    info = {
        "METADATA": "Metadata-Version: 2.1\nName: demo\nVersion: 1",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        "entry_points.txt": "[console_scripts]\ndemo = demo:main",
        "RECORD": "",
    }
    with zipfile.ZipFile(folder / "demo-1-py3-none-any.whl", "w") as wheel:
        for name, text in (files | {f"demo-1.dist-info/{n}": t for n, t in info.items()}).items():
            wheel.writestr(name, text)


@pytest.fixture
def without_shell():
    policy = Policy(processes=True)
    with stepbox.Session(policy=policy, limits=PATIENT, notebook=True) as session:
        yield session


@pytest.fixture(scope="module")
def pool_without_namespaces():
    require_landlock()
    with mock.patch.dict(os.environ, STEPBOX_TEST_NO_NAMESPACES="1"):
        pool = stepbox.Pool(policy=Policy(shell=True))
    with pool:
        yield pool


def test_a_login_shell(sh):
    assert sh("whoami") == pwd.getpwuid(os.getuid()).pw_name
    assert sh(["bash", "-lc", "python -c 'import sys; print(sys.prefix)' 2>&1"]) == sys.prefix


@pytest.mark.parametrize("has_namespaces", [True, False])
def test_home_and_temporary_files_stay_out_of_the_workspace(
    pool, pool_without_namespaces, has_namespaces
):
    with (pool if has_namespaces else pool_without_namespaces).session() as session:
        script = """git init -q . && git config --global user.name Agent && chmod +x $(mktemp)
            echo x > mine.txt && git add -A && git ls-files && echo ~"""
        listed, home = session.exec(script).stdout.split()
        assert listed == "mine.txt"
        session.reset()
        assert session.exec("git config user.name").stdout == "Agent\n"
        result = session.exec("cd /var/tmp && touch /tmp/$$.stepbox-test $$.stepbox-test")
        assert result.ok == has_namespaces == session.protections["tmp"].active
        assert ("Use $TMPDIR" in str(result)) != has_namespaces
    assert not Path(home).exists()


def test_a_save_says_what_it_leaves_behind(session, sh, tmp_path):
    assert session.save(tmp_path / "saved").warnings == []
    sh("touch ~/.gitconfig /tmp/scratch")
    [warning] = session.save(tmp_path / "saved").warnings
    assert warning.endswith("are gone: ~/.gitconfig, /tmp/scratch.")


@needs("ps")
def test_ps_shows_its_own_processes_but_for_the_worker(sh):
    require_landlock()
    sh("sleep 60 &")
    assert sorted(sh(["ps", "-e", "-o", "comm="]).split()) == ["ps", "sleep"]


def test_psutil_lists_the_same(sh):
    require_landlock()
    sh("sleep 60 &")
    code = "import psutil; print(*sorted(each.name() for each in psutil.process_iter()))"
    assert sh(["python", "-c", code]) == "python sleep"


def test_the_files_of_tools_are_not_listed(without_shell):
    script = f"""git init -q project && cd project && touch summary.csv && git add . && {COMMIT}
        mkdir -p env/lib .github node_modules/a
        touch env/pyvenv.cfg env/lib/b .github/c node_modules/a/d"""
    listed = [file.path for file in without_shell.exec(script).files]
    assert listed == ["project/.github/c", "project/summary.csv"]


def test_looking_up_the_machines_own_name_is_no_refusal(tmp_path):
    with Resolver(tmp_path / "hosts").in_use():
        pool = stepbox.Pool(policy=Policy(processes=True, network=["listed.test"]))
    with pool, pool.session(notebook=True) as session:
        result = session.run(
            f"!git init -q a && cd a && {COMMIT} --allow-empty && git clone -q . ../b"
        )
        assert (result.error, result.warnings) == (None, [])
        lookup = "python -c 'import socket; socket.gethostbyname(\"unlisted.test\")'"
        assert "unlisted.test" in str(session.exec(lookup).error)
        assert session.exec(lookup + " || true").warnings == []


def test_a_shell_is_its_own_machine(session):
    assert (
        session.run("import socket; socket.gethostbyname(socket.gethostname())").value
        == "127.0.0.1"
    )
    assert session.run("socket.gethostname()").value == socket.gethostname()


def test_a_failed_command_is_told_its_refusals_whatever_it_prints(tmp_path_factory):
    with stepbox.Session(policy=Policy(processes=True)) as session:
        secret = tmp_path_factory.mktemp("outside") / "secret.txt"
        secret.write_text("")
        opens = f"python -c 'open(\"{secret}\")'"
        for command in (["cat", secret], f"cat {secret} 2> /dev/null", f"echo > {secret}", opens):
            assert f"allow this access to '{secret}'" in str(session.exec(command).error)
        assert session.exec(f"cat {secret}; true").warnings == []
        for command in (f"echo {secret}: Permission denied; false", "python -c 'exit(1)'"):
            assert str(session.exec(command).error) == "The command exited with status 1."
        assert "no terminals" in str(session.exec("python -c 'import os; os.openpty()'").error)


def test_refused_system_files_are_only_named(session):
    assert str(session.exec("bash -lc 'exit 1'").error) == "The command exited with status 1."
    error = str(session.exec("cat /proc/self/mounts 2> /dev/null").error)
    assert "refused reading '/proc/self/mounts'." in error and "may be why" not in error


@pytest.mark.parametrize("network", [False, True])
def test_a_childs_refused_listen_is_explained(network):
    with stepbox.Session(policy=Policy(processes=True, network=network), notebook=True) as session:
        server = (
            "import socket\ntry: socket.create_server(('127.0.0.1', 0))\nexcept OSError: exit(1)"
        )
        session.write_file("app.py", server)
        assert "Policy(shell=True)" in " ".join(session.run("!python app.py").warnings)
        assert session.run("!python app.py || true").warnings == []


@needs("gcc")
def test_tmpfile(without_shell):
    without_shell.write_file("t.c", "#include <stdio.h>\nint main(void) { return !tmpfile(); }")
    assert without_shell.exec("gcc t.c -o t && ./t").exit_code == 0


@pytest.mark.slow
@needs("gcc")
def test_a_sanitized_program(session, sh):
    source = "#include <stdlib.h>\nint main(int n, char** _) { return ((char*)calloc(2, 1))[n]; }"
    session.write_file("t.c", source)
    sh("gcc -fsanitize=address t.c -o t && ./t")
    assert "heap-buffer-overflow" in session.exec("./t beyond").stderr


@pytest.mark.slow
@needs("node")
def test_node(session, sh):
    script = """
        const os = require('os'), server = require('http').createServer((_, out) => out.end('up'));
        server.listen(3000, async () => {
            const text = await (await fetch('http://localhost:3000')).text();
            console.log(text, os.cpus().length > 0, process.memoryUsage().rss > 0,
                        server.address().port, Object.keys(os.networkInterfaces()).join());
            process.exit();
        });
    """
    assert sh(["node", "-e", script]) == "up true true 3000 lo"
    assert str(session.exec("node -e 'process.exit(1)'")) == "The command exited with status 1."


@pytest.mark.slow
@needs("javac")
def test_java(session, sh, without_shell):
    source = """class Hi { public static void main(String[] a) throws Exception {
        if (a.length > 0)
            new java.net.Socket("localhost", new java.net.ServerSocket(8080).getLocalPort());
        System.out.print(6 * 7); } }"""
    for each in (session, without_shell):
        each.write_file("Hi.java", source)
    assert sh("javac Hi.java && java Hi serve") == "42"
    assert without_shell.exec("javac Hi.java && java Hi").stdout == "42"


@pytest.mark.slow
def test_an_editable_install_is_seen_by_children(without_shell):
    session = without_shell
    session.write_file("src/demo.py", "def main(): print(42)")
    write_wheel(session.workspace, {"__editable__.demo-1.pth": f"{session.workspace}/src\n"})
    assert session.run("!pip install -q --no-index demo-1-py3-none-any.whl\nimport demo").ok
    assert session.exec("demo").stdout == "42\n"


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_a_venv_is_left_alone_and_works_after_a_load(make_session, pool, tool, tmp_path):
    session = make_session({"timeout": 240})
    session.write_file("src/demo.py", "def main(): print(42)")
    write_wheel(session.workspace, {"__editable__.demo-1.pth": f"{session.workspace}/src\n"})
    make = {
        "pip": "python -m venv env && env/bin/pip install -q --no-index *.whl",
        "uv": "uv venv -q env && uv pip install -q --offline --python env *.whl",
    }
    # What the session's own pip has installed is not the environment's.
    script = f'mkdir -p $STEPBOX_SITES; touch "$STEPBOX_SITES/mine.py"; {make[tool]}'
    result = session.exec(script.replace("$STEPBOX_SITES", "${STEPBOX_SITES%%:*}"))
    assert (result.error, result.files) == (None, []), result
    imports = [
        session.exec([python, "-c", f"import {name}"]).ok
        for python in ("python", "env/bin/python")
        for name in ("mine", "demo")
    ]
    assert imports == [True, False, False, True]
    assert session.save(tmp_path / "saved").lost_files == {}
    session.close()
    with pool.load(tmp_path / "saved") as loaded:
        result = loaded.exec(". env/bin/activate && demo && which python")
        assert result.stdout.split() == ["42", f"{loaded.workspace}/env/bin/python"], result


@pytest.mark.heavy
def test_a_data_loader_with_workers(without_shell):
    code = """
import torch.utils.data as data
[batch.tolist() for batch in data.DataLoader(range(4), 2, num_workers=1)]
"""
    assert without_shell.run(code).value == [[0, 1], [2, 3]]
