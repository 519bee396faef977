// The API's messages. Generated from the protos by scripts/sdk-types. Do not edit.

/** One entry of a session's append-only log. It is published only after it is synced to disk. */
export interface Event {
  session_id: string;
  run_id: string;
  /** Counts from 1, with no gaps. */
  seq: string;
  time?: string;
  /** Who caused it: a token's name, "anonymous" without auth, or "fermata" for the services' own steps. */
  actor: string;
  run_started?: RunStarted;
  message_received?: MessageReceived;
  history_imported?: HistoryImported;
  model_responded?: ModelResponded;
  approval_requested?: ApprovalRequested;
  approval_decided?: ApprovalDecided;
  tool_call_started?: ToolCallStarted;
  tool_call_finished?: ToolCallFinished;
  cancel_requested?: CancelRequested;
  run_finished?: RunFinished;
  history_summarized?: HistorySummarized;
  tool_call_reconciled?: ToolCallReconciled;
}

/** A run began. It keeps this prompt and these budgets, whatever happens to the config. */
export interface RunStarted {
  agent: string;
  /** The user's message. Empty if `retry_of` is set. */
  text: string;
  attachments: Attachment[];
  /** The provider's name for the model that the agent had at the start. */
  model: string;
  /** Identifies the agent's configuration at the start. */
  config_digest: string;
  /** The system prompt: the agent's instructions, then the request's. */
  instructions: string;
  budget?: Budget;
  client_tools: ClientTool[];
  context_json: string;
  /** The run that this one goes on from, after RetryRun. */
  retry_of: string;
  /** The caller's W3C trace context, if it sent one. */
  traceparent: string;
  /** Set for an agent from PutAgent: the version that the run started with. */
  agent_version: string;
  /** If there are any, the run has only those of its agent's tools that match one of these globs. */
  tools: string[];
  /** If set, the run completes only with an `output_json` that fits this JSON Schema. */
  output_schema_json: string;
  /** The run does nothing before this time. */
  not_before?: string;
  /** The request's own limits. They are part of `budget`, and also hold for a retry or a fork. */
  requested_budget?: Budget;
  /** Set for a sub-agent's run. */
  parent?: Parent;
  /** Set for the first run of a fork. */
  fork?: Fork;
  /** Set for a call through a gateway. The run has no message and no model, and ends with that call. */
  gateway_call?: GatewayCall;
}

/** A call that a program or an outside agent proposed. */
export interface GatewayCall {
  gateway: string;
  /** The token's name. */
  caller: string;
  call?: ToolCall;
  /** Of the tool and its arguments, whatever their spacing and the order of their keys. */
  digest: string;
  /** The rules asked about it when it came in. */
  expects_approval: boolean;
}

/** The call that a sub-agent's session was made for. Such a session has one run. */
export interface Parent {
  call_id: string;
  /** From the root down to the parent. */
  ancestors: Ancestor[];
  /** The most ancestors that a session in this tree may have. */
  max_depth: number;
}

/** A run above a sub-agent. Its agent's rules, and its narrowing, bind the sub-agent too. */
export interface Ancestor {
  session_id: string;
  /** These three are as in its RunStarted. */
  agent: string;
  agent_version: string;
  tools: string[];
}

/** Where a forked session came from. */
export interface Fork {
  session_id: string;
  run_id: string;
  after_step: number;
  /** The first 100 calls that the original sent after that point. The fork does not undo them. */
  later_calls: LaterCall[];
  /** How many more there are. */
  more_calls: number;
}

export interface LaterCall {
  tool: string;
  /** The first 1,000 bytes of its arguments. */
  arguments: string;
  /** UNKNOWN if it has none yet. */
  outcome: Outcome;
}

/** What has left the model's window was summarised. The log keeps all of it. */
export interface HistorySummarized {
  /** It takes the place of every earlier summary. */
  text: string;
  /** The denials and unknown outcomes among what it covers, in Fermata's words and not the model's. */
  facts: string[];
  /** It covers this many messages, from the session's first. */
  messages: string;
  usage?: Usage;
  /** The provider's name for the model that wrote it. */
  model: string;
  /** Set if no summary could be written. `text` is then that of the one before. */
  failure: string;
}

/** Limits on one run, checked before each model call. Zero means no limit. Tokens and cost include those of its sub-agents. */
export interface Budget {
  max_steps: number;
  /** Input and output tokens together. */
  max_total_tokens: string;
  /** Time spent on models and tools. Waiting for people does not count. */
  max_working_time?: string;
  /** In millionths of a US dollar. */
  max_cost_micros: string;
}

/** A message reached a busy session. The event's `run_id` names the run that will read it. */
export interface MessageReceived {
  text: string;
  attachments: Attachment[];
  if_busy: IfBusy;
  request_id: string;
  /** For QUEUE and INTERRUPT: how its run will start, less the text and attachments above. */
  run?: RunStarted;
}

/** The session began with a caller's earlier conversation. It grants no approval. */
export interface HistoryImported {
  /** Every call here has an id of Fermata's own and exactly one result. */
  messages: HistoryMessage[];
}

/** One message of a conversation held elsewhere. */
export interface HistoryMessage {
  role: Role;
  text: string;
  attachments: Attachment[];
  /** For ASSISTANT. Give `call_id`, `tool` and `arguments_json`. */
  tool_calls: ToolCall[];
  /** For TOOL: the call that `text` answers. */
  call_id: string;
  /** For TOOL. Unspecified means OK. */
  outcome: Outcome;
}

