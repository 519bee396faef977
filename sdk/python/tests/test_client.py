"""Runs and approvals, through restarts and failover."""

import asyncio
import json
import pickle
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fermata_agents import Agent, AsyncFermata, Fermata, FermataError, RunError, tool, wire
from fermata_agents.testing import call, script


@tool
def refund(order: int) -> str:
    return f"refunded {order}"


SHOP = Agent("shop", tools=[refund])
REFUNDING = script(["One moment.", call(refund, order=7)], "Grüße\u2028: {result}")


def test_a_run_is_followed_through_the_loss_of_its_runner(services):
    first, second = services.start(REFUNDING), services.start_runner()
    with Fermata([first.address, second.address], agents=[SHOP]) as fermata:
        run, events = fermata.start(SHOP, "Refund order 7", session="order-7"), []
        for event in run:
            events.append(event)
            if event.approval:
                first.kill()
                assert event.approval.approve().state == "APPROVAL_STATE_APPROVED"
        assert "".join(event.text for event in events) == "One moment." + run.result().text
        assert run.result().text == "Grüße\u2028: refunded 7"
        assert [event.seq for event in events if event.seq] == [
            it.seq for it in fermata.events("order-7")
        ]

        again = list(fermata.attach("order-7"))
        assert again[-1].kind == "run_finished" and not any(event.approval for event in again)
        assert (
            next(iter(fermata.start("shop", "More", session="order-7"))).run_started.text == "More"
        )


def test_the_text_of_a_lost_attempt_is_taken_back(services):
    class Model(BaseHTTPRequestHandler):
        attempts = iter([("Draft", None), ("Final", "stop")])

        def do_POST(self):
            text, finish_reason = next(self.attempts)
            self.rfile.read(int(self.headers["content-length"]))
            chunk = {"choices": [{"delta": {"content": text}, "finish_reason": finish_reason}]}
            head = "HTTP/1.0 200 OK\r\ncontent-type: text/event-stream\r\n\r\n"
            self.wfile.write(f"{head}data: {json.dumps(chunk)}\n\n".encode())
            seen.wait()

    seen = threading.Event()
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        runner = services.start({"model": "m", "base_url": f"http://127.0.0.1:{model.server_port}"})
        with Fermata(runner.address, agents=[SHOP]) as fermata:
            shown = []
            for event in fermata.start(SHOP, "Hi"):
                if event.text or event.void:
                    shown.append((event.kind, event.text or event.void))
                    seen.set()
        model.shutdown()
    assert shown == [("text", "Draft"), ("void", "Draft"), ("text", "Final")]


def test_a_start_whose_reply_is_lost_makes_one_run(services):
    runner = services.start(script("Hello."))

    def swallow_one_reply(listener):
        host, port = runner.address.split(":")
        with listener.accept()[0] as client, socket.create_connection((host, port)) as server:
            request = b""
            while not request.endswith(b"}"):
                request += client.recv(65536)
            server.sendall(request)
            lost.append(server.recv(65536))

    lost = []
    with Fermata(runner.address, agents=[SHOP]), socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=swallow_one_reply, args=[listener], daemon=True).start()
        with Fermata([f"127.0.0.1:{listener.getsockname()[1]}", runner.address]) as fermata:
            run = fermata.start("shop", "Hi", session="s", if_busy="queue")
            run.result()
            assert b"200 OK" in lost[0]
            assert [it.run_id for it in fermata.events("s") if it.run_started] == [run.id]


