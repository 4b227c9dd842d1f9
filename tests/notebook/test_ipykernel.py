"""Cells that a model wrote, and generated ones, give what they give in a real ipykernel."""

import json
import random
import re
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from IPython import InteractiveShell

import stepbox
from notebook.real_kernel import TIMEOUT, kernel
from stepbox._model.jupyter import as_jupyter

pytestmark = pytest.mark.slow

CELLS = Path(__file__).with_name("cells.txt").read_text().split("# %%\n")
MAGIC_CELLS = Path(__file__).with_name("magic_cells.txt").read_text().split("# %%\n")
# These differ from run to run.
VARYING = re.compile(r"[\d.]+(e\+\d+)? (ns|\u03bcs|ms|s)\b|(?<=\w) (object )?at 0x[0-9a-fA-F]+")
# The HTML of a Styler and of a chart has a new id each time.
RANDOM_ID = re.compile(r"T_[0-9a-f]{5}|altair-viz-[0-9a-f]+")


def run_in_kernel(client, code):
    """The outputs that a front end would be left with."""
    messages, outputs, clears = [], [], False
    client.execute_interactive(code, output_hook=messages.append, timeout=TIMEOUT)
    for message in messages:
        kind, content = message["msg_type"], message["content"]
        if kind == "clear_output":
            clears = True
        elif kind == "update_display_data":
            (old,) = (each for each in outputs if each.get("transient") == content["transient"])
            old["data"] = content["data"]
        elif kind in ("stream", "display_data", "execute_result", "error"):
            outputs, clears = (
                [*([] if clears else outputs), {"output_type": kind, **content}],
                False,
            )
    return outputs


def essence(outputs):
    """Printed text and rich outputs in their order, and the rest by itself."""
    flow, rest = [], {"stderr": ""}
    for output in outputs:
        if output["output_type"] == "error":
            rest["error"] = output["ename"], output["evalue"]
        elif output.get("name") == "stderr":
            rest["stderr"] += output["text"]
        elif output.get("name") == "stdout":
            earlier = flow.pop() if flow and isinstance(flow[-1], str) else ""
            flow.append(earlier + output["text"])
        elif output["output_type"] == "execute_result" and set(output["data"]) == {"text/plain"}:
            rest["value"] = output["data"]["text/plain"]
        else:
            flow.append({name: comparable(name, form) for name, form in output["data"].items()})
    return [VARYING.sub("", each) if isinstance(each, str) else each for each in flow], rest


def comparable(mime_type, form):
    if mime_type in ("image/png", "image/jpeg"):
        return form[:4]
    return RANDOM_ID.sub("", VARYING.sub("", form)) if isinstance(form, str) else form


def test_cells_give_the_same_text_and_the_same_forms(tmp_path_factory):
    differences, forms = {}, set()
    limits = stepbox.Limits(timeout=TIMEOUT)
    with (
        kernel(tmp_path_factory.mktemp("k")) as client,
        stepbox.Session(notebook=True, limits=limits) as session,
    ):
        for cell in CELLS:
            theirs = essence(run_in_kernel(client, cell))
            ours = essence(as_jupyter(session.run(cell)))
            forms.update(name for each in theirs[0] if isinstance(each, dict) for name in each)
            assert ("error" in theirs[1]) == ("missing" in cell), theirs
            if ours != theirs:
                differences[cell] = f"stepbox: {ours!r:.900}\nipykernel: {theirs!r:.900}"
    if differences:
        pytest.fail("\n\n".join(f"{cell}{text}" for cell, text in differences.items()))
    assert len(forms) == 9


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """Runs a cell in ipykernel and in a session. Gives both essences, and the session's result."""
    folder, limits = tmp_path_factory.mktemp("k"), stepbox.Limits(timeout=TIMEOUT)
    policy = stepbox.Policy(processes=True)
    with (
        kernel(folder) as client,
        stepbox.Session(notebook=True, limits=limits, policy=policy) as session,
    ):

        def plain(outputs, home):
            # IPython's commands write to a terminal, and its cells end with a newline.
            text = json.dumps(essence(outputs)).replace(str(home), "~").replace("\\r", "")
            return text.replace('\\n"', '"')

        def run(cell):
            theirs, result = run_in_kernel(client, cell), session.run(cell)
            return plain(theirs, folder), plain(as_jupyter(result), session.workspace), result

        yield run


def test_magics_do_what_ipythons_do(both):
    runs = [(cell, *both(cell)[:2]) for cell in MAGIC_CELLS]
    assert [run for run in runs if run[1] != run[2]] == []
    assert [cell for cell, theirs, _ in runs if "Error" in theirs] == [
        "!true &\n",
        "%time 1 / 0\n",
    ]


