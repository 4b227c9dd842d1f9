"""What a store keeps, who may hold a name in it, and what is told when something is lost."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import stepbox
from named import Shop, run
from processes import PATIENCE, eventually
from stepbox import UnavailableError
from stepbox._host.named.store import Store, key_of
from stepbox._host.pool import names_of


def kinds(store):
    return sorted(path.suffix for path in store.iterdir())


def test_sessions_are_saved_at_the_end_even_if_they_are_held(start, store):
    pool = start()
    run(pool, "a", "x = 1; open('f', 'w').write('data')")
    held = pool.attach("b")
    held.run("x = 2")
    pool.stop()
    assert kinds(store) == [".session"] * 2
    result = run(pool := start(), "a", "x, open('f').read()")
    assert (result.value, result.warnings, run(pool, "b", "x").value) == ((1, "data"), [], 2)
    pool.delete("a"), pool.delete("b")
    assert kinds(store) == []


def test_idle_and_evicted_sessions_come_back(start, store):
    pool = start(max_named=1, idle_timeout=1)
    for name in "abab":
        run(pool, name, f"names = [*globals().get('names', []), {name!r}]")
    assert eventually(lambda: kinds(store) == [".session"] * 2)
    with pool.attach("a") as session:
        assert session.run("names").value == ["a", "a"]
        with pytest.raises(UnavailableError, match="all sessions are busy"):
            pool.attach("b", wait=0)


def test_without_a_store_the_model_is_told_once_of_an_eviction(start):
    pool = start(store=None, max_named=1)
    run(pool, "a", "x = 1"), run(pool, "b", "x = 1")
    pool.attach("a").close()
    assert "to make room" in run(pool, "a", "x").warnings[0]
    assert run(pool, "a", "1").warnings == []


def test_processes_hand_a_name_over_and_never_hold_it_at_once(start):
    pools = start(), start()
    for turn in range(4):
        with pools[turn % 2].attach("a", variables={"n": 0}, wait=PATIENCE) as session:
            result = session.run("n += 1; n")
            assert (result.value, result.warnings) == (turn + 1, [])
            with pytest.raises(UnavailableError, match="another process"):
                pools[1 - turn % 2].attach("a", wait=0)
    pools[0].delete("a")
    assert run(pools[1], "a", "n").error.type == "NameError"


HOST = """
import os, signal, sys, time, stepbox
from named import Shop
def die(*_): os.kill(os.getpid(), signal.SIGKILL)
pool, shop = stepbox.Pool(store=sys.argv[1]), Shop()
session = pool.attach("a", tools={"quote": shop.quote, "pay": shop.pay, "die": die})
"""


def host(store, program):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    return subprocess.run([sys.executable, "-c", HOST + program, store], env=environment).returncode


def test_a_program_that_never_closes_its_pool_saves_at_exit(store):
    assert host(store, "session.run('x = bytes(9_000_000)')") == 0
    with stepbox.Pool(store=store) as pool:
        assert run(pool, "a", "len(x)").value == 9_000_000


def test_after_a_crash_it_is_as_last_saved_and_the_model_is_told_until_it_has_heard(start, store):
    host(store, "session.run('x = 1')")
    assert host(store, "session.run('x = 2'); die()") == -signal.SIGKILL
    host(store, "session.write_file('f', '')")
    result = run(pool := start(), "a", "x")
    assert result.value == 1 and "earlier save" in result.warnings[0]
    pool.stop()
    assert run(start(), "a", "x").warnings == []


def test_a_session_that_was_never_saved_is_not_lost_in_silence(start, store):
    host(store, "session.run('x = 1'); die()")
    assert "variables and temporary files are gone" in run(start(), "a", "x").warnings[0]


def test_a_crash_that_loses_nothing_is_not_reported(store):
    host(store, "session.run('x = 1')")
    host(store, "session.get_variable('x'); die()")
    with stepbox.Pool(store=store) as pool:
        assert run(pool, "a", "x").warnings == []


def test_a_pause_is_saved_at_once(start, store):
    host(store, "session.run('pay(quote())'); die()")
    shop = Shop()
    with start().attach("a", tools=shop.tools) as session:
        result = session.resume()
    assert (result.value, result.warnings, shop.made) == ("paid", [], [5])


def test_a_call_that_may_have_been_made_is_not_made_again(start, store):
    host(store, "session.run('pay(quote()); die()'); session.resume()")
    shop, pool = Shop(), start()
    pool.attach("a", tools=shop.tools).close()
    pool.stop()
    with start().attach("a", tools=shop.tools) as session:
        result = session.resume()
    assert shop.made == [] and "may have acted" in str(result) and "earlier save" in str(result)


def test_a_child_of_a_killed_host_does_not_keep_its_names(store):
    reading, writing = os.pipe()
    program = HOST + f"if not os.fork(): os.read({reading}, 1); os._exit(0)\ndie()"
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    subprocess.run([sys.executable, "-c", program, store], env=environment, pass_fds=[reading])
    try:
        with stepbox.Pool(store=store) as pool:
            assert run(pool, "a", "1").value == 1
    finally:
        os.close(reading), os.close(writing)


def test_a_damaged_file_is_set_aside_and_one_that_may_be_good_stays(start, store):
    host(store, "session.run('x = 1')")
    (path,), pool = store.iterdir(), start()
    path.write_bytes(path.read_bytes().replace(b"session 1", b"session 9", 1))
    with pytest.raises(ValueError, match="Upgrade stepbox"):
        pool.attach("a")
    assert kinds(store) == [".session"]
    path.write_bytes(b"stepbox")
    assert "could not be loaded" in run(pool, "a", "x").warnings[0]
    assert ".unloadable" in kinds(store)


def test_a_store_of_the_first_release_opens_by_its_keys(start, store):
    samples = Path(__file__).parents[1] / "integrations" / "stores-1"
    shutil.copytree(samples / "tool" / "store", store)
    with start().attach("t") as session:
        assert (session.pending.tool, session.pending.args) == ("pay", (7,))


def test_a_full_store_takes_no_new_name_and_drops_none(start):
    pool = start(store_size="128KiB")
    run(pool, "a", "x = 1"), run(pool, "b", "x = 2")
    with pytest.raises(UnavailableError, match="no new name"):
        pool.attach("c", wait=0)
    assert run(pool, "a", "x").value == 1
    pool.delete("b")
    assert run(pool, "c", "1").ok


def test_old_sessions_expire_and_the_model_is_told(start, store):
    with stepbox.Pool(store=store) as pool:
        run(pool, "a", "x = 1")
        (old,) = store.glob("*.lock")
        run(pool, "b", "x = 2")
    os.utime(old.with_suffix(".session"), (0, 0))
    pool = start(store_expiry=3600)
    assert eventually(lambda: kinds(store) == [".changed", ".session"])
    assert "expired" in run(pool, "a", "x").warnings[0]
    assert run(pool, "b", "x").value == 2


def test_a_store_that_cannot_be_one_is_refused_at_once(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="cannot be the store"):
        stepbox.Pool(store=tmp_path / "file")
    for options in {"store_size": "lots"}, {"store_expiry": 0}, {"max_named": 0}:
        with pytest.raises(ValueError, match=next(iter(options))):
            stepbox.Pool(store=tmp_path, **options)


def test_callers_with_different_limits_cost_it_nothing(start):
    pool, big = start(), "data = [bytes([n]) * 2**20 for n in range(200)]"
    small, large = (stepbox.Limits(memory=size) for size in ("32MiB", "1GiB"))
    run(pool, "a", "x = 1", limits=small)
    assert run(pool, "a", big).error.kind == "memory"
    assert run(pool, "a", big, limits=large).ok
    pool.attach("a", limits=small).close()
    pool.stop()
    assert run(start(), "a", "x, len(data)").value == (1, 200)


def test_an_earlier_delete_hides_no_later_loss(start, store):
    pool = start()
    run(pool, "a", "x = 1"), pool.delete("a")
    host(store, "session.run('x = 2'); die()")
    assert "are gone" in run(pool, "a", "x").warnings[0]


@pytest.mark.parametrize("handler", ["pool.close()", "sys.exit()"])
def test_a_signals_handler_can_end_a_step_and_save(store, handler):
    program = f"""
