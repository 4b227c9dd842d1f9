"""A seeded generator of programs that take views and copies of data, and then write to them."""

import random

PRELUDES = {
    "numpy": """
import zlib, numpy as np
v = [np.arange(24).reshape(4, 6).astype(kind) for kind in (float, object, 'M8[s]')]
v.append(np.arange(12_000).reshape(100, 120))
def write(x, n): x[(0,) * x.ndim] = x[(-1,) * x.ndim] = np.array(n).astype(x.dtype)[()]
def show(x): return x.shape, x.flags.writeable, zlib.crc32(np.asarray(x).astype('U24').tobytes())
""",
    "pandas": """
import numpy as np, pandas as pd
v = [pd.DataFrame({'a': [1, 2, 3], 'b': [4, 5, 6], 'n': pd.array([7, 8, 9], 'Int64')})]
v += [pd.DataFrame(np.arange(9.).reshape(3, 3)), v[0].astype(object), v[0].astype('str')]
def write(x, n):
    old = x.iloc[(0,) * x.ndim]
    x.iloc[(0,) * x.ndim] = str(n) if isinstance(old, str) else n
def show(x): return x.to_csv()
""",
}
_DERIVED = {
    "numpy": (
        "x[1:]; x[::-1]; x[..., ::2]; x.T; x.reshape(-1); x.copy('K'); x.diagonal(); x[None]; "
        "np.broadcast_to(x, (2, *x.shape)); np.ma.array(x); x.view(np.recarray); x[0, ...]; "
        "np.lib.stride_tricks.sliding_window_view(x, 2, 0); np.asfortranarray(x)"
    ),
    "pandas": (
        "x.iloc[:, 0]; x.iloc[:, -1]; x.iloc[0]; x[:2]; x.copy(); x.copy(deep=False); x.T; "
        "x.reset_index(drop=True); x.to_frame(); x.set_index(x.columns[0], drop=False); "
        "x.index.to_series(); pd.Series(x.index); pd.concat([x, x], axis=1); x.rename(str)"
    ),
}


def generate(library, seed, steps=5):
    rng = random.Random(seed)
    yield PRELUDES[library]
    for _ in range(steps):
        lines = []
        for _ in range(10):
            derived = rng.choice(_DERIVED[library].split("; "))
            actions = [f"v.append({derived})", f"write(x, {rng.randrange(100, 999)})"]
            (action,) = rng.choices([*actions, f"v[i] = {derived}"], (3, 3, 1))
            lines += [
                f"i = {rng.randrange(99)} % len(v); x = v[i]",
                f"try: {action}\nexcept Exception as e: print(type(e).__name__)",
            ]
        yield "\n".join([*lines, "del x; print([show(x) for x in v])"])