# A cell, the words to put into it, and a cell that shows what it has left behind.
OPTIONS = {
    "cd": ("%cd {}", "-q -q -b -0 --sub -- sub sub 'sub' -z", "print(os.getcwd())\n%cd -q"),
    "run": (
        "%run {} argv.py {}",
        "-i -i -i -i -i -- -- -n -G -t 'a' *.py a#b",
        "print(sys.argv[1:2] == ['a'])",
    ),
    "timeit": (
        "t = %timeit -q {} -n2 pass",
        "-o -o -r2 -r_3 -p_1 -v_v -v_v -c -t -z -r0 --long",
        "print([each and (each.loops, each.repeat) for each in (t, v)])\nt = v = None",
    ),
    "writefile": (
        "%%writefile {}\ntext\n",
        "-a --append --ap -z f.txt f.txt f.txt 'g_h.txt' i#j.txt k\\l.txt",
        "print([(p.name, p.read_text(), p.unlink()) for p in sorted(Path().glob('[f-k]*.txt'))])",
    ),
    "capture": (
        "%%capture {}\nprint(1)\nprint(2, file=sys.stderr)\ndisplay(3)\n4",
        "t t v --no-stdout --no-stderr --no-display --no-d --no-std --no-such -q",
        "print([c and (c.stdout, c.stderr, len(c.outputs)) for c in (t, v)])\nt = v = None",
    ),
    "bash": (
        '%%bash {}\necho "$@"\n(exit 0)\n',
        "-s -s -s_a -e -u -o_pipefail -- b 'c_d' --no-raise-error --out_t --err=v",
        "print(t, v)\nt = v = None",
    ),
    "env": ("%env {}", "A A=1 = B 'c' $n {n} #", "print(os.environ.pop('A', 0))"),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_generated_options_act_as_in_ipython_or_are_refused(both, name):
    template, words, probe = OPTIONS[name]
    both(
        "import os, sys\nfrom pathlib import Path\nos.makedirs('sub', exist_ok=True)\n"
        "Path('argv.py').write_text('import sys; print(sys.argv, __name__)')\n"
        "n, t, v = 1, None, None"
    )
    chance, alike = random.Random(name), 0
    for _ in range(20):
        chosen = [chance.sample(words.split(), chance.randint(1, 2)) for _ in range(2)]
        cell = template.format(*(" ".join(each).replace("_", " ") for each in chosen))
        theirs, ours, result = both(cell)
        left = both(probe)
        if result.error is None:
            # Where IPython only trips over an option that is given twice, the last one counts.
            if "TypeError" not in theirs:
                assert (ours, left[1]) == (theirs, left[0]), cell
                alike += 1
        elif result.error.type != "UsageError":
            assert result.error.type in theirs or "No such file" in theirs + ours, cell
    assert alike >= 4


FIELDS = [
    *("$n", "$path.name", "$path.", "$n.real", "$é", "$1", "$HOME", "$$n", "$$", "$", "${n}"),
    *("{n}", "{ n + 1 }", "{rows[1:]}", "{path.name!r}", "{n:>3}", "{(lambda: n)()}", "{n!z}"),
    *("{}", "{3}", "{1,2}", "{print $1}", "{rows[9]}", "{n / 0}", "{'$n'}", "{{", "}}", "{", "}"),
    *("'", "'", '"', " ", " ", "a", ".", "\\a", "!", ":"),
]


def test_generated_text_is_expanded_as_in_ipython_or_with_a_warning(notebook):
    set_up = "from pathlib import Path\nn, é, rows, path = 3, 'e', [5, 6], Path('a/b.txt')"
    exec(set_up, variables := {})
    notebook.run(set_up)
    shell, chance, counts = SimpleNamespace(user_ns=variables), random.Random(1), Counter()
    for _ in range(600):
        text = "<" + "".join(chance.choices(FIELDS, k=chance.randint(1, 4))) + ">"
        theirs = InteractiveShell.var_expand(shell, text, depth=10**6)
        result = notebook.run(f"%env X={text}")
        if result.warnings:  # Only where IPython gives up or meets quotes, and the texts differ.
            assert theirs == text or "'" in text, text
            assert result.ok and result.stdout != f"env: X={theirs}\n", text
        else:
            assert result.stdout == f"env: X={theirs}\n", text
        counts["warned" if result.warnings else "left" if theirs == text else "filled"] += 1
    assert len(counts) == 3 and min(counts.values()) > 30


def test_each_magic_of_ipython_works_or_says_that_it_does_not(both):
    """The names come from the kernel, and only the session runs them."""
    listed = "print(*get_ipython().magics_manager.magics['line'])"
    names = json.loads(both(listed)[0])[0][0].split()
    assert len(names) > 50
    with stepbox.Session(notebook=True) as session:
        results = {name: session.run(f"%{name} --no-such-option") for name in names}
    silent = {name for name, result in results.items() if result.ok and not result.warnings}
    assert silent == {"pwd", "who", "whos"}  # Which take any words in IPython too.


def test_config_warns_for_each_class_that_has_a_say_in_a_cell(both, notebook):
    listed = """%matplotlib inline
from traitlets.config import Configurable
kinds = {kind for each in get_ipython().configurables for kind in type(each).__mro__}
kinds = [kind for kind in kinds if issubclass(kind, Configurable)]
print(*{kind.__name__ for kind in kinds if kind.class_own_traits(config=True)})
"""
    names = json.loads(both(listed)[0])[0][0].split()
    silent = {name for name in names if not notebook.run(f"%config {name}.a = 1").warnings}
    assert {"InlineBackend", "InteractiveShell"} <= set(names) - silent
    assert silent == {"Completer", "IPCompleter"}
