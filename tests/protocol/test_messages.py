"""Messages on the channel that are cut short, too large, too deep, out of turn or forged."""

import json
import random

import pytest

import stepbox
from protocol import forger


def test_the_forger_speaks_the_real_format(victim):
    """Otherwise the tests below would only show that noise is refused."""
    result = victim.keeps_step(
        "send(call(b'note', with_arguments(record(7))) + picture())\n"
        "instead_of_done(lambda real: done(real, record(42), warnings=[b'forged']))"
    )
    assert (result.value, result.warnings, result.images) == (42, ["forged"], [forger.PNG])
    assert victim.calls == [(7,)]


@pytest.mark.parametrize(
    "forgery",
    [
        "header(DONE, MAX_HEAD + 1, 0)",
        "header(DONE, 2**32 - 1, 0)",
        "header(DONE, 1, 6 << 20)",
        "header(TOOL_CALL, 1, 2**63)",
        "header(DISPLAY, 1, 2**64 - 1)",
        "b'Hello, this is no frame at all.'",
    ],
)
def test_an_oversized_message_is_refused_by_its_header(victim, forgery):
    result = victim.loses_step(f"send({forgery})\nlinger()")
    assert "larger than its limit" in result.error.message


def test_an_impossible_size_is_refused_without_a_limit_too(make_victim):
    make_victim(value_size=None).loses_step("send(header(DONE, 1, 2**62))\nlinger()")


@pytest.mark.parametrize(
    "forgery",
    [
        "frame(TOOL_CALL, b'')",
        "frame(TOOL_CALL, record([1, b'note']))",
        "frame(TOOL_CALL, record([1, b'note', False, 0]))",
        "frame(TOOL_CALL, record([1, b'note', False]) + b'\\0')",
        "frame(TOOL_CALL, record([1, b'note', False])[:-2])",
        "frame(TOOL_CALL, record([b'note', 1, False]))",
        "frame(TOOL_CALL, item(4, 3) + record(1) + item(2, 2**64 - 1))",
        "frame(TOOL_CALL, b'\\x9f\\x01\\x44note\\xf4\\xff')",
        "frame(DONE, item(4, 2**64 - 1))",
        "frame(DONE, item(4, 1) * MAX_HEAD)",
        "picture(b'<svg onload=x>')",
        "frame(DISPLAY)",
        "display(small_png=b'<svg>')",
        "display((b'image/jpeg', PNG))",
        "display((b'text/html; x', b''))",
        "display((b'a/b', b''), (b'a/b', b''))",
        "display(*[(b'a/%d' % n, b'') for n in range(33)])",
        "display(action=3)",
        "frame(DISPLAY, record([1, 0, b'', False, 2**63, 0, []]), b'short')",
        "frame(DISPLAY, record([1, 0, b'', False, 0, 0, []]), b'long')",
    ],
)
def test_a_malformed_record_ends_the_step(victim, forgery):
    result = victim.loses_step(f"send({forgery})\nlinger()")
    assert "sent the host something invalid" in result.error.message
    assert victim.calls == []


@pytest.mark.parametrize("kind", [*range(forger.TOOL_CALL), forger.FRAME_TYPES, 2**32 - 1])
def test_a_message_that_is_not_the_workers_to_send_ends_the_step(victim, kind):
    result = victim.loses_step(f"send(frame({kind}) + call(b'note'))\nlinger()")
    assert "out of turn" in result.error.message
    assert victim.calls == []


@pytest.mark.parametrize("cut", [1, 15, 16, 18, -1])
@pytest.mark.parametrize(("then", "kind"), [("linger()", "timeout"), ("os._exit(0)", "crash")])
def test_half_a_message_is_not_taken_for_the_start_of_the_next(victim, cut, then, kind):
    timeout = 0.1 if kind == "timeout" else 20
    victim.loses_step(f"send(call(b'note')[:{cut}])\n{then}", kind, timeout=timeout)
    assert victim.calls == []


def test_a_message_that_swallows_the_real_answer_ends_at_the_time_limit(victim):
    victim.loses_step("send(header(DISPLAY, 1, 1 << 20))", "timeout", timeout=0.2)


def test_a_message_that_trickles_in_does_not_extend_the_time_limit(victim):
    code = "send(header(DISPLAY, 1, 1 << 20))\nfor _ in range(3000): send(b'x'); time.sleep(0.01)"
    assert victim.loses_step(code, "timeout", timeout=0.2).usage.wall_time < 20


def test_a_message_may_arrive_a_byte_at_a_time(victim):
    victim.keeps_step("for byte in call(b'note'): send(bytes([byte])); time.sleep(0.001)")
    assert victim.calls == [()]


@pytest.mark.parametrize("then", ["", "linger()", "while True: time.time()"])
def test_a_step_cannot_declare_itself_done(victim, then):
    victim.loses_step(f"send(done(body=record(1)))\n{then}")


def test_a_second_answer_is_not_taken_for_the_next_steps(victim):
    first = victim.run(
        "instead_of_done(lambda real: done(real, record(1)) + done(real, record(2)))"
    )
    assert first.value == 1
    second = victim.session.run("3")
    assert (second.error.kind, second.state) == ("crash", "rolled_back")
    victim.goes_on([1, 2])