/** The model finished one turn. */
export interface ModelResponded {
  parts: Part[];
  /** Counts this run's model calls from 1. */
  step: number;
  /** Matches the `attempt` of the deltas that showed this turn. */
  attempt: number;
  usage?: Usage;
  stop_reason: StopReason;
  /** The API and model that answered. Provider data goes back only to the same source. */
  source: string;
  /** The last event that the prompt covered. Later steering is read by the next step. */
  prompt_seq: string;
  /** Set if the provider refused the structured history, and the step was sent as text. */
  text_fallback_reason: string;
  /** How the prompt was changed so that the provider would take it. The next step starts from these. */
  cures: Cure[];
  /** Set if the turn was no answer and the model is asked again: what it is told. */
  asked_again: string;
  /** A fingerprint of the prompt, for a model whose reasoning is valid only after that very prompt. */
  prompt_digest: string;
  /** The provider's name for the model that answered, which may be a fallback. */
  model: string;
  /** In a run with an output schema, a turn with no calls has one of these two: the answer, or why it does not fit. */
  output_json: string;
  output_problem: string;
}

/** A change to a session's prompts, made because the provider refused them as they were. */
export interface Cure {
  kind: CureKind;
  /** What it applies to: tools by the name that the model knows, images and texts by a digest. Empty: all but `limit` of them. */
  subjects: string[];
  /** The provider's words. Set only on the turn for which the cure was found. */
  reason: string;
  /** How many images (the newest) or tools (the first) stay; for SMALLER_WINDOW, how many characters. */
  limit: string;
}

/** One piece of a model's turn. */
export interface Part {
  text?: string;
  reasoning?: string;
  tool_call?: ToolCall;
  /** What the provider wants back with this part, such as a signature. Opaque. */
  provider_data_json: string;
}

/** A call that the model asked for. */
export interface ToolCall {
  /** Minted by Fermata. It is also the call's idempotency key. */
  call_id: string;
  /** The tool's real name or, if there is no such tool, the name that the model used. */
  tool: string;
  /** A JSON object, after repair. `{}` if the arguments could not be read. */
  arguments_json: string;
  /** The provider's id for the call. May be empty or repeated. */
  provider_call_id: string;
  /** What the model wrote, if it had to be repaired or could not be read. */
  raw_arguments: string;
  /** Why the call cannot run. The model gets this as an error result. */
  problem: string;
  /** The model took up the earlier approved call `call_id`, and the approved arguments run. */
  reissued: boolean;
  /** The name that the model wrote, if it had to be repaired. */
  raw_tool: string;
}

export interface Usage {
  /** Includes cached tokens. */
  input_tokens: string;
  /** Includes reasoning tokens. */
  output_tokens: string;
  cached_input_tokens: string;
  cache_write_tokens: string;
  reasoning_tokens: string;
  /** A guess at the tokens of turns for which the provider reported none. Budgets count it. */
  estimated_tokens: string;
  /** In millionths of a US dollar. A model with no price costs nothing here. */
  cost_micros: string;
}

/** A call waits for a person. */
export interface ApprovalRequested {
  approval?: Approval;
  /** Set if the approval is a descendant's: this session's call of the sub-agent that leads to it. */
  via_call_id: string;
}

/** An approval changed. It is still PENDING if this was one vote of a quorum, or if a restore marked it `may_have_run`. */
export interface ApprovalDecided {
  approval?: Approval;
  /** As in ApprovalRequested. */
  via_call_id: string;
}

/** A call is about to be sent. From here on it may have run. */
export interface ToolCallStarted {
  call_id: string;
  tool: string;
  /** Exactly what the tool gets. */
  arguments_json: string;
  /** Counts from 1. Higher only where `reconcile` or `if_unknown` had the call repeated, or its tool's question was answered. */
  attempt: number;
  /** The rule that allowed the call or asked about it. */
  rule: string;
  approval_id: string;
  /** The caller is to run it, once per `call_id`, and answer with SubmitToolResult. */
  client: boolean;
  /** For a client call with a timeout: when it ends as UNKNOWN. */
  expires_at?: string;
  /** The worker that claimed it, if it runs on one. */
  worker_id: string;
  /** For a sub-agent: the session that it runs in, which begins in the same write as this event. */
  child_session_id: string;
  /** For `sleep`: when it ends. */
  wakes_at?: string;
}

/** A call got no reply, and its tool's `reconcile` was asked what became of its latest attempt. */
export interface ToolCallReconciled {
  call_id: string;
  tool: string;
  finding: Finding;
  /** Why there was no reply and, if nothing was found out, why not. */
  detail: string;
}

/** A call ended. Every call gets exactly one of these, started or not. */
export interface ToolCallFinished {
  call_id: string;
  tool: string;
  outcome: Outcome;
  text: string;
  attachments: Attachment[];
  /** For a sub-agent: what it and its own sub-agents used. It is added to this run's. */
  usage?: Usage;
  /** For a sub-agent, if it had any. `text` begins with the same. */
  setbacks?: Setbacks;
}

/** How many calls of a sub-agent, and of its own sub-agents, ended in these ways. */
export interface Setbacks {
  denied: number;
  unknown: number;
}

/** The run was told to stop. No call starts after this; `run_finished` follows. */
export type CancelRequested = Record<string, never>;

/** A run ended. A queued run that was cancelled gets this with no `run_started`. */
export interface RunFinished {
  status: RunStatus;
  /** The text of the model's last turn or, after a call through a gateway, that call's result. */
  text: string;
  error?: RunError;
  steps: number;
  usage?: Usage;
  /** Why the model's last turn ended. OUTPUT_LIMIT and REFUSAL mean that `text` is no whole answer. */
  stop_reason: StopReason;
  /** If the run had an output schema and completed: its answer, digit for digit. */
  output_json: string;
  /** For a call through a gateway: how it ended. Its run completes even if the call was denied. */
  outcome: Outcome;
}

export interface RunError {
  /** Stable, such as MODEL_UNAVAILABLE or MAX_STEPS. */
  reason: string;
  message: string;
}