signal.signal(signal.SIGALRM, lambda *_: {handler})
session.run('x = 1'), signal.setitimer(signal.ITIMER_REAL, 0.3)
assert session.run('x = 2; import time; time.sleep(20)').error.kind == 'cancelled'
"""
    assert host(store, program) == 0
    with stepbox.Pool(store=store) as pool:
        assert run(pool, "a", "x").value == 1


def test_a_rename_that_is_sent_again_changes_nothing(start):
    names = names_of(pool := start())
    run(pool, "a", "x = 1")
    for _ in range(2):
        names.rename(key_of("a"), key_of("b"), PATIENCE)
    assert (run(pool, "b", "x").value, run(pool, "a", "x").ok) == (1, False)


def test_use_puts_off_expiry_even_if_the_process_then_crashes(start, store):
    host(store, "session.run('x = 1')")
    age = "[os.utime(e.path, (0, 0)) for e in os.scandir(sys.argv[1])]"
    host(store, f"session.run('x = 2'); {age}; session.close(); die()")
    Store(store, expiry=3600).expire()
    assert run(start(), "a", "x").value == 1


def test_a_slow_save_that_makes_room_holds_up_nobody(start, store):
    pool = start(max_named=1)
    slow = (
        "import time\nclass Slow:\n def __reduce__(self): time.sleep(1); return int, ()\nx = Slow()"
    )
    run(pool, "a", slow)
    with pool.attach("b"):
        assert not [*store.glob("*.session")]
    assert run(pool, "a", "x").value == 0


def test_a_command_leaves_the_paused_step_and_a_jobs_late_file_is_saved(store):
    shop, options = Shop(), {"store": store, "policy": stepbox.Policy(shell=True)}
    with stepbox.Pool(**options) as pool:
        with pool.attach("a", tools=shop.tools) as session:
            session.run("pay(1)")
            session.exec("(until [ -e $HOME/go ]; do sleep 0.01; done; echo > late) &")
            home = Path(session.exec("printf $HOME").stdout)
        with pool.attach("a", tools=shop.tools) as session:
            (home / "go").touch()
            assert session.pending and eventually(lambda: "late" in session.list_files())
    with stepbox.Pool(**options) as pool, pool.attach("a", tools=shop.tools) as session:
        assert (session.list_files(), session.resume().value) == (["late"], "paid")
