"""A run's events as a program sees them: stored ones, and text that adds up whatever was missed."""

from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from . import wire

A = TypeVar("A")

_ENVELOPE = {"session_id", "run_id", "seq", "time", "actor"}
_KINDS = [name for name in wire.Event.__annotations__ if name not in _ENVELOPE]


class Event(wire.Event, Generic[A]):
    """A stored event, or a piece of the model's turn, whose `seq` is 0."""

    kind: str = ""
    """The name of the field that is set, such as "text" or "run_finished"."""
    text: str = ""
    """More of the model's text."""
    reasoning: str = ""
    """More of its reasoning, where the provider shows that."""
    void: str = ""
    """The latest text, which is taken back: that attempt was lost, and the turn begins anew."""
    approval: A | None = None
    """With `approval_requested`, if that is still to be answered."""


def stored(event: wire.Event) -> Event[Any]:
    kind = next((name for name in _KINDS if getattr(event, name) is not None), "unknown")
    return Event.model_construct(None, **vars(event), kind=kind)


class Turn:
    """What has been shown of the turn in progress."""

    def __init__(self, session_id: str, run_id: str) -> None:
        self._ids: dict[str, Any] = {"session_id": session_id, "run_id": run_id}
        self._finished_step = 0
        self._attempt = (0, 0)
        self._shown = {"text": bytearray(), "reasoning": bytearray()}

    def add(self, delta: wire.Delta) -> Iterator[Event[Any]]:
        attempt = (delta.step, delta.attempt)
        if delta.step <= self._finished_step or attempt < self._attempt:
            return
        if attempt > self._attempt:
            yield from self.void()
            self._attempt = attempt
        kind, piece = ("text", delta.text) if delta.text else ("reasoning", delta.reasoning or "")
        # After a gap, nothing more is shown until the turn is stored.
        if (seen := len(self._shown[kind]) - delta.offset) >= 0:
            yield from self._show(kind, piece.encode()[seen:])

    def finish(self, turn: wire.ModelResponded) -> Iterator[Event[Any]]:
        whole = {
            kind: "".join(getattr(it, kind) or "" for it in turn.parts).encode()
            for kind in self._shown
        }
        if not whole["text"].startswith(self._shown["text"]):
            yield from self.void()
        for kind in ("reasoning", "text"):
            if whole[kind].startswith(self._shown[kind]):
                yield from self._show(kind, whole[kind][len(self._shown[kind]) :])
            self._shown[kind].clear()
        self._finished_step = turn.step

    def void(self) -> Iterator[Event[Any]]:
        text = self._shown["text"].decode()
        self._shown = {kind: bytearray() for kind in self._shown}
        if text:
            yield Event.model_construct(None, **self._ids, kind="void", void=text)

    def _show(self, kind: str, more: bytes) -> Iterator[Event[Any]]:
        if more:
            self._shown[kind] += more
            yield Event.model_construct(None, **self._ids, **{kind: more.decode()}, kind=kind)