/** Model output as it arrives. Not stored: `model_responded` has the whole turn. */
export interface Delta {
  run_id: string;
  step: number;
  /** A higher attempt voids the text of lower ones in this step, also after a takeover. */
  attempt: number;
  /** How many UTF-8 bytes of this kind (text or reasoning) came before, in this attempt. */
  offset: string;
  text?: string;
  reasoning?: string;
}

/** A request for a person's word on one tool call, or for the answer to a question. */
export interface Approval {
  id: string;
  session_id: string;
  run_id: string;
  call_id: string;
  kind: ApprovalKind;
  tool: string;
  /** What runs if it is approved. An edit replaces it. */
  arguments_json: string;
  /** Starts at 1. Each edit raises it and voids earlier votes. */
  revision: number;
  /** The rule that asked. */
  rule: string;
  state: ApprovalState;
  /** The call may already have taken effect: its outcome was lost, or a backup was restored. */
  may_have_run: boolean;
  requested_at?: string;
  expires_at?: string;
  decisions: Decision[];
  agent: string;
  tenant: string;
  /** Who may decide: names, and groups such as "group:finance". Empty: anyone with the role. */
  approvers: string[];
  /** How many distinct people must agree. */
  quorum: number;
  rememberable: boolean;
  /** A fingerprint of the rule, by which `remember` lifts it. */
  rule_digest: string;
  /** A fingerprint of where the call goes. If that changes, the call is asked about again. */
  target_digest: string;
  /** The arguments before any edit. Empty if there was none. */
  proposed_arguments_json: string;
  /** Set if a rule's condition could not be evaluated: which rule, and why. */
  doubt: string;
  /** A finer fingerprint, which also tells `?key=staging` from `?key=prod`. If set, it is the one that counts. */
  exact_target_digest: string;
  /** Set for the kind QUESTION. */
  question?: Question;
  /** For a sub-agent's approval: the sessions above its own, from the root down. */
  ancestor_session_ids: string[];
  /** The rule's sentence about the call, with values from the arguments. Show it beside them, and never in their place. */
  summary: string;
  /** What the call would do, as its tool's `preview` says, or why that could not be found out. */
  preview: string;
  /** Set if the tool has a preview, which may be empty. */
  preview_info?: PreviewInfo;
  /** The session's, when it was requested. */
  labels: Record<string, string>;
}

export interface PreviewInfo {
  /** The tool that made it. */
  tool: string;
  failed: boolean;
  /** Of the whole preview. If it is another just before the call is sent, people are asked again. */
  digest: string;
  /** How much is cut from the end of `preview`. */
  omitted_bytes: string;
  /** Set if people saw another preview before: a unified diff from that one to this. */
  changes: string;
}

export interface Question {
  text: string;
  /** Answers to choose from. Unless `answer_schema_json` says otherwise, any other text will do too. */
  options: string[];
  /** Set if an MCP server asks: what the answer must fit. Give an object as JSON, and anything else as plain text. */
  answer_schema_json: string;
  /** What that server needs back with the answer. Opaque. */
  tool_state_json: string;
}

/** One person's answer. */
export interface Decision {
  verdict: Verdict;
  by: string;
  /** The delegate's token, if one spoke for `by`. */
  via: string;
  reason: string;
  /** Set if this decision edited the arguments. */
  arguments_json: string;
  time?: string;
  /** The revision that this decision is about. An edit of a call with a preview is about the revision before it, and so is no vote: its author has yet to see what it does. */
  revision: number;
  /** With RESPOND. */
  result: string;
  remember: boolean;
  /** After a sign-on: the issuer and the subject, with "#" between. They count once, under any name. */
  subject: string;
  /** Those of the approval's `approvers` that are groups of the person's. */
  groups: string[];
}

/** A conversation, as it stands. */
export interface Session {
  id: string;
  tenant: string;
  /** The agent of the current or latest run. */
  agent: string;
  state: SessionState;
  last_seq: string;
  /** Its own, and then its descendants'. Very large ones are left out once 2 MiB is reached; ListApprovals has them all. */
  pending_approvals: Approval[];
  /** The total over all runs. */
  usage?: Usage;
  labels: Record<string, string>;
  current_run_id: string;
  /** Model calls so far in the current run. */
  step: number;
  open_calls: OpenCall[];
  queue: QueuedRun[];
  /** The runner that works on it now, if any. */
  lease_holder: string;
  /** Why the current run is delayed, or why the latest one failed. */
  last_error?: RunError;
  /** When the current run tries again or, with `not_before`, begins. */
  next_retry_at?: string;
  created_at?: string;
  updated_at?: string;
  /** Set for a sub-agent's session. */
  parent_session_id: string;
}

/** A call that has no outcome yet. */
export interface OpenCall {
  call_id: string;
  tool: string;
  state: CallState;
  /** How many times it may have been sent. After a restore, at least once. */
  attempt: number;
  /** Its latest approval, if any. */
  approval_id: string;
  /** When that approval, or a client call, times out, or a sleep ends. */
  expires_at?: string;
  /** It is approved and started, but its tool could not be reached. It waits for the tool. */
  unsent: boolean;
  /** While it is AWAITING_WORKER and offered to none: a fingerprint of the tool that a worker must have. */
  worker_tool: string;
  /** The offer that a worker may claim or, if the call is STARTED, has claimed. */
  offer?: Offer;
  /** While it is AWAITING_CHILD: the sub-agent's session, and what that is doing. */
  child_session_id: string;
  child_activity: Activity;
}

/** One worker's right to start one attempt at a call. */
export interface Offer {
  id: string;
  worker_id: string;
  /** As in the ToolCallStarted that the claim stores. */
  attempt: number;
  rule: string;
  /** An earlier attempt may have run. */
  repeats: boolean;
  /** The rules were checked when it was made, so it cannot be claimed for long. */
  claim_by?: string;
  /** How long the call may take, once claimed. */
  timeout?: string;
}

