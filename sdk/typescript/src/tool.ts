// Functions as tools.

import type { StandardSchemaV1 } from "@standard-schema/spec";

import { warn } from "./errors.js";
import { duration, hasLongNumber, parseExactly, writeExactly } from "./json.js";
import { describe, jsonSchemaOf } from "./schema.js";
import type { Init } from "./transport.js";
import type * as wire from "./wire.js";

/** One call of a tool. */
export interface Call {
  /** The same in each attempt. Pass it on to whatever the tool pays or sends with. */
  idempotencyKey: string;
  sessionId: string;
  runId: string;
  tenant: string;
  attempt: number;
  /** The caller's own data for the run. The model does not see it. */
  context: Record<string, unknown>;
  traceparent: string;
  /** Aborted once the result is no longer wanted. */
  signal: AbortSignal;
}

/** For a tool that gives images, or reports an error without throwing one. */
export class Result {
  constructor(readonly parts: { text?: string; attachments?: Init<wire.Attachment[]>; isError?: boolean }) {}
}

/** Who may decide, for how long, and what they are told. */
export interface Terms {
  approvers?: readonly string[];
  quorum?: number;
  /** In milliseconds. */
  expiresAfter?: number;
  rememberable?: boolean;
  /** One sentence for approvers, such as "Refund {args.amount} EUR". */
  summary?: string;
}

export interface ToolOptions<Input> extends Terms {
  name: string;
  description?: string;
  /** Any Standard Schema. It checks and converts the arguments. */
  input?: StandardSchemaV1<unknown, Input>;
  /** The JSON Schema that the model sees. Default: the one that `input` gives. */
  parameters?: object;
  /** `true`, the default, always asks a person, and `false` never. A CEL condition asks if true. */
  ask?: boolean | string;
  /** A CEL condition under which the call is refused unasked. */
  deny?: string;
  /** What follows if this process is lost during the call. Default: "report". */
  ifUnknown?: "report" | "retry" | "ask";
  /** In milliseconds. Default: 10 minutes. */
  timeout?: number;
  /** With `false`, a session's calls go one at a time. */
  parallel?: boolean;
  /** A string is the result as it is. Anything else is written as JSON. */
  run(this: void, input: Input, call: Call): unknown;
}

/** A function that an agent can call. */
export interface Tool<Input = never> {
  readonly name: string;
  readonly run: (input: Input, call: Call) => unknown;
  readonly declared: Init<wire.WorkerTool>;
  readonly rules: Init<wire.Rule[]>;
  /** Calls the function with a model's arguments. */
  invoke(argumentsJson: string, call: Call): Promise<unknown>;
}

const IF_UNKNOWN = { report: "IF_UNKNOWN_REPORT", retry: "IF_UNKNOWN_RETRY", ask: "IF_UNKNOWN_ASK" } as const;
const OPTIONS =
  "name description input parameters ask deny ifUnknown timeout parallel run approvers quorum expiresAfter rememberable summary";

export function tool<Input = Record<string, unknown>>(options: ToolOptions<Input>): Tool<Input> {
  const { name, description, input, run, ifUnknown = "report" } = options;
  checkKeys(`the tool ${name}`, options, OPTIONS);
  if (typeof run !== "function") throw new TypeError(`the tool ${name} needs a function as \`run\``);
  if (input && !("~standard" in input))
    throw new TypeError(`\`input\` of ${name} is no Standard Schema; give a JSON Schema as \`parameters\``);
  return {
    name,
    run,
    declared: {
      name,
      description,
      parameters_json: writeExactly(options.parameters ?? schemaOf(name, input)),
      if_unknown: oneOf("ifUnknown", IF_UNKNOWN, ifUnknown),
      timeout: duration(options.timeout),
      sequential: options.parallel === false,
    },
    rules: rulesOf(options).map((rule) => ({ ...rule, tool: name })),
    async invoke(argumentsJson, call) {
      const given = parseExactly(argumentsJson);
      const checked = (await input?.["~standard"].validate(given)) ?? { value: given as Input };
      if (!("issues" in checked && checked.issues)) return run(checked.value, call);
      const issues = [describe(checked.issues, "the arguments")];
      if (hasLongNumber(given)) issues.push("a number may have too many digits for this tool: use at most 15");
      return new Result({ text: `The call did not run. ${issues.join("; ")}`, isError: true });
    },
  };
}

function schemaOf(name: string, input?: StandardSchemaV1): object {
  const schema = jsonSchemaOf(input);
  if (schema) return schema;
  if (input)
    warn(`\`input\` of ${name} gives no JSON Schema, so the model is not told its arguments; add \`parameters\``);
  return { type: "object", properties: {} };
}

function rulesOf({ name, ask = true, deny, ...terms }: Omit<ToolOptions<never>, "input" | "run">): Init<wire.Rule>[] {
  if (ask === "" || !["boolean", "string"].includes(typeof ask)) {
    throw new TypeError(`\`ask\` of ${name} is true, false, or a CEL condition such as "args.amount > 100"`);
  }
  if (ask === false && Object.values(termsOf(terms)).some((it) => it !== undefined)) {
    throw new TypeError(`nobody approves ${name}, with \`ask: false\`: leave the approval's options out`);
  }
  const rules: Init<wire.Rule>[] = deny ? [{ action: "ACTION_DENY", when: deny }] : [];
  if (ask) rules.push({ action: "ACTION_ASK", when: ask === true ? "" : ask, ...termsOf(terms) });
  if (ask !== true) rules.push({ action: "ACTION_ALLOW" });
  return rules;
}

export function termsOf({ approvers, quorum, expiresAfter, rememberable, summary }: Terms): Init<wire.Rule> {
  return { approvers, quorum, expires_after: duration(expiresAfter), rememberable, summary };
}

/** In JavaScript, a misspelt `deny` or `approvers` would otherwise guard nothing. */
export function checkKeys(what: string, options: object, known: string): void {
  const unknown = Object.keys(options).find((key) => !known.split(" ").includes(key));
  if (unknown) throw new TypeError(`${what} has no option \`${unknown}\`; it has: ${known.replaceAll(" ", ", ")}`);
}

export function oneOf<K extends string, V>(what: string, values: Record<K, V>, key: K): V {
  if (!Object.hasOwn(values, key)) throw new TypeError(`${what} is one of ${Object.keys(values).join(", ")}`);
  return values[key];
}
