"""Writes a sample for test_samples.py: `python samples.py KIND FILE`, with the stepbox to record.

A sample holds its own steps and probes, so it does not depend on what this folder has later.
Never write one again. Add a new one.
"""

import sys

import stepbox

sys.path.insert(0, __file__.rsplit("/", 2)[0])
from saving import programs, test_values

_FILES = (
    "import os; os.makedirs('a/b'); open('a/b/c', 'w').write('text'); os.symlink('a/b/c', 'link')\n"
    "os.mkdir('lib'); open('lib/mine.py', 'w').write('def f(): return 8')\n"
    "import sys; sys.path.append(os.path.abspath('lib')); import mine; os.chdir('a')",
    "open('../link').read(), os.listdir(), mine.f()",
)
_LIBRARIES = (
    "import numpy as np, pandas as pd\nnp.random.seed(1)\n"
    "grid = np.zeros((100, 90)); row = grid[3, ::-1]\n"
    "df = pd.DataFrame({'s': ['a', 'b'], 'n': pd.array([1, 2], 'Int64')}); s, n = df['s'], df['n']",
    "row.fill(1), grid.sum(), np.random.rand(), s.__setitem__(0, 'x'), n.__setitem__(0, 9), "
    "df.to_dict(), list(s), list(n)",
)


def _of_cases(cases):
    return [setup for setup, _ in cases], [f"print(repr(({probe})))" for _, probe in cases]


def _of_programs(*names):
    chosen = [(programs.PLAIN | programs.NUMPY)[name] for name in names]
    return [steps[0] for steps in chosen], [steps[1] for steps in chosen]


KINDS = {
    "language": lambda: _of_cases([*test_values.CASES.values(), _FILES]),
    "libraries": lambda: _of_cases([_LIBRARIES]),
    "sharing": lambda: _of_programs(
        "instances that their class holds",
        "exceptions",
        "the identity of numbers",
        "views",
        "methods that loading must not call again",
    ),
}

if __name__ == "__main__":
    steps, probes = KINDS[sys.argv[1]]()
    with stepbox.Session(variables={"STEPS": steps, "PROBES": probes}) as session:
        for step in steps:
            session.run(step).raise_for_error()
        print(stepbox.__file__, session.save(sys.argv[2]))
