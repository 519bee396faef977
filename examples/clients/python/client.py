"""Runs one message through a Fermata agent, and carries on when a runner dies."""

import argparse
import json
import os
import sys
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import grpc

from fermata.v1 import runner_pb2, runner_pb2_grpc, types_pb2

T = TypeVar("T")

PATIENCE_SECONDS = 60
CALL_SECONDS = 30
TRANSIENT = {
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
}
CHANNEL_OPTIONS = [("grpc.keepalive_time_ms", 20_000), ("grpc.max_reconnect_backoff_ms", 2_000)]


def show(text: str, end: str = "\n") -> None:
    """Escapes control characters, with which a model could disguise what it asks for."""
    safe = (c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)
    print("".join(safe), end=end, flush=True)


class Client:
    def __init__(self, channel: grpc.Channel, token: str | None) -> None:
        self.runner = runner_pb2_grpc.RunnerServiceStub(channel)
        self.metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self.after_seq = 0
        self.failures = 0
        # The model's attempt that is on the screen, as (step, attempt), and its text so far.
        self.attempt = (0, 0)
        self.shown = b""

    def persist(self, call: Callable[[], T]) -> T:
        """Repeats a call while the runner is out of reach."""
        self.failures = 0
        while True:
            try:
                return call()
            except grpc.RpcError as error:
                self.failures += 1
                if error.code() not in TRANSIENT or self.failures > PATIENCE_SECONDS:
                    raise
                print(f"{error.code().name}: trying again", file=sys.stderr)
                time.sleep(1)

    def run(self, agent: str, text: str) -> types_pb2.RunFinished:
        # Each repeat has the same request_id, so a lost reply cannot start a second run.
        request = runner_pb2.StartRunRequest(request_id=str(uuid.uuid4()), agent=agent, text=text)
        started = self.persist(
            lambda: self.runner.StartRun(request, CALL_SECONDS, metadata=self.metadata)
        )
        show(f"[session {started.session_id}]")
        return self.persist(lambda: self.watch(started.session_id))

    def watch(self, session_id: str) -> types_pb2.RunFinished:
        """Goes on after the last event that was handled, so that each is handled once."""
        while True:
            request = runner_pb2.WatchSessionRequest(
                session_id=session_id, after_seq=self.after_seq, follow=True
            )
            for message in self.runner.WatchSession(request, metadata=self.metadata):
                self.failures = 0
                if message.HasField("delta"):
                    delta = message.delta
                    self.show_text((delta.step, delta.attempt), delta.offset, delta.text)
                elif message.event.HasField("run_finished"):
                    return message.event.run_finished
                else:
                    self.handle(message.event)
                    self.after_seq = message.event.seq

    def handle(self, event: types_pb2.Event) -> None:
        match event.WhichOneof("kind"):
            case "model_responded":
                # Deltas can be lost; the event has the whole text.
                turn = event.model_responded
                self.show_text((turn.step, turn.attempt), 0, "".join(p.text for p in turn.parts))
                if self.shown:
                    show("")
                self.shown = b""
            case "approval_requested":
                self.decide(event.approval_requested.approval.id)
            case "tool_call_finished":
                call = event.tool_call_finished
                show(f"[{call.tool}: {types_pb2.Outcome.Name(call.outcome)}]")

    def show_text(self, attempt: tuple[int, int], offset: int, text: str) -> None:
        """Shows what is new. After a reconnection the runner sends the text so far again."""
        if attempt != self.attempt and self.shown:
            show(" [the model starts again]")
            self.shown = b""
        self.attempt = attempt
        if offset <= len(self.shown):
            new = text.encode()[len(self.shown) - offset :]
            self.shown += new
            show(new.decode(), end="")

    def decide(self, approval_id: str) -> None:
        # Since its event it may have been edited, settled, or restored from a backup.
        lookup = runner_pb2.GetApprovalRequest(approval_id=approval_id)
        approval = self.persist(
            lambda: self.runner.GetApproval(lookup, CALL_SECONDS, metadata=self.metadata)
        ).approval
        if approval.state != types_pb2.APPROVAL_STATE_PENDING:
            return
        warning = " It may have run already." if approval.may_have_run else ""
        show(f"Run {approval.tool} {approval.arguments_json}?{warning} [y/N]")
        approved = sys.stdin.readline().strip().lower() == "y"
        request = runner_pb2.DecideRequest(
            request_id=str(uuid.uuid4()),
            approval_id=approval.id,
            revision=approval.revision,
            verdict=types_pb2.VERDICT_APPROVE if approved else types_pb2.VERDICT_DENY,
        )
        try:
            self.persist(lambda: self.runner.Decide(request, CALL_SECONDS, metadata=self.metadata))
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.FAILED_PRECONDITION:
                raise
            show(f"[{error.details()}]")  # Somebody else answered first.


def connect(url: str, ca: Path | None) -> grpc.Channel:
    if url.startswith("https://"):
        roots = grpc.ssl_channel_credentials(ca.read_bytes() if ca else None)
        return grpc.secure_channel(url.removeprefix("https://"), roots, CHANNEL_OPTIONS)
    return grpc.insecure_channel(url.removeprefix("http://"), CHANNEL_OPTIONS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("--agent", default="")
    parser.add_argument("--runner", default="http://127.0.0.1:7420")
    parser.add_argument("--token", default=os.environ.get("FERMATA_TOKEN"))
    parser.add_argument("--tls-ca", type=Path)
    args = parser.parse_args()
    with connect(args.runner, args.tls_ca) as channel:
        try:
            finished = Client(channel, args.token).run(args.agent, args.text)
        except grpc.RpcError as error:
            sys.exit(f"{error.code().name}: {error.details()}")
    show(f"[{types_pb2.RunStatus.Name(finished.status)}] {finished.error.message}".rstrip())
    sys.exit(finished.status != types_pb2.RUN_STATUS_COMPLETED)


if __name__ == "__main__":
    main()
