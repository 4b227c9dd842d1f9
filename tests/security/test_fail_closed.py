"""A missing protection is an error, or with best_effort a warning. `stepbox doctor` finds it."""

import errno
import json
import subprocess
import sys
from pathlib import Path

import pytest

import stepbox
from security.harness import (
    HIDES_FILES,
    NEWEST_ABI,
    NOT_READABLE,
    Kernel,
    each,
    require_landlock,
    value_of,
)

NAMES = ["files", "network", "processes", "signals", "syscalls", "privileges", "gate"]
BY_SECCOMP = [name for name in NAMES if name != "privileges"]
NO_LANDLOCK = {"landlock_create_ruleset": errno.ENOSYS}
NO_NAMESPACES = {"unshare": errno.EPERM}

# What the kernel refuses, the protections that go with it, and the way on.
LACKS = {
    "no Landlock": (NO_LANDLOCK | NO_NAMESPACES, ["files"], "Linux 5.13"),
    "Landlock off": (
        {"landlock_create_ruleset": errno.EOPNOTSUPP} | NO_NAMESPACES,
        ["files"],
        "lsm=",
    ),
    "no mounts": (NO_LANDLOCK | {"mount": errno.EPERM}, ["files"], "mount namespace"),
    "mounts ignored": (NO_LANDLOCK | {"mount": 0}, ["files"], "mount namespace"),
    "no seccomp": ({"seccomp": errno.EPERM}, BY_SECCOMP, "CONFIG_SECCOMP_FILTER"),
    "seccomp ignored": ({"seccomp": 0}, BY_SECCOMP, "CONFIG_SECCOMP_FILTER"),
    "no capset": ({"capset": errno.EPERM}, ["files"] * HIDES_FILES + ["privileges"], "capset"),
}

# What Docker's default profile refuses of the calls that a sandbox might want.
CONTAINER = dict.fromkeys(("unshare", "mount", "kcmp", "pidfd_getfd", "process_madvise"), 1) | {
    "clone3": errno.ENOSYS,
    "close_range": errno.EPERM,
}

HOST = """
import json, stepbox
report = {}
for mode in ("required", "best_effort"):
    try:
        with stepbox.Session(policy=stepbox.Policy(confinement=mode)) as session:
            result = session.run("6 * 7")
            missing = [name for name, held in session.protections.items() if not held]
            report[mode] = {"value": result.value, "warnings": result.warnings, "missing": missing}
    except stepbox.SandboxError as error:
        report[mode] = str(error)
print(json.dumps(report))
"""


def run_under(rules, *arguments):
    script = Path(__file__).with_name("outer_sandbox.py")
    command = [sys.executable, script, json.dumps(rules), *arguments]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert "Traceback" not in process.stderr
    return process


def sessions_under(rules):
    return json.loads(run_under(rules, "-c", HOST).stdout)


def doctor_under(rules):
    process = run_under(rules, "-m", "stepbox", "doctor", "--json")
    report = json.loads(process.stdout)
    assert process.returncode == (0 if report["confined"] else 4)
    return report["confined"], {row["name"]: row for row in report["protections"]}


@pytest.mark.parametrize(("rules", "missing", "way_on"), **each(LACKS))
def test_a_missing_protection_is_an_error_that_names_it_and_the_way_on(rules, missing, way_on):
    report = sessions_under(rules)
    for text in [*(f"'{name}'" for name in missing if name != "gate"), way_on, "best_effort"]:
        assert text in report["required"]

    effort = report["best_effort"]
    assert (effort["value"], effort["missing"]) == (42, missing)
    for name in missing[HIDES_FILES and "capset" in rules :]:
        assert any(name in warning and way_on in warning for warning in effort["warnings"])


def test_a_landlock_that_ignores_its_rules_runs_no_code():
    require_landlock()
    for outcome in sessions_under({"landlock_restrict_self": 0}).values():
        assert "'files' is missing" in outcome


@pytest.mark.parametrize("call", ["chroot", "mount_setattr"])
def test_mounts_that_guard_nothing_run_no_code(call):
    outcome = sessions_under(NO_LANDLOCK | {call: 0})["required"]
    assert "'files' is missing" in outcome


def test_a_grant_that_has_no_effect_is_an_error_that_names_the_likely_cause():
    require_landlock()
    for outcome in sessions_under({"landlock_add_rule": 0}).values():
        assert "has no effect" in outcome
        assert "/mnt/c" in outcome


def test_without_a_listener_the_code_is_confined_and_rollback_is_reported_missing():
    required = sessions_under({"listener": True})["required"]
    assert (required["value"], required["missing"]) == (42, ["gate"])
    assert "Rollback is unavailable" in required["warnings"][0]


def test_protections_say_what_holds(sandbox):
    protections = sandbox.session().protections
    assert list(protections) == NAMES
    expected = [not sandbox.is_control] * 6 + [
        not sandbox.is_control and sandbox.kernel.has_listener
    ]
    assert [protection.active for protection in protections.values()] == expected
    if not sandbox.is_control:
        abi = min(sandbox.kernel.abi or NEWEST_ABI, NEWEST_ABI)
        guard = f"Landlock ABI {abi}" if abi else "a mount namespace that holds only the grants"
        assert protections["files"].detail == guard


