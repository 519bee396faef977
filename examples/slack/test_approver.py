"""The approver with Slack's own client, against a mock. FERMATA_BIN names the executable."""

import hashlib
import json
import os
import queue
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from websockets import ConnectionClosed
from websockets.sync.server import serve

from fermata_agents import Agent, Fermata, tool

DEADLINE = 60


class Slack:
    """Keeps each call of the Web API, and sends clicks over the socket."""

    def __init__(self):
        self.calls, self.sockets, self.clicks = queue.Queue(), queue.Queue(), 0
        self.socket_server = serve(self.hold, "127.0.0.1", 0)
        slack = self

        class Api(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                url = f"ws://127.0.0.1:{slack.socket_server.socket.getsockname()[1]}/link"
                if "/chat." in self.path:
                    slack.calls.put((self.path.rsplit(".")[-1], json.loads(body)))
                self.send_response(200)
                self.end_headers()
                reply = {"ok": True, "url": url, "channel": "C1", "ts": "1.5"}
                self.wfile.write(json.dumps(reply).encode())

        self.api = ThreadingHTTPServer(("127.0.0.1", 0), Api)
        for server in (self.api, self.socket_server):
            threading.Thread(target=server.serve_forever, daemon=True).start()

    def hold(self, socket):
        socket.send(json.dumps({"type": "hello"}))
        self.sockets.put(socket)
        with suppress(ConnectionClosed):
            list(socket)

    def next(self, method):
        """Repeats of a card are passed over."""
        while (call := self.calls.get(timeout=DEADLINE))[0] != method:
            assert call[0] == "update", call
        return call[1]["blocks"]

    def until(self, words):
        while words not in json.dumps(blocks := self.next("update")):
            pass
        return blocks

    def click(self, user, button):
        self.clicks += 1
        action = {**button, "action_ts": str(self.clicks)}
        payload = {
            "type": "block_actions",
            "user": {"id": user},
            "channel": {"id": "C1"},
            "actions": [action],
        }
        envelope = {"type": "interactive", "envelope_id": str(self.clicks), "payload": payload}
        self.socket.send(json.dumps(envelope))

    @contextmanager
    def approver(self, fermata, folder):
        variables = {
            "PATH": os.environ["PATH"],
            "FERMATA_RUNNER": fermata.url,
            "FERMATA_TOKEN": "slack",
            "SLACK_API_URL": f"http://127.0.0.1:{self.api.server_port}/api/",
            "SLACK_APP_TOKEN": "xapp-1",
            "SLACK_BOT_TOKEN": "xoxb-1",
            "SLACK_CHANNEL": "C1",
            "SLACK_PEOPLE": "UADA=ada, UEVE=eve",
        }
        command = [sys.executable, Path(__file__).with_name("approver.py")]
        with subprocess.Popen(command, cwd=folder, env=variables) as process:
            try:
                self.socket = self.sockets.get(timeout=DEADLINE)
                yield
            finally:
                process.kill()


@tool(approvers=["ada", "root"], summary="Refund {args.amount} EUR")
def refund(amount: int, note: str = "") -> str:
    """Refund an order."""
    return f"refunded {amount}"


@pytest.fixture
def start(tmp_path):
    roles = {"root": ["caller", "approver", "deployer", "worker"], "slack": ["delegate", "viewer"]}
    (tmp_path / "auth.toml").write_text(
        "".join(
            f'[[tokens]]\nname = "{name}"\nroles = {json.dumps(own)}\n'
            f'sha256 = "{hashlib.sha256(name.encode()).hexdigest()}"\n'
            for name, own in roles.items()
        )
    )

    @contextmanager
    def start(arguments):
        script = [{"calls": [{"tool": "refund", "arguments": arguments}]}, {"text": "Done."}]
        agent = Agent("support", tools=[refund])
        with Fermata.local(
            tmp_path / "data",
            models={"main": {"script": script}},
            flags=["--auth", str(tmp_path / "auth.toml")],
            agents=[agent],
            token="root",
        ) as fermata:
            yield fermata, fermata.start(agent, "Refund it")

    return start


def buttons(blocks):
    return {it["text"]["text"]: it for block in blocks[-1:] for it in block.get("elements", [])}


def test_only_a_mapped_approver_decides_and_the_card_follows_the_store(start, tmp_path):
    slack = Slack()
    arguments = {"amount": 40, "note": "<!channel> \u202e"}
    with start(arguments) as (fermata, run), slack.approver(fermata, tmp_path):
        blocks = slack.next("postMessage")
        shown = json.dumps(blocks)
        assert "Refund 40 EUR" in shown and r"<!channel> \\u202e" in shown and "mrkdwn" not in shown
        for user, why in [("UBOB", "not among this app's"), ("UEVE", "not among the approvers")]:
            slack.click(user, buttons(blocks)["Approve"])
            assert why in json.dumps(slack.next("postEphemeral"))

        slack.click("UADA", buttons(blocks)["Approve"])
        assert "actions" not in json.dumps(slack.until("refund: approved"))
        assert run.result(DEADLINE).text == "Done."
        [decision] = fermata.get_approval(buttons(blocks)["Deny"]["value"].split()[0]).decisions
        assert (decision.by, decision.via) == ("ada", "slack")
        slack.click("UADA", buttons(blocks)["Deny"])
        assert "already settled" in json.dumps(slack.next("postEphemeral"))


def test_what_does_not_fit_has_no_approve_button_and_a_restart_catches_up(start, tmp_path):
    slack = Slack()
    with start({"amount": 40, "note": "long " * 1000}) as (fermata, _):
        with slack.approver(fermata, tmp_path):
            blocks = slack.next("postMessage")
            assert list(buttons(blocks)) == ["Deny"]
            with closing(sqlite3.connect(tmp_path / "cards.db")) as db:
                while not db.execute("SELECT id FROM cards").fetchall():
                    time.sleep(0.02)
        next(iter(fermata.list_approvals())).deny("No")
        with slack.approver(fermata, tmp_path):
            assert "root: deny" in json.dumps(slack.until("refund: denied"))
