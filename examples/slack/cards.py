"""An approval as a Slack message. Slack parses none of its texts, so none can ping or link."""

import json
import unicodedata
from typing import Any

from fermata_agents import Approval

Block = dict[str, Any]

# Slack takes 3,000 characters in a text. A call that is longer cannot be approved here.
MOST_CHARS = 2900


def visible(text: str) -> str:
    """Escapes the characters that reorder text or draw nothing."""

    def is_hidden(char: str) -> bool:
        name = unicodedata.name(char, "")
        is_blank = "VARIATION SELECTOR" in name or name.endswith(("FILLER", "JOINER", "BLANK"))
        return is_blank or (char not in "\n\t " and unicodedata.category(char)[0] in "CZ")

    return "".join(json.dumps(char)[1:-1] if is_hidden(char) else char for char in text)


def plain(text: str) -> Block:
    return {"type": "plain_text", "text": text[:MOST_CHARS], "emoji": False}


def line(text: str) -> Block:
    return {"type": "section", "text": plain(visible(text))}


def code(text: str) -> Block:
    shown = {"type": "text", "text": text[:MOST_CHARS] or " "}
    return {
        "type": "rich_text",
        "elements": [{"type": "rich_text_preformatted", "elements": [shown]}],
    }


def button(label: str, verdict: str, style: str, approval: Approval) -> Block:
    # The revision goes with the click, so that it counts only for what the card showed.
    value = f"{approval.id} {approval.revision}"
    return {
        "type": "button",
        "text": plain(label),
        "action_id": verdict,
        "style": style,
        "value": value,
    }


def card(approval: Approval) -> list[Block]:
    info = approval.preview_info
    state = approval.state.removeprefix("APPROVAL_STATE_").lower()
    blocks = [line(f"{approval.tool}: {state} ({approval.agent}, session {approval.session_id})")]
    sentences = [
        approval.summary,
        approval.question.text if approval.question else "",
        "This call may already have run." if approval.may_have_run else "",
        approval.doubt and f"In doubt: {approval.doubt}.",
    ]
    blocks += [line(sentence) for sentence in sentences if sentence]

    texts = {"Arguments": visible(approval.arguments_json)}
    if info:
        texts["No preview" if info.failed else "What it would do"] = visible(approval.preview)
    if info and info.changes:
        texts["The preview has changed"] = visible(info.changes)
    for title, text in texts.items():
        blocks += [line(title), code(text)]

    votes = [
        f"{it.by}: {it.verdict.removeprefix('VERDICT_').lower()} (revision {it.revision})"
        for it in approval.decisions
    ]
    if approval.quorum > 1:
        votes.append(f"{approval.quorum} people must agree on revision {approval.revision}.")
    if votes:
        blocks.append(line("\n".join(votes)))
    if not approval.is_pending:
        return blocks

    buttons = [button("Deny", "VERDICT_DENY", "danger", approval)]
    is_cut = (info and info.omitted_bytes) or any(len(it) > MOST_CHARS for it in texts.values())
    if approval.question or is_cut:
        blocks.append(line(f"This needs Fermata's console. Look for {approval.id}."))
    else:
        buttons.insert(0, button("Approve", "VERDICT_APPROVE", "primary", approval))
    return [*blocks, {"type": "actions", "elements": buttons}]
