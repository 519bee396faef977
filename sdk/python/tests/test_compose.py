"""Typed answers, questions, timers, sub-agents, forks, documents and money."""

from datetime import date, datetime, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel

from fermata_agents import Agent, Fermata, FermataError, RunError, tool
from fermata_agents.testing import call, script


class Invoice(BaseModel):
    number: int
    total: Decimal
    due: date


def local(tmp_path, *agents, **models):
    return Fermata.local(tmp_path / "data", models=models, agents=agents)


def test_an_answer_has_its_type_and_every_digit(tmp_path):
    invoice = Invoice(number=2**70, total=Decimal("19.90"), due=date(2027, 1, 31))
    clerk = Agent("clerk", output=Invoice)
    model = script(call("final_answer", number="one"), call("final_answer", **dict(invoice)))
    with local(tmp_path, clerk, main=model) as fermata:
        answer = fermata.start(clerk, "Read it", session="s").result().output
        assert answer == invoice and str(answer.total) == "19.90"
        assert fermata.attach("s", output=Invoice).result().output == invoice
        assert fermata.attach("s").result().output["due"] == "2027-01-31"
        with pytest.raises(RunError, match="INVALID_OUTPUT"):
            fermata.start(clerk, "Read it", output=list[int]).result()
        with pytest.raises(FermataError, match="schema"):
            fermata.start(clerk, "Read it", output={"type": "thing"})


def test_a_sub_agent_is_hosted_with_its_parent_and_asks_through_the_parents_run(tmp_path):
    paid = []

    @tool
    def refund(order: int) -> str:
        paid.append(order)
        return "paid"

    payer = Agent("payer", model="small", tools=[refund], builtins=["ask_user", "sleep"])
    lead = Agent("lead", tools=[payer])
    asking = call("ask_user", question="Which?", options=["7", "8"])
    small = script(asking, call("sleep", seconds=0.01), call(refund, order=7), "It is {result}")
    main = script(call("payer", task="Refund it"), "{result}.")
    with local(tmp_path, lead, main=main, small=small) as fermata:
        run, asked = fermata.start(lead, "Go"), []
        for event in run:
            if event.approval and event.approval.question:
                asked.append(event.approval.question.options)
                event.approval.answer("7")
            elif event.approval:
                asked.append(event.approval.agent)
                event.approval.approve()
        assert (run.result().text, run.result().output) == ("It is paid.", None)
        assert (asked, paid) == ([["7", "8"], "payer"], [7])
        assert {row.agent: row.model_calls for row in fermata.get_usage().rows} == {
            "lead": 2,
            "payer": 4,
        }

        fork = fermata.fork(run.session_id, after_step=1, new_session="again")
        assert (fork.session_id, fork.result().text, paid) == ("again", "It is paid.", [7])
        with pytest.raises(FermataError, match="step"):
            fermata.fork(run.session_id, after_step=9)
    with pytest.raises(ValueError, match="same name"):
        Fermata(agents=[lead, Agent("payer")])


def test_a_run_takes_files_waits_for_its_time_and_keeps_to_its_limits(tmp_path):
    (tmp_path / "orders.csv").write_text("id\n7\n")
    (tmp_path / "scan").write_bytes(b"%PDF-1.7")
    agent = Agent("reader", builtins=["sleep"], compaction="summary", fallback=["spare"])
    model = script(call("sleep", seconds=0))
    with local(tmp_path, agent, main=model, spare=model) as fermata:
        tomorrow = datetime.now().replace(microsecond=0) + timedelta(days=1)
        files = [tmp_path / "orders.csv", tmp_path / "scan"]
        run = fermata.start(agent, "Read", attachments=files, not_before=tomorrow)
        started = next(iter(run)).run_started
        assert "orders.csv]\nid\n7" in started.text and started.not_before == tomorrow.astimezone()
        assert [it.media_type for it in started.attachments] == ["application/pdf"]
        run.cancel()

        with pytest.raises(RunError, match="MAX_STEPS") as stopped:
            fermata.start(agent, "Go", max_steps=2).result()
        assert stopped.value.finished.steps == 2
        with pytest.raises(FermataError, match="price"):
            fermata.start(agent, "Go", max_cost=2.50)
        with pytest.raises(ValueError, match="above zero"):
            fermata.start(agent, "Go", max_cost=0)
        assert fermata.list_schedules() == []
        statuses = [run.status for run in fermata.list_runs()]
        assert statuses == ["RUN_STATUS_LIMIT_REACHED", "RUN_STATUS_CANCELLED"]
        [cancelled] = fermata.list_runs(status="RUN_STATUS_CANCELLED")
        assert cancelled.session_id in [session.id for session in fermata.list_sessions()]
        assert list(fermata.list_sessions(labels={"no": "such"})) == []
        assert list(fermata.list_runs(labels={"no": "such"})) == []
        assert list(fermata.list_runs(until=datetime.fromtimestamp(1).astimezone())) == []
