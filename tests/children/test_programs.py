"""What ordinary code does with processes works."""

import shutil
import subprocess
import sys
import time
import zipfile

import pytest

import stepbox
from stepbox import Limits, Policy
from stepbox.integrations.prompt import describe

WORK = {
    "run": "int(subprocess.run(['cat'], input=b'42', capture_output=True).stdout)",
    "system": "os.waitstatus_to_exitcode(os.system('exit 42'))",
    "posix_spawn": "os.waitpid(os.posix_spawnp('sh', ['sh', '-c', 'exit 42'], {}), 0)[1] >> 8",
    # dash fails if a stage's end interrupts its next fork.
    "pipelines": """
        script = 'for i in $(seq 42); do echo a | cat | cat; done | wc -l'
        int(subprocess.check_output(script, shell=True))
    """,
    "tools": """
        script = '''set -e; echo 41 > a; sed -i s/1/2/ a; chmod +x a; touch -d @5 a; cp -p a b
            tar czf t.tgz b; rm b; tar xzf t.tgz; test -x b; timeout 20 awk '{print}' b'''
        int(subprocess.check_output(script, shell=True, stderr=subprocess.STDOUT))
    """,
    "own script": """
        with open('answer', 'w') as file:
            file.write('#!/usr/bin/env python3\\nprint(42)')
        os.chmod('answer', 0o755)
        int(subprocess.check_output('./answer'))
    """,
    "asyncio": """
        import asyncio
        child = await asyncio.create_subprocess_shell('echo 42', stdout=subprocess.PIPE)
        int((await child.communicate())[0])
    """,
    "timeout": """
        try:
            subprocess.run(['sleep', '60'], timeout=0.05)
        except subprocess.TimeoutExpired:
            pass
        kept
    """,
    "default pool": """
        def double(n):
            return 2 * n
        with multiprocessing.Pool(2) as pool:
            total = sum(pool.map(double, range(7)))
        total
    """,
    "spawn": """
        from concurrent.futures import ProcessPoolExecutor
        with ProcessPoolExecutor(1, multiprocessing.get_context('spawn')) as executor:
            answer = executor.submit(abs, -42).result()
        answer
    """,
    "shared value": """
        number = multiprocessing.Value('i')
        def add():
            with number.get_lock():
                number.value += 14
        children = [multiprocessing.Process(target=add) for _ in range(3)]
        [child.start() for child in children], [child.join() for child in children]
        number.value
    """,
    "a child's crash": """
        child = multiprocessing.Process(target=os.abort)
        child.start(), child.join()
        36 - child.exitcode
    """,
    "a child at the step's end": "pid = os.fork()\npid and os.waitpid(pid, 0)[1] + 42",
    "waiting for all": """
        statuses = []
        for _ in range(2):
            os.fork() or os._exit(21)
        try:
            while True:
                statuses.append(os.wait()[1] >> 8)
        except ChildProcessError:
            pass
        sum(statuses)
    """,
}


@pytest.mark.parametrize("code", WORK.values(), ids=WORK)
def test_ordinary_work(value, code):
    assert value(code) == 42


def test_joblib_uses_processes(value):
    pytest.importorskip("joblib")
    code = """
        from joblib import Parallel, delayed
        os.getpid() in Parallel(2)(delayed(lambda: os.getpid())() for _ in range(4))
    """
    assert value(code) is False


@pytest.mark.skipif(not shutil.which("make", path="/usr/bin"), reason="needs a compiler")
def test_a_compiler_and_its_output(session, value):
    session.write_file("main.c", '#include <stdio.h>\nint main(void) { puts("42"); }')
    assert value("subprocess.check_output('make -s main && ./main', shell=True)") == b"42\n"


def test_a_childs_output_is_the_steps(session):
    result = session.run("print('a'); os.system('echo b; echo c >&2'); print('d')")
    assert (result.stdout, result.stderr) == ("a\nb\nd\n", "c\n")


def test_python_is_the_sessions_interpreter(value):
    code = "subprocess.check_output(['python', '-c', 'import sys; print(sys.prefix)'], text=True)"
    assert value(code).strip() == sys.prefix


@pytest.mark.slow
def test_pip_installs_for_one_session_and_at_once(make_session, session, value):
    with zipfile.ZipFile(session.workspace / "answer-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("answer.py", "def main(): print(42)")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: answer\nVersion: 1",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
            "entry_points.txt": "[console_scripts]\nanswer = answer:main",
            "RECORD": "",
        }.items():
            wheel.writestr(f"answer-1.dist-info/{name}", text)
    assert session.run("import answer").error.type == "ModuleNotFoundError"
    result = session.run("os.system('pip install -q --no-index *.whl && answer')\nimport answer")
    assert (result.error, result.stdout) == (None, "42\n"), result.stderr
    assert make_session().run("import answer").error.type == "ModuleNotFoundError"


def test_a_script_and_its_forked_child_each_end_as_python_would(pool):
    source = "import os, sys\nif os.fork() == 0:\n    sys.exit(3)\nprint(os.wait()[1] >> 8)"
    result = pool.run_script(source)
    assert (result.exit_code, result.stdout, result.warnings) == (0, "3\n", [])


def test_a_pool_of_processes_serves_later_steps(session, value):
    value("pool = multiprocessing.Pool(2)")
    for _ in range(3):
        time.sleep(0.03)
        result = session.run("pool.map(abs, [-1, -2])")
        assert (result.value, result.warnings) == ([1, 2], [])
    assert session.run("os._exit(1)").state == "rolled_back"
    assert value("multiprocessing.Pool(2).map(abs, [-1, -2])") == [1, 2]


def test_a_child_cannot_call_a_tool(make_session):
    session = make_session(tools={"tool": lambda: 1})
    result = session.run("multiprocessing.Pool(1).apply(eval, ['__import__(\"__main__\").tool()'])")
    assert "child process" in result.error.message
    assert session.run("tool()").value == 1


def test_a_program_that_is_not_granted_is_explained(session):
    error = session.run("open('a', 'w').close(); subprocess.run('./a')").error
    assert error.type == "PermissionError" and "chmod" in str(error)


def test_the_policy_is_the_pools(pool):
    with pytest.raises(ValueError, match="processes"):
        pool.session(policy=Policy())
    with pytest.raises(TypeError, match="True or False"):
        Policy(processes=4)
    assert stepbox.run("import os; os.system('true')", policy=Policy(processes=True)).value == 0


def test_the_model_is_told():
    text = describe(policy=Policy(processes=True), limits=Limits(processes=4))
    assert "may start processes" in text and "4 child processes" in text
    assert "cannot start programs" in describe()


def test_the_flags():
    code = "import os\nos.system('echo ran')\n[os.popen('exec sleep 9') for _ in 'ab']"
    command = [sys.executable, "-m", "stepbox", "run", "--processes", "--max-processes=1", "-c"]
    done = subprocess.run([*command, code], capture_output=True, text=True, timeout=60)
    assert done.stdout == "ran\n" and "Limits(processes=" in done.stderr