def test_approvals_are_watched_once_each_through_a_restart(services):
    runner = services.start(REFUNDING)
    other = services.start_runner()
    with Fermata(other.address, agents=[SHOP]) as app, Fermata(runner.address) as inbox:
        runs = [app.start(SHOP, "Go") for _ in range(2)]
        watch = inbox.watch_approvals()
        first, second = next(watch), next(watch)
        assert {it.id for it in inbox.list_approvals()} == {first.id, second.id}
        runner.kill()
        app.get_approval(first.id).deny("No.")
        services.start_runner(runner.address)
        assert ((changed := next(watch)).id, changed.state) == (first.id, "APPROVAL_STATE_DENIED")

        with pytest.raises(FermataError) as refusal:
            first.approve()
        assert (refusal.value.code, refusal.value.reason) == (
            "failed_precondition",
            "APPROVAL_SETTLED",
        )
        with pytest.raises(TimeoutError):
            next(it for it in runs if it.id == second.run_id).result(timeout=0.1)
        second.approve()
        assert all(run.result().status == "RUN_STATUS_COMPLETED" for run in runs)


def test_a_run_that_does_not_complete_raises_its_reason_and_can_be_retried(scripted):
    agent = Agent("short", max_steps=1, default_action="allow")
    fermata = scripted(agent, call("pick"), "Picked {result}.")
    run = fermata.start(agent, "Go", client_tools=[wire.ClientTool(name="pick")], labels={"a": "b"})
    waiting = run.wait().session
    assert (waiting.state, waiting.labels) == ("SESSION_STATE_WAITING", {"a": "b"})
    fermata.submit_tool_result(run.session_id, waiting.open_calls[0].call_id, "red")
    with pytest.raises(RunError) as failure:
        run.result()
    assert pickle.loads(pickle.dumps(failure.value)).reason == "MAX_STEPS"
    assert fermata.retry(run.session_id).result().text == "Picked red."

    cancelled = fermata.start(agent, "Go", client_tools=[wire.ClientTool(name="pick")])
    cancelled.cancel()
    with pytest.raises(RunError, match="CANCELLED"):
        cancelled.result()
    assert [it.name for it in fermata.list_agents()] == ["short"]
    fermata.delete_agent("short")
    with pytest.raises(FermataError, match="AGENT_NOT_FOUND"):
        fermata.start(agent, "Go")


def test_roles_can_be_split_between_programs(services):
    roles = {"ci": ["deployer"], "web": ["caller", "delegate"], "jobs": ["worker"]}
    tokens = {name: {"roles": its, "tenant": "café"} for name, its in roles.items()}
    url = services.start(REFUNDING, tokens).address
    for token, reason in [
        ("jobs", "MISSING_ROLE"),
        ("ci", "MISSING_ROLE"),
        ("x", "UNAUTHENTICATED"),
    ]:
        with pytest.raises(FermataError, match=reason), Fermata(url, agents=[SHOP], token=token):
            pass
    with (
        Fermata(url, agents=[SHOP], token="jobs", deploy=False),
        Fermata(url, token="web", tenant="café") as web,
    ):
        run = web.start(SHOP, "Go")
        approval = next(event.approval for event in run if event.approval)
        assert approval.approve(on_behalf_of="Zoë").decisions[0].by == "Zoë"
        assert run.result().text.endswith("refunded 7")


def test_a_wrong_address_is_named(closed_port):
    with (
        Fermata(f"127.0.0.1:{closed_port}", retry_for=0.2) as fermata,
        pytest.raises(FermataError) as failure,
    ):
        fermata.list_agents()
    assert (
        failure.value.reason == "RUNNER_UNREACHABLE" and str(closed_port) in failure.value.message
    )


def test_async_functions_run_on_the_programs_loop_and_are_cancelled_with_their_run(tmp_path):
    async def main():
        began, ended = asyncio.Event(), asyncio.Event()

        @tool
        async def linger() -> None:
            began.set()
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
            ended.set()

        agent = Agent("slow", tools=[linger])
        async with AsyncFermata.local(
            tmp_path, models={"main": script(call(linger))}, agents=[agent]
        ) as fermata:
            run = await fermata.start(agent, "Go")
            async for event in run:
                if event.approval:
                    await event.approval.approve()
                    await began.wait()
                    await run.cancel()
            await ended.wait()
            return event.run_finished.status

    assert asyncio.run(main()) == "RUN_STATUS_CANCELLED"
