// The parts of the API's messages that the page reads. 64-bit numbers arrive as text.

interface Identity {
  name: string;
  tenant: string;
  roles: string[];
  open: boolean;
  now: number;
}

interface Decision {
  verdict: string;
  by: string;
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
  question?: { text: string; options: string[]; answer_schema_json: string };
  ancestor_session_ids: string[];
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
  cost_micros: string;
}

interface RunError {
  message: string;
}

interface Session {
  agent: string;
  state: string;
  last_seq: string;
  usage?: Usage;
  labels: Record<string, string>;
  last_error?: RunError;
}

interface Said {
  text: string;
  attachments: { media_type: string }[];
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
}

interface RunFinished {
  status: string;
  error?: RunError;
  steps: number;
  usage?: Usage;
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
    fork?: { session_id: string; after_step: number };
    gateway_call?: { gateway: string; call: CallRef };
  };
  message_received?: Said & { if_busy: string };
  history_imported?: { messages: (Said & { role: string; tool_calls: CallRef[] })[] };
  model_responded?: ModelResponded;
  history_summarized?: { text: string; facts: string[]; failure: string };
  approval_requested?: { approval: Approval; via_call_id: string };
  approval_decided?: { approval: Approval; via_call_id: string };
  tool_call_started?: CallRef & { attempt: number; client: boolean; child_session_id: string; wakes_at?: string };
  tool_call_finished?: CallRef & Said & { outcome: string };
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

interface Replies {
  Identify: Identity;
  GetApproval: { approval: Approval };
  GetSession: { session: Session };
  Decide: { approval: Approval };
}

interface Streams {
  WatchApprovals: { approval?: Approval; caught_up?: object };
  WatchSession: { event?: SessionEvent; delta?: Delta };
}

type Child = Node | string | false | undefined;
