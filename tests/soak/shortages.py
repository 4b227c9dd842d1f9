"""No descriptors, and no disk."""

import contextlib
import os
import resource
import tempfile
from pathlib import Path

import stepbox
from soak import census
from soak.ledger import FAULTS, Ledger

MOST_NEEDED = 24


@contextlib.contextmanager
def _only_free(count):
    """Leaves this process `count` descriptors to open."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (census.descriptors() + 100, limits[1]))
    taken = []
    try:
        with contextlib.suppress(OSError):
            while True:
                taken.append(os.open(os.devnull, os.O_RDONLY))
        for _ in range(count):
            os.close(taken.pop())
        yield
    finally:
        for descriptor in taken:
            os.close(descriptor)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def _try_to_open(opener):
    """Whether it worked. If not, the error must say what is short."""
    try:
        opener().close()
    except (stepbox.SandboxError, stepbox.StepError) as error:
        assert "open files" in str(error), error
        return False
    return True


def descriptors(rounds):
    """Every number of free descriptors, so that each one that we open is once the one refused."""
    refusals = 0
    with stepbox.Pool() as pool:
        ledger = Ledger(pool)
        for free in list(range(MOST_NEEDED)) * rounds:
            ledger.add(1)
            ledger.fail(FAULTS[0])
            with _only_free(free):
                for opener in (pool.session, ledger.session.fork, stepbox.Pool):
                    refusals += not _try_to_open(opener)
                ledger.add(1, may_be_killed=True)
                ledger.add(1, may_be_killed=True)
                ledger.fail(FAULTS[free % len(FAULTS)], may_be_killed=True)
                try:
                    ledger.add(1, may_be_killed=True)
                    has_waited = False
                except stepbox.SandboxError as error:  # The rollback waits for descriptors.
                    assert "open files" in str(error), error
                    has_waited = True
            ledger.add(0, may_be_killed=not has_waited)
        assert _try_to_open(pool.session)
    assert refusals > 0
    return f"{refusals} refusals beside {ledger.summary()}"


FILL = """
number = 0
while number < 10_000:
    number += 1
    with open(f"file {number}", "wb") as file:
        file.write(bytes({size}))
"""


def disk(rounds):
    """The temporary folder must be a small file system of its own."""
    facts = os.statvfs(tempfile.gettempdir())
    assert facts.f_blocks * facts.f_frsize <= 8 << 20
    with stepbox.Pool() as pool:
        ledger = Ledger(pool)
        for size in [100_000, 0] * rounds:  # Out of blocks, and out of inodes.
            result = ledger.session.run(FILL.replace("{size}", str(size)))
            assert "No space left" in result.error.message and result.state == "kept", result
            ledger.add(1)
            ledger.fail(FAULTS[0])
            try:
                with pool.session() as another:
                    assert another.run("6 * 7").value == 42
            except stepbox.SandboxError as error:
                assert "No space left" in str(error), error
            assert ledger.session.run("import os\nfor n in os.listdir(): os.remove(n)").ok
            assert ledger.session.run("open('file', 'w').write('room')").value == 4
            assert Path(ledger.session.workspace, "file").exists()
    return f"filled {2 * rounds} times: {ledger.summary()}"
