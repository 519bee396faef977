"""The `scripted` fixture. pytest finds it once this package is installed."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Protocol

import pytest

from ._agent import Agent
from ._blocking import Fermata
from .testing import Turn, script


class Scripted(Protocol):
    def __call__(self, agent: Agent, /, *turns: Turn) -> Fermata: ...


@pytest.fixture
def scripted(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Scripted]:
    """`scripted(agent, *turns)` gives a local Fermata of its own, whose model plays those turns."""
    with ExitStack() as stack:

        def start(agent: Agent, /, *turns: Turn) -> Fermata:
            data, models = tmp_path_factory.mktemp("fermata"), {agent.model: script(*turns)}
            return stack.enter_context(
                Fermata.local(data, models=models, agents=[agent], drain_timeout=1)
            )

        yield start
