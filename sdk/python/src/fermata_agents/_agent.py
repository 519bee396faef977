"""An agent, as a program defines it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Any, Literal

from . import wire
from ._message import span
from ._tool import Tool

Action = Literal["allow", "ask", "deny"]
ACTIONS: dict[str, wire.Action] = {
    "allow": "ACTION_ALLOW",
    "ask": "ACTION_ASK",
    "deny": "ACTION_DENY",
}


def _action(action: Action) -> wire.Action:
    if action not in ACTIONS:
        raise ValueError(f"an action is one of {', '.join(ACTIONS)}, and not {action!r}")
    return ACTIONS[action]


@dataclass(frozen=True)
class Rule:
    """Decides the calls of the tools that match a glob, if `when`, a CEL condition, holds."""

    tool: str
    action: Action
    _: KW_ONLY
    when: str = ""
    name: str = ""
    approvers: Sequence[str] = ()
    quorum: int = 0
    expires_after: timedelta | float | None = None
    rememberable: bool = False

    def definition(self) -> wire.Rule:
        given = {"action": _action(self.action), "expires_after": span(self.expires_after)}
        return wire.Rule.model_validate({**vars(self), **given})


@dataclass(frozen=True, eq=False)
class Agent:
    name: str
    _: KW_ONLY
    model: str = "main"
    """The name of a `[models.NAME]` table in the runner's config."""
    instructions: str = ""
    description: str = ""
    tools: Sequence[Tool[..., Any] | str] = ()
    """Functions of this program, and globs over the tools in the runner's config."""
    rules: Sequence[Rule] = ()
    """These come before the tools' own `ask` and `deny`. The first match decides a call."""
    default_action: Action = "ask"
    max_steps: int = 100
    max_total_tokens: int = 0
    max_working_time: timedelta | float | None = None

    def __post_init__(self) -> None:
        if isinstance(self.tools, str):
            raise TypeError(f"tools is a list: write [{self.tools!r}]")
        for it in self.tools:
            if not isinstance(it, Tool | str):
                raise TypeError(f"{it!r} is no tool: put @tool above the function")

    @property
    def functions(self) -> list[Tool[..., Any]]:
        return [it for it in self.tools if isinstance(it, Tool)]

    def definition(self) -> wire.AgentDefinition:
        own_rules = [rule for function in self.functions for rule in function.rules]
        return wire.AgentDefinition(
            name=self.name,
            description=self.description,
            model=self.model,
            instructions=self.instructions,
            worker_tools=[function.declared for function in self.functions],
            tools=[it for it in self.tools if isinstance(it, str)],
            rules=[rule.definition() for rule in self.rules] + own_rules,
            default_action=_action(self.default_action),
            budget=wire.Budget(
                max_steps=self.max_steps,
                max_total_tokens=self.max_total_tokens,
                max_working_time=span(self.max_working_time),
            ),
        )
