// A scripted model, for tests and tutorials that need no key.

import { writeExactly } from "./json.js";
import type { Tool } from "./tool.js";

export interface ScriptedCall {
  tool: string;
  arguments: string;
}

export type Turn = string | ScriptedCall | readonly (string | ScriptedCall)[];

/** A call that the scripted model makes. */
export function call(tool: Tool | string, input: object = {}): ScriptedCall {
  return { tool: typeof tool === "string" ? tool : tool.name, arguments: writeExactly(input) };
}

/**
 * A model for `Fermata.local({ models })`. Each session plays these turns, over and over.
 * A turn is a text, a call, or a list of both. `{result}` in a text stands for the latest results.
 */
export function script(...turns: Turn[]): Record<string, unknown> {
  const played = turns.map((turn) => {
    const parts = [turn].flat();
    return {
      text: parts.filter((it) => typeof it === "string").join(""),
      calls: parts.filter((it) => typeof it !== "string"),
    };
  });
  return { script: played };
}
