"""The C++ folders depend on each other one way, as docs/internals/architecture.md says."""

import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = sorted(
    path
    for top in ("src", "include")
    for path in (ROOT / top).rglob("*")
    if path.suffix in (".h", ".c", ".cpp")
)

# The public headers that the engine shares with the API. They are the layer "model".
MODEL = {"stepbox/limits.h", "stepbox/policy.h", "stepbox/report.h", "stepbox/files.h"}

# What each layer stands on. It may include those, and all that they stand on.
LAYERS = {
    "model": [],
    "sys": [],
    "shim": ["wire"],
    "wire": ["model", "sys"],
    "confine": ["model", "sys"],
    "values": ["wire"],
    "keeper": ["wire"],
    "host/loop": ["wire"],
    "host/launch": ["host/loop"],
    "host/workspace": ["host/loop"],
    "host/network": ["confine", "host/loop"],
    "host/process": ["host/launch", "host/network", "host/workspace"],
    "host/session": ["host/process"],
    "stepbox": ["model"],
    "api": ["host/session", "stepbox"],
    "bindings": ["host/session", "values"],
    "worker/cpython": ["values"],
    "worker/runtime": ["worker/cpython"],
    "worker/syntax": ["worker/runtime"],
    "worker/check": ["worker/syntax"],
    "worker/guards": ["worker/check"],
    "worker/step": ["confine", "worker/guards"],
    "worker": ["worker/step"],
}


def name_of(path):
    """As an #include spells it."""
    return "/".join(path.relative_to(ROOT).parts[1:])


def layer_of(name):
    if name in MODEL:
        return "model"
    layer = "/".join(name.split("/")[:-1][:2])
    assert layer in LAYERS, f"{name} is in a folder that has no place in LAYERS"
    return layer


def below(layer):
    return {layer}.union(*map(below, LAYERS[layer]))


@pytest.fixture(scope="module")
def includes():
    pattern = re.compile(r'^\s*#\s*include\s*(?:"(.+?)"|<(stepbox/.+?)>)', re.MULTILINE)
    found = {
        name_of(path): {"".join(match) for match in pattern.findall(path.read_text())}
        for path in SOURCES
    }
    assert "worker/template.h" in found["worker/module.cpp"]
    return found


def test_the_layers_have_no_cycle():
    graphlib.TopologicalSorter(LAYERS).prepare()


def test_a_file_includes_only_its_own_layer_and_those_below(includes):
    upward = [
        f"{name} includes {header}"
        for name, headers in includes.items()
        for header in headers
        if layer_of(header) not in below(layer_of(name))
    ]
    assert upward == []


def test_no_header_leads_back_to_itself(includes):
    graphlib.TopologicalSorter(includes).prepare()


def test_only_one_folder_tests_the_version_of_cpython():
    pattern = re.compile(
        r"PY_VERSION_HEX|Py_Version\b|Py_BUILD_CORE|<internal/|if.*PY_M\w+_VERSION"
    )
    testing = {name_of(path) for path in SOURCES if pattern.search(path.read_text())}
    # The host's bindings use values/python.h too, and may not reach into the worker.
    assert {layer_of(name) for name in testing - {"values/python.h"}} == {"worker/cpython"}


def test_only_one_folder_of_the_guest_tests_the_version_of_python():
    guest = ROOT / "python/stepbox/_guest"
    testing = {
        path.relative_to(guest).parts[0]
        for path in guest.rglob("*.py")
        if re.search(r"sys\.(version_info|hexversion)", path.read_text())
    }
    # boot.py turns away an interpreter that is too old to import the rest.
    assert testing == {"boot.py", "compat"}
