"""Common libraries work in confinement, without a warning, and again after a rollback."""

import http.server
import textwrap
import threading

import pytest

from security.harness import Kernel, each, value_of
from stepbox import Limits, Policy

pytestmark = pytest.mark.slow

PATIENT = Limits(timeout=200)

WORK = {
    "numpy": """
        import numpy as np
        np.save('array.npy', np.linalg.solve(np.eye(2) / 2, [20, 1]))
        int(np.load('array.npy', mmap_mode='r').sum())
    """,
    "pandas": """
        import pandas as pd
        when = pd.Timestamp('2020-01-01', tz='Europe/Paris')
        pd.DataFrame({'n': [40, 2], 'when': when}).to_csv('frame.csv')
        int(pd.read_csv('frame.csv').groupby('when').n.sum().iloc[0])
    """,
    "pyarrow": """
        import pyarrow as pa, pyarrow.parquet as pq
        pq.write_table(pa.table({'n': [40, 2]}), 'table.parquet')
        sum(pq.read_table('table.parquet')['n'].to_pylist())
    """,
    "scipy": """
        from scipy import fft, optimize
        round(optimize.brentq(lambda x: x - fft.fft([40, 2], workers=-1)[0].real, 0, 100))
    """,
    "scikit-learn": """
        from sklearn.cluster import KMeans
        from sklearn.ensemble import RandomForestClassifier
        from sklearn.model_selection import cross_val_score
        x, y = [[0], [1], [2], [3], [10], [11], [12], [13]], [0] * 4 + [1] * 4
        forest = RandomForestClassifier(5, n_jobs=-1, bootstrap=False)
        scores = cross_val_score(forest, x, y, cv=2, n_jobs=-1)
        int(20 * scores.sum()) + len(set(KMeans(2, n_init=1).fit_predict(x)))
    """,
    "sympy": """
        import sympy
        x = sympy.Symbol('x')
        int(sympy.diff(21 * x**2, x).subs(x, 1))
    """,
    "Pillow": """
        from PIL import Image, ImageDraw
        image = Image.new('RGB', (42, 20))
        ImageDraw.Draw(image).text((0, 0), 'text')
        image.save('image.jpg')
        Image.open('image.jpg').width
    """,
    "matplotlib": """
        import matplotlib.pyplot as plt
        plt.figure(figsize=(4.2, 3), dpi=10)
        plt.plot([1, 2])
        plt.title('$x^2$', weight='bold')
        plt.savefig('plot.pdf')
        plt.savefig('plot.png')
        plt.close()
        plt.imread('plot.png').shape[1]
    """,
}

THREADED_WORK = {
    "duckdb": "import duckdb; duckdb.read_csv({path!r}).sum('n').fetchall()[0][0]",
    "polars": "import polars; polars.read_csv({path!r})['n'].sum()",
}

WATCH_FONTS = """
import sys
opened = []
sys.addaudithook(lambda event, args: event == 'subprocess.Popen' and opened.append(args))
import matplotlib.pyplot as plt
from matplotlib import font_manager
plt.title('text')
plt.savefig('plot.png')
"""


@pytest.fixture(scope="module")
def oldest():
    """The oldest Landlock refuses the most."""
    with Kernel(abi=1).pool() as pool:
        yield pool


@pytest.fixture
def server():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"42")

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://localhost:{server.server_port}"
        server.shutdown()


def assert_works(session, code):
    result = session.run(textwrap.dedent(code))
    assert (result.error, result.value, result.stderr) == (None, 42, "")


@pytest.mark.parametrize("code", **each(WORK))
def test_a_library_is_unharmed(oldest, code):
    with oldest.session(limits=PATIENT) as session:
        assert_works(session, code)
        assert session.run("import os; os._exit(1)").state == "rolled_back"
        assert_works(session, code)


@pytest.mark.parametrize("code", **each(THREADED_WORK))
def test_a_threaded_library_is_unharmed_in_a_worker_that_was_rolled_back(oldest, code):
    with oldest.session(limits=PATIENT) as session:
        value_of(session, "import os; open('table.csv', 'w').write('n\\n40\\n2\\n')")
        assert session.run("os._exit(1)").state == "rolled_back"
        assert_works(session, code.format(path="table.csv"))
        assert "Policy(read=[...])" in str(session.run(code.format(path=__file__)).error)


def test_the_libraries_are_unharmed_when_preloaded():
    preload = ["pandas", "pyarrow.parquet", "sklearn.ensemble", "matplotlib.pyplot"]
    with Kernel().pool(preload=preload) as pool:
        session = pool.session(limits=PATIENT)
        for code in WORK.values():
            assert_works(session, code)
        for call in ("read_csv", "read_parquet"):
            error = session.run(f"pd.{call}({__file__!r})").error
            assert "Policy(read=[...])" in str(error)


def test_matplotlib_builds_no_font_cache_until_a_font_of_the_machine_is_wanted(make_session):
    session = make_session(limits=PATIENT)
    value_of(session, WATCH_FONTS)
    # To list the machine's fonts, matplotlib first tries to run fc-list.
    assert value_of(session, "opened") == []
    assert list(session.workspace.rglob("fontlist*")) == []
    value_of(session, "font_manager.findfont('No Such Family'); None")
    assert value_of(session, "len(opened)") > 0


def test_requests_works_only_with_the_network_granted(make_session, server):
    code = f"import requests; requests.get({server!r}, timeout=20).json()"
    assert_works(make_session(policy=Policy(network=True), limits=PATIENT), code)
    assert "Policy(network=True)" in str(make_session(limits=PATIENT).run(code).error)
