// The parts of the API's messages that the page reads. 64-bit numbers arrive as text.

interface Identity {
  name: string;
  subject: string;
  groups: string[];
  tenant: string;
  roles: string[];
  open: boolean;
  now: number;
}

interface Decision {
  verdict: string;
  by: string;
  subject: string;
  via: string;
  reason: string;
  arguments_json: string;
  time: string;
  revision: number;
  result: string;
  remember: boolean;
}

interface Approval {
  id: string;
  session_id: string;
  call_id: string;
  kind: string;
  tool: string;
  arguments_json: string;
  proposed_arguments_json: string;
  revision: number;
  rule: string;
  doubt: string;
  state: string;
  may_have_run: boolean;
  requested_at: string;
  expires_at?: string;
  decisions: Decision[];
  agent: string;
  approvers: string[];
  quorum: number;
  rememberable: boolean;
  question?: Question;
  ancestor_session_ids: string[];
  summary: string;
  preview: string;
  preview_info?: { tool: string; failed: boolean; omitted_bytes: string; changes: string };
  labels: Record<string, string>;
}

interface Question {
  text: string;
  options: string[];
  answer_schema_json: string;
}

interface DecisionRecord {
  time: string;
  by: string;
  via: string;
  verdict: string;
  edited: boolean;
  approval_id: string;
  approval_state: string;
  kind: string;
  agent: string;
  tool: string;
  sent: boolean;
  asked_again: boolean;
  outcome: string;
  erased: boolean;
  summary: string;
  proposed_arguments_json: string;
  decided_arguments_json: string;
  reason: string;
}

interface Answer {
  verdict: string;
  reason?: string;
  arguments_json?: string;
  result?: string;
  remember?: boolean;
}

interface Usage {
  input_tokens: string;
  output_tokens: string;
  estimated_tokens: string;
  cost_micros: string;
}

interface UsageRow {
  agent: string;
  model: string;
  usage?: Usage;
  model_calls: string;
}

interface RunError {
  reason: string;
  message: string;
}

interface Session {
  id: string;
  agent: string;
  state: string;
  last_seq: string;
  usage?: Usage;
  labels: Record<string, string>;
  last_error?: RunError;
  next_retry_at?: string;
  created_at: string;
  updated_at: string;
  current_run_id: string;
  parent_session_id: string;
  pending_approvals: Approval[];
  open_calls: { state: string }[];
}

interface Attachment {
  media_type: string;
  name: string;
  data?: string;
  url?: string;
}

interface Said {
  text: string;
  attachments: Attachment[];
}

interface CallRef {
  call_id: string;
  tool: string;
  arguments_json?: string;
}

interface ModelResponded {
  parts: { text?: string; reasoning?: string; tool_call?: CallRef }[];
  step: number;
  usage?: Usage;
  model: string;
  output_problem: string;
  asked_again: string;
}

interface RunFinished {
  status: string;
  error?: RunError;
  steps: number;
  usage?: Usage;
  stop_reason: string;
  outcome: string;
}

interface Run extends RunFinished {
  session_id: string;
  agent: string;
  text: string;
  finished_at: string;
  labels: Record<string, string>;
}

interface SessionEvent {
  run_id: string;
  seq: string;
  time: string;
  actor: string;
  run_started?: Said & {
    retry_of: string;
    not_before?: string;
    parent?: { ancestors: { session_id: string }[] };
    fork?: { session_id: string; after_step: number; later_calls: { tool: string }[] };
    gateway_call?: { gateway: string; call: CallRef };
  };
  message_received?: Said & { if_busy: string };
  history_imported?: { messages: (Said & { role: string; tool_calls: CallRef[] })[] };
  model_responded?: ModelResponded;
  history_summarized?: { text: string; facts: string[]; failure: string };
  approval_requested?: { approval: Approval; via_call_id: string };
  approval_decided?: { approval: Approval; via_call_id: string };
  tool_call_started?: CallRef & { attempt: number; client: boolean; child_session_id: string; wakes_at?: string };
  tool_call_reconciled?: CallRef & { finding: string; detail: string };
  tool_call_finished?: CallRef & Said & { outcome: string; usage?: Usage };
  cancel_requested?: object;
  run_finished?: RunFinished;
}

interface Delta {
  run_id: string;
  step: number;
  attempt: number;
  offset: string;
  text?: string;
  reasoning?: string;
}

interface Paged {
  next_page_token: string;
  incomplete?: boolean;
}

interface Replies {
  Identify: Identity;
  OfferSignIn: { sign_on: boolean };
  BeginSignIn: { url: string; state: string; verifier: string };
  FinishSignIn: { id_token: string; refresh_token?: string };
  Markdown: MarkdownToken[][];
  GetApproval: { approval: Approval; parameters_json: string };
  GetSession: { session: Session };
  Decide: { approval: Approval };
  StartRun: { session_id: string };
  ForkSession: { session_id: string };
  CancelRun: object;
  RetryRun: object;
  ListSessions: Paged & { sessions: Session[] };
  ListRuns: Paged & { runs: Run[] };
  ListDecisions: Paged & { decisions: DecisionRecord[] };
  ListAgents: {
    agents: { name: string; description: string; model: string; tools: string[]; version: string }[];
    incomplete: boolean;
  };
  ListSchedules: {
    schedules: {
      name: string;
      cron: string;
      time_zone: string;
      agent: string;
      next_at?: string;
      record?: { fired: string; skipped: string; last_session_id: string };
    }[];
  };
  ListWorkers: { workers: { id: string; versions: string[]; draining: boolean; heard_at: string; alive: boolean }[] };
  GetUsage: {
    usage?: Usage;
    rows: UsageRow[];
    intervals: { start: string; usage?: Usage }[];
    max_cost_micros_per_month: string;
  };
}

interface Streams {
  WatchApprovals: { approval?: Approval; caught_up?: object };
  WatchSession: { event?: SessionEvent; delta?: Delta };
}

type Child = Node | string | false | undefined;

/** Text, an element's kind with its detail, or an element's end. */
type MarkdownToken = string | [string, string] | null;

type JsonNode =
  | { kind: "literal"; raw: string }
  | { kind: "string"; raw: string; text: string }
  | { kind: "object" | "array"; members: [string, JsonNode][] };

/** A tool's author may have written anything in any of these. */
interface Schema {
  $ref?: string;
  type?: string | string[];
  description?: unknown;
  enum?: unknown;
  required?: unknown;
  properties?: Record<string, Schema>;
  items?: Schema;
  anyOf?: Schema[];
  oneOf?: Schema[];
  allOf?: Schema[];
}

/** One showing of a view. The signal aborts when the reader leaves it. */
interface Visit {
  identity: Identity;
  query: URLSearchParams;
  signal: AbortSignal;
}

interface FeedOptions {
  /** Its call is highlighted and, once it is settled, the feed opens there. */
  around?: Approval;
  isAtEnd?: () => boolean;
  /** For each event that comes while it follows. */
  onEvent?: (event: SessionEvent) => void;
  onRunEnd?: (runId: string, end: RunFinished) => void;
  fork?: (runId: string, step: number) => void;
  cancel?: (runId: string) => void;
}
