"""Calls through a gateway."""

import pytest

from fermata_agents import Agent, Fermata, FermataError, RunError, tool

CONFIG = """
models.main.script = [{ text = "Unused." }]
gateways.desk.agent = "shop"
"""


def test_a_program_calls_a_workers_tool_once_and_learns_of_a_denial(tmp_path):
    paid = []

    @tool(ask="args.order > 1")
    def refund(order: int) -> str:
        paid.append(order)
        return f"paid {order}"

    (tmp_path / "fermata.toml").write_text(CONFIG)
    agents = [Agent("shop", tools=[refund])]
    with Fermata.local(tmp_path / "data", config=tmp_path / "fermata.toml", agents=agents) as it:
        assert it.call_tool("desk", "refund", {"order": 1}).result().text == "paid 1"

        run = it.call_tool("desk", "refund", {"order": 2**70}, request_id="mine")
        next(event.approval for event in run if event.approval).approve()
        again = it.call_tool("desk", "refund", {"order": 2**70}, request_id="mine")
        assert run.result().text == again.result().text == f"paid {2**70}"

        run = it.call_tool("desk", "refund", {"order": 3})
        next(event.approval for event in run if event.approval).deny("too late")
        with pytest.raises(RunError, match=r"OUTCOME_DENIED.*too late"):
            run.result()
        with pytest.raises(FermataError, match="TOOL_NOT_FOUND"):
            it.call_tool("desk", "wipe")
    assert paid == [1, 2**70]
