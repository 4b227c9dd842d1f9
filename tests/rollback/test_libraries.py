"""Libraries with thread pools use the cores, keep rollback, and work after one.

`make test-heavy-libraries` installs those of HEAVY and runs them too.
"""

import os
from importlib.util import find_spec

import pytest

import stepbox
from processes import count_threads, worker_of
from stepbox import Limits, Policy

ROOMY = Limits(timeout=200, memory="8GiB")
# So that there are pools on a machine with one core too.
TWO_THREADS = Policy(
    env=dict.fromkeys(
        ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS", "POLARS_MAX_THREADS"], "2"
    )
)
ARRAY = "import numpy as np\nX = np.random.default_rng(0).random((500, 400))\n"

# module: (what sets it up, an expression that uses its threads)
LIGHT = {
    "numpy": (ARRAY, "round((X @ X.T).sum())"),
    "scipy.fft": (ARRAY, "round(scipy.fft.fft2(X, workers=2)[0, 0].real)"),
    "polars": (
        "table = polars.DataFrame({'k': [1, 2] * 10**5, 'v': range(2 * 10**5)})",
        "table.group_by('k').agg(polars.col('v').sum())['v'].sum()",
    ),
    "duckdb": (
        "db = duckdb.connect(config={'threads': 2})",
        "db.sql('select count(distinct i % 99) from range(2000000) t(i)').fetchall()",
    ),
    "lightgbm": (
        ARRAY + "options = {'num_threads': 2, 'verbose': -1}",
        "lightgbm.train(options, lightgbm.Dataset(X[:, :8], X[:, 0]), 5).num_trees()",
    ),
}
HEAVY = {
    "torch": (
        "w = torch.ones(600, 600, requires_grad=True)",
        "torch.autograd.grad((w @ w).relu().sum(), w)[0].sum().item()",
    ),
    "jax": (
        "total = jax.jit(lambda a: (a @ a).mean())",
        "float(total(jax.numpy.ones((600, 600))))",
    ),
    "onnxruntime": (
        ARRAY
        + """
import onnx.parser
model = onnx.parser.parse_model('''<ir_version: 8, opset_import: ["" : 17]>
    square (double[400, 400] a) => (double[400, 400] b) { b = MatMul(a, a) }''')
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 2
runner = onnxruntime.InferenceSession(model.SerializeToString(), options)
""",
        "round(runner.run(None, {'a': X[:400]})[0].sum())",
    ),
    "numba": (
        """
@numba.njit(parallel=True)
def total(n):
    found = 0
    for i in numba.prange(n):
        found += i % 7
    return found
""",
        "total(10**7)",
    ),
    "xgboost": (
        ARRAY,
        "xgboost.train({'nthread': 2}, xgboost.DMatrix(X[:, :8], X[:, 0]), 5).num_boosted_rounds()",
    ),
    "grpc": (
        "def call():\n    with grpc.insecure_channel(address) as channel:\n"
        "        return channel.unary_unary('/test/echo')(b'hello', timeout=20)\n"
        "held = grpc.insecure_channel(address)",
        "call()",
    ),
    "cv2": (
        ARRAY + "cv2.setNumThreads(2)",
        "round(cv2.resize(cv2.GaussianBlur(X, (9, 9), 2), (2000, 2000)).sum())",
    ),
    "altair": (
        """
import io
chart = altair.Chart(altair.Data(values=[{'x': 1}, {'x': 2}])).mark_bar().encode(x='x:Q')
def export():
    chart.save(file := io.BytesIO(), format='png')
    return file.getvalue()[:4]
""",
        "export()",
    ),
}
LIBRARIES = [*LIGHT, *(pytest.param(module, marks=pytest.mark.heavy) for module in HEAVY)]


@pytest.fixture
def grpc_server():
    from concurrent.futures import ThreadPoolExecutor

    import grpc

    echo = {"echo": grpc.unary_unary_rpc_method_handler(lambda request, context: request)}
    handlers = [grpc.method_handlers_generic_handler("test", echo)]
    server = grpc.server(ThreadPoolExecutor(1), handlers)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield address
    server.stop(0).wait()


@pytest.mark.parametrize("module", LIBRARIES)
def test_a_library_works_after_each_rollback(request, make_session, roll_back, time_out, module):
    package = "vl_convert" if module == "altair" else module.partition(".")[0]
    if find_spec(package) is None:
        pytest.skip(f"needs {package}")
    setup, use = (LIGHT | HEAVY)[module]
    if module == "grpc":
        variables = {"address": request.getfixturevalue("grpc_server")}
        session = make_session(limits=ROOMY, policy=Policy(network=True), variables=variables)
    else:
        session = make_session(limits=ROOMY, policy=TWO_THREADS)
    session.run(f"import {module}\n{setup}").raise_for_error()
    if module == "numpy":  # OpenBLAS heeds its variable only up to the number of cores.
        session.run("import threadpoolctl\nthreadpoolctl.threadpool_limits(2)").raise_for_error()
    first = session.run(use)
    first.raise_for_error()
    assert count_threads(worker_of(session)) > 1
    for turn in range(5 if module in HEAVY else 2):
        stopped = time_out(session) if turn % 2 else roll_back(session, use)
        again = session.run(use, limits=Limits(timeout=60))
        assert (stopped.state, again.error, again.value) == ("rolled_back", None, first.value)


def test_a_fork_has_its_own_native_pool(make_session):
    pytest.importorskip("numpy")
    setup, use = LIGHT["numpy"]
    session = make_session(limits=ROOMY, policy=TWO_THREADS)
    expected = session.run(setup + use).value
    assert expected > 0
    with session.fork() as child:
        assert [side.run(use).value for side in (child, session)] == [expected] * 2


POOL_SIZE = "import os; int(os.environ['OMP_NUM_THREADS'])"


@pytest.fixture(scope="module")
def cores():
    size = stepbox.run(POOL_SIZE, limits=Limits(threads=None)).value
    assert 1 <= size <= len(os.sched_getaffinity(0))
    if size == 1:
        pytest.skip("needs two cores")
    return size


def test_pools_use_the_cores_within_an_eighth_of_the_limit_on_threads(cores):
    assert stepbox.run(POOL_SIZE).value == min(cores, 8)
    assert stepbox.run(POOL_SIZE, limits=Limits(threads=15)).value == 1
    assert stepbox.run(POOL_SIZE, policy=Policy(env={"OMP_NUM_THREADS": "3"})).value == 3


def test_the_jobs_of_a_map_divide_the_cores(cores):
    with stepbox.Pool() as pool:
        sizes = [next(pool.map([POOL_SIZE], jobs=jobs)).value for jobs in (1, cores)]
    assert sizes == [min(cores, 8), 1]


def test_a_preloaded_library_gets_each_sessions_pool(cores, roll_back):
    pytest.importorskip("numpy")
    work = "\n".join(LIGHT["numpy"])
    with stepbox.Pool(preload=["numpy"]) as pool:
        for limit, expected in ((16, 2), (1, 1)):
            with pool.session(limits=Limits(threads=limit)) as session:
                for _ in range(2):
                    session.run(work).raise_for_error()
                    assert count_threads(worker_of(session)) == expected
                    roll_back(session, work)


def test_a_preload_that_leaves_a_native_thread_is_refused(tmp_path):
    (tmp_path / "native.py").write_text(
        "import ctypes\nlibc = ctypes.CDLL(None)\n"
        "libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pause, None)\n"
    )
    with pytest.raises(ValueError, match="cannot preload native: it starts a thread"):
        stepbox.Pool(policy=Policy(env={"PYTHONPATH": str(tmp_path)}), preload=["native"])