@pytest.mark.parametrize(
    "changes", ["failure=failure(kind=5)", "failure=failure(line=2**32)", "is_final_answer=1"]
)
def test_an_answer_with_a_field_out_of_range_ends_the_step(victim, changes):
    victim.loses_step(f"instead_of_done(lambda real: done(real, {changes}))")


def test_a_forged_failure_is_valid_text(victim):
    forgery = r"failure(text=b'\xff\xed\xa0\x80\0', line=2**32 - 1)"
    result = victim.keeps_step(f"instead_of_done(lambda real: done(real, failure={forgery}))")
    assert result.error.type == "\ufffd" * 4 + "\0"
    json.dumps(result.to_dict(), ensure_ascii=False).encode()


def test_forged_warnings_are_bounded(victim):
    code = "instead_of_done(lambda real: done(real, warnings=[b'\\xff'] * 200_000))"
    assert victim.keeps_step(code).warnings == ["\ufffd"] * 100


def test_handles_that_were_never_given_can_be_released(victim):
    code = "instead_of_done(lambda real: done(real, released_handles=[0, 0, 2**64 - 1]))"
    assert victim.keeps_step(code).ok


BAD_VALUES = {
    "deep lists": "item(4, 1) * 1_000_000 + record(0)",
    "deep maps": "(item(5, 1) + record(0)) * 1_000_000 + record(0)",
    "deep keys": "item(5, 1) * 1_000_000 + record(0) * 1_000_001",
    "deep tags": "item(6, 4) * 1_000_000 + record(0)",
    "deep shared marks": "item(6, 28) * 400_000 + record(0)",
    "a cycle": "item(6, 28) + item(4, 1) + item(6, 29) + record(0)",
    "doubling references": (
        "item(4, 61) + item(6, 28) + record([]) + b''.join("
        "item(6, 28) + item(4, 2) + (item(6, 29) + record(n)) * 2 for n in range(60))"
    ),
    "small on the wire": "item(4, 4_000_000) + item(4, 0) * 4_000_000",
    "a false length": "item(4, 2**40)",
    "cut short": "record([1, 2, 3])[:-1]",
    "too long": "record(1) * 2",
    "bad text": "item(3, 1) + b'\\xff'",
    "a pickle": "item(6, 27) + item(4, 2) + item(3, 6) + b'pickle' + record(b'N.')",
    "a module": "item(6, 27) + item(4, 1) + item(3, 9) + b'os.getpid'",
    "a handle never given": "item(6, 27) + item(4, 2) + item(3, 6) + b'handle' + record(0)",
    "a class never sent": "item(6, 27) + item(4, 3) + item(3, 8) + b'instance' + record(0) * 2",
}


@pytest.mark.parametrize("value", BAD_VALUES.values(), ids=BAD_VALUES)
def test_a_bad_value_is_refused_wherever_it_is_sent(victim, value, host_grows_less_than):
    with host_grows_less_than(40):
        last = victim.run(f"bad = {value}\ninstead_of_done(lambda real: done(real, bad))")
        final = victim.run("instead_of_done(lambda real: done(real, bad, is_final_answer=True))")
        argument = victim.run("send(call(b'note', with_arguments(bad)))\nnote('real')")
    assert isinstance(last.value, stepbox.Opaque)
    assert (final.ok, final.is_final_answer, final.value) == (False, False, None)
    assert [call.error is None for call in argument.tool_calls] == [False, True]
    assert victim.calls == [("real",)]
    victim.goes_on([1, 2, 2, 2])


@pytest.mark.parametrize(
    "arguments",
    [
        "b''",
        "record(1)",
        "record([])",
        "as_tuple(record(1), record(2))",
        "as_tuple(as_tuple(), item(5, 1) + record(1) * 2)",
    ],
)
def test_a_call_without_proper_arguments_fails_alone(victim, arguments):
    result = victim.keeps_step(f"send(call(b'note', {arguments}))")
    assert result.ok and result.tool_calls[0].error
    assert victim.calls == []


@pytest.mark.parametrize("name", [b"", b"eval", b"note\0", b"\xff", b"note.__call__"])
def test_only_the_sessions_tools_can_be_called(victim, name):
    assert victim.keeps_step(f"send(call({name}))").ok
    assert victim.calls == []


def test_no_tool_runs_outside_a_step(victim):
    """Its call would be in no result."""
    victim.run(
        "class Trap:\n"
        "    def __del__(self): send(call(b'note'))\n"
        "trap = Trap()"
    ).raise_for_error()  # fmt: skip
    victim.session.set_variables({"trap": None})
    assert victim.calls == []
    victim.goes_on([1, 2])


def test_without_rollback_the_loss_is_reported(make_victim):
    victim = make_victim(rollback=False)
    result = victim.run("send(frame(RUN))\nlinger()")
    assert (result.error.kind, result.state) == ("crash", "reset")
    assert victim.session.run("note(1), 'earlier' in globals()").value == (None, False)


def test_damaged_messages_never_cost_more_than_their_step(victim):
    chance = random.Random(3)
    real = forger.call(b"note") + forger.picture() + forger.done()
    for _ in range(60):
        damaged = bytearray(real)
        for _ in range(chance.randint(1, 3)):
            damaged[chance.randrange(len(damaged))] = chance.choice([0, 255, chance.randrange(256)])
        assert victim.run(f"send({bytes(damaged)})\nos._exit(0)").state == "rolled_back", damaged
    victim.goes_on([1])
