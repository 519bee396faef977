"""The text of a turn adds up, whichever deltas came."""

import random

from fermata_agents import wire
from fermata_agents._events import Turn


def test_the_text_that_stands_is_always_the_stored_turns():
    for seed in range(300):
        dice, turn, shown = random.Random(seed), Turn("s", "r"), ""
        events = []
        for attempt in range(1, dice.randint(1, 3) + 1):
            text = "".join(dice.choices("aé😀", k=8))
            cuts = sorted(dice.choices(range(9), k=4))
            # Pieces that are missed, repeated and overlapping, and some of an earlier attempt.
            for start in dice.choices([0, *cuts], k=6):
                offset, piece = len(text[:start].encode()), text[start : start + 3]
                events += turn.add(wire.Delta(step=1, attempt=attempt, offset=offset, text=piece))
                if attempt > 1:
                    events += turn.add(wire.Delta(step=1, attempt=attempt - 1, text="stale"))
        events += turn.finish(wire.ModelResponded(step=1, parts=[wire.Part(text=text)]))
        events += turn.add(wire.Delta(step=1, attempt=9, text="late"))
        for event in events:
            assert shown.endswith(event.void)
            shown = shown.removesuffix(event.void) + event.text
        assert shown == text, seed
