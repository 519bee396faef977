"""`Fermata.local`. CI also runs these against the installed wheels."""

import os
import signal

import pytest

from fermata_agents import Agent, Fermata, FermataError, tool
from fermata_agents.testing import call, script

PROGRAM = """
    import os, time
    from fermata_agents import Agent, Fermata, tool
    from fermata_agents.testing import call, script

    @tool(ask="args.amount > 100")
    def refund(order: int, amount: int) -> str:
        print("paying")
        return f"Refunded {amount}."

    support = Agent("support", tools=[refund])
    model = script(call(refund, order=7, amount=120), "{result}")
    with Fermata.local("my data", models={"main": model}, agents=[support]) as fermata:
        run = fermata.start(support, "Refund order 7", session="order-7", request_id="once")
        for event in run:
            if event.approval:
                print(event.approval.id)
                time.sleep(float(os.environ["PONDER"]))
                event.approval.approve()
        print(run.result().text)
"""


def test_an_approval_outlives_a_kill_of_the_program(services):
    first = services.program(PROGRAM, PONDER="600")
    asked = first.stdout.readline()
    first.kill()
    assert services.program(PROGRAM, PONDER="0").stdout.read() == f"{asked}paying\nRefunded 120.\n"
    assert services.program(PROGRAM, PONDER="0").stdout.read() == "Refunded 120.\n"


def test_a_run_outlives_kills_of_the_executable(tmp_path):
    paid = []

    @tool
    def refund() -> str:
        paid.append(fermata.pid)
        os.kill(fermata.pid, signal.SIGKILL)
        return "Refunded."

    agent = Agent("support", tools=[refund])
    with Fermata.local(
        tmp_path, models={"main": script(call(refund), "{result}")}, agents=[agent]
    ) as fermata:
        run, first = fermata.start(agent, "Go"), fermata.pid
        for event in run:
            if event.approval:
                os.kill(first, signal.SIGKILL)
                event.approval.approve()
        assert run.result().text == "Refunded."
        last = fermata.pid
        assert len({first, *paid, last}) == 3
    with pytest.raises(ProcessLookupError):
        os.kill(last, 0)


def test_with_no_models_it_has_the_starters(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-unused")
    with Fermata.local(tmp_path, agents=[Agent("assistant")]) as fermata:
        [agent] = fermata.list_agents()
    assert agent.version and agent.model.startswith("gpt")


def test_a_failure_to_start_says_why(tmp_path, monkeypatch):
    with (
        pytest.raises(FermataError, match="modle"),
        Fermata.local(tmp_path, models={"main": {"modle": "x"}}),
    ):
        pass
    monkeypatch.setenv("FERMATA_BIN", str(tmp_path / "missing"))
    with pytest.raises(FermataError, match="cannot be run"), Fermata.local(tmp_path):
        pass