def test_best_effort_confines_fully_where_it_can(outside):
    with Kernel(confinement="best_effort").pool() as pool:
        result = pool.session().run(f"open({str(outside)!r})")
    assert (result.error.type, result.warnings) == (NOT_READABLE, [])


def test_best_effort_without_landlock_keeps_the_other_protections():
    with Kernel(abi=0, has_namespaces=False, confinement="best_effort").pool() as pool:
        session = pool.session()
        value_of(session, "import socket")
        assert session.run("socket.socket()").error.type == "PermissionError"


def test_a_grant_of_a_missing_path_is_refused_at_once(tmp_path):
    with pytest.raises(ValueError, match="does not exist"):
        stepbox.Session(policy=stepbox.Policy(read=[tmp_path / "missing"]))


def test_doctor_prints_the_facts_of_session_protections(session):
    process = run_under({}, "-m", "stepbox", "doctor")
    assert process.returncode == 0
    rows = [line.split(maxsplit=2) for line in process.stdout.splitlines()]
    for name, protection in session.protections.items():
        assert [name, "ok", protection.detail] in rows


def test_doctor_finds_all_well_under_a_containers_profile():
    require_landlock()
    is_confined, rows = doctor_under(CONTAINER)
    assert is_confined
    assert [row["status"] for row in rows.values()] == ["ok"] * len(NAMES)


@pytest.mark.parametrize(
    ("rules", "is_confined", "breaches"),
    [
        (NO_LANDLOCK, True, {}),
        (NO_LANDLOCK | NO_NAMESPACES, False, {"files": "read a file"}),
        ({"pidfd_open": errno.ENOSYS}, True, {"gate": "lost its variables"}),
        ({"listener": True}, True, {"gate": "lost its variables"}),
        (
            {"seccomp": errno.EPERM, "landlock_create_ruleset": errno.ENOSYS},
            False,
            {
                "files": "changed a file's mode",
                "network": "connected to a TCP socket, connected to a Unix socket",
                "processes": "started a process, asked to run a program",
                "signals": "signalled another session",
                "syscalls": "changed another session's limits",
                "gate": "passed Limits.threads",
            },
        ),
    ],
    ids=[
        "no Landlock",
        "nor namespaces",
        "no pidfd",
        "no listener",
        "neither Landlock nor seccomp",
    ],
)
def test_doctor_tries_each_protection_for_real(rules, is_confined, breaches):
    found_confined, rows = doctor_under(rules)
    assert found_confined == is_confined
    assert [name for name, row in rows.items() if not row["active"]] == list(breaches)
    for name, breach in breaches.items():
        assert breach in rows[name]["detail"]


@pytest.mark.parametrize(
    ("rules", "missing"),
    [
        ({"landlock_create_ruleset": errno.EOPNOTSUPP}, {"Landlock": "lsm=landlock,"}),
        (NO_LANDLOCK | NO_NAMESPACES, {"Landlock": "5.13", "namespaces": "--security-opt"}),
        (NO_LANDLOCK | {"pidfd_open": errno.ENOSYS}, {"Landlock": "5.13", "pidfd": "5.4"}),
        (NO_LANDLOCK | {"listener": True}, {"Landlock": "5.13", "listener": "holds"}),
    ],
)
def test_doctor_names_each_missing_mechanism_with_its_setting(rules, missing):
    report = json.loads(run_under(rules, "-m", "stepbox", "doctor", "--json").stdout)
    found = {row["name"]: row for row in report["mechanisms"] if not row["is_given"]}
    assert list(found) == list(missing)
    for name, words in missing.items():
        assert words in found[name]["setting"] and found[name]["lost"]


def test_the_sysctl_that_doctor_names_gives_the_namespaces():
    """A user namespace has its own copy of that setting."""

    def namespaces_with(setting):
        name, _, value = setting.partition("=")
        script = f'echo {value} > /proc/sys/{name.replace(".", "/")} && exec "$@"'
        doctor = [sys.executable, "-m", "stepbox", "doctor", "--json"]
        command = ["unshare", "--map-root-user", "sh", "-c", script, "sh", *doctor]
        report = json.loads(subprocess.run(command, capture_output=True, timeout=120).stdout)
        return next(row for row in report["mechanisms"] if row["name"] == "namespaces")

    refused = namespaces_with("user.max_user_namespaces=0")
    assert not refused["is_given"]
    assert namespaces_with(refused["setting"].split()[-1].rstrip("."))["is_given"]


def test_doctor_does_not_trust_a_call_that_only_seems_to_work():
    require_landlock()
    holds_capabilities = "CapPrm:\t0000000000000000" not in Path("/proc/self/status").read_text()
    _, rows = doctor_under({"capset": 0})
    assert rows["privileges"]["active"] != holds_capabilities
