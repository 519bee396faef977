"""Posts each approval to a Slack channel, and passes people's clicks on to Fermata."""

import os
import sqlite3
from typing import Any

from cards import Block, card, line
from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError
from slack_sdk.http_retry import all_builtin_retry_handlers
from slack_sdk.socket_mode import SocketModeClient
from slack_sdk.socket_mode.client import BaseSocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest
from slack_sdk.socket_mode.response import SocketModeResponse

from fermata_agents import Approval, Fermata, FermataError, wire


def setting(name: str) -> str:
    if not (value := os.environ.get(name, "").strip()):
        raise SystemExit(f"set {name}: see README.md")
    return value


def read_people(text: str) -> dict[str, str]:
    """From Slack's user ids to the names that rules use."""
    pairs = [[part.strip() for part in pair.split("=")] for pair in text.split(",") if pair.strip()]
    if not all(len(pair) == 2 and all(pair) for pair in pairs) or len(dict(pairs)) < len(pairs):
        raise SystemExit("write SLACK_PEOPLE as U012AB=ada,U034CD=bo, with each id once")
    return dict(pairs)


class Approver:
    def __init__(self, fermata: Fermata, slack: WebClient) -> None:
        self.fermata, self.slack = fermata, slack
        self.channel, self.people = setting("SLACK_CHANNEL"), read_people(setting("SLACK_PEOPLE"))
        # Only where each open card is. What it says always comes from Fermata.
        self.db = sqlite3.connect("cards.db", isolation_level=None)
        self.db.execute("CREATE TABLE IF NOT EXISTS cards (id TEXT PRIMARY KEY, channel, ts)")

    def keep_cards_current(self) -> None:
        # These may have been settled while this program was down.
        for (approval_id,) in self.db.execute("SELECT id FROM cards").fetchall():
            try:
                self.show(self.fermata.get_approval(approval_id))
            except FermataError as error:
                if error.reason != "APPROVAL_NOT_FOUND":
                    raise
                self.update(approval_id, [line("Its session has been deleted.")], is_open=False)
        for approval in self.fermata.watch_approvals():
            self.show(approval)

    def show(self, approval: Approval) -> None:
        blocks = card(approval)
        if (
            not self.update(approval.id, blocks, is_open=approval.is_pending)
            and approval.is_pending
        ):
            posted = self.slack.chat_postMessage(
                channel=self.channel, text="An approval", blocks=blocks, unfurl_links=False
            )
            row = (approval.id, posted["channel"], posted["ts"])
            self.db.execute("REPLACE INTO cards VALUES (?, ?, ?)", row)

    def update(self, approval_id: str, blocks: list[Block], *, is_open: bool) -> bool:
        """False if it has no card."""
        row = self.db.execute(
            "SELECT channel, ts FROM cards WHERE id = ?", [approval_id]
        ).fetchone()
        try:
            if row:
                self.slack.chat_update(channel=row[0], ts=row[1], text="An approval", blocks=blocks)
        except SlackApiError as error:
            if error.response["error"] != "message_not_found":
                raise
            row = None
        if not (row and is_open):
            self.db.execute("DELETE FROM cards WHERE id = ?", [approval_id])
        return bool(row)

    def on_request(self, socket: BaseSocketModeClient, request: SocketModeRequest) -> None:
        socket.send_socket_mode_response(SocketModeResponse(request.envelope_id))
        click = request.payload
        if click.get("type") == "block_actions" and (refusal := self.decide(click)):
            self.slack.chat_postEphemeral(
                channel=click["channel"]["id"],
                user=click["user"]["id"],
                text="Your answer was not confirmed.",
                blocks=[line(f"Your answer was not confirmed: {refusal}")],
            )

    def decide(self, click: dict[str, Any]) -> str:
        """Gives why it was refused, if it was."""
        person = self.people.get(click["user"]["id"])
        if not person:
            return "your Slack account is not among this app's approvers."
        action = click["actions"][0]
        approval_id, revision = action["value"].split()
        request = wire.DecideRequest(
            # Slack may deliver a click twice.
            request_id=f"slack {click['user']['id']} {action['action_ts']}",
            approval_id=approval_id,
            revision=int(revision),
            verdict=action["action_id"],
            on_behalf_of=person,
        )
        try:
            self.fermata.call(wire.DECIDE, request)
        except FermataError as error:
            return str(error)
        return ""


def main() -> None:
    slack = WebClient(
        setting("SLACK_BOT_TOKEN"),
        os.environ.get("SLACK_API_URL", WebClient.BASE_URL),
        retry_handlers=all_builtin_retry_handlers(),
    )
    with Fermata() as fermata:
        approver = Approver(fermata, slack)
        socket = SocketModeClient(setting("SLACK_APP_TOKEN"), web_client=slack)
        socket.socket_mode_request_listeners.append(approver.on_request)
        try:
            socket.connect()
            approver.keep_cards_current()
        finally:
            socket.close()


if __name__ == "__main__":
    main()
