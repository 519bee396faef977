"""The API's messages. Generated from the protos by scripts/sdk-types. Do not edit."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from pydantic import Field, SkipValidation

from ._message import Duration, Message, Method

Role = SkipValidation[Literal["ROLE_UNSPECIFIED", "ROLE_USER", "ROLE_ASSISTANT", "ROLE_TOOL"]]
CureKind = SkipValidation[Literal["CURE_KIND_UNSPECIFIED", "CURE_KIND_NO_IMAGES", "CURE_KIND_NO_STALE_REASONING", "CURE_KIND_NO_REASONING", "CURE_KIND_PLAIN_SCHEMAS", "CURE_KIND_TOOLS_LEFT_OUT", "CURE_KIND_SMALLER_WINDOW", "CURE_KIND_TEXT_HISTORY", "CURE_KIND_TEXTS_LEFT_OUT"]]
StopReason = SkipValidation[Literal["STOP_REASON_UNSPECIFIED", "STOP_REASON_END", "STOP_REASON_OUTPUT_LIMIT", "STOP_REASON_REFUSAL", "STOP_REASON_CANCELLED", "STOP_REASON_MALFORMED_CALL"]]
Finding = SkipValidation[Literal["FINDING_UNSPECIFIED", "FINDING_DONE", "FINDING_NOT_DONE", "FINDING_UNKNOWN"]]
Outcome = SkipValidation[Literal["OUTCOME_UNSPECIFIED", "OUTCOME_OK", "OUTCOME_ERROR", "OUTCOME_DENIED", "OUTCOME_EXPIRED", "OUTCOME_CANCELLED", "OUTCOME_SUPERSEDED", "OUTCOME_UNKNOWN"]]
RunStatus = SkipValidation[Literal["RUN_STATUS_UNSPECIFIED", "RUN_STATUS_COMPLETED", "RUN_STATUS_FAILED", "RUN_STATUS_CANCELLED", "RUN_STATUS_LIMIT_REACHED"]]
Verdict = SkipValidation[Literal["VERDICT_UNSPECIFIED", "VERDICT_APPROVE", "VERDICT_DENY", "VERDICT_RESPOND"]]
ApprovalKind = SkipValidation[Literal["APPROVAL_KIND_UNSPECIFIED", "APPROVAL_KIND_TOOL_CALL", "APPROVAL_KIND_UNKNOWN_OUTCOME", "APPROVAL_KIND_QUESTION"]]
ApprovalState = SkipValidation[Literal["APPROVAL_STATE_UNSPECIFIED", "APPROVAL_STATE_PENDING", "APPROVAL_STATE_APPROVED", "APPROVAL_STATE_DENIED", "APPROVAL_STATE_RESPONDED", "APPROVAL_STATE_EXPIRED", "APPROVAL_STATE_WITHDRAWN"]]
IfBusy = SkipValidation[Literal["IF_BUSY_UNSPECIFIED", "IF_BUSY_REJECT", "IF_BUSY_QUEUE", "IF_BUSY_STEER", "IF_BUSY_INTERRUPT"]]
SessionState = SkipValidation[Literal["SESSION_STATE_UNSPECIFIED", "SESSION_STATE_IDLE", "SESSION_STATE_RUNNING", "SESSION_STATE_WAITING"]]
Activity = SkipValidation[Literal["ACTIVITY_UNSPECIFIED", "ACTIVITY_WORKING", "ACTIVITY_SLEEPING", "ACTIVITY_WAITING"]]
CallState = SkipValidation[Literal["CALL_STATE_UNSPECIFIED", "CALL_STATE_PROPOSED", "CALL_STATE_AWAITING_APPROVAL", "CALL_STATE_DECIDED", "CALL_STATE_STARTED", "CALL_STATE_AWAITING_CLIENT", "CALL_STATE_AWAITING_WORKER", "CALL_STATE_SLEEPING", "CALL_STATE_AWAITING_CHILD"]]
IfUnknown = SkipValidation[Literal["IF_UNKNOWN_UNSPECIFIED", "IF_UNKNOWN_REPORT", "IF_UNKNOWN_RETRY", "IF_UNKNOWN_ASK"]]
Action = SkipValidation[Literal["ACTION_UNSPECIFIED", "ACTION_ALLOW", "ACTION_ASK", "ACTION_DENY"]]


class Event(Message):
    """One entry of a session's append-only log. It is published only after it is synced to disk."""
    session_id: str = ""
    run_id: str = ""
    seq: int = 0
    """Counts from 1, with no gaps."""
    time: datetime | None = None
    actor: str = ""
    """Who caused it: a token's name, 'anonymous' without auth, or 'fermata' for the services' own steps."""
    run_started: RunStarted | None = None
    message_received: MessageReceived | None = None
    history_imported: HistoryImported | None = None
    model_responded: ModelResponded | None = None
    approval_requested: ApprovalRequested | None = None
    approval_decided: ApprovalDecided | None = None
    tool_call_started: ToolCallStarted | None = None
    tool_call_finished: ToolCallFinished | None = None
    cancel_requested: CancelRequested | None = None
    run_finished: RunFinished | None = None
    history_summarized: HistorySummarized | None = None
    tool_call_reconciled: ToolCallReconciled | None = None


