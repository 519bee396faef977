"""The programs in the manual run as they are printed, on a scripted model."""

import os
import re
import socket
import sqlite3
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from fermata_agents import Agent, Fermata
from fermata_agents.testing import call, script

ROOT = Path(__file__).parents[2]
MODELS = """{"main": {"script": [
    {"calls": [{"tool": "refund", "arguments": {"order": 7, "amount": 150}}]}, {"text": "{result}"}
]}}"""
REFUNDED = "Refunded 150 EUR for order 7.\n"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def output(*command, **options):
    return subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True, timeout=120, **options
    ).stdout


def test_the_readmes_program(tmp_path):
    program = blocks("README.md", "python")[0].replace(".local(", f".local(models={MODELS}, ")
    assert output(sys.executable, "-c", program, cwd=tmp_path) == REFUNDED


def test_its_twin_in_typescript(tmp_path):
    program = blocks("docs/sdks.md", "ts")[0].replace(
        ".local({", f".local({{ data: '{tmp_path}', models: {MODELS},"
    )
    folder = ROOT / "examples/support/typescript"
    assert output("node", "--input-type=module", "--eval", program, cwd=folder) == REFUNDED


def test_the_fixture(tmp_path):
    agent = blocks("README.md", "python")[0].partition("with Fermata")[0]
    (tmp_path / "test_it.py").write_text(agent + blocks("docs/sdks.md", "python")[-1])
    assert "1 passed" in output(sys.executable, "-m", "pytest", "-q", cwd=tmp_path)


def test_curl_alone(tmp_path):
    (tmp_path / "fermata.toml").write_text("""
        models.main.script = [{ calls = [{ tool = "note" }] }, { text = "Saved: {result}" }]
        tools.note.command = ["printf", "hello"]
        agents.notes = { model = "main", tools = ["note"] }
    """)
    with Fermata.local(tmp_path / "data", config=tmp_path / "fermata.toml") as fermata:
        said = output(
            "bash",
            "-ec",
            blocks("docs/http.md", "sh")[0],
            env={**os.environ, "FERMATA_RUNNER": fermata.url},
        )
    replies, _, events = said.partition("id: 3\n")
    assert '"text":"Saved: hello"' in replies
    assert "run_finished" in events
    assert "id: 2\n" not in said


def test_the_tutorial(tmp_path):
    any_port = ("127.0.0.1", 0)
    with socket.create_server(any_port) as one, socket.create_server(any_port) as two:
        runner, store = (f"127.0.0.1:{it.getsockname()[1]}" for it in (one, two))
    folder = Path(os.environ["FERMATA_BIN"]).parent
    env = {
        **os.environ,
        "PATH": f"{folder}:{os.environ['PATH']}",
        "FERMATA_LISTEN": runner,
        "FERMATA_RUNNER": f"http://{runner}",
        "FERMATA_STORE_LISTEN": store,
        "FERMATA_STORE": f"http://{store}",
    }
    steps = blocks("docs/tutorial.md", "sh")
    after_each = "\necho paid: $(cat paid.log 2> /dev/null | wc -l)\n"
    said = output("bash", "-c", after_each.join(steps) + after_each, cwd=tmp_path, env=env)
    assert re.findall(r"paid: (\d+)", said) == ["0", "0", "0", "0", "1", "1"]
    assert "Done. The shop said: Refunded." in said
    assert len(set(re.findall(r"apr_\w+", said))) == 1
    assert (tmp_path / "refunds/paid.log").read_text().replace(" ", "").count('"amount":150') == 1


def test_the_guides_tool_pays_once_for_one_key(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    db = sqlite3.connect("shop.db")
    db.executescript("""
        CREATE TABLE refunds (key TEXT PRIMARY KEY);
        CREATE TABLE accounts AS SELECT 'ada' AS customer, 0 AS balance;
    """)
    guide = {}
    exec(blocks("docs/guides/safe-tools.md", "python")[0], guide)
    refund = guide["refund"]
    agent = Agent("support", tools=[refund])
    model = script(call(refund, customer="ada", amount=50), "{result}")
    with Fermata.local(agents=[agent], models={"main": model}) as fermata:
        assert fermata.start(agent, "Go").result().text == "Refunded 50 EUR."
    [(key,)] = db.execute("SELECT key FROM refunds")
    assert refund("ada", 50, SimpleNamespace(idempotency_key=key)) == "Refunded 50 EUR."
    assert db.execute("SELECT balance FROM accounts").fetchall() == [(50,)]