/** A run that has yet to start. */
export interface QueuedRun {
  run_id: string;
  /** The `message_received` event that holds its message. */
  seq: string;
  if_busy: IfBusy;
  /** It came from a backup. When its turn comes, its message joins the conversation and it fails as RESTORED, to wait for RetryRun. */
  restored: boolean;
}

/** An image, a PDF or a text file for the model. A text file needs `data`, and becomes part of the text. */
export interface Attachment {
  /** Such as "image/png", "application/pdf" or "text/csv". Empty: as `data` shows, or else plain text. */
  media_type: string;
  data?: string;
  /** Passed on to the provider, never fetched. */
  url?: string;
  /** A document's file name, for the model. Optional. */
  name: string;
}

/** A tool that the caller runs. */
export interface ClientTool {
  name: string;
  description: string;
  /** A JSON Schema for the arguments. Empty: any object. */
  parameters_json: string;
}

/** Both services answer GetSession and ListApprovals, with these messages. */
export interface GetSessionRequest {
  session_id: string;
}

export interface GetSessionResponse {
  session?: Session;
}

export interface ListApprovalsRequest {
  /** With its descendants. Empty: every session of the tenant. */
  session_id: string;
  /** Unspecified means PENDING. */
  state: ApprovalState;
  /** Default 100, at most 1,000. */
  page_size: number;
  page_token: string;
  /** Empty: every agent. */
  agent: string;
  /** Only those requested from this time on. */
  since?: string;
  /** Only those requested before this time. */
  until?: string;
}

export interface ListApprovalsResponse {
  /** Oldest first. A page may be short or empty and still have a successor. */
  approvals: Approval[];
  /** Empty on the last page. */
  next_page_token: string;
}

export interface ListRunsRequest {
  /** A run must pass every filter that is set. */
  status: RunStatus;
  agent: string;
  session_id: string;
  /** Only those that ended from this time on. */
  since?: string;
  /** Only those that ended before this time. */
  until?: string;
  /** The session's. */
  labels: Record<string, string>;
  /** Default 100, at most 1,000. */
  page_size: number;
  page_token: string;
}

export interface ListRunsResponse {
  /** The latest to end comes first. A page may be short or empty and still have a successor. */
  runs: Run[];
  /** Empty on the last page. */
  next_page_token: string;
  /** The store is still going through what an older release or a backup left, so some may be missing. */
  incomplete: boolean;
}

/** A run that has ended. */
export interface Run {
  session_id: string;
  run_id: string;
  status: RunStatus;
  agent: string;
  /** The first 200 bytes of its message or, for a call through a gateway, the tool. */
  text: string;
  /** Unset if it was cancelled in the queue. */
  started_at?: string;
  finished_at?: string;
  /** These five are as in RunFinished. */
  error?: RunError;
  steps: number;
  usage?: Usage;
  stop_reason: StopReason;
  outcome: Outcome;
  /** These two are the session's. */
  labels: Record<string, string>;
  parent_session_id: string;
}

export interface ListDecisionsRequest {
  /** Only those made from this time on. */
  since?: string;
  /** Only those made before this time. */
  until?: string;
  /** Each of these three is a filter if it is set. */
  agent: string;
  by: string;
  verdict: Verdict;
  /** Default 100, at most 1,000. */
  page_size: number;
  page_token: string;
}

export interface ListDecisionsResponse {
  /** Newest first. A page may be short or empty and still have a successor. */
  decisions: DecisionRecord[];
  /** Empty on the last page. */
  next_page_token: string;
  /** As in ListRunsResponse. */
  incomplete: boolean;
}

/** One person's answer, and what came of it. */
export interface DecisionRecord {
  time?: string;
  /** These five are as in Decision. An edit of a call with a preview is no vote, and has no verdict. */
  by: string;
  via: string;
  subject: string;
  verdict: Verdict;
  revision: number;
  /** It edited the arguments. */
  edited: boolean;
  approval_id: string;
  /** Where the approval stands now. */
  approval_state: ApprovalState;
  /** These seven are as in Approval. */
  kind: ApprovalKind;
  session_id: string;
  run_id: string;
  call_id: string;
  agent: string;
  tool: string;
  rule: string;
  /** The call was sent under this approval. */
  sent: boolean;
  /** How the call ended. Unspecified while it is open. */
  outcome: Outcome;
  /** Its session is deleted or cannot be read, so the fields below are empty. */
  erased: boolean;
  summary: string;
  /** Before any edit. */
  proposed_arguments_json: string;
  /** What this person answered about, with their own edit. */
  decided_arguments_json: string;
  /** What the tool got, if `sent`. */
  sent_arguments_json: string;
  reason: string;
  /** The first 4 KiB of the call's result. */
  result: string;
  labels: Record<string, string>;
  /** People got a new approval for the call, as after a changed preview. `outcome` and `result` then go only as far as this one did. It stays when the session is deleted. */
  asked_again: boolean;
}

export interface GetUsageRequest {
  /** Default: the start of this month, in UTC. Usage is kept by the minute, and a minute counts if any of it lies in the period. */
  since?: string;
  /** Default: no end. */
  until?: string;
  /** If set, `intervals` divides the period into parts of this length, from `since` on. At most 2,000. */
  interval?: string;
}

export interface GetUsageResponse {
  /** The total, deleted sessions included. */
  usage?: Usage;
  /** By agent, then model. A sub-agent's steps count under its own name. At most 2,000. */
  rows: UsageRow[];
  /** The tenant's `max_cost_per_month`, or zero. */
  max_cost_micros_per_month: string;
  /** Those with any usage, oldest first. */
  intervals: UsageInterval[];
}

export interface UsageInterval {
  start?: string;
  usage?: Usage;
  model_calls: string;
}

