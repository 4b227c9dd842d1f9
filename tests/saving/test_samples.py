"""Files that other releases and other versions of Python have written load whole."""

import gzip
from pathlib import Path

import pytest

from saving import split
from skips import since_python

SAMPLES = sorted(Path(__file__).with_name("samples").glob("*.session.gz"))


@since_python(3, 11, why="the samples have enums and libraries of Python 3.11")
@pytest.mark.parametrize(
    "sample",
    [
        pytest.param(each, id=each.name, marks=[pytest.mark.slow] * ("libraries" in each.name))
        for each in SAMPLES
    ],
)
def test_a_sample_goes_on_as_its_steps_do_when_run_here(make_session, load, path, sample):
    path.write_bytes(gzip.decompress(sample.read_bytes()))
    assert split(path)[0]["python"].startswith("3.11.")
    loaded, here = load(), make_session()
    assert not any("lost" in warning for warning in loaded.run("").warnings)
    for step in loaded.get_variable("STEPS"):
        here.run(step).raise_for_error()
    for probe in loaded.get_variable("PROBES"):
        expected, found = here.run(probe), loaded.run(probe)
        assert expected.ok and expected.stdout
        assert (found.stdout, found.error) == (expected.stdout, None), probe
