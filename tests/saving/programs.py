"""Model-written programs whose later steps show what a save and a load did to the earlier ones.

A line of `---` ends a step.
"""


def _steps(programs):
    return {name: text.strip().split("\n---\n") for name, text in programs.items()}


PLAIN = _steps(
    {
        "instances that their class holds": """
from dataclasses import dataclass, field
import enum, weakref
@dataclass(frozen=True)
class Point:
    x: int
Point.NAMES = {Point(0): 'origin'}
def fold(text): return text.lower() + SUFFIX
SUFFIX = ''
class City:
    known = set()
    def __init__(self, name): self.name = name; City.known.add(self)
    def __hash__(self): return len(fold(self.name))
    def __eq__(self, other): return isinstance(other, City) and self.name == other.name
rome, oslo = City('Rome'), City('Oslo')
class Money:
    UNIT = [100]
    def __init__(self, cents): self.cents = cents
    def __getstate__(self): return {'packed': self.cents}
    def __setstate__(self, state): self.cents = state['packed'] * RATES['eur'] // Money.UNIT[0]
Money.ZERO = Money(5)
RATES = {'eur': 100}
class Atlas: pass
@dataclass(frozen=True)
class Page:
    atlas: Atlas
    number: int
Atlas.pages = {Page(None, 1)}
def make():
    seen = set()
    @dataclass(unsafe_hash=True)
    class Tag:
        text: str
        def remember(self): seen.add(self); return len(seen)
    return Tag
Tag = make(); Tag('a').remember()
class Side(enum.Enum):
    LEFT = 1; RIGHT = 2
Side.OTHER = {Side.LEFT: Side.RIGHT}
del Atlas
---
print(Point.NAMES.get(Point(0)), rome in City.known, len(City.known), vars(Money.ZERO))
print(Page(None, 1) in Page.__annotations__['atlas'].pages, Tag('a').remember())
print(Side.OTHER[Side.LEFT], [name for name in vars(Money) if name[0] != '_'])
""",
        "hashed instances in a cycle": """
class Node:
    def __init__(self, name): self.near = set(); self.name = name
    def __hash__(self): return hash(self.name)
    def __eq__(self, other): return self.name == other.name
a, b = Node('a'), Node('b'); a.near.add(b); b.near.add(a)
---
print(a in b.near, b in a.near, next(iter(a.near)) is b, list(vars(a)))
""",
        "methods that loading must not call again": """
import collections
class Single:
    made = []
    def __new__(cls, name):
        cls.made.append(super().__new__(cls)); return cls.made[-1]
class Lookup:
    def __init__(self): self.inner = {'a': 1}
    def __getattr__(self, name): return self.inner[name]
class Doubling(dict):
    __getattr__ = dict.__getitem__
    def __setitem__(self, key, value): super().__setitem__(key, value * 2)
class Bumping(list):
    def append(self, value): super().append(value + 1)
    extend = None
class Recent(collections.OrderedDict):
    def __init__(self, most): self.most = most
class Groups(collections.defaultdict):
    def __init__(self): super().__init__(list); self.tag = 1
class Tally(collections.Counter): pass
class Ring(collections.deque):
    def __init__(self): super().__init__('abc', 2)
class Bag(set):
    def __init__(self, a, b): super().__init__([a, b])
class Twice(float):
    def __new__(cls, value): return super().__new__(cls, value * 2)
class Pair(tuple):
    def __new__(cls, a, b): return super().__new__(cls, (a, b))
class Loud(str):
    def __new__(cls, text): return super().__new__(cls, text + '!')
class Slim:
    __slots__ = ('a', '__b')
    def __setattr__(self, name, value): object.__setattr__(self, name, value + 1)
one, finder, slim = Single('a'), Lookup(), Slim(); slim.a = 1
held = [Doubling(), Recent(3), Groups(), Tally('aab'), Bumping(), Ring(), Bag(1, 2), Twice(2)]
held += Pair(1, []), Loud('a')
for each in held[:4]: each['z'] = 1; each['k'] = 2
held[1].move_to_end('z'); held[3].tag = 2; held[4].append(1)
---
print(Single.made == [one], finder.a, slim.a, held, held[0].k, held[2]['new'], held[5].maxlen)
print([vars(each) for each in held])
""",
        "the order of sets": """
import random
rng, sets = random.Random(0), []
for size in [*range(40), 300, 5000]:
    kind = rng.choice([int, str, lambda n: (n, 'a')])
    items = {kind(rng.randrange(size * 9)) for _ in range(size)}
    for each in rng.sample(list(items), len(items) // rng.choice([1, 2, 99])): items.discard(each)
    if items and size % 3 == 0: items.pop()
    sets += items, set(items), frozenset(items), items | {1}, set(range(size))
by_address = {object() for _ in range(9)}
---
for items in sets:
    print(hash(tuple(items)), all(each in items for each in list(items)))
    if type(items) is set: items.update(range(5)); print(items.pop(), hash(tuple(items)))
print(all(each in by_address for each in list(by_address)), len(by_address))
""",
        "weak proxies and paths": """
import pathlib, weakref
from sys import path as search_path
class Plain: pass
plain = Plain(); proxy = weakref.proxy(plain); out = pathlib.Path('out.txt').resolve()
---
proxy.a = 1; out.write_text('text'); print(vars(plain), open('out.txt').read())
print(search_path is __import__('sys').path)
""",
        "shared dictionaries and views": """
import collections, types
class Attrs(dict):
    def __init__(self): self.__dict__ = self
class Borg:
    state = {}
    def __init__(self): self.__dict__ = self.state
class Plain: pass
attrs, one, two, plain = Attrs(), Borg(), Borg(), Plain()
attrs.a = 1; fields = vars(plain)
d, o = {'a': 1}, collections.OrderedDict(a=1)
keys, values, items, proxy = d.keys(), o.values(), d.items(), types.MappingProxyType(d)
---
attrs.b = one.x = plain.y = d['b'] = o['c'] = 2
print(attrs, two.x, Borg.state, fields, keys, values, items, proxy)
""",
        "memoryviews": """
import array
data, numbers = bytearray(b'abcdefgh'), array.array('i', range(6))
whole, back, grid = memoryview(data), memoryview(data)[6:1:-2], memoryview(data).cast('B', (2, 4))
part, fixed = memoryview(numbers)[2:4], memoryview(data).toreadonly()
empty, text = memoryview(b''), memoryview(b'xyz')[1:]
---
whole[4] = 0; part[0] = 9
print(data, bytes(back), grid.tolist(), numbers, fixed.readonly, fixed[4], len(empty), bytes(text))
""",
        "the identity of numbers": """
import math
nan, UNSET = float('nan'), 1e99
values, lookup = [nan, math.nan], {nan: 1}
def given(x=UNSET): return x is not UNSET
---
print(nan in values, values[1] is math.nan, lookup.get(nan), given())
""",
        "exceptions": """
import json
class Done(StopIteration): pass
class Parse(SyntaxError): pass
class Disk(OSError):
    def __init__(self, path): super().__init__(28, 'full', path); self.path = path
class Gone(ImportError): pass
class Quit(SystemExit): pass
class Codec(UnicodeDecodeError): pass
class Slim(Exception):
    __slots__ = ('code', 'unset')
    def __new__(cls, *, code): return super().__new__(cls)
    def __init__(self, *, code): self.code = code
errors = [Done(4), Parse('oops', ('f', 1, 2, 'text')), Disk('a'), Gone('no', name='m'), Quit(3),
          Codec('utf-8', b'a', 0, 1, 'bad'), Slim(code=None), OSError('bare'), KeyError('k'),
          FileNotFoundError(2, 'no', 'a', None, 'b'), BlockingIOError(11, 'wait', 5),
          NameError('n', name='x'), json.JSONDecodeError('bad', 'doc', 1)]
errors[0].__cause__ = errors[1]; errors[2].__context__ = errors[0]
if 'ExceptionGroup' in dir(__builtins__): errors.append(ExceptionGroup('many', errors[:2]))
---
names = 'args value lineno errno filename name code unset path start characters_written exceptions'
for e in errors:
    print(repr(e), e, e.__cause__, e.__context__, e.__suppress_context__)
    print([getattr(e, name, '-') for name in names.split()])
print(errors[0].__cause__ is errors[1])
""",
        "the interpreter's settings": """
import calendar, csv, gc, logging, os, socket, sys, time, warnings
os.makedirs('lib'); sys.path.insert(0, os.path.abspath('lib')); sys.path.append('/nowhere')
os.environ.update(MODE='fast', DATA=os.path.abspath('lib'), TZ='UTC-3'); time.tzset()
del os.environ['HOME']; os.umask(0o027); gc.disable(); socket.setdefaulttimeout(3)
calendar.setfirstweekday(6); csv.field_size_limit(9); csv.register_dialect('bars', delimiter='|')
class Odd(UserWarning): pass
warnings.simplefilter('error', Odd)
logging.basicConfig(level=logging.INFO, stream=sys.stdout, format='%(name)s: %(message)s')
log = logging.getLogger('job'); log.addHandler(logging.FileHandler('job.log', 'w')); log.info('a')
---
log.info('b'); log.debug('c'); open('lib/mine.py', 'w').write('x = 1')
print(open('job.log').read(), sys.path[0] == os.environ['DATA'] == os.path.abspath('lib'))
print(sys.path[-1], os.environ['MODE'], 'HOME' in os.environ, time.localtime(0).tm_hour)
print(oct(os.stat('lib/mine.py').st_mode), gc.isenabled(), socket.getdefaulttimeout())
print(calendar.firstweekday(), csv.field_size_limit(), list(csv.reader(['a|b'], 'bars')))
warnings.warn('now', Odd)
""",
        "files": """
import os
os.makedirs('private/deep', 0o750); os.makedirs('.cache/mine'); os.mkdir('.my_cache')
for name in ('a', 'private/deep/c', '.cache/mine/d', 'caf\\udce9'): open(name, 'w').write('text')
os.chmod('a', 0o666); os.link('a', 'b'); os.link('a', 'private/a')
os.chmod('private/deep/c', 0o400)
os.symlink('b', 'first'); os.symlink('./first', 'second'); os.symlink('nothing', 'dangling')
os.chmod('private/deep', 0o500); os.chmod('private', 0o700)
def paths():
    return sorted(f'{top}/{name}' for top, *rest in os.walk('.') for name in sum(rest, []))
for path in paths():
    if not os.path.islink(path): os.utime(path, ns=(5, 10**18))
---
for path in paths():
    s = os.lstat(path)
    print(ascii(path), os.readlink(path) if os.path.islink(path) else (s.st_mode, s.st_mtime_ns))
open('b', 'a').write('+'); print(open('a').read(), open('private/a').read())
""",
    }
)