class RunStarted(Message):
    """A run began. It keeps this prompt and these budgets, whatever happens to the config."""
    agent: str = ""
    text: str = ""
    """The user's message. Empty if `retry_of` is set."""
    attachments: list[Attachment] = Field(default_factory=list)
    model: str = ""
    """The provider's name for the model that the agent had at the start."""
    config_digest: str = ""
    """Identifies the agent's configuration at the start."""
    instructions: str = ""
    """The system prompt: the agent's instructions, then the request's."""
    budget: Budget | None = None
    client_tools: list[ClientTool] = Field(default_factory=list)
    context_json: str = ""
    retry_of: str = ""
    """The run that this one goes on from, after RetryRun."""
    traceparent: str = ""
    """The caller's W3C trace context, if it sent one."""
    agent_version: str = ""
    """Set for an agent from PutAgent: the version that the run started with."""
    tools: list[str] = Field(default_factory=list)
    """If there are any, the run has only those of its agent's tools that match one of these globs."""
    output_schema_json: str = ""
    """If set, the run completes only with an `output_json` that fits this JSON Schema."""
    not_before: datetime | None = None
    """The run does nothing before this time."""
    requested_budget: Budget | None = None
    """The request's own limits. They are part of `budget`, and also hold for a retry or a fork."""
    parent: Parent | None = None
    """Set for a sub-agent's run."""
    fork: Fork | None = None
    """Set for the first run of a fork."""
    gateway_call: GatewayCall | None = None
    """Set for a call through a gateway. The run has no message and no model, and ends with that call."""


class GatewayCall(Message):
    """A call that a program or an outside agent proposed."""
    gateway: str = ""
    caller: str = ""
    """The token's name."""
    call: ToolCall | None = None
    digest: str = ""
    """Of the tool and its arguments, whatever their spacing and the order of their keys."""
    expects_approval: bool = False
    """The rules asked about it when it came in."""


class Parent(Message):
    """The call that a sub-agent's session was made for. Such a session has one run."""
    call_id: str = ""
    ancestors: list[Ancestor] = Field(default_factory=list)
    """From the root down to the parent."""
    max_depth: int = 0
    """The most ancestors that a session in this tree may have."""


class Ancestor(Message):
    """A run above a sub-agent. Its agent's rules, and its narrowing, bind the sub-agent too."""
    session_id: str = ""
    agent: str = ""
    """These three are as in its RunStarted."""
    agent_version: str = ""
    tools: list[str] = Field(default_factory=list)


class Fork(Message):
    """Where a forked session came from."""
    session_id: str = ""
    run_id: str = ""
    after_step: int = 0
    later_calls: list[LaterCall] = Field(default_factory=list)
    """The first 100 calls that the original sent after that point. The fork does not undo them."""
    more_calls: int = 0
    """How many more there are."""


class LaterCall(Message):
    tool: str = ""
    arguments: str = ""
    """The first 1,000 bytes of its arguments."""
    outcome: Outcome = "OUTCOME_UNSPECIFIED"
    """UNKNOWN if it has none yet."""


class HistorySummarized(Message):
    """What has left the model's window was summarised. The log keeps all of it."""
    text: str = ""
    """It takes the place of every earlier summary."""
    facts: list[str] = Field(default_factory=list)
    """The denials and unknown outcomes among what it covers, in Fermata's words and not the model's."""
    messages: int = 0
    """It covers this many messages, from the session's first."""
    usage: Usage | None = None
    model: str = ""
    """The provider's name for the model that wrote it."""
    failure: str = ""
    """Set if no summary could be written. `text` is then that of the one before."""


class Budget(Message):
    """Limits on one run, checked before each model call. Zero means no limit. Tokens and cost include those of its sub-agents."""
    max_steps: int = 0
    max_total_tokens: int = 0
    """Input and output tokens together."""
    max_working_time: Duration | None = None
    """Time spent on models and tools. Waiting for people does not count."""
    max_cost_micros: int = 0
    """In millionths of a US dollar."""


class MessageReceived(Message):
    """A message reached a busy session. The event's `run_id` names the run that will read it."""
    text: str = ""
    attachments: list[Attachment] = Field(default_factory=list)
    if_busy: IfBusy = "IF_BUSY_UNSPECIFIED"
    request_id: str = ""
    run: RunStarted | None = None
    """For QUEUE and INTERRUPT: how its run will start, less the text and attachments above."""


class HistoryImported(Message):
    """The session began with a caller's earlier conversation. It grants no approval."""
    messages: list[HistoryMessage] = Field(default_factory=list)
    """Every call here has an id of Fermata's own and exactly one result."""


class HistoryMessage(Message):
    """One message of a conversation held elsewhere."""
    role: Role = "ROLE_UNSPECIFIED"
    text: str = ""
    attachments: list[Attachment] = Field(default_factory=list)
    tool_calls: list[ToolCall] = Field(default_factory=list)
    """For ASSISTANT. Give `call_id`, `tool` and `arguments_json`."""
    call_id: str = ""
    """For TOOL: the call that `text` answers."""
    outcome: Outcome = "OUTCOME_UNSPECIFIED"
    """For TOOL. Unspecified means OK."""


class ModelResponded(Message):
    """The model finished one turn."""
    parts: list[Part] = Field(default_factory=list)
    step: int = 0
    """Counts this run's model calls from 1."""
    attempt: int = 0
    """Matches the `attempt` of the deltas that showed this turn."""
    usage: Usage | None = None
    stop_reason: StopReason = "STOP_REASON_UNSPECIFIED"
    source: str = ""
    """The API and model that answered. Provider data goes back only to the same source."""
    prompt_seq: int = 0
    """The last event that the prompt covered. Later steering is read by the next step."""
    text_fallback_reason: str = ""
    """Set if the provider refused the structured history, and the step was sent as text."""
    cures: list[Cure] = Field(default_factory=list)
    """How the prompt was changed so that the provider would take it. The next step starts from these."""
    asked_again: str = ""
    """Set if the turn was no answer and the model is asked again: what it is told."""
    prompt_digest: str = ""
    """A fingerprint of the prompt, for a model whose reasoning is valid only after that very prompt."""
    model: str = ""
    """The provider's name for the model that answered, which may be a fallback."""
    output_json: str = ""
    """In a run with an output schema, a turn with no calls has one of these two: the answer, or why it does not fit."""
    output_problem: str = ""


