// Runs a worker's function, and turns what comes of it into a result.

import { inspect } from "node:util";

import type { Agent } from "./agent.js";
import type { Log } from "./errors.js";
import { parseExactly, writeExactly } from "./json.js";
import { Result } from "./tool.js";
import type { Init } from "./transport.js";
import type * as wire from "./wire.js";

/** A little above what the runner keeps, so that it is the runner that notes the cut. */
const TEXT_LENGTH = 1 << 20;
/** In base64. */
const IMAGE_LENGTH = Math.ceil(((2 << 20) * 4) / 3);

export async function runCall(
  agents: readonly Agent[],
  offer: wire.OfferedCall,
  ref: wire.CallRef,
  signal: AbortSignal,
  log: Log,
): Promise<Init<wire.WorkerResult>> {
  let result: Result;
  try {
    const tool = agents.find((it) => it.name === offer.agent)?.functions.find((it) => it.name === offer.tool);
    if (!tool) throw new Error(`this worker has no tool ${offer.tool}`);
    const { run_id: runId, tenant, attempt, traceparent } = offer;
    const [ids, context] = [
      { idempotencyKey: ref.call_id, sessionId: ref.session_id, runId },
      parseExactly(offer.context_json || "{}"),
    ];
    const value = await tool.invoke(offer.arguments_json, { ...ids, tenant, attempt, context, traceparent, signal });
    result = value instanceof Result ? value : new Result({ text: textOf(value) });
  } catch (error) {
    if (!signal.aborted) log(`the tool ${offer.tool} failed`, error);
    result = new Result({ text: error instanceof Error ? String(error) : textOf(error), isError: true });
  }
  const { attachments = [], isError } = result.parts;
  const [text, fit] = [textOf(result.parts.text ?? ""), sizeOf({ attachments }) <= IMAGE_LENGTH];
  const note = fit ? "" : "[The result's images were left out: they are over 2 MiB.]\n";
  return {
    call: ref,
    text: (note + text).slice(0, TEXT_LENGTH),
    is_error: Boolean(isError),
    attachments: fit ? attachments : [],
  };
}

export function sizeOf({ text = "", attachments = [] }: Init<wire.WorkerResult>): number {
  return attachments.reduce((size, image) => size + (image.data?.length ?? 0), text.length);
}

function textOf(value: unknown): string {
  if (typeof value === "string" || value === undefined) return value ?? "Done.";
  try {
    return writeExactly(value);
  } catch {
    // The function has done its work, so this must not pass for its failure.
    return inspect(value);
  }
}