NUMPY = _steps(
    {
        "views": """
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
a, b = np.zeros((3, 3)), np.zeros(20_000)
diagonal, windows, wide = a.diagonal(), sliding_window_view(b, 2), np.broadcast_to(a[0], (10**9, 3))
class Layer: pass
layer = Layer(); layer.weights = {'w': b[:4].reshape(2, 2).T, 'bits': b.view('u8')[::-1]}
hidden = np.arange(6); halves = [hidden[:4], hidden[2:]]; del hidden
turned = np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2) + 1; corner = turned[1:, :, ::-2]
columns = np.asfortranarray(np.ones((200, 100))); column = columns[:, 3]
raw = bytearray(8); over = np.frombuffer(raw, 'u2')[1:]; window = memoryview(b)[1:3]
locked = np.zeros(2); key = locked[:1]; locked.flags.writeable = False
days = np.arange('2020-01', '2060-01', dtype='M8[D]'); week = days[:7]
table = np.zeros(9_000, [('a', 'i4'), ('b', 'f8')]); field = table['b']
records = table.view(np.recarray)
things = np.array([[], 'x', None, np.nan], object); some = things[1:]; things[0] = some
masked = np.ma.array(a[1], mask=[0, 1, 0], fill_value=7); matrix = np.asmatrix(a)
scalar = a[2, 2, ...]
class Tagged(np.ndarray): pass
tagged = a.view(Tagged); tagged.tag = 'mine'; own = Tagged(2); own[:] = 1; own.tag = 'own'
---
a += 1; b[:3] = 7, 8, 9; halves[0][3] = -1; turned[2] = 0; columns[0] = 5; over[0] = 258; key[0] = 3
days[0] += 1; field[0] = 2.5; some[0] = 'y'
print(diagonal, windows[:2], wide[-1], layer.weights['w'], layer.weights['bits'][-1])
print(halves, corner)
print(column[0], raw, window.tolist(), locked, week[0], table[0], records.b[0], things[1:])
print(things[0] is some, things[3] is np.nan, masked.filled(), matrix * matrix, scalar)
print(tagged, tagged.tag, own, own.tag, a.dtype is np.dtype(float), diagonal.base is a)
for each in a, b, diagonal, windows, turned, corner, columns, locked, key, days, things, some:
    print(each.flags.writeable, each.flags.owndata, each.strides)
---
raw.clear()
""",
        "mapped files": """
import numpy as np
m = np.memmap('m.dat', 'i8', 'w+', shape=(2, 2), offset=8); row = m[1]; bare = np.asarray(m)
np.save('n.npy', np.arange(3)); n = np.load('n.npy', mmap_mode='r'); copied = m + 1
---
m[0, 0] = 7; row[1] = 8; row.flush(); np.load('n.npy', mmap_mode='r+')[0] = 5
print(np.fromfile('m.dat', 'i8'), bare, n, n.flags.writeable, m.mode, row.offset, repr(copied))
""",
        "settings and generators": """
import numpy as np
np.set_printoptions(precision=2, suppress=True); np.seterr(divide='raise'); np.random.seed(3)
rng = np.random.default_rng(1)
odd = [np.empty((0, 2)), np.array('text'), np.zeros(2, 'S0'), np.ma.masked]
---
print(np.array([1 / 3]), np.random.rand(), rng.random(), odd)
np.ones(1) / 0
""",
    }
)