export interface UsageRow {
  agent: string;
  model: string;
  usage?: Usage;
  model_calls: string;
}

/** What has come of a schedule's ticks. */
export interface ScheduleRecord {
  /** No tick up to this time will fire any more. */
  done_until?: string;
  fired: string;
  last_fired_at?: string;
  last_session_id: string;
  /** Ticks that came while the session of the one before was busy. */
  skipped: string;
  /** The latest 20 of those. */
  skipped_at: string[];
  /** The cron line and time zone that these ticks were of. */
  timing: string;
}

export type Role = "ROLE_UNSPECIFIED" | "ROLE_USER" | "ROLE_ASSISTANT" | "ROLE_TOOL";

export type CureKind = "CURE_KIND_UNSPECIFIED" | "CURE_KIND_NO_IMAGES" | "CURE_KIND_NO_STALE_REASONING" | "CURE_KIND_NO_REASONING" | "CURE_KIND_PLAIN_SCHEMAS" | "CURE_KIND_TOOLS_LEFT_OUT" | "CURE_KIND_SMALLER_WINDOW" | "CURE_KIND_TEXT_HISTORY" | "CURE_KIND_TEXTS_LEFT_OUT";

export type StopReason = "STOP_REASON_UNSPECIFIED" | "STOP_REASON_END" | "STOP_REASON_OUTPUT_LIMIT" | "STOP_REASON_REFUSAL" | "STOP_REASON_CANCELLED" | "STOP_REASON_MALFORMED_CALL";

export type Finding = "FINDING_UNSPECIFIED" | "FINDING_DONE" | "FINDING_NOT_DONE" | "FINDING_UNKNOWN";

export type Outcome = "OUTCOME_UNSPECIFIED" | "OUTCOME_OK" | "OUTCOME_ERROR" | "OUTCOME_DENIED" | "OUTCOME_EXPIRED" | "OUTCOME_CANCELLED" | "OUTCOME_SUPERSEDED" | "OUTCOME_UNKNOWN";

export type RunStatus = "RUN_STATUS_UNSPECIFIED" | "RUN_STATUS_COMPLETED" | "RUN_STATUS_FAILED" | "RUN_STATUS_CANCELLED" | "RUN_STATUS_LIMIT_REACHED";

export type Verdict = "VERDICT_UNSPECIFIED" | "VERDICT_APPROVE" | "VERDICT_DENY" | "VERDICT_RESPOND";

export type ApprovalKind = "APPROVAL_KIND_UNSPECIFIED" | "APPROVAL_KIND_TOOL_CALL" | "APPROVAL_KIND_UNKNOWN_OUTCOME" | "APPROVAL_KIND_QUESTION";

export type ApprovalState = "APPROVAL_STATE_UNSPECIFIED" | "APPROVAL_STATE_PENDING" | "APPROVAL_STATE_APPROVED" | "APPROVAL_STATE_DENIED" | "APPROVAL_STATE_RESPONDED" | "APPROVAL_STATE_EXPIRED" | "APPROVAL_STATE_WITHDRAWN";

/** What to do with a message for a session whose run has not ended. */
export type IfBusy = "IF_BUSY_UNSPECIFIED" | "IF_BUSY_REJECT" | "IF_BUSY_QUEUE" | "IF_BUSY_STEER" | "IF_BUSY_INTERRUPT";

export type SessionState = "SESSION_STATE_UNSPECIFIED" | "SESSION_STATE_IDLE" | "SESSION_STATE_RUNNING" | "SESSION_STATE_WAITING";

/** What a run is doing, with its sub-agents. */
export type Activity = "ACTIVITY_UNSPECIFIED" | "ACTIVITY_WORKING" | "ACTIVITY_SLEEPING" | "ACTIVITY_WAITING";

export type CallState = "CALL_STATE_UNSPECIFIED" | "CALL_STATE_PROPOSED" | "CALL_STATE_AWAITING_APPROVAL" | "CALL_STATE_DECIDED" | "CALL_STATE_STARTED" | "CALL_STATE_AWAITING_CLIENT" | "CALL_STATE_AWAITING_WORKER" | "CALL_STATE_SLEEPING" | "CALL_STATE_AWAITING_CHILD";

/** An agent as a program gives it to PutAgent. It can name no command, URL or secret: only the models and tools of the runner's config that `[api_agents]` permits, and tools that workers run. */
export interface AgentDefinition {
  name: string;
  description: string;
  /** The NAME of a `[models.NAME]` table. */
  model: string;
  instructions: string;
  worker_tools: WorkerTool[];
  /** Globs over the configured tools. */
  tools: string[];
  /** The first that matches a call decides it. */
  rules: Rule[];
  /** For a call that no rule matches. Unspecified means ASK. */
  default_action: Action;
  /** A `max_steps` of zero means 100. */
  budget?: Budget;
  /** The rest are as the keys of an `[agents.NAME]` table. Models are named by their tables. */
  fallback: string[];
  output_schema_json: string;
  builtins: string[];
  /** Empty, "window" or "summary". */
  compaction: string;
  compaction_model: string;
  /** Zero means 3. */
  max_depth: number;
  sub_agents: SubAgent[];
}

/** Another of the tenant's own agents, as a tool. */
export interface SubAgent {
  /** The tool's name. */
  name: string;
  description: string;
  /** A call runs its current version. */
  agent: string;
  /** A JSON Schema for the arguments. Empty: {"task": "..."}. */
  parameters_json: string;
}

/** A function in a program of yours. */
export interface WorkerTool {
  name: string;
  description: string;
  /** A JSON Schema for the arguments. Empty: any object. A call goes only to a worker whose tool has the same name and schema. */
  parameters_json: string;
  /** What follows if the worker is lost, or the time is up, after it has claimed a call. */
  if_unknown: IfUnknown;
  /** How long a call may take once it is claimed. Default: 10 minutes. */
  timeout?: string;
  /** A session's calls go one at a time, in the model's order. */
  sequential: boolean;
}

