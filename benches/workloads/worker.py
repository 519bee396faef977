"""The worker of the `worker` workload. At the end of its input, it prints its number of calls."""

import itertools
import os
import sys
import threading

from fermata_agents import Agent, Fermata, tool

RESULT_BYTES = 1024
url, name = sys.argv[1:]
calls = itertools.count()


@tool(ask=False)
def work(job: int, step: int) -> str:
    """Do one step of a job."""
    next(calls)
    mark = f"@{job}:{step + 1}@"
    return os.urandom(RESULT_BYTES).hex()[: RESULT_BYTES - len(mark)] + mark


@tool(ask=False)
def deploy(job: int, step: int) -> None:
    """Never returns."""
    print("entered", flush=True)
    threading.Event().wait()


with Fermata(url, agents=[Agent(name, model="scripted", tools=[work, deploy])], max_calls=64):
    print("ready", flush=True)
    sys.stdin.read()
print(next(calls))