class Cure(Message):
    """A change to a session's prompts, made because the provider refused them as they were."""
    kind: CureKind = "CURE_KIND_UNSPECIFIED"
    subjects: list[str] = Field(default_factory=list)
    """What it applies to: tools by the name that the model knows, images and texts by a digest. Empty: all but `limit` of them."""
    reason: str = ""
    """The provider's words. Set only on the turn for which the cure was found."""
    limit: int = 0
    """How many images (the newest) or tools (the first) stay; for SMALLER_WINDOW, how many characters."""


class Part(Message):
    """One piece of a model's turn."""
    text: str | None = None
    reasoning: str | None = None
    tool_call: ToolCall | None = None
    provider_data_json: str = ""
    """What the provider wants back with this part, such as a signature. Opaque."""


class ToolCall(Message):
    """A call that the model asked for."""
    call_id: str = ""
    """Minted by Fermata. It is also the call's idempotency key."""
    tool: str = ""
    """The tool's real name or, if there is no such tool, the name that the model used."""
    arguments_json: str = ""
    """A JSON object, after repair. `{}` if the arguments could not be read."""
    provider_call_id: str = ""
    """The provider's id for the call. May be empty or repeated."""
    raw_arguments: str = ""
    """What the model wrote, if it had to be repaired or could not be read."""
    problem: str = ""
    """Why the call cannot run. The model gets this as an error result."""
    reissued: bool = False
    """The model took up the earlier approved call `call_id`, and the approved arguments run."""
    raw_tool: str = ""
    """The name that the model wrote, if it had to be repaired."""


class Usage(Message):
    input_tokens: int = 0
    """Includes cached tokens."""
    output_tokens: int = 0
    """Includes reasoning tokens."""
    cached_input_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    estimated_tokens: int = 0
    """A guess at the tokens of turns for which the provider reported none. Budgets count it."""
    cost_micros: int = 0
    """In millionths of a US dollar. A model with no price costs nothing here."""


class ApprovalRequested(Message):
    """A call waits for a person."""
    approval: Approval | None = None
    via_call_id: str = ""
    """Set if the approval is a descendant's: this session's call of the sub-agent that leads to it."""


class ApprovalDecided(Message):
    """An approval changed. It is still PENDING if this was one vote of a quorum, or if a restore marked it `may_have_run`."""
    approval: Approval | None = None
    via_call_id: str = ""
    """As in ApprovalRequested."""


class ToolCallStarted(Message):
    """A call is about to be sent. From here on it may have run."""
    call_id: str = ""
    tool: str = ""
    arguments_json: str = ""
    """Exactly what the tool gets."""
    attempt: int = 0
    """Counts from 1. Higher only where `reconcile` or `if_unknown` had the call repeated, or its tool's question was answered."""
    rule: str = ""
    """The rule that allowed the call or asked about it."""
    approval_id: str = ""
    client: bool = False
    """The caller is to run it, once per `call_id`, and answer with SubmitToolResult."""
    expires_at: datetime | None = None
    """For a client call with a timeout: when it ends as UNKNOWN."""
    worker_id: str = ""
    """The worker that claimed it, if it runs on one."""
    child_session_id: str = ""
    """For a sub-agent: the session that it runs in, which begins in the same write as this event."""
    wakes_at: datetime | None = None
    """For `sleep`: when it ends."""


class ToolCallReconciled(Message):
    """A call got no reply, and its tool's `reconcile` was asked what became of its latest attempt."""
    call_id: str = ""
    tool: str = ""
    finding: Finding = "FINDING_UNSPECIFIED"
    detail: str = ""
    """Why there was no reply and, if nothing was found out, why not."""


class ToolCallFinished(Message):
    """A call ended. Every call gets exactly one of these, started or not."""
    call_id: str = ""
    tool: str = ""
    outcome: Outcome = "OUTCOME_UNSPECIFIED"
    text: str = ""
    attachments: list[Attachment] = Field(default_factory=list)
    usage: Usage | None = None
    """For a sub-agent: what it and its own sub-agents used. It is added to this run's."""
    setbacks: Setbacks | None = None
    """For a sub-agent, if it had any. `text` begins with the same."""


class Setbacks(Message):
    """How many calls of a sub-agent, and of its own sub-agents, ended in these ways."""
    denied: int = 0
    unknown: int = 0


class CancelRequested(Message):
    """The run was told to stop. No call starts after this; `run_finished` follows."""


class RunFinished(Message):
    """A run ended. A queued run that was cancelled gets this with no `run_started`."""
    status: RunStatus = "RUN_STATUS_UNSPECIFIED"
    text: str = ""
    """The text of the model's last turn or, after a call through a gateway, that call's result."""
    error: RunError | None = None
    steps: int = 0
    usage: Usage | None = None
    stop_reason: StopReason = "STOP_REASON_UNSPECIFIED"
    """Why the model's last turn ended. OUTPUT_LIMIT and REFUSAL mean that `text` is no whole answer."""
    output_json: str = ""
    """If the run had an output schema and completed: its answer, digit for digit."""
    outcome: Outcome = "OUTCOME_UNSPECIFIED"
    """For a call through a gateway: how it ended. Its run completes even if the call was denied."""


class RunError(Message):
    reason: str = ""
    """Stable, such as MODEL_UNAVAILABLE or MAX_STEPS."""
    message: str = ""


class Delta(Message):
    """Model output as it arrives. Not stored: `model_responded` has the whole turn."""
    run_id: str = ""
    step: int = 0
    attempt: int = 0
    """A higher attempt voids the text of lower ones in this step, also after a takeover."""
    offset: int = 0
    """How many UTF-8 bytes of this kind (text or reasoning) came before, in this attempt."""
    text: str | None = None
    reasoning: str | None = None