/** As an `[[agents.NAME.rules]]` table. */
export interface Rule {
  name: string;
  /** A glob. */
  tool: string;
  /** A CEL condition on `args`, `tool` and `context`. Empty: always. */
  when: string;
  /** Required. */
  action: Action;
  /** The rest go only with ASK. */
  expires_after?: string;
  approvers: string[];
  quorum: number;
  rememberable: boolean;
  /** Such as "Refund {args.amount} EUR". */
  summary: string;
}

/** A process that runs tools, as it describes itself with each request. */
export interface Worker {
  /** Of its own choice, and unique to one process. */
  id: string;
  /** Raised with each Work stream, so that the end of an old one is not taken for the worker's. */
  link: number;
  /** The agents' versions that it was deployed with, as PutAgent gave them. */
  versions: string[];
  /** It is stopping, and takes no more offers. */
  draining: boolean;
  /** It could start another call now. After an offer that it let pass, it gets none until it says so. */
  has_room: boolean;
}

/** A worker's word on a call that was offered to it. */
export interface CallRef {
  session_id: string;
  call_id: string;
  offer_id: string;
}

export interface WorkerResult {
  call?: CallRef;
  text: string;
  is_error: boolean;
  attachments: Attachment[];
}

export type IfUnknown = "IF_UNKNOWN_UNSPECIFIED" | "IF_UNKNOWN_REPORT" | "IF_UNKNOWN_RETRY" | "IF_UNKNOWN_ASK";

export type Action = "ACTION_UNSPECIFIED" | "ACTION_ALLOW" | "ACTION_ASK" | "ACTION_DENY";

export interface ListSessionsRequest {
  /** Default 100, at most 1,000. */
  page_size: number;
  page_token: string;
  /** A session must pass every filter that is set. */
  state: SessionState;
  agent: string;
  labels: Record<string, string>;
  updated_before?: string;
  updated_after?: string;
  /** Those that a runner works on come first, and then the others by their last change. One that changes between two pages may be missed or listed twice. */
  newest_first: boolean;
}

export interface ListSessionsResponse {
  /** A page may be short or empty and still have a successor. */
  sessions: Session[];
  /** Empty on the last page. */
  next_page_token: string;
}

export interface StartRunRequest {
  request_id: string;
  /** Empty: a new session with a minted id. Unknown: a new session with this id. */
  session_id: string;
  /** Empty: the session's agent, or else the only one that there is. */
  agent: string;
  text: string;
  attachments: Attachment[];
  if_busy: IfBusy;
  /** Added to the agent's instructions, for this run. */
  instructions: string;
  /** For this run. Rules see them as `client.NAME`. They cannot shadow a configured tool. */
  client_tools: ClientTool[];
  /** The caller's own data for this run, as a JSON object. Rules and tools get it; the model does not. */
  context_json: string;
  /** An earlier conversation, for a new session. */
  history: HistoryMessage[];
  /** Merged into the session's labels. */
  labels: Record<string, string>;
  /** Globs. If there are any, this run has only those of its agent's tools that match one. A name that the agent lacks is refused. `client_tools` are not affected. */
  tools: string[];
  /** For an agent from PutAgent. Empty: its current version. */
  agent_version: string;
  /** A JSON Schema for this run's answer, in place of the agent's. */
  output_schema_json: string;
  /** Lower limits for this run. Where the agent's are lower still, those hold. */
  budget?: Budget;
  /** The run waits in the store until this time, at most ten years away. Its session is busy meanwhile. */
  not_before?: string;
}

export interface StartRunResponse {
  session_id: string;
  /** The run that reads the message: a new one or, after steering, the current one. */
  run_id: string;
  /** The log's end before the message. Watch from here for all that follows from it. */
  after_seq: string;
}

export interface WaitRunRequest {
  session_id: string;
  /** Empty: the current run, or else the latest. */
  run_id: string;
}

export interface WaitRunResponse {
  /** Unset while the run waits for someone. */
  finished?: RunFinished;
  session?: Session;
}

export interface WatchSessionRequest {
  session_id: string;
  after_seq: string;
  /** Go on with new events and deltas after the stored ones. `attach` always does. */
  follow: boolean;
  /** Echoed in the reply to `attach`. */
  request_id: string;
}

export interface WatchSessionResponse {
  event?: Event;
  delta?: Delta;
}

export interface DecideRequest {
  request_id: string;
  approval_id: string;
  verdict: Verdict;
  /** The model sees the reason for a denial. */
  reason: string;
  /** With APPROVE: run these arguments instead. They are held against the schema and every rule. */
  arguments_json: string;
  /** With RESPOND: what the model gets as the tool's result. */
  result: string;
  /** The revision that the person saw. Once there has been an edit, APPROVE and RESPOND must give it. */
  revision: number;
  /** With APPROVE: do not let this rule ask again in this session. The rule must be rememberable. */
  remember: boolean;
  /** The person for whom a token with the delegate role speaks. */
  on_behalf_of: string;
}

export interface DecideResponse {
  approval?: Approval;
}

export interface SubmitToolResultRequest {
  request_id: string;
  session_id: string;
  call_id: string;
  text: string;
  is_error: boolean;
  attachments: Attachment[];
}

export type SubmitToolResultResponse = Record<string, never>;

export interface CancelRunRequest {
  request_id: string;
  session_id: string;
  /** Empty: the current run. May name a queued one. */
  run_id: string;
  /** Cancel every queued run too. */
  clear_queue: boolean;
}

export type CancelRunResponse = Record<string, never>;

export interface RetryRunRequest {
  request_id: string;
  session_id: string;
}

