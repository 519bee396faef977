"""Workers as real processes: killed, stopped, frozen and replaced."""

import signal
import threading

import pytest

from fermata_agents import Agent, Call, Fermata, FermataError, tool
from fermata_agents.testing import call, script

APP = """
    import os, pathlib, time
    from fermata_agents import Agent, Call, Fermata, tool

    @tool(ask=False, if_unknown=os.environ.get("IF_UNKNOWN", "report"))
    def work(call: Call) -> str:
        print(call.idempotency_key)
        while not pathlib.Path("go").exists():
            time.sleep(0.01)
        return f"done by {os.getpid()}"

    agent = Agent("app", instructions=os.environ.get("PROMPT", ""), tools=[work])
    with Fermata(os.environ["URL"], agents=[agent]) as fermata:
        print("ready")
        time.sleep(600) if os.environ.get("BUSY") else fermata.serve()
"""
WORKING = script(call("work"), "{result}")


def start_app(services, runner, **variables):
    app = services.program(APP, URL=runner.address, **variables)
    assert app.stdout.readline() == "ready\n"
    return app


@pytest.mark.parametrize("if_unknown", ["report", "retry"])
def test_a_killed_workers_call_runs_again_only_if_its_tool_says_so(services, if_unknown):
    runner = services.start(WORKING)
    doomed = start_app(services, runner, IF_UNKNOWN=if_unknown)
    with Fermata(runner.address) as fermata:
        run, key = fermata.start("app", "Go"), doomed.stdout.readline()
        spare = start_app(services, runner, IF_UNKNOWN=if_unknown)
        doomed.kill()
        doomed.wait()
        (services.folder / "go").touch()
        said = run.result().text
    spare.terminate()
    if if_unknown == "retry":
        assert (said, spare.stdout.read()) == (f"done by {spare.pid}", key)
    else:
        assert "its worker went away" in said and spare.stdout.read() == ""


@pytest.mark.parametrize(("variables", "status"), [({}, 0), ({"BUSY": "1"}, -signal.SIGTERM)])
def test_sigterm_lets_the_call_end_and_takes_no_other(services, variables, status):
    runner = services.start(WORKING)
    app = start_app(services, runner, **variables)
    with Fermata(runner.address) as fermata:
        run = fermata.start("app", "Go")
        app.stdout.readline()
        app.terminate()

        def is_left_waiting():
            other = fermata.start("app", "Go").session_id
            session = services.eventually(
                lambda: (
                    (it := fermata.get_session(other)).open_calls
                    and (it.last_error or it.open_calls[0].attempt)
                    and it
                )
            )
            return session.last_error

        assert services.eventually(is_left_waiting).reason == "NO_WORKER"
        (services.folder / "go").touch()
        assert (run.result().text, app.wait()) == (f"done by {app.pid}", status)


def test_a_result_is_kept_while_the_runner_and_the_store_are_away(services):
    runner = services.start(WORKING)
    app = start_app(services, runner)
    with Fermata(runner.address) as fermata:
        run = fermata.start("app", "Go")
        app.stdout.readline()
        for server in (runner, services.store):
            server.kill()
            server.wait()
        (services.folder / "go").touch()
        services.start_runner(runner.address)
        services.start_store()
        assert run.result().text == f"done by {app.pid}"
    app.terminate()
    assert app.stdout.read() == ""


def test_a_worker_leaves_a_frozen_runner_for_another(services):
    frozen, other = services.start(WORKING), services.start_runner()
    app = services.program(APP, URL=f"{frozen.address},{other.address}")
    app.stdout.readline()
    (services.folder / "go").touch()
    frozen.send_signal(signal.SIGSTOP)
    with Fermata(other.address) as fermata:
        assert fermata.start("app", "Go").result().text == f"done by {app.pid}"


def test_the_newer_version_is_current_until_it_is_rolled_back(services):
    runner = services.start(script("Hello."))
    with Fermata(runner.address) as fermata:

        def prompt():
            return next(iter(fermata.start("app", "Hi"))).run_started.instructions

        start_app(services, runner, PROMPT="old")
        new = start_app(services, runner, PROMPT="new")
        start_app(services, runner, PROMPT="old")
        assert prompt() == "new"
        new.terminate()
        services.eventually(lambda: prompt() == "old")


def test_no_more_functions_run_than_the_limit_and_a_cancelled_one_keeps_its_room(services):
    running, release = [], threading.Event()

    @tool(ask=False)
    def work(call: Call) -> int:
        running.append(call)
        release.wait()
        return 0

    runner, agent = services.start(WORKING), Agent("app", tools=[work])
    with Fermata(runner.address, agents=[agent], max_calls=2) as fermata:
        runs = {run.id: run for run in (fermata.start(agent, "Go") for _ in range(5))}
        services.eventually(lambda: len(running) == 2)
        runs.pop(running[0].run_id).cancel()
        assert running[0].cancelled.wait(60)
        waiting = [run.session_id for run in runs.values() if run.id != running[1].run_id]
        services.eventually(lambda: not any(fermata.get_session(it).lease_holder for it in waiting))
        assert len(running) == 2
        release.set()
        assert [run.result().text for run in runs.values()] == ["0"] * 4


def test_serve_ends_when_its_token_is_revoked(services):
    runner = services.start(WORKING, {"app": {"roles": ["deployer", "worker"]}})
    with Fermata(runner.address, agents=[Agent("app")], token="app") as fermata:
        services.configure(WORKING, {"other": {"roles": ["caller"]}})
        with pytest.raises(FermataError, match="UNAUTHENTICATED"):
            fermata.serve()


def test_a_host_keeps_standing_by_and_takes_its_agent_back_from_an_older_one(scripted, services):
    older, newer = (Agent("shop", description=it) for it in ("old", "new"))
    fermata = scripted(older, "Hello.")
    with Fermata(fermata.url, agents=[newer]):
        fermata.put_agent(older)
        assert services.eventually(lambda: fermata.list_agents()[0].description == "new")
