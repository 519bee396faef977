// An agent, as a program defines it.

import { duration, micros } from "./json.js";
import { type Output, schemaJson } from "./output.js";
import { checkKeys, oneOf, type Terms, termsOf, type Tool } from "./tool.js";
import type { Init } from "./transport.js";
import type * as wire from "./wire.js";

const ACTIONS = { allow: "ACTION_ALLOW", ask: "ACTION_ASK", deny: "ACTION_DENY" } as const;
const OPTIONS =
  "model instructions description tools builtins output rules defaultAction maxSteps maxTotalTokens maxWorkingTime " +
  "maxCost maxDepth fallback compaction compactionModel";

/** Decides the calls of the tools that match a glob, if `when`, a CEL condition, holds. */
export interface Rule extends Terms {
  tool: string;
  action: keyof typeof ACTIONS;
  when?: string;
  name?: string;
}

export interface AgentOptions<T = unknown> {
  /** The name of a `[models.NAME]` table in the runner's config. Default: "main". */
  model?: string;
  instructions?: string;
  description?: string;
  /** Functions of this program, sub-agents, and globs over the tools in the runner's config. */
  tools?: readonly (Tool | Agent | string)[];
  builtins?: readonly ("ask_user" | "sleep")[];
  /** The schema of its answers. */
  output?: Output<T>;
  /** These come before the tools' own `ask` and `deny`. The first match decides a call. */
  rules?: readonly Rule[];
  /** Default: "ask". */
  defaultAction?: keyof typeof ACTIONS;
  maxSteps?: number;
  maxTotalTokens?: number;
  /** In milliseconds. */
  maxWorkingTime?: number;
  /** US dollars in one run, with its sub-agents. */
  maxCost?: number;
  /** How many levels of sub-agents may lie below it. Default 3. */
  maxDepth?: number;
  /** Models that take over, in this order. */
  fallback?: readonly string[];
  /** Default: "window". */
  compaction?: "window" | "summary";
  compactionModel?: string;
}

export class Agent<T = unknown> {
  readonly output?: Output<T>;
  readonly subAgents: readonly Agent[];
  readonly model: string;
  readonly functions: readonly Tool[];
  readonly definition: Init<wire.AgentDefinition>;

  constructor(
    readonly name: string,
    options: AgentOptions<T> = {},
  ) {
    if (typeof name !== "string") throw new TypeError('an agent\'s name comes first: new Agent("support", { ... })');
    checkKeys(`the agent ${name}`, options, OPTIONS);
    const { model = "main", instructions, description, tools = [], rules = [], defaultAction = "ask" } = options;
    this.model = model;
    this.output = options.output;
    this.subAgents = tools.filter((it) => it instanceof Agent);
    this.functions = tools.filter((it): it is Tool => typeof it !== "string" && !(it instanceof Agent));
    if (this.functions.some((it) => !it.declared)) throw new TypeError(`a tool of ${name} was not made by tool()`);
    this.definition = {
      name,
      description,
      model,
      instructions,
      worker_tools: this.functions.map((it) => it.declared),
      tools: tools.filter((it) => typeof it === "string"),
      rules: [
        ...rules.map(ruleOf),
        ...this.functions.flatMap((it) => it.rules),
        // To hand a task over does nothing yet: each call of the sub-agent is decided by itself.
        ...this.subAgents.map((it) => ruleOf({ tool: it.name, action: "allow" })),
      ],
      default_action: oneOf("defaultAction", ACTIONS, defaultAction),
      budget: {
        max_steps: options.maxSteps ?? 100,
        max_total_tokens: options.maxTotalTokens?.toString(),
        max_working_time: duration(options.maxWorkingTime),
        max_cost_micros: micros(options.maxCost),
      },
      sub_agents: this.subAgents.map(({ name, definition }) => ({
        name,
        agent: name,
        description: definition.description,
      })),
      builtins: options.builtins,
      output_schema_json: schemaJson(options.output),
      max_depth: options.maxDepth,
      fallback: options.fallback,
      compaction: options.compaction === "window" ? undefined : options.compaction,
      compaction_model: options.compactionModel,
    };
  }
}

/** Each once, after its sub-agents. */
export function withSubAgents(agents: readonly Agent[]): Agent[] {
  const all = [...new Set(agents.flatMap((agent) => [...withSubAgents(agent.subAgents), agent]))];
  if (new Set(all.map((agent) => agent.name)).size < all.length) throw new TypeError("two agents have the same name");
  return all;
}

function ruleOf(rule: Rule): Init<wire.Rule> {
  checkKeys("a rule", rule, "tool action when name approvers quorum expiresAfter rememberable summary");
  const { tool, when, name } = rule;
  return { tool, when, name, action: oneOf("a rule's action", ACTIONS, rule.action), ...termsOf(rule) };
}
