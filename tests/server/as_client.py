"""A pytest plugin under which `Session` and `Pool` are remote: `pytest -p server.as_client`.

The process then lacks what macOS or Windows would: the native modules, fork, fcntl and resource.
"""

import os
import sys
import types

from skips import not_applicable

for name in ("stepbox._core", "stepbox._worker", "fcntl", "resource"):
    sys.modules[name] = None
for name in ("fork", "forkpty", "register_at_fork", "sched_getaffinity"):
    delattr(os, name)

import processes  # noqa: E402
from server import Server  # noqa: E402
from stepbox import Limits  # noqa: E402
from stepbox._engine.remote.client import RemotePool  # noqa: E402
from stepbox._engine.remote.connection import Address  # noqa: E402
from stepbox._model.policy import DEFAULT_POLICY, pool_terms  # noqa: E402
from stepbox._values import portable  # noqa: E402

NO_CEILINGS = [
    f"--{'max-processes' if name == 'processes' else name.replace('_', '-')}=none"
    for name in Limits()._fields()
]
# These look at the local pool itself, or at the native module.
LOCAL_ONLY = {
    "test_a_pool_refuses_a_grant_that_does_not_exist",
    "test_both_languages_have_the_same_default_limits",
    "test_only_a_step_that_wanted_a_cpu_blames_the_machine",
    "test_other_threads_run_while_a_collected_sessions_workspace_is_removed",
    "test_other_threads_run_while_a_large_value_is_decoded",
    "test_spare_workers_wait_ready_and_are_replaced",
    "test_the_code_has_the_hosts_time_zone_unless_the_policy_gives_another",
}
_servers = []


def local_only(why):
    not_applicable(f"about the machine of the engine: {why}")


class StandIn(RemotePool):
    """Takes the arguments of the local pool."""

    codec = portable

    def __init__(self, policy, *, python=None, preload=(), spare=1):
        if python or preload or pool_terms(policy) != pool_terms(DEFAULT_POLICY):
            local_only("the server's flags fix its interpreter and its policy")
        if not _servers:
            _servers.append(Server(*NO_CEILINGS, "--max-sessions", 500, "--max-request", "2GiB"))
        super().__init__(Address(_servers[0].url, None, None))

    def open(self, settings):
        if settings.workspace or settings.policy.read or settings.policy.write:
            local_only("a client names no paths")
        return super().open(settings)


class DefaultPools(dict):
    def get(self, policy):
        key = tuple(pool_terms(policy).values())
        if key not in self:
            self[key] = StandIn(policy)
        return self[key]


local = sys.modules["stepbox._engine.local"] = types.ModuleType("stepbox._engine.local")
local.LocalPool, local.default_pools = StandIn, DefaultPools()
processes.start_host = lambda program: local_only("it starts a host of its own")


def pytest_runtest_setup(item):
    if item.originalname in LOCAL_ONLY:
        local_only("it is in LOCAL_ONLY")


def pytest_ignore_collect(collection_path):
    return (
        collection_path.name in ("test_cbor.py", "test_portable.py", "test_without_pidfds.py")
        or None
    )


def pytest_unconfigure():
    for server in _servers:
        server.stop()
