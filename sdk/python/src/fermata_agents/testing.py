"""A scripted model, for tests and tutorials that need no key."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from . import _json
from ._tool import Tool


@dataclass(frozen=True)
class ScriptedCall:
    tool: str
    arguments_json: str


Turn = str | ScriptedCall | Sequence[str | ScriptedCall]


def call(tool: Tool[..., Any] | str, /, **arguments: object) -> ScriptedCall:
    """A call that the scripted model makes."""
    return ScriptedCall(tool if isinstance(tool, str) else tool.name, _json.dumps(arguments))


def script(*turns: Turn) -> dict[str, object]:
    """A model for `Fermata.local(models=...)`. Each session plays these turns, over and over.

    A turn is a text, a call, or a list of both. `{result}` in a text stands for the latest results.
    """
    played = []
    for turn in turns:
        parts = [turn] if isinstance(turn, str | ScriptedCall) else turn
        text = "".join(it for it in parts if isinstance(it, str))
        calls = [
            {"tool": it.tool, "arguments": it.arguments_json}
            for it in parts
            if not isinstance(it, str)
        ]
        played.append({"text": text, "calls": calls})
    return {"script": played}
