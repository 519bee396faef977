"""Durable agents with human approvals: the Python SDK for Fermata."""

from . import wire
from ._agent import Agent, Rule
from ._blocking import Approval, Fermata, Run
from ._client import AsyncFermata
from ._errors import FermataError, RunError
from ._events import Event
from ._output import Finished
from ._run import AsyncApproval, AsyncRun
from ._tool import Call, Result, Tool, tool

__all__ = [
    "Agent",
    "Approval",
    "AsyncApproval",
    "AsyncFermata",
    "AsyncRun",
    "Call",
    "Event",
    "Fermata",
    "FermataError",
    "Finished",
    "Result",
    "Rule",
    "Run",
    "RunError",
    "Tool",
    "tool",
    "wire",
]
