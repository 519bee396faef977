// A call to decide or a question, and the answers to it.

import { hasReason } from "./errors.js";
import { parseExactly, writeExactly } from "./json.js";
import { checkKeys } from "./tool.js";
import { type Init, requestId, type Transport } from "./transport.js";
import type * as wire from "./wire.js";

export interface Deciding {
  /** The person for whom a token with the delegate role speaks. */
  onBehalfOf?: string;
  requestId?: string;
}

/** An answer is about this revision, and gives the approval as it then stands. */
export type Approval = wire.Approval & Answers;

class Answers {
  readonly #transport: Transport;
  readonly #asked: wire.Approval;

  constructor(asked: wire.Approval, transport: Transport) {
    this.#asked = asked;
    this.#transport = transport;
  }

  /** What runs if it is approved, with every digit. */
  get arguments(): Record<string, unknown> {
    return parseExactly(this.#asked.arguments_json);
  }

  get isPending(): boolean {
    return this.#asked.state === "APPROVAL_STATE_PENDING";
  }

  /** `arguments` run in place of the model's. `remember` lifts the rule in this session. */
  async approve(
    options: Deciding & { arguments?: object; remember?: boolean; reason?: string } = {},
  ): Promise<Approval> {
    // An edit under a wrong key would approve the call as it was.
    checkKeys("approve()", options, "arguments remember reason onBehalfOf requestId");
    const { remember, reason } = options;
    const arguments_json = options.arguments && writeExactly(options.arguments);
    return this.#decide({ verdict: "VERDICT_APPROVE", arguments_json, remember, reason }, options);
  }

  /** The model sees the reason. */
  deny(reason = "", who: Deciding = {}): Promise<Approval> {
    return this.#decide({ verdict: "VERDICT_DENY", reason }, who);
  }

  /** The tool does not run, and the model gets this as its result. */
  respond(result: string, who: Deciding = {}): Promise<Approval> {
    return this.#decide({ verdict: "VERDICT_RESPOND", result }, who);
  }

  /** Answers a `question`. What is no string goes as JSON. `deny` declines to answer. */
  answer(answer: unknown, who: Deciding = {}): Promise<Approval> {
    return this.respond(typeof answer === "string" ? answer : writeExactly(answer), who);
  }

  async #decide(answer: Init<wire.DecideRequest>, who: Deciding): Promise<Approval> {
    const { id: approval_id, revision } = this.#asked;
    const request = {
      ...answer,
      approval_id,
      revision,
      on_behalf_of: who.onBehalfOf,
      request_id: who.requestId ?? requestId(),
    };
    return bind((await this.#transport.call("Decide", request)).approval, this.#transport);
  }
}

export function bind(approval: wire.Approval | undefined, transport: Transport): Approval {
  if (!approval) throw new TypeError("the runner's reply has no approval");
  return Object.assign(new Answers(approval, transport), approval);
}

export async function getApproval(transport: Transport, approval_id: string): Promise<Approval> {
  return bind((await transport.call("GetApproval", { approval_id })).approval, transport);
}

/** The pending approvals, and then each change, once: also those during a break. */
export async function* watchApprovals(
  transport: Transport,
  request: Init<wire.WatchApprovalsRequest>,
  signal?: AbortSignal,
): AsyncGenerator<Approval> {
  const pending = new Map<string, wire.Approval>();
  let unconfirmed = new Map<string, wire.Approval>();
  for await (const response of transport.follow("WatchApprovals", request, true, signal)) {
    const changed = response?.approval ? [response.approval] : [];
    if (!response) unconfirmed = new Map(pending);
    for (const known of response?.caught_up ? unconfirmed.values() : [])
      changed.push(await asItEnded(transport, known));
    for (const approval of changed) {
      const isNews = JSON.stringify(pending.get(approval.id)) !== JSON.stringify(approval);
      unconfirmed.delete(approval.id);
      if (approval.state === "APPROVAL_STATE_PENDING") pending.set(approval.id, approval);
      else pending.delete(approval.id);
      if (isNews) yield bind(approval, transport);
    }
  }
}

async function asItEnded(transport: Transport, known: wire.Approval): Promise<wire.Approval> {
  try {
    return (await transport.call("GetApproval", { approval_id: known.id })).approval ?? known;
  } catch (error) {
    if (!hasReason(error, "APPROVAL_NOT_FOUND")) throw error;
    return { ...known, state: "APPROVAL_STATE_WITHDRAWN" };
  }
}