class Approval(Message):
    """A request for a person's word on one tool call, or for the answer to a question."""
    id: str = ""
    session_id: str = ""
    run_id: str = ""
    call_id: str = ""
    kind: ApprovalKind = "APPROVAL_KIND_UNSPECIFIED"
    tool: str = ""
    arguments_json: str = ""
    """What runs if it is approved. An edit replaces it."""
    revision: int = 0
    """Starts at 1. Each edit raises it and voids earlier votes."""
    rule: str = ""
    """The rule that asked."""
    state: ApprovalState = "APPROVAL_STATE_UNSPECIFIED"
    may_have_run: bool = False
    """The call may already have taken effect: its outcome was lost, or a backup was restored."""
    requested_at: datetime | None = None
    expires_at: datetime | None = None
    decisions: list[Decision] = Field(default_factory=list)
    agent: str = ""
    tenant: str = ""
    approvers: list[str] = Field(default_factory=list)
    """Who may decide: names, and groups such as 'group:finance'. Empty: anyone with the role."""
    quorum: int = 0
    """How many distinct people must agree."""
    rememberable: bool = False
    rule_digest: str = ""
    """A fingerprint of the rule, by which `remember` lifts it."""
    target_digest: str = ""
    """A fingerprint of where the call goes. If that changes, the call is asked about again."""
    proposed_arguments_json: str = ""
    """The arguments before any edit. Empty if there was none."""
    doubt: str = ""
    """Set if a rule's condition could not be evaluated: which rule, and why."""
    exact_target_digest: str = ""
    """A finer fingerprint, which also tells `?key=staging` from `?key=prod`. If set, it is the one that counts."""
    question: Question | None = None
    """Set for the kind QUESTION."""
    ancestor_session_ids: list[str] = Field(default_factory=list)
    """For a sub-agent's approval: the sessions above its own, from the root down."""
    summary: str = ""
    """The rule's sentence about the call, with values from the arguments. Show it beside them, and never in their place."""
    preview: str = ""
    """What the call would do, as its tool's `preview` says, or why that could not be found out."""
    preview_info: PreviewInfo | None = None
    """Set if the tool has a preview, which may be empty."""
    labels: dict[str, str] = Field(default_factory=dict)
    """The session's, when it was requested."""


class PreviewInfo(Message):
    tool: str = ""
    """The tool that made it."""
    failed: bool = False
    digest: str = ""
    """Of the whole preview. If it is another just before the call is sent, people are asked again."""
    omitted_bytes: int = 0
    """How much is cut from the end of `preview`."""
    changes: str = ""
    """Set if people saw another preview before: a unified diff from that one to this."""


class Question(Message):
    text: str = ""
    options: list[str] = Field(default_factory=list)
    """Answers to choose from. Unless `answer_schema_json` says otherwise, any other text will do too."""
    answer_schema_json: str = ""
    """Set if an MCP server asks: what the answer must fit. Give an object as JSON, and anything else as plain text."""
    tool_state_json: str = ""
    """What that server needs back with the answer. Opaque."""


class Decision(Message):
    """One person's answer."""
    verdict: Verdict = "VERDICT_UNSPECIFIED"
    by: str = ""
    via: str = ""
    """The delegate's token, if one spoke for `by`."""
    reason: str = ""
    arguments_json: str = ""
    """Set if this decision edited the arguments."""
    time: datetime | None = None
    revision: int = 0
    """The revision that this decision is about. An edit of a call with a preview is about the revision before it, and so is no vote: its author has yet to see what it does."""
    result: str = ""
    """With RESPOND."""
    remember: bool = False
    subject: str = ""
    """After a sign-on: the issuer and the subject, with '#' between. They count once, under any name."""
    groups: list[str] = Field(default_factory=list)
    """Those of the approval's `approvers` that are groups of the person's."""


class Session(Message):
    """A conversation, as it stands."""
    id: str = ""
    tenant: str = ""
    agent: str = ""
    """The agent of the current or latest run."""
    state: SessionState = "SESSION_STATE_UNSPECIFIED"
    last_seq: int = 0
    pending_approvals: list[Approval] = Field(default_factory=list)
    """Its own, and then its descendants'. Very large ones are left out once 2 MiB is reached; ListApprovals has them all."""
    usage: Usage | None = None
    """The total over all runs."""
    labels: dict[str, str] = Field(default_factory=dict)
    current_run_id: str = ""
    step: int = 0
    """Model calls so far in the current run."""
    open_calls: list[OpenCall] = Field(default_factory=list)
    queue: list[QueuedRun] = Field(default_factory=list)
    lease_holder: str = ""
    """The runner that works on it now, if any."""
    last_error: RunError | None = None
    """Why the current run is delayed, or why the latest one failed."""
    next_retry_at: datetime | None = None
    """When the current run tries again or, with `not_before`, begins."""
    created_at: datetime | None = None
    updated_at: datetime | None = None
    parent_session_id: str = ""
    """Set for a sub-agent's session."""


class OpenCall(Message):
    """A call that has no outcome yet."""
    call_id: str = ""
    tool: str = ""
    state: CallState = "CALL_STATE_UNSPECIFIED"
    attempt: int = 0
    """How many times it may have been sent. After a restore, at least once."""
    approval_id: str = ""
    """Its latest approval, if any."""
    expires_at: datetime | None = None
    """When that approval, or a client call, times out, or a sleep ends."""
    unsent: bool = False
    """It is approved and started, but its tool could not be reached. It waits for the tool."""
    worker_tool: str = ""
    """While it is AWAITING_WORKER and offered to none: a fingerprint of the tool that a worker must have."""
    offer: Offer | None = None
    """The offer that a worker may claim or, if the call is STARTED, has claimed."""
    child_session_id: str = ""
    """While it is AWAITING_CHILD: the sub-agent's session, and what that is doing."""
    child_activity: Activity = "ACTIVITY_UNSPECIFIED"


class Offer(Message):
    """One worker's right to start one attempt at a call."""
    id: str = ""
    worker_id: str = ""
    attempt: int = 0
    """As in the ToolCallStarted that the claim stores."""
    rule: str = ""
    repeats: bool = False
    """An earlier attempt may have run."""
    claim_by: datetime | None = None
    """The rules were checked when it was made, so it cannot be claimed for long."""
    timeout: Duration | None = None
    """How long the call may take, once claimed."""