PANDAS = _steps(
    {
        "copy on write": """
import numpy as np, pandas as pd
df = pd.DataFrame({'name': ['ann', 'bob'], 'n': pd.array([1, 2], 'Int64'), 'x': [1.5, 2.5],
                   'o': [[], np.nan], 'c': pd.Categorical(['u', 'v']),
                   't': pd.date_range('2020', periods=2, tz='UTC')})
columns = {name: df[name] for name in df}
shallow, top, index = df.copy(deep=False), df[:1], pd.Index(df['x'])
keyed = df.set_index('n'); seen = df['x'].to_numpy()
array = np.arange(4.); wrapped = pd.Series(array, copy=False); alone = pd.Series([1, 2])
peek = alone.values
pd.set_option('display.max_columns', 20, 'display.width', 200)
pd.set_option('display.float_format', '{:.3f}'.format)
---
for each in columns.values(): each.iloc[0] = each.iloc[1]
print(df, columns)
---
shallow.loc[0, 'x'] = 0; df.loc[0, 'n'] = 50; df.loc[0, 'x'] = 9; array[0] = 4; alone[0] = 3
print(df, shallow, top, index, keyed, seen, wrapped, peek)
""",
    }
)

ANALYSES = _steps(
    {
        "pandas": """
import numpy as np, pandas as pd
rng = np.random.default_rng(0)
sales = pd.DataFrame({'day': pd.date_range('2024', periods=30_000, freq='h'),
                      'shop': rng.choice(list('abc'), 30_000), 'units': rng.integers(0, 9, 30_000)})
sales.attrs['source'] = 'made up'; sales.to_csv('sales.csv', index=False)
---
by_shop = sales.groupby('shop'); daily = sales.set_index('day').units.resample('D').sum()
rolling = daily.rolling(7)
wide = sales.pivot_table('units', ['shop', sales.day.dt.year], aggfunc='sum')
pd.options.display.max_rows = 4
---
sales.loc[0, 'units'] = 1000; sales['double'] = sales.units * 2
print(by_shop.units.sum(), rolling.mean(), daily.index.freq, wide, wide.loc['a'], sales.attrs)
---
print(pd.read_csv('sales.csv').merge(wide.reset_index(), on='shop').describe(), sales.dtypes)
""",
        "polars": """
import polars as pl
open('a.csv', 'w').write('a,b\\n' + '1,x\\n2,y\\n' * 50_000)
df = pl.read_csv('a.csv'); column = df['a']; pl.Config.set_tbl_rows(3)
---
typed = df.with_columns(pl.col('b').cast(pl.Categorical), s=pl.struct('a', 'b'))
twice = pl.col('a') * 2
---
lazy = pl.concat([df, df], rechunk=False).lazy().filter(pl.col('a') > 1)
---
df[0, 'a'] = 9
print(df, column.sum(), typed.group_by('b').agg(twice.sum()).sort('a'), lazy.collect().shape)
""",
        "scikit-learn": """
import numpy as np, sklearn
from sklearn import datasets, ensemble, linear_model, model_selection, pipeline, preprocessing
from sklearn.base import BaseEstimator, TransformerMixin
iris = datasets.load_iris(as_frame=True); sklearn.set_config(transform_output='pandas')
X, X_test, y, y_test = model_selection.train_test_split(iris.data, iris.target, random_state=0)
class Clip(TransformerMixin, BaseEstimator):
    def __init__(self, top=2): self.top = top
    def fit(self, X, y=None): self.is_fitted_ = True; return self
    def transform(self, X): return X.clip(upper=self.top)
---
stages = preprocessing.StandardScaler(), Clip(), linear_model.LogisticRegression()
model = pipeline.make_pipeline(*stages)
search = model_selection.GridSearchCV(model, {'clip__top': [1, 2]}, cv=2).fit(X, y)
forest = ensemble.RandomForestClassifier(3, random_state=0, warm_start=True).fit(X, y)
coefficients = search.best_estimator_[-1].coef_[0]
---
coefficients[:] = 0; forest.n_estimators = 5
print(search.best_params_, search.predict_proba(X_test[:3]), forest.fit(X, y).predict(X_test))
print(type(preprocessing.MinMaxScaler().fit_transform(X)), sklearn.clone(model))
""",
        "statsmodels": """
import numpy as np, pandas as pd, statsmodels.api as sm, statsmodels.formula.api as smf
rng = np.random.default_rng(0)
data = pd.DataFrame({'x': rng.uniform(1, 9, 60), 'g': list('abc') * 20})
data['y'] = np.log(data.x) + rng.normal(size=60)
---
plain = sm.OLS(data.y, sm.add_constant(data[['x']])).fit()
formula = smf.ols('y ~ np.log(x) + C(g)', data).fit()
series = sm.tsa.ARIMA(data.y, order=(1, 0, 0)).fit()
---
print(plain.params, plain.conf_int(), formula.predict(data[:2]), formula.summary().tables[1])
print(series.forecast(2), series.append([0.5]).forecast(1))
""",
        "matplotlib": """
import hashlib, matplotlib as mpl, matplotlib.pyplot as plt
plt.style.use('ggplot'); plt.rcParams['figure.figsize'] = 2, 1.5
mpl.colormaps.register(mpl.colors.ListedColormap(['red', 'blue'], 'mine'))
def digest(figure):
    figure.canvas.draw(); return hashlib.md5(figure.canvas.buffer_rgba()).hexdigest()
---
fig, ax = plt.subplots(num=7); (line,) = ax.plot([1, 3, 2]); plt.figure(3)
plt.imshow([[0, 1]], 'mine')
plt.figure(7);
---
print(plt.get_fignums(), plt.gcf() is fig, fig.number, plt.rcParams['axes.facecolor'])
---
line.set_color('green')
---
plt.plot([2, 2]); plt.title('more'); print(digest(fig), digest(plt.figure(3)))
---
plt.show(); print(plt.get_fignums())
""",
    }
)

