"""Gives a step's pictures to the agent's model."""

import io
from typing import Any
from weakref import WeakKeyDictionary

from PIL import Image
from smolagents import ActionStep

from stepbox import Result
from stepbox._host.extension import MAX_SIDE, pictures_for_model

# Each agent's pictures wait here for a callback, since an executor cannot reach the agent's step.
_waiting: WeakKeyDictionary[Any, list[bytes]] = WeakKeyDictionary()


def show_to(agent: Any, result: Result) -> None:
    if agent not in _waiting:
        agent.step_callbacks.register(ActionStep, _add_to_step)
    _waiting[agent] = pictures_for_model(result, images=True)[0]


def _add_to_step(step: Any, agent: Any) -> None:
    """smolagents takes Pillow images, so here the host decodes PNG files, of a bounded size."""
    for png in _waiting.get(agent, ()):
        try:
            opened = Image.open(io.BytesIO(png), formats=["PNG"])
            # A second header may give another size than the first.
            image = opened.copy() if max(opened.size) <= MAX_SIDE else None
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            image = None
        if image is None:
            step.observations = f"{step.observations or ''}\nA broken image is not shown to you."
        else:
            step.observations_images = [*(step.observations_images or ()), image]
    _waiting[agent] = []