class QueuedRun(Message):
    """A run that has yet to start."""
    run_id: str = ""
    seq: int = 0
    """The `message_received` event that holds its message."""
    if_busy: IfBusy = "IF_BUSY_UNSPECIFIED"
    restored: bool = False
    """It came from a backup. When its turn comes, its message joins the conversation and it fails as RESTORED, to wait for RetryRun."""


class Attachment(Message):
    """An image, a PDF or a text file for the model. A text file needs `data`, and becomes part of the text."""
    media_type: str = ""
    """Such as 'image/png', 'application/pdf' or 'text/csv'. Empty: as `data` shows, or else plain text."""
    data: bytes | None = None
    url: str | None = None
    """Passed on to the provider, never fetched."""
    name: str = ""
    """A document's file name, for the model. Optional."""


class ClientTool(Message):
    """A tool that the caller runs."""
    name: str = ""
    description: str = ""
    parameters_json: str = ""
    """A JSON Schema for the arguments. Empty: any object."""


class GetSessionRequest(Message):
    """Both services answer GetSession and ListApprovals, with these messages."""
    session_id: str = ""


class GetSessionResponse(Message):
    session: Session | None = None


class ListApprovalsRequest(Message):
    session_id: str = ""
    """With its descendants. Empty: every session of the tenant."""
    state: ApprovalState = "APPROVAL_STATE_UNSPECIFIED"
    """Unspecified means PENDING."""
    page_size: int = 0
    """Default 100, at most 1,000."""
    page_token: str = ""
    agent: str = ""
    """Empty: every agent."""
    since: datetime | None = None
    """Only those requested from this time on."""
    until: datetime | None = None
    """Only those requested before this time."""


class ListApprovalsResponse(Message):
    approvals: list[Approval] = Field(default_factory=list)
    """Oldest first. A page may be short or empty and still have a successor."""
    next_page_token: str = ""
    """Empty on the last page."""


class ListRunsRequest(Message):
    status: RunStatus = "RUN_STATUS_UNSPECIFIED"
    """A run must pass every filter that is set."""
    agent: str = ""
    session_id: str = ""
    since: datetime | None = None
    """Only those that ended from this time on."""
    until: datetime | None = None
    """Only those that ended before this time."""
    labels: dict[str, str] = Field(default_factory=dict)
    """The session's."""
    page_size: int = 0
    """Default 100, at most 1,000."""
    page_token: str = ""


class ListRunsResponse(Message):
    runs: list[Run] = Field(default_factory=list)
    """The latest to end comes first. A page may be short or empty and still have a successor."""
    next_page_token: str = ""
    """Empty on the last page."""
    incomplete: bool = False
    """The store is still going through what an older release or a backup left, so some may be missing."""


class Run(Message):
    """A run that has ended."""
    session_id: str = ""
    run_id: str = ""
    status: RunStatus = "RUN_STATUS_UNSPECIFIED"
    agent: str = ""
    text: str = ""
    """The first 200 bytes of its message or, for a call through a gateway, the tool."""
    started_at: datetime | None = None
    """Unset if it was cancelled in the queue."""
    finished_at: datetime | None = None
    error: RunError | None = None
    """These five are as in RunFinished."""
    steps: int = 0
    usage: Usage | None = None
    stop_reason: StopReason = "STOP_REASON_UNSPECIFIED"
    outcome: Outcome = "OUTCOME_UNSPECIFIED"
    labels: dict[str, str] = Field(default_factory=dict)
    """These two are the session's."""
    parent_session_id: str = ""


class ListDecisionsRequest(Message):
    since: datetime | None = None
    """Only those made from this time on."""
    until: datetime | None = None
    """Only those made before this time."""
    agent: str = ""
    """Each of these three is a filter if it is set."""
    by: str = ""
    verdict: Verdict = "VERDICT_UNSPECIFIED"
    page_size: int = 0
    """Default 100, at most 1,000."""
    page_token: str = ""


class ListDecisionsResponse(Message):
    decisions: list[DecisionRecord] = Field(default_factory=list)
    """Newest first. A page may be short or empty and still have a successor."""
    next_page_token: str = ""
    """Empty on the last page."""
    incomplete: bool = False
    """As in ListRunsResponse."""


class DecisionRecord(Message):
    """One person's answer, and what came of it."""
    time: datetime | None = None
    by: str = ""
    """These five are as in Decision. An edit of a call with a preview is no vote, and has no verdict."""
    via: str = ""
    subject: str = ""
    verdict: Verdict = "VERDICT_UNSPECIFIED"
    revision: int = 0
    edited: bool = False
    """It edited the arguments."""
    approval_id: str = ""
    approval_state: ApprovalState = "APPROVAL_STATE_UNSPECIFIED"
    """Where the approval stands now."""
    kind: ApprovalKind = "APPROVAL_KIND_UNSPECIFIED"
    """These seven are as in Approval."""
    session_id: str = ""
    run_id: str = ""
    call_id: str = ""
    agent: str = ""
    tool: str = ""
    rule: str = ""
    sent: bool = False
    """The call was sent under this approval."""
    outcome: Outcome = "OUTCOME_UNSPECIFIED"
    """How the call ended. Unspecified while it is open."""
    erased: bool = False
    """Its session is deleted or cannot be read, so the fields below are empty."""
    summary: str = ""
    proposed_arguments_json: str = ""
    """Before any edit."""
    decided_arguments_json: str = ""
    """What this person answered about, with their own edit."""
    sent_arguments_json: str = ""
    """What the tool got, if `sent`."""
    reason: str = ""
    result: str = ""
    """The first 4 KiB of the call's result."""
    labels: dict[str, str] = Field(default_factory=dict)
    asked_again: bool = False
    """People got a new approval for the call, as after a changed preview. `outcome` and `result` then go only as far as this one did. It stays when the session is deleted."""


