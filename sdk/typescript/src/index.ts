// Durable agents with human approvals: the TypeScript SDK for Fermata.

export { Agent, type AgentOptions, type Rule } from "./agent.js";
export type { Approval, Deciding } from "./approval.js";
export { Fermata, type Options } from "./client.js";
export { FermataError, RunError } from "./errors.js";
export type { Event } from "./events.js";
export type { LocalOptions } from "./local.js";
export type { Finished, Output } from "./output.js";
export type { ForkOptions, StartOptions } from "./requests.js";
export type { Run } from "./run.js";
export { type Call, Result, type Tool, tool, type ToolOptions } from "./tool.js";
export type { Init } from "./transport.js";
export type * as wire from "./wire.js";