export interface RetryRunResponse {
  run_id: string;
  /** As in StartRunResponse. */
  after_seq: string;
}

export interface ForkSessionRequest {
  request_id: string;
  session_id: string;
  /** The last step to keep, with its calls' results. Zero keeps only the run's message. */
  after_step: number;
  /** Empty: the current run, or else the latest. */
  run_id: string;
  /** Empty: a minted id. */
  new_session_id: string;
  /** A message to go on with. Optional. */
  text: string;
  /** Added to the agent's present instructions, in place of what the original's request added. */
  instructions: string;
}

export interface ForkSessionResponse {
  session_id: string;
  run_id: string;
  /** Where it came from, and which calls the original has sent since. The model is told the same. */
  fork?: Fork;
}

export interface CallToolRequest {
  /** Without one, each request is a call of its own. */
  request_id: string;
  gateway: string;
  /** Its real name, such as "files.edit_file", or the one that MCP clients know. */
  tool: string;
  /** A JSON object, which the tool gets byte for byte. Empty means `{}`. */
  arguments_json: string;
  /** As in StartRunRequest. It needs the role `caller`. */
  context_json: string;
}

export interface CallToolResponse {
  session_id: string;
  run_id: string;
}

export type ListSchedulesRequest = Record<string, never>;

export interface ListSchedulesResponse {
  schedules: Schedule[];
}

export interface Schedule {
  name: string;
  cron: string;
  time_zone: string;
  agent: string;
  next_at?: string;
  record?: ScheduleRecord;
}

export interface GetApprovalRequest {
  approval_id: string;
  /** Also give `parameters_json`. That may wait for the tool's server. */
  with_parameters: boolean;
}

export interface GetApprovalResponse {
  approval?: Approval;
  /** The JSON Schema that an edit must fit. Empty if the approval is settled, or its tool cannot be had now. */
  parameters_json: string;
}

export interface WatchApprovalsRequest {
  /** With its descendants. Empty: every session of the tenant. */
  session_id: string;
  /** Empty: every agent. */
  agent: string;
}

export interface WatchApprovalsResponse {
  approval?: Approval;
  caught_up?: CaughtUp;
}

/** Every approval that was pending when the stream opened has been sent. */
export type CaughtUp = Record<string, never>;

export type ListAgentsRequest = Record<string, never>;

export interface ListAgentsResponse {
  agents: Agent[];
  /** The store is out of reach, so the tenant's own agents are missing. */
  incomplete: boolean;
}

export interface Agent {
  name: string;
  description: string;
  /** The provider's name for its model. */
  model: string;
  /** As configured; may hold globs. */
  tools: string[];
  /** Set for an agent from PutAgent: its current version. */
  version: string;
}

export interface GetAgentRequest {
  name: string;
  /** Empty: its current version. */
  version: string;
}

export interface GetAgentResponse {
  agent?: AgentDefinition;
}

export type ListWorkersRequest = Record<string, never>;

export interface ListWorkersResponse {
  workers: WorkerStatus[];
}

export interface WorkerStatus {
  /** These three are as in Worker. */
  id: string;
  versions: string[];
  draining: boolean;
  heard_at?: string;
  /** Its stream has not closed, and it has been silent for less than ten seconds. */
  alive: boolean;
}

export interface PutAgentRequest {
  agent?: AgentDefinition;
  /** If this version is older than the current one, and a worker that was deployed with the current one was alive in the last 30 seconds, leave that current. The old replicas of a rolling deploy then undo nothing. */
  keep_newer: boolean;
  /** For a program that hosts this version, to send every few seconds, so that a rollback takes effect. As `keep_newer`, but it stores no version anew, and replaces only one that was hosted in this way. */
  take_over: boolean;
}

export interface PutAgentResponse {
  /** A digest of the definition. */
  version: string;
  /** Differs from `version` only after `keep_newer` or `take_over`. Empty if the agent is deleted. */
  current_version: string;
  /** What is valid, but probably a mistake. */
  warnings: string[];
}

export interface DeleteAgentRequest {
  name: string;
}

export type DeleteAgentResponse = Record<string, never>;

export interface WorkRequest {
  worker?: Worker;
  /** The worker's tools. Only the agents' `name` and `worker_tools` are read. */
  agents: AgentDefinition[];
  /** How many calls it is offered at once. Default 16, at most 256. */
  max_calls: number;
}

export interface WorkResponse {
  offers: OfferedCall[];
}

/** A call that the worker may run once ReportWork has granted its claim, and not before. */
export interface OfferedCall {
  /** Its `call_id` is the idempotency key, and is the same in each attempt. */
  call?: CallRef;
  run_id: string;
  agent: string;
  tool: string;
  arguments_json: string;
  /** The run's `context_json`. */
  context_json: string;
  /** Counts from 1. */
  attempt: number;
  tenant: string;
  /** The W3C trace context, if there is one. */
  traceparent: string;
}

export interface ReportWorkRequest {
  worker?: Worker;
  /** Offers that the worker has room to start now. */
  claims: CallRef[];
  /** Send each until a reply has come. */
  results: WorkerResult[];
  /** Calls that it is running, to learn whether they are still wanted. */
  running: CallRef[];
}

/** Each list holds the ids of offers. */
export interface ReportWorkResponse {
  /** The claim is stored: run the call, once. */
  granted: string[];
  /** The claim or the result came too late, or the running call was cancelled or given up. */
  closed: string[];
}

