"""The programs in the manual run as they are printed, on a scripted model."""

import os
import re
import subprocess
import sys
from pathlib import Path

from fermata_agents import Fermata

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