# These cannot go on as they would have. With each, what the model has to be told.
WITH_LOSS = {
    "a cache": (
        "import functools\n@functools.cache\ndef once(): return []\nonce().append(1)",
        "once()",
        "caches are empty again: once",
    ),
    "a traceback": (
        "try: 1 / 0\nexcept Exception as e: errors = [e]",
        "errors[0].__traceback__ is None",
        "lost their tracebacks: errors",
    ),
    "a cause": (
        "error = KeyError(); error.__cause__ = ValueError(x for x in 'a')",
        "error.__cause__ is None",
        "lost the exception before them: error",
    ),
    "patches": (
        "import builtins, json\njson.dumps = lambda x: 1\njson.JSONEncoder.mine = lambda s: 2\n"
        "builtins.helper = lambda: 3",
        "json.dumps(0)",
        "is gone: builtins.helper, json.JSONEncoder.mine, json.dumps",
    ),
    "a signal's handler": (
        "import signal\nsignal.signal(signal.SIGUSR1, lambda *_: None)",
        "callable(signal.getsignal(signal.SIGUSR1))",
        "the handler of signal 10",
    ),
    "a thread with no name": (
        "import threading, time\n"
        "threading.Thread(target=time.sleep, args=[99], name='poller', daemon=True).start()",
        "threading.active_count()",
        "no longer run: poller",
    ),
    "a task": (
        "import asyncio\nasync def poll(): await asyncio.sleep(99)\n"
        "await asyncio.sleep(0); asyncio.ensure_future(poll()); await asyncio.sleep(0)",
        "await asyncio.sleep(0); len(asyncio.all_tasks())",
        "tasks no longer run: poll",
    ),
    "a finalizer": (
        "import weakref; end = weakref.finalize(weakref, print)",
        "end.alive",
        "will no longer run: end",
    ),
    "a namespace's dictionary": (
        "import types\nspace = types.SimpleNamespace(); fields = vars(space)",
        "space.a = 1; fields",
        "no longer shares its __dict__: space",
    ),
    "a module of the workspace": (
        "open('mine.py', 'w').write('seen = []'); __import__('mine').seen.append(1)",
        "__import__('mine').seen",
        "may be gone: mine",
    ),
}
WITH_LOSS_IN_LIBRARIES = {
    "duckdb's tables": (
        "from duckdb import sql\nsql('create table sales as select 1')",
        "sql('from sales').fetchall()",
        "may be gone: duckdb",
    ),
    "an array over another object": (
        "import ctypes, numpy as np\nraw = (ctypes.c_char * 2)(); over = np.frombuffer(raw, 'u1')\n"
        "import mmap; shared = mmap.mmap(-1, 2); mapped = np.frombuffer(shared, 'u1')",
        "over[0] = 1; raw.raw",
        "no longer share memory with the values that they shared it with: over",
    ),
    "an item of a structured array": (
        "import numpy as np; table = np.zeros(2, [('i', 'i4')]); row = table[0]",
        "row['i'] = 3; table.tolist()",
        "shared it with: row",
    ),
    "an accessor": (
        "import pandas as pd\n@pd.api.extensions.register_series_accessor('geo')\nclass Geo: pass",
        "hasattr(pd.Series, 'geo')",
        "is gone: pandas.Series.geo",
    ),
    "a view that pickles itself": (
        "import numpy as np\nclass Own(np.ndarray):\n"
        " def __reduce__(self): return super().__reduce__()\n"
        "base = np.zeros(2); own = base.view(Own)",
        "base[0] = 1; float(own[0])",
        "shared it with: own",
    ),
    "a mapped file that is gone": (
        "import os, numpy as np\nm = np.memmap('m', 'u1', 'w+', shape=1); os.rename('m', 'n')\n"
        "open('m', 'w').write('x')",
        "m[0] = 65; open('n').read()",
        "no longer mapped to their files: m",
    ),
}