class GetUsageRequest(Message):
    since: datetime | None = None
    """Default: the start of this month, in UTC. Usage is kept by the minute, and a minute counts if any of it lies in the period."""
    until: datetime | None = None
    """Default: no end."""
    interval: Duration | None = None
    """If set, `intervals` divides the period into parts of this length, from `since` on. At most 2,000."""


class GetUsageResponse(Message):
    usage: Usage | None = None
    """The total, deleted sessions included."""
    rows: list[UsageRow] = Field(default_factory=list)
    """By agent, then model. A sub-agent's steps count under its own name. At most 2,000."""
    max_cost_micros_per_month: int = 0
    """The tenant's `max_cost_per_month`, or zero."""
    intervals: list[UsageInterval] = Field(default_factory=list)
    """Those with any usage, oldest first."""


class UsageInterval(Message):
    start: datetime | None = None
    usage: Usage | None = None
    model_calls: int = 0


class UsageRow(Message):
    agent: str = ""
    model: str = ""
    usage: Usage | None = None
    model_calls: int = 0


class ScheduleRecord(Message):
    """What has come of a schedule's ticks."""
    done_until: datetime | None = None
    """No tick up to this time will fire any more."""
    fired: int = 0
    last_fired_at: datetime | None = None
    last_session_id: str = ""
    skipped: int = 0
    """Ticks that came while the session of the one before was busy."""
    skipped_at: list[datetime] = Field(default_factory=list)
    """The latest 20 of those."""
    timing: str = ""
    """The cron line and time zone that these ticks were of."""


class AgentDefinition(Message):
    """An agent as a program gives it to PutAgent. It can name no command, URL or secret: only the models and tools of the runner's config that `[api_agents]` permits, and tools that workers run."""
    name: str = ""
    description: str = ""
    model: str = ""
    """The NAME of a `[models.NAME]` table."""
    instructions: str = ""
    worker_tools: list[WorkerTool] = Field(default_factory=list)
    tools: list[str] = Field(default_factory=list)
    """Globs over the configured tools."""
    rules: list[Rule] = Field(default_factory=list)
    """The first that matches a call decides it."""
    default_action: Action = "ACTION_UNSPECIFIED"
    """For a call that no rule matches. Unspecified means ASK."""
    budget: Budget | None = None
    """A `max_steps` of zero means 100."""
    fallback: list[str] = Field(default_factory=list)
    """The rest are as the keys of an `[agents.NAME]` table. Models are named by their tables."""
    output_schema_json: str = ""
    builtins: list[str] = Field(default_factory=list)
    compaction: str = ""
    """Empty, 'window' or 'summary'."""
    compaction_model: str = ""
    max_depth: int = 0
    """Zero means 3."""
    sub_agents: list[SubAgent] = Field(default_factory=list)


class SubAgent(Message):
    """Another of the tenant's own agents, as a tool."""
    name: str = ""
    """The tool's name."""
    description: str = ""
    agent: str = ""
    """A call runs its current version."""
    parameters_json: str = ""
    """A JSON Schema for the arguments. Empty: {'task': '...'}."""


class WorkerTool(Message):
    """A function in a program of yours."""
    name: str = ""
    description: str = ""
    parameters_json: str = ""
    """A JSON Schema for the arguments. Empty: any object. A call goes only to a worker whose tool has the same name and schema."""
    if_unknown: IfUnknown = "IF_UNKNOWN_UNSPECIFIED"
    """What follows if the worker is lost, or the time is up, after it has claimed a call."""
    timeout: Duration | None = None
    """How long a call may take once it is claimed. Default: 10 minutes."""
    sequential: bool = False
    """A session's calls go one at a time, in the model's order."""


class Rule(Message):
    """As an `[[agents.NAME.rules]]` table."""
    name: str = ""
    tool: str = ""
    """A glob."""
    when: str = ""
    """A CEL condition on `args`, `tool` and `context`. Empty: always."""
    action: Action = "ACTION_UNSPECIFIED"
    """Required."""
    expires_after: Duration | None = None
    """The rest go only with ASK."""
    approvers: list[str] = Field(default_factory=list)
    quorum: int = 0
    rememberable: bool = False
    summary: str = ""
    """Such as 'Refund {args.amount} EUR'."""


class Worker(Message):
    """A process that runs tools, as it describes itself with each request."""
    id: str = ""
    """Of its own choice, and unique to one process."""
    link: int = 0
    """Raised with each Work stream, so that the end of an old one is not taken for the worker's."""
    versions: list[str] = Field(default_factory=list)
    """The agents' versions that it was deployed with, as PutAgent gave them."""
    draining: bool = False
    """It is stopping, and takes no more offers."""
    has_room: bool = False
    """It could start another call now. After an offer that it let pass, it gets none until it says so."""


class CallRef(Message):
    """A worker's word on a call that was offered to it."""
    session_id: str = ""
    call_id: str = ""
    offer_id: str = ""


class WorkerResult(Message):
    call: CallRef | None = None
    text: str = ""
    is_error: bool = False
    attachments: list[Attachment] = Field(default_factory=list)


class ListSessionsRequest(Message):
    page_size: int = 0
    """Default 100, at most 1,000."""
    page_token: str = ""
    state: SessionState = "SESSION_STATE_UNSPECIFIED"
    """A session must pass every filter that is set."""
    agent: str = ""
    labels: dict[str, str] = Field(default_factory=dict)
    updated_before: datetime | None = None
    updated_after: datetime | None = None
    newest_first: bool = False
    """Those that a runner works on come first, and then the others by their last change. One that changes between two pages may be missed or listed twice."""


class ListSessionsResponse(Message):
    sessions: list[Session] = Field(default_factory=list)
    """A page may be short or empty and still have a successor."""
    next_page_token: str = ""
    """Empty on the last page."""


