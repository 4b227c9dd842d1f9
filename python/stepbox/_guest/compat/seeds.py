"""Generators that a preloaded module has seeded from the system get a new seed in each worker.

One that was given a seed keeps it, as it would in a new process. The global generators of random,
numpy and torch always get a new one.
"""

from __future__ import annotations

import gc
import sys

from stepbox._guest.hooks import when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_renewals: list[Callable[[], object]] = []


def import_noting_generators(name: str) -> None:
    import random
    from weakref import WeakKeyDictionary

    python: Any = random.Random
    seed, is_noting = python.seed, True
    is_unseeded: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()
    entropy: list[int] = []

    def noting_seed(self: Any, a: object = None, version: int = 2) -> None:
        if is_noting and type(self).__hash__ is not None:
            is_unseeded[self] = a is None
        seed(self, a, version)

    def watch_numpy(module: Any) -> None:
        def noting_bits(count: int) -> int:
            bits: int = draw(count)
            if is_noting:
                entropy.append(bits)
            return bits

        if is_noting:
            draw, module.randbits = module.randbits, noting_bits

    when_imported("numpy.random.bit_generator", watch_numpy)
    python.seed = noting_seed
    try:
        __import__(name)
    finally:
        python.seed, is_noting = seed, False
    _renewals.extend(generator.seed for generator, is_it in is_unseeded.items() if is_it)
    if entropy:
        kind = sys.modules["numpy.random.bit_generator"].BitGenerator
        _renewals.extend(
            each.__init__
            for each in gc.get_objects()
            if issubclass(type(each), kind) and _has_entropy(each, entropy)
        )


def _has_entropy(generator: Any, drawn: list[int]) -> bool:
    entropy = getattr(generator._seed_seq, "entropy", None)
    return type(entropy) is int and entropy in drawn


def renew() -> None:
    """`random` renews its global generator by itself after a fork. These two keep theirs in C."""
    for renewal in _renewals:
        renewal()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.seed()
