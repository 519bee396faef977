"""An agent, as a program defines it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Any, Literal

from . import wire
from ._message import micros, span
from ._output import Output, schema_json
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
    summary: str = ""
    """One sentence for approvers, such as "Refund {args.amount} EUR"."""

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
    tools: Sequence["Tool[..., Any] | Agent | str"] = ()
    """Functions of this program, sub-agents, and globs over the tools in the runner's config."""
    builtins: Sequence[Literal["ask_user", "sleep"]] = ()
    output: Output[Any] = None
    """The type of its answers, or their JSON Schema."""
    rules: Sequence[Rule] = ()
    """These come before the tools' own `ask` and `deny`. The first match decides a call."""
    default_action: Action = "ask"
    max_steps: int = 100
    max_total_tokens: int = 0
    max_working_time: timedelta | float | None = None
    max_cost: float | None = None
    """US dollars in one run, with its sub-agents."""
    max_depth: int = 0
    """How many levels of sub-agents may lie below it. Default 3."""
    fallback: Sequence[str] = ()
    """Models that take over, in this order."""
    compaction: Literal["window", "summary"] = "window"
    compaction_model: str = ""

    def __post_init__(self) -> None:
        for name in ("tools", "builtins", "fallback"):
            if isinstance(value := getattr(self, name), str):
                raise TypeError(f"{name} is a list: write [{value!r}]")
        for it in self.tools:
            if not isinstance(it, Tool | Agent | str):
                raise TypeError(f"{it!r} is no tool: put @tool above the function")

    @property
    def functions(self) -> list[Tool[..., Any]]:
        return [it for it in self.tools if isinstance(it, Tool)]

    @property
    def sub_agents(self) -> list["Agent"]:
        return [it for it in self.tools if isinstance(it, Agent)]

    def definition(self) -> wire.AgentDefinition:
        own_rules = [rule for function in self.functions for rule in function.rules]
        # To hand a task over does nothing yet: each call of the sub-agent is decided by itself.
        own_rules += [wire.Rule(tool=it.name, action="ACTION_ALLOW") for it in self.sub_agents]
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
                max_cost_micros=micros(self.max_cost),
            ),
            sub_agents=[
                wire.SubAgent(name=it.name, agent=it.name, description=it.description)
                for it in self.sub_agents
            ],
            builtins=list(self.builtins),
            output_schema_json=schema_json(self.output),
            max_depth=self.max_depth,
            fallback=list(self.fallback),
            compaction="" if self.compaction == "window" else self.compaction,
            compaction_model=self.compaction_model,
        )


def with_sub_agents(agents: Sequence[Agent]) -> dict[str, Agent]:
    """By name, each after its sub-agents."""
    found: dict[str, Agent] = {}
    for agent in agents:
        for it in [*with_sub_agents(agent.sub_agents).values(), agent]:
            if found.setdefault(it.name, it) is not it:
                raise ValueError(f"two agents have the same name, {it.name}")
    return found