class StartRunRequest(Message):
    request_id: str = ""
    session_id: str = ""
    """Empty: a new session with a minted id. Unknown: a new session with this id."""
    agent: str = ""
    """Empty: the session's agent, or else the only one that there is."""
    text: str = ""
    attachments: list[Attachment] = Field(default_factory=list)
    if_busy: IfBusy = "IF_BUSY_UNSPECIFIED"
    instructions: str = ""
    """Added to the agent's instructions, for this run."""
    client_tools: list[ClientTool] = Field(default_factory=list)
    """For this run. Rules see them as `client.NAME`. They cannot shadow a configured tool."""
    context_json: str = ""
    """The caller's own data for this run, as a JSON object. Rules and tools get it; the model does not."""
    history: list[HistoryMessage] = Field(default_factory=list)
    """An earlier conversation, for a new session."""
    labels: dict[str, str] = Field(default_factory=dict)
    """Merged into the session's labels."""
    tools: list[str] = Field(default_factory=list)
    """Globs. If there are any, this run has only those of its agent's tools that match one. A name that the agent lacks is refused. `client_tools` are not affected."""
    agent_version: str = ""
    """For an agent from PutAgent. Empty: its current version."""
    output_schema_json: str = ""
    """A JSON Schema for this run's answer, in place of the agent's."""
    budget: Budget | None = None
    """Lower limits for this run. Where the agent's are lower still, those hold."""
    not_before: datetime | None = None
    """The run waits in the store until this time, at most ten years away. Its session is busy meanwhile."""


class StartRunResponse(Message):
    session_id: str = ""
    run_id: str = ""
    """The run that reads the message: a new one or, after steering, the current one."""
    after_seq: int = 0
    """The log's end before the message. Watch from here for all that follows from it."""


class WaitRunRequest(Message):
    session_id: str = ""
    run_id: str = ""
    """Empty: the current run, or else the latest."""


class WaitRunResponse(Message):
    finished: RunFinished | None = None
    """Unset while the run waits for someone."""
    session: Session | None = None


class WatchSessionRequest(Message):
    session_id: str = ""
    after_seq: int = 0
    follow: bool = False
    """Go on with new events and deltas after the stored ones. `attach` always does."""
    request_id: str = ""
    """Echoed in the reply to `attach`."""


class WatchSessionResponse(Message):
    event: Event | None = None
    delta: Delta | None = None


class DecideRequest(Message):
    request_id: str = ""
    approval_id: str = ""
    verdict: Verdict = "VERDICT_UNSPECIFIED"
    reason: str = ""
    """The model sees the reason for a denial."""
    arguments_json: str = ""
    """With APPROVE: run these arguments instead. They are held against the schema and every rule."""
    result: str = ""
    """With RESPOND: what the model gets as the tool's result."""
    revision: int = 0
    """The revision that the person saw. Once there has been an edit, APPROVE and RESPOND must give it."""
    remember: bool = False
    """With APPROVE: do not let this rule ask again in this session. The rule must be rememberable."""
    on_behalf_of: str = ""
    """The person for whom a token with the delegate role speaks."""


class DecideResponse(Message):
    approval: Approval | None = None


class SubmitToolResultRequest(Message):
    request_id: str = ""
    session_id: str = ""
    call_id: str = ""
    text: str = ""
    is_error: bool = False
    attachments: list[Attachment] = Field(default_factory=list)


class SubmitToolResultResponse(Message):
    pass


class CancelRunRequest(Message):
    request_id: str = ""
    session_id: str = ""
    run_id: str = ""
    """Empty: the current run. May name a queued one."""
    clear_queue: bool = False
    """Cancel every queued run too."""


class CancelRunResponse(Message):
    pass


class RetryRunRequest(Message):
    request_id: str = ""
    session_id: str = ""


class RetryRunResponse(Message):
    run_id: str = ""
    after_seq: int = 0
    """As in StartRunResponse."""


class ForkSessionRequest(Message):
    request_id: str = ""
    session_id: str = ""
    after_step: int = 0
    """The last step to keep, with its calls' results. Zero keeps only the run's message."""
    run_id: str = ""
    """Empty: the current run, or else the latest."""
    new_session_id: str = ""
    """Empty: a minted id."""
    text: str = ""
    """A message to go on with. Optional."""
    instructions: str = ""
    """Added to the agent's present instructions, in place of what the original's request added."""


class ForkSessionResponse(Message):
    session_id: str = ""
    run_id: str = ""
    fork: Fork | None = None
    """Where it came from, and which calls the original has sent since. The model is told the same."""


class CallToolRequest(Message):
    request_id: str = ""
    """Without one, each request is a call of its own."""
    gateway: str = ""
    tool: str = ""
    """Its real name, such as 'files.edit_file', or the one that MCP clients know."""
    arguments_json: str = ""
    """A JSON object, which the tool gets byte for byte. Empty means `{}`."""
    context_json: str = ""
    """As in StartRunRequest. It needs the role `caller`."""


class CallToolResponse(Message):
    session_id: str = ""
    run_id: str = ""


class ListSchedulesRequest(Message):
    pass


class ListSchedulesResponse(Message):
    schedules: list[Schedule] = Field(default_factory=list)


class Schedule(Message):
    name: str = ""
    cron: str = ""
    time_zone: str = ""
    agent: str = ""
    next_at: datetime | None = None
    record: ScheduleRecord | None = None


class GetApprovalRequest(Message):
    approval_id: str = ""
    with_parameters: bool = False
    """Also give `parameters_json`. That may wait for the tool's server."""


class GetApprovalResponse(Message):
    approval: Approval | None = None
    parameters_json: str = ""
    """The JSON Schema that an edit must fit. Empty if the approval is settled, or its tool cannot be had now."""


class WatchApprovalsRequest(Message):
    session_id: str = ""
    """With its descendants. Empty: every session of the tenant."""
    agent: str = ""
    """Empty: every agent."""


class WatchApprovalsResponse(Message):
    approval: Approval | None = None
    caught_up: CaughtUp | None = None


class CaughtUp(Message):
    """Every approval that was pending when the stream opened has been sent."""


class ListAgentsRequest(Message):
    pass