export interface Calls {
  /** Gives a session a message, and returns once that is stored. The run then goes on by itself. NOT_FOUND: no such agent. FAILED_PRECONDITION: the session is busy and `if_busy` rejects, or `history` was given for a session that exists. */
  StartRun: { request: StartRunRequest; response: StartRunResponse };
  /** Returns once the run has ended, or its session waits for someone. NOT_FOUND: no such session or run. */
  WaitRun: { request: WaitRunRequest; response: WaitRunResponse };
  /** Answers an approval. Of racing answers one is recorded; a later one that agrees with it succeeds and changes nothing. NOT_FOUND: no such approval. INVALID_ARGUMENT: no verdict, or an edit that fails the tool's schema or is of a call that may have run. FAILED_PRECONDITION: settled otherwise (the message says how and by whom), a stale revision, or an edit that meets a stricter rule. PERMISSION_DENIED: not one of the rule's approvers. A question takes RESPOND or DENY, from a caller too. After an edit of a call with a preview, the approval is still pending, for its author too. */
  Decide: { request: DecideRequest; response: DecideResponse };
  /** Answers a client call. NOT_FOUND: no such session. FAILED_PRECONDITION: the call is not one that waits for the caller. */
  SubmitToolResult: { request: SubmitToolResultRequest; response: SubmitToolResultResponse };
  /** Stops a run: once this returns, its approvals are withdrawn and no further call starts. The same goes for its sub-agents. Calls in flight end as UNKNOWN. Cancelling a run that has ended changes nothing. NOT_FOUND: no such session or run. */
  CancelRun: { request: CancelRunRequest; response: CancelRunResponse };
  /** Starts a run, with a fresh budget, that goes on from where the latest one failed or hit a limit. NOT_FOUND: no such session. FAILED_PRECONDITION: it is busy, or its latest run ended otherwise. */
  RetryRun: { request: RetryRunRequest; response: RetryRunResponse };
  /** Starts a new session with a copy of the conversation up to a step, and the agent as it is now. No call is sent again by itself, and no approval carries over. NOT_FOUND: no such session, run or agent. INVALID_ARGUMENT: no such step, or a sub-agent's session. FAILED_PRECONDITION: the new session exists. */
  ForkSession: { request: ForkSessionRequest; response: ForkSessionResponse };
  /** Proposes one call of a gateway's tool, and returns once that is stored. It is a run with no model, under the gateway's rules; WaitRun gives its result. A `request_id` names the call for as long as its session is kept. NOT_FOUND: no such gateway or tool. UNAVAILABLE (TOOLS_UNAVAILABLE): the tool's server has never listed its tools, and nothing was stored. */
  CallTool: { request: CallToolRequest; response: CallToolResponse };
  /** Gives the tokens and the cost of the tenant's model calls in a period. */
  GetUsage: { request: GetUsageRequest; response: GetUsageResponse };
  /** Lists the tenant's schedules in this runner's config. */
  ListSchedules: { request: ListSchedulesRequest; response: ListSchedulesResponse };
  /** NOT_FOUND: no such session. */
  GetSession: { request: GetSessionRequest; response: GetSessionResponse };
  /** Lists the tenant's sessions, as the store does. */
  ListSessions: { request: ListSessionsRequest; response: ListSessionsResponse };
  /** Lists the runs that have ended. ListSessions has those under way. NOT_FOUND: no such session. */
  ListRuns: { request: ListRunsRequest; response: ListRunsResponse };
  /** Lists people's decisions, those of deleted sessions too, each with what came of it. */
  ListDecisions: { request: ListDecisionsRequest; response: ListDecisionsResponse };
  /** NOT_FOUND: no such approval. */
  GetApproval: { request: GetApprovalRequest; response: GetApprovalResponse };
  /** Lists approvals in pages that fit gRPC's default message limit. NOT_FOUND: no such session. */
  ListApprovals: { request: ListApprovalsRequest; response: ListApprovalsResponse };
  /** Lists this runner's configured agents that the caller's tenant may use, then the tenant's own. */
  ListAgents: { request: ListAgentsRequest; response: ListAgentsResponse };
  /** Gives the definition of an agent from PutAgent. NOT_FOUND: no such agent, or that version is not kept. */
  GetAgent: { request: GetAgentRequest; response: GetAgentResponse };
  /** Lists the tenant's workers that any runner has heard from in the last 30 seconds. */
  ListWorkers: { request: ListWorkersRequest; response: ListWorkersResponse };
  /** Stores an agent for the caller's tenant, and makes it the current version on every runner. A repeat changes nothing. INVALID_ARGUMENT: it is unsound, has a configured agent's name, or uses what `[api_agents]` does not permit. */
  PutAgent: { request: PutAgentRequest; response: PutAgentResponse };
  /** Deletes every version of an agent from PutAgent. Its runs fail when they next need it. A repeat changes nothing. INVALID_ARGUMENT: the agent is a configured one. */
  DeleteAgent: { request: DeleteAgentRequest; response: DeleteAgentResponse };
  /** Takes a worker's claims and results, at any runner, and is its heartbeat: send one each second. After ten seconds with none, the worker's claimed calls end as UNKNOWN. It is safe to repeat. */
  ReportWork: { request: ReportWorkRequest; response: ReportWorkResponse };
}

export interface Streams {
  /** Sends each event after `after_seq` once, in order. A slow reader may lose deltas, never events. NOT_FOUND: no such session. FAILED_PRECONDITION, with the reason SEQ_BEYOND_LOG: `follow` or `attach` from beyond the log's end, as after a restore. Read the session anew. */
  WatchSession: { request: WatchSessionRequest; response: WatchSessionResponse };
  /** Sends the pending approvals, then `caught_up`, then every change. A reader that falls far behind gets the latest state of what it knew as pending, and what is pending now. */
  WatchApprovals: { request: WatchApprovalsRequest; response: WatchApprovalsResponse };
  /** Offers a worker the tenant's calls of its tools. An empty response comes at once, and after each two seconds with no offer. If the stream closes and the worker opens no other within half a second, its claimed calls end as UNKNOWN. */
  Work: { request: WorkRequest; response: WorkResponse };
}
