// From a program's options to the requests that begin a run.

import { micros, timestamp, writeExactly } from "./json.js";
import { type Output, schemaJson } from "./output.js";
import { checkKeys, oneOf, type Tool } from "./tool.js";
import { type Init, requestId } from "./transport.js";
import type * as wire from "./wire.js";

const IF_BUSY = {
  reject: "IF_BUSY_REJECT",
  queue: "IF_BUSY_QUEUE",
  steer: "IF_BUSY_STEER",
  interrupt: "IF_BUSY_INTERRUPT",
} as const;
const START_OPTIONS =
  "session ifBusy instructions context labels tools clientTools attachments history output notBefore " +
  "maxSteps maxTotalTokens maxCost requestId";

export interface StartOptions<T = unknown> {
  session?: string;
  ifBusy?: keyof typeof IF_BUSY;
  instructions?: string;
  /** Rules and tools see it, and the model does not. */
  context?: object;
  labels?: Record<string, string>;
  /** Narrows the run to these of the agent's tools. */
  tools?: readonly (Tool | string)[];
  clientTools?: Init<wire.ClientTool[]>;
  /** A `File` is an image, a PDF or text. */
  attachments?: readonly (Init<wire.Attachment> | File)[];
  history?: Init<wire.HistoryMessage[]>;
  /** The schema of this run's answer, in place of the agent's. */
  output?: Output<T>;
  notBefore?: Date;
  /** These three can lower the agent's limits. */
  maxSteps?: number;
  maxTotalTokens?: number;
  maxCost?: number;
  /** With one of your own, even a restarted program starts the run only once. */
  requestId?: string;
}

export interface ForkOptions<T = unknown> {
  /** The last step to keep. */
  afterStep: number;
  /** Default: the session's latest. */
  runId?: string;
  newSession?: string;
  text?: string;
  instructions?: string;
  /** Only reads the answer. The fork keeps the original's schema. */
  output?: Output<T>;
  requestId?: string;
}

export async function startRequest(text: string, options: StartOptions): Promise<Init<wire.StartRunRequest>> {
  checkKeys("start()", options, START_OPTIONS);
  const { instructions, context, labels, history, maxSteps, maxTotalTokens, maxCost } = options;
  const tools = options.tools?.map((it) => (typeof it === "string" ? it : it.name));
  if (tools?.length === 0) throw new TypeError("tools is a list of at least one name or glob");
  const budget = {
    max_steps: maxSteps,
    max_total_tokens: maxTotalTokens?.toString(),
    max_cost_micros: micros(maxCost),
  };
  return {
    request_id: options.requestId || requestId(),
    session_id: options.session,
    if_busy: oneOf("ifBusy", IF_BUSY, options.ifBusy ?? "reject"),
    context_json: context && writeExactly(context),
    client_tools: options.clientTools,
    attachments: await Promise.all((options.attachments ?? []).map(attachmentOf)),
    output_schema_json: schemaJson(options.output),
    not_before: timestamp(options.notBefore),
    budget: Object.values(budget).some(Boolean) ? budget : undefined,
    ...{ text, instructions, labels, tools, history },
  };
}

async function attachmentOf(given: Init<wire.Attachment> | File): Promise<Init<wire.Attachment>> {
  if (!(given instanceof Blob)) return given;
  return { name: given.name, data: Buffer.from(await given.arrayBuffer()).toString("base64") };
}

export function forkRequest(session_id: string, options: ForkOptions): Init<wire.ForkSessionRequest> {
  checkKeys("fork()", options, "afterStep runId newSession text instructions output requestId");
  const { afterStep: after_step, runId: run_id, newSession: new_session_id, text, instructions } = options;
  if (after_step === undefined) throw new TypeError("fork() needs `afterStep`, the last step to keep");
  return { request_id: options.requestId, session_id, after_step, run_id, new_session_id, text, instructions };
}
