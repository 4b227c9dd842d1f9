"""A step's source is kept for as long as its code is."""

from stepbox import Limits

PADDING = "\n# " + "long source " * 8000


def test_repeating_a_step_does_not_fill_the_session(make_session):
    session = make_session(limits=Limits(memory="50MiB"), rollback=False)
    for _ in range(700):
        assert session.run("f = lambda: 1" + PADDING).ok


def test_code_that_can_still_be_reached_keeps_its_source(session):
    session.run("def outer():\n    return lambda: 1 / 0  # inner\nheld = [outer()]\ndel outer")
    session.run("class Plain:\n    x = 1  # no methods")
    session.run("def spin():\n    sum(range(int(1e13)))  # stuck")
    for _ in range(40):
        session.run("f = lambda: 1" + PADDING)
    assert "# inner" in session.run("held[0]()").error.traceback
    assert "# no methods" in session.run("import inspect\ninspect.getsource(Plain)").value
    assert "# stuck" in session.run("spin()", limits=Limits(timeout=0.2)).error.traceback
