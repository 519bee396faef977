"""One run over plain gRPC: sends a message, asks about each call, and prints the answer.

    pip install -r requirements.txt && ./generate.sh
    python client.py 127.0.0.1:7420 "Save a note that says hello"

It does not retry or reconnect. To do so, repeat a request with its `request_id`, and watch again
from the last `seq`, as the SDKs do.
"""

import json
import sys
import uuid

import grpc

from fermata.v1 import runner_pb2 as api
from fermata.v1 import runner_pb2_grpc, types_pb2


def show(text: str) -> None:
    """A model's text must not control the terminal."""
    safe = (c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)
    print("".join(safe), end="", flush=True)


def main(address: str, text: str) -> None:
    runner = runner_pb2_grpc.RunnerServiceStub(grpc.insecure_channel(address))
    run = runner.StartRun(api.StartRunRequest(request_id=str(uuid.uuid4()), text=text))
    watch = api.WatchSessionRequest(session_id=run.session_id, after_seq=run.after_seq, follow=True)
    for response in runner.WatchSession(watch):
        event = response.event
        if event.HasField("approval_requested"):
            asked = event.approval_requested.approval
            show(f"Run {asked.tool} {asked.arguments_json}? [y/N] ")
            agreed = sys.stdin.readline().strip().lower() == "y"
            verdict = types_pb2.VERDICT_APPROVE if agreed else types_pb2.VERDICT_DENY
            runner.Decide(
                api.DecideRequest(approval_id=asked.id, revision=asked.revision, verdict=verdict)
            )
        elif event.HasField("run_finished"):
            return show(f"{event.run_finished.text or event.run_finished.error.message}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
