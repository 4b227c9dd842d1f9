import contextlib

import pytest

import stepbox


@pytest.fixture(scope="session")
def pool():
    with stepbox.Pool(policy=stepbox.Policy(shell=True), preload=["socket", "subprocess"]) as pool:
        yield pool


@pytest.fixture
def make_session(pool):
    with contextlib.ExitStack() as stack:

        def make(limits=None, **options):
            # A crowded machine must not stop an ordinary command.
            limits = stepbox.Limits(**{"timeout": 120, **(limits or {})})
            return stack.enter_context(pool.session(limits=limits, **options))

        yield make


@pytest.fixture
def sh(session):
    """What a command prints. It must succeed, and get no advice."""

    def run(command, **options):
        result = session.exec(command, **options)
        assert (result.exit_code, result.warnings) == (0, []), result
        return result.stdout.strip()

    return run
