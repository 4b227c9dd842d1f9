import asyncio

import pytest

import stepbox

SHOW = "display({'text/html': '<b>%s</b>', 'application/json': {'n': [1]}}, raw=True)\n"


def test_each_output_comes_in_its_place_among_the_text_and_the_calls(make_session):
    heard = []
    session = make_session(
        notebook=True,
        tools={"note": heard.append},
        on_output=lambda text: heard.extend(text.split()),
        on_display=heard.append,
    )
    result = session.run(f"print('a')\n{SHOW % 1}note('b')\n{SHOW % 2}print('c')")
    assert heard == ["a", result.outputs[0], "b", result.outputs[1], "c"]
    assert heard[1]["application/json"] == {"n": [1]}


def test_it_comes_while_the_step_runs(make_session):
    session = make_session(notebook=True, on_display=lambda _: session.cancel())
    assert session.run(SHOW % 1 + "import time; time.sleep(60)").error.kind == "cancelled"


def test_an_update_comes_too_and_a_picture_is_bytes(make_session):
    heard = []
    result = make_session(notebook=True, on_display=heard.append).run(
        "from PIL import Image\nplace = display('one', display_id=True)\n"
        "place.update(Image.new('RGB', (2, 2)))"
    )
    assert [len(heard), heard[1:]] == [2, result.outputs]
    assert heard[1]["image/png"] == result.images[0]


def test_a_callback_that_raises_costs_only_itself(make_session):
    printed = []
    session = make_session(notebook=True, on_display=lambda _: 1 / 0, on_output=printed.append)
    result = session.run(SHOW % 1 + SHOW % 2 + "print(end='x')")
    (warning,) = result.warnings
    assert "on_display raised ZeroDivisionError" in warning
    assert (len(result.outputs), printed) == (2, ["x"])
    with pytest.raises(TypeError, match="on_display must be callable"):
        make_session(on_display=1)


@pytest.mark.parametrize("again", ["1", "2"])
def test_a_resumed_step_shows_again_only_what_differs(make_session, again):
    def ask():
        if not stepbox.current_call().is_resumed:
            raise stepbox.Pause()

    heard = []
    session = make_session(notebook=True, tools=[ask], on_display=heard.append)
    session.write_file("f", "1")
    session.run(f"display({{'text/html': open('f').read()}}, raw=True); ask()\n{SHOW % 3}")
    session.write_file("f", again)
    session.resume()
    assert [each["text/html"] for each in heard] == [*dict.fromkeys(["1", again]), "<b>3</b>"]


def test_an_async_callback_runs_on_the_loop():
    async def main():
        async def on_display(output):
            await asyncio.sleep(0)
            heard.append(asyncio.get_running_loop() is loop)

        loop, heard = asyncio.get_running_loop(), []
        async with stepbox.AsyncSession(notebook=True, on_display=on_display) as session:
            await session.run(SHOW % 1)
        return heard

    assert asyncio.run(main()) == [True]
