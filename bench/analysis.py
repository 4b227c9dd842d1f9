"""A whole data analysis, step by step, with the pauses in which a model would write."""

from __future__ import annotations

import ast
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import stepbox
from bench.engines import Engine, Field, Run, Tools, cpython, stepbox_engine
from bench.timing import Row, Target, compare
from soak import census

# Shorter than any model's, so it hides less of a checkpoint than a real pause does.
PAUSE = 0.5
MEMORY_PERIOD = 0.02
STEPS = [
    "import numpy as np\nimport pandas as pd\nTrue",
    """rng, n = np.random.default_rng(0), 1_000_000
orders = pd.DataFrame({
    'day': pd.Timestamp('2024-01-01') + pd.to_timedelta(rng.integers(0, 730, n), unit='D'),
    'customer': rng.integers(0, 50_000, n),
    'region': rng.choice(['north', 'south', 'east', 'west'], n),
    'units': rng.integers(1, 20, n),
    'price': np.where(rng.random(n) < 0.02, np.nan, rng.lognormal(3, 0.5, n).round(2)),
})
len(orders)""",
    "orders.describe().to_string()",
    "orders.isna().sum().to_dict()",
    "orders['price'] = orders['price'].fillna(orders['price'].median())\nlen(orders)",
    "orders['revenue'] = orders['units'] * orders['price']\nround(orders['revenue'].sum())",
    "orders = orders.drop_duplicates(['day', 'customer'])\nlen(orders)",
    "orders.groupby('region')['revenue'].mean().round(2).to_dict()",
    """customers = pd.DataFrame(dict(customer=range(50_000), tier=rng.choice([*'ABC'], 50_000)))
joined = orders.merge(customers, on='customer')
len(joined)""",
    "joined.pivot_table('revenue', 'region', 'tier', 'sum').to_string()",
    "joined = joined.sort_values(['customer', 'day'])\nint(joined['customer'].iloc[-1])",
    """joined['gap'] = joined.groupby('customer')['day'].diff().dt.days
float(joined['gap'].median())""",
    """daily = joined.set_index('day')['revenue'].resample('D').sum().rolling(7).mean()
round(daily.max())""",
    """features = np.column_stack([joined['units'], joined['price'], np.ones(len(joined))])
np.linalg.lstsq(features, joined['revenue'])[0].round(2).tolist()""",
    "len(joined.nlargest(10_000, 'revenue').to_csv())",
]


@contextmanager
def _stepbox(tools: Tools) -> Iterator[Run]:
    """In a pool of its own, so that the memory of its template and its spare counts too."""
    with stepbox.Pool() as pool, stepbox_engine(pool)(tools) as run:
        yield run


@contextmanager
def _ipykernel(tools: Tools) -> Iterator[Run]:
    from notebook.real_kernel import kernel

    def run(code: str) -> Any:
        messages: list[Any] = []
        client.execute_interactive(code, output_hook=messages.append)
        [result] = [each for each in messages if each["msg_type"] == "execute_result"]
        return ast.literal_eval(result["content"]["data"]["text/plain"])

    with tempfile.TemporaryDirectory() as folder, kernel(Path(folder)) as client:
        yield run


def _analyse(engine: Engine, pause: float) -> tuple[float, list[Any]]:
    """The time in the steps, and their values."""
    elapsed, values = 0.0, []
    with engine({}) as run:
        for code in STEPS:
            time.sleep(pause)
            start = time.perf_counter()
            values.append(run(code))
            elapsed += time.perf_counter() - start
    return elapsed, values


def _time(engine: Engine, expected: list[Any]) -> float:
    elapsed, values = _analyse(engine, PAUSE)
    if values != expected:
        raise ValueError(f"expected {expected!r}, got {values!r}")
    return elapsed


def _peak_memory(engine: Engine) -> float:
    """In a run of its own, since the readings slow it down."""
    others, peak = set(census.descendants()), 0
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(_analyse, engine, PAUSE)
        while not wait([running], MEMORY_PERIOD).done:
            processes = set(census.descendants()) - others
            peak = max(peak, sum(map(census.proportional_memory, processes)))
    running.result()
    return peak


def analysis(field: Field) -> Iterator[Row]:
    engines: dict[str, Engine] = {"stepbox": _stepbox, "CPython": cpython}
    if field.has_peers:
        engines["ipykernel"] = _ipykernel
    _, expected = _analyse(cpython, 0)
    name = f"An analysis of a million rows in {len(STEPS)} steps"
    trials = {contender: partial(_time, engine, expected) for contender, engine in engines.items()}
    yield Row(f"{name}: time", compare(trials, 60), [Target(1.05, "CPython")])
    peaks = {contender: [_peak_memory(engine)] for contender, engine in engines.items()}
    yield Row(f"{name}: peak PSS", peaks, unit="B")
