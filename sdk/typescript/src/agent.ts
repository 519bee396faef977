// An agent, as a program defines it.

import { duration } from "./json.js";
import { checkKeys, oneOf, type Terms, termsOf, type Tool } from "./tool.js";
import type { Init } from "./transport.js";
import type * as wire from "./wire.js";

const ACTIONS = { allow: "ACTION_ALLOW", ask: "ACTION_ASK", deny: "ACTION_DENY" } as const;
const OPTIONS = "model instructions description tools rules defaultAction maxSteps maxTotalTokens maxWorkingTime";

/** Decides the calls of the tools that match a glob, if `when`, a CEL condition, holds. */
export interface Rule extends Terms {
  tool: string;
  action: keyof typeof ACTIONS;
  when?: string;
  name?: string;
}

export interface AgentOptions {
  /** The name of a `[models.NAME]` table in the runner's config. Default: "main". */
  model?: string;
  instructions?: string;
  description?: string;
  /** Functions of this program, and globs over the tools in the runner's config. */
  tools?: readonly (Tool | string)[];
  /** These come before the tools' own `ask` and `deny`. The first match decides a call. */
  rules?: readonly Rule[];
  /** Default: "ask". */
  defaultAction?: keyof typeof ACTIONS;
  maxSteps?: number;
  maxTotalTokens?: number;
  /** In milliseconds. */
  maxWorkingTime?: number;
}

export class Agent {
  readonly model: string;
  readonly functions: readonly Tool[];
  readonly definition: Init<wire.AgentDefinition>;

  constructor(
    readonly name: string,
    options: AgentOptions = {},
  ) {
    if (typeof name !== "string") throw new TypeError('an agent\'s name comes first: new Agent("support", { ... })');
    checkKeys(`the agent ${name}`, options, OPTIONS);
    const { model = "main", instructions, description, tools = [], rules = [], defaultAction = "ask" } = options;
    this.model = model;
    this.functions = tools.filter((it) => typeof it !== "string");
    if (this.functions.some((it) => !it.declared)) throw new TypeError(`a tool of ${name} was not made by tool()`);
    this.definition = {
      name,
      description,
      model,
      instructions,
      worker_tools: this.functions.map((it) => it.declared),
      tools: tools.filter((it) => typeof it === "string"),
      rules: [...rules.map(ruleOf), ...this.functions.flatMap((it) => it.rules)],
      default_action: oneOf("defaultAction", ACTIONS, defaultAction),
      budget: {
        max_steps: options.maxSteps ?? 100,
        max_total_tokens: options.maxTotalTokens?.toString(),
        max_working_time: duration(options.maxWorkingTime),
      },
    };
  }
}

function ruleOf(rule: Rule): Init<wire.Rule> {
  checkKeys("a rule", rule, "tool action when name approvers quorum expiresAfter rememberable");
  const { tool, when, name } = rule;
  return { tool, when, name, action: oneOf("a rule's action", ACTIONS, rule.action), ...termsOf(rule) };
}