class ListAgentsResponse(Message):
    agents: list[Agent] = Field(default_factory=list)
    incomplete: bool = False
    """The store is out of reach, so the tenant's own agents are missing."""


class Agent(Message):
    name: str = ""
    description: str = ""
    model: str = ""
    """The provider's name for its model."""
    tools: list[str] = Field(default_factory=list)
    """As configured; may hold globs."""
    version: str = ""
    """Set for an agent from PutAgent: its current version."""


class GetAgentRequest(Message):
    name: str = ""
    version: str = ""
    """Empty: its current version."""


class GetAgentResponse(Message):
    agent: AgentDefinition | None = None


class ListWorkersRequest(Message):
    pass


class ListWorkersResponse(Message):
    workers: list[WorkerStatus] = Field(default_factory=list)


class WorkerStatus(Message):
    id: str = ""
    """These three are as in Worker."""
    versions: list[str] = Field(default_factory=list)
    draining: bool = False
    heard_at: datetime | None = None
    alive: bool = False
    """Its stream has not closed, and it has been silent for less than ten seconds."""


class PutAgentRequest(Message):
    agent: AgentDefinition | None = None
    keep_newer: bool = False
    """If this version is older than the current one, and a worker that was deployed with the current one was alive in the last 30 seconds, leave that current. The old replicas of a rolling deploy then undo nothing."""
    take_over: bool = False
    """For a program that hosts this version, to send every few seconds, so that a rollback takes effect. As `keep_newer`, but it stores no version anew, and replaces only one that was hosted in this way."""


class PutAgentResponse(Message):
    version: str = ""
    """A digest of the definition."""
    current_version: str = ""
    """Differs from `version` only after `keep_newer` or `take_over`. Empty if the agent is deleted."""
    warnings: list[str] = Field(default_factory=list)
    """What is valid, but probably a mistake."""


class DeleteAgentRequest(Message):
    name: str = ""


class DeleteAgentResponse(Message):
    pass


class WorkRequest(Message):
    worker: Worker | None = None
    agents: list[AgentDefinition] = Field(default_factory=list)
    """The worker's tools. Only the agents' `name` and `worker_tools` are read."""
    max_calls: int = 0
    """How many calls it is offered at once. Default 16, at most 256."""


class WorkResponse(Message):
    offers: list[OfferedCall] = Field(default_factory=list)


class OfferedCall(Message):
    """A call that the worker may run once ReportWork has granted its claim, and not before."""
    call: CallRef | None = None
    """Its `call_id` is the idempotency key, and is the same in each attempt."""
    run_id: str = ""
    agent: str = ""
    tool: str = ""
    arguments_json: str = ""
    context_json: str = ""
    """The run's `context_json`."""
    attempt: int = 0
    """Counts from 1."""
    tenant: str = ""
    traceparent: str = ""
    """The W3C trace context, if there is one."""


class ReportWorkRequest(Message):
    worker: Worker | None = None
    claims: list[CallRef] = Field(default_factory=list)
    """Offers that the worker has room to start now."""
    results: list[WorkerResult] = Field(default_factory=list)
    """Send each until a reply has come."""
    running: list[CallRef] = Field(default_factory=list)
    """Calls that it is running, to learn whether they are still wanted."""


class ReportWorkResponse(Message):
    """Each list holds the ids of offers."""
    granted: list[str] = Field(default_factory=list)
    """The claim is stored: run the call, once."""
    closed: list[str] = Field(default_factory=list)
    """The claim or the result came too late, or the running call was cancelled or given up."""


START_RUN = Method("StartRun", StartRunRequest, StartRunResponse)
WAIT_RUN = Method("WaitRun", WaitRunRequest, WaitRunResponse)
WATCH_SESSION = Method("WatchSession", WatchSessionRequest, WatchSessionResponse)
DECIDE = Method("Decide", DecideRequest, DecideResponse)
SUBMIT_TOOL_RESULT = Method("SubmitToolResult", SubmitToolResultRequest, SubmitToolResultResponse)
CANCEL_RUN = Method("CancelRun", CancelRunRequest, CancelRunResponse)
RETRY_RUN = Method("RetryRun", RetryRunRequest, RetryRunResponse)
FORK_SESSION = Method("ForkSession", ForkSessionRequest, ForkSessionResponse)
CALL_TOOL = Method("CallTool", CallToolRequest, CallToolResponse)
GET_USAGE = Method("GetUsage", GetUsageRequest, GetUsageResponse)
LIST_SCHEDULES = Method("ListSchedules", ListSchedulesRequest, ListSchedulesResponse)
GET_SESSION = Method("GetSession", GetSessionRequest, GetSessionResponse)
LIST_SESSIONS = Method("ListSessions", ListSessionsRequest, ListSessionsResponse)
LIST_RUNS = Method("ListRuns", ListRunsRequest, ListRunsResponse)
LIST_DECISIONS = Method("ListDecisions", ListDecisionsRequest, ListDecisionsResponse)
GET_APPROVAL = Method("GetApproval", GetApprovalRequest, GetApprovalResponse)
LIST_APPROVALS = Method("ListApprovals", ListApprovalsRequest, ListApprovalsResponse)
WATCH_APPROVALS = Method("WatchApprovals", WatchApprovalsRequest, WatchApprovalsResponse)
LIST_AGENTS = Method("ListAgents", ListAgentsRequest, ListAgentsResponse)
GET_AGENT = Method("GetAgent", GetAgentRequest, GetAgentResponse)
LIST_WORKERS = Method("ListWorkers", ListWorkersRequest, ListWorkersResponse)
PUT_AGENT = Method("PutAgent", PutAgentRequest, PutAgentResponse)
DELETE_AGENT = Method("DeleteAgent", DeleteAgentRequest, DeleteAgentResponse)
WORK = Method("Work", WorkRequest, WorkResponse)
REPORT_WORK = Method("ReportWork", ReportWorkRequest, ReportWorkResponse)
