"""Both backends take a refund through a kill -9. FERMATA_BIN names the executable."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from fermata_agents import Fermata

HERE = Path(__file__).parent
COMMANDS = {
    "python": [sys.executable, "-m", "uvicorn", "app:app"],
    "typescript": ["node", "dist/app.js"],
}


@contextmanager
def backend(language, runner):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    variables = {**os.environ, "FERMATA_RUNNER": runner, "PORT": port, "UVICORN_PORT": port}
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
    with (
        subprocess.Popen(COMMANDS[language], cwd=HERE / language, env=variables) as process,
        client,
    ):
        try:
            while not is_up(client):
                assert process.poll() is None
                time.sleep(0.05)
            yield client
        finally:
            process.kill()


def is_up(client):
    try:
        return client.get("/approvals").is_success
    except httpx.ConnectError:
        return False


@pytest.mark.parametrize("language", COMMANDS)
def test_a_refund_waits_for_staff_through_a_kill_of_the_backend(language, tmp_path):
    with Fermata.local(tmp_path, config=HERE / "fermata.toml") as fermata:
        message = {"text": "Order 7 came broken."}
        with backend(language, fermata.url) as web:
            said = ""
            with web.stream("POST", "/customers/ada/messages", json=message) as reply:
                for line in map(json.loads, reply.iter_lines()):
                    if asked := line.get("waiting_for"):
                        break
                    said += line["text"]
            assert said == "Let me refund that. "

        with backend(language, fermata.url) as web:
            assert (
                web.post("/customers/ada/messages", json=message).json()["reason"] == "SESSION_BUSY"
            )
            assert [it["id"] for it in web.get("/approvals").json()] == [asked]
            assert web.post(f"/approvals/{asked}", json={"approve": "perhaps"}).status_code == 422
            assert web.post(f"/approvals/{asked}", json={"approve": True}).is_success
            assert fermata.attach("customer-ada").result(60).text == "Refunded 120 EUR for order 7."
            assert web.post(f"/approvals/{asked}", json={"approve": False}).status_code == 409


@pytest.mark.parametrize("language", COMMANDS)
def test_a_front_end_reaches_only_its_own_chat_and_sees_what_staff_approve(language, tmp_path):
    local = Fermata.local(tmp_path, config=HERE / "fermata.toml")
    with local as fermata, backend(language, fermata.url) as web:
        message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": "Order 7 broke."}]}
        request, said = {"id": "customer-ada", "messages": [message]}, ""
        assert web.post("/customers/bob/chat/ai-sdk", json=request).status_code == 403
        with web.stream("POST", "/customers/ada/chat/ai-sdk", json=request) as reply:
            assert reply.headers["x-vercel-ai-ui-message-stream"] == "v1"
            for line in filter(lambda line: line.startswith("data: {"), reply.iter_lines()):
                chunk = json.loads(line.removeprefix("data: "))
                said += chunk.get("delta", "")
                if asked := chunk.get("approvalId"):
                    assert web.post(f"/approvals/{asked}", json={"approve": True}).is_success
        assert said == "Let me refund that. Refunded 120 EUR for order 7."

        assert len(web.get("/customers/ada/chat/ai-sdk/customer-ada/messages").json()) == 2
        assert web.get("/customers/bob/chat/ai-sdk/customer-ada/stream").status_code == 403
        thread = {"id": "customer-bob", "threadId": "customer-ada", "runId": "r"}
        assert web.post("/customers/bob/chat/ag-ui", json=thread).status_code == 403
        assert "Refunded 120 EUR" in web.post("/customers/ada/chat/ag-ui", json=thread).text
