// The client.

import { setTimeout as sleep } from "node:timers/promises";

import { type Agent, withSubAgents } from "./agent.js";
import { type Approval, bind, getApproval, watchApprovals } from "./approval.js";
import { explain, FermataError, hasReason, type Log, warn } from "./errors.js";
import { type Event, stored } from "./events.js";
import { timestamp, writeExactly } from "./json.js";
import { Local, type LocalOptions } from "./local.js";
import type { Output } from "./output.js";
import { type ForkOptions, forkRequest, type StartOptions, startRequest } from "./requests.js";
import { Run, type Stoppable, watch } from "./run.js";
import { drainOnSigterm, onStop } from "./signals.js";
import { checkKeys } from "./tool.js";
import { type Init, requestId, Transport } from "./transport.js";
import type * as wire from "./wire.js";
import { Worker } from "./worker.js";

const MUTATIONS = ["StartRun", "Decide", "SubmitToolResult", "CancelRun", "RetryRun", "ForkSession", "CallTool"];
const TAKE_OVER_MS = 5000;

export interface Options {
  /** They and their sub-agents are put at once, and served until the client closes. */
  agents?: readonly Agent[];
  /** With `false`, the agents are not put, and the token needs no deployer role. */
  deploy?: boolean;
  /** With `false`, other processes run their functions, and the token needs no worker role. */
  host?: boolean;
  /** How many functions run here at once. Default 16, at most 256. */
  maxCalls?: number;
  /** How many milliseconds those get to end when the client closes. Default 25,000. */
  drainTimeout?: number;
  /** Default: FERMATA_TOKEN. */
  token?: string;
  /** For a token that leaves it open. Default: FERMATA_TENANT. */
  tenant?: string;
  /** For how many milliseconds an outage is waited out. Default 60,000. A worker never gives up. */
  retryFor?: number;
  /** Gets warnings. Default: the console. */
  log?: Log;
}

/** A client of one or more runners, and the worker for its agents' functions. */
export class Fermata implements AsyncDisposable {
  readonly #options: Options;
  readonly #transport: Transport;
  /** Of the agents that this client has put. */
  readonly #versions = new Map<Agent, string>();
  #opened?: Promise<void>;
  #closed?: Promise<void>;
  #worker?: Worker;
  #local?: Local;
  #undoSignals = () => {};

  /** `url` defaults to FERMATA_RUNNER, and then to http://127.0.0.1:7420. */
  constructor(url?: string | readonly string[], options: Options = {}) {
    if (typeof url === "object" && !Array.isArray(url))
      throw new TypeError("the URL comes first: new Fermata(url, { ... })");
    checkKeys("Fermata", options, "agents deploy host maxCalls drainTimeout token tenant retryFor log");
    const {
      agents = [],
      maxCalls = 1,
      token = process.env.FERMATA_TOKEN,
      tenant = process.env.FERMATA_TENANT,
    } = options;
    if (!(maxCalls >= 1 && maxCalls <= 256)) throw new RangeError("maxCalls must be between 1 and 256");
    url ||= process.env.FERMATA_RUNNER || "http://127.0.0.1:7420";
    const { retryFor = 60_000, log = warn } = options;
    this.#options = { ...options, agents: withSubAgents(agents) };
    this.#transport = new Transport({
      urls: typeof url === "string" ? url.split(",") : url,
      token,
      tenant,
      retryFor,
      log,
    });
    // Whoever awaits `open`, or any other method, gets the error too.
    this.open().catch(
      (error) => hasReason(error, "CLIENT_CLOSED") || log(`the agents are not served: ${explain(error)}`),
    );
  }

  /** Runs the executable on a data folder for as long as the client is open. */
  static async local({ data, models, config, flags, ...options }: LocalOptions & Options = {}): Promise<Fermata> {
    const local = new Local({ data, models, config, flags }, options.log ?? warn);
    await local.start();
    let client: Fermata | undefined;
    try {
      client = new Fermata(local.url, options);
      client.#local = local;
      return await client.open();
    } catch (error) {
      await (client ? client.close() : local.stop());
      throw error;
    }
  }

  /** The first runner's. */
  get url(): string {
    return this.#transport.urls[0] ?? "";
  }

  /** Of the local executable. */
  get pid(): number | undefined {
    return this.#local?.pid;
  }

  /** Returns once the agents are put, and their functions are served. After a failure, it tries anew. */
  async open(): Promise<this> {
    // A tick later, by when `local` has said that the runner is this client's own.
    this.#opened ??= Promise.resolve().then(() => this.#deploy());
    await this.#opened.catch((error) => {
      this.#opened = undefined;
      throw error;
    });
    return this;
  }

  async #deploy(): Promise<void> {
    const { agents = [], deploy = true, host = true, maxCalls = 16 } = this.#options;
    for (const agent of deploy ? agents : []) this.#versions.set(agent, await this.#put(agent, !this.#local));
    if (!host || agents.length === 0) return;
    const worker = new Worker(this.#transport.settings, agents, [...this.#versions.values()], maxCalls);
    try {
      await worker.start();
    } catch (error) {
      await worker.stop(0);
      // With no function to run, a worker would only show that this version is alive.
      if (hasReason(error, "MISSING_ROLE") && agents.every((agent) => agent.functions.length === 0)) return;
      throw error;
    }
    this.#worker = worker;
    this.#undoSignals = drainOnSigterm(() => this.#drain());
    this.#versions.forEach((_, agent) => void this.#standBy(worker, agent));
  }

  async #put(agent: Agent, keep_newer: boolean): Promise<string> {
    const { version, warnings } = await this.#transport.call("PutAgent", { agent: agent.definition, keep_newer });
    warnings.forEach((warning) => this.#transport.settings.log(`the agent ${agent.name}: ${warning}`));
    return version;
  }

  /** After a rollback, this version takes over once the newer one's workers are gone. */
  async #standBy(worker: Worker, agent: Agent): Promise<void> {
    const [{ transport }, request] = [worker, { agent: agent.definition, take_over: true }];
    do await transport.call("PutAgent", request, transport.backoff(Infinity)).catch(() => {});
    while ((await worker.pause(TAKE_OVER_MS)) && !worker.isDraining && this.#versions.has(agent));
  }

  async #drain(): Promise<void> {
    await this.#worker?.stop(this.#options.drainTimeout ?? 25_000);
  }

  /** Lets the calls that run here end, and then lets go. Runs go on. */
  close(): Promise<void> {
    return (this.#closed ??= (async () => {
      await this.#opened?.catch(() => {});
      await this.#drain();
      this.#undoSignals();
      this.#transport.close();
      await this.#local?.stop();
    })());
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Hosts the agents' functions until SIGTERM or Ctrl-C, and then closes. */
  async serve(): Promise<void> {
    const undo = onStop(() => void this.close());
    try {
      await this.open();
      while (!this.#closed) {
        if (this.#worker?.refusal) throw this.#worker.refusal;
        await sleep(50);
      }
    } finally {
      undo();
      await this.close();
    }
  }

  /** Makes any RPC that is no stream, with retries. */
  async call<M extends keyof wire.Calls>(
    method: M,
    request: Init<wire.Calls[M]["request"]>,
  ): Promise<wire.Calls[M]["response"]> {
    const given = (request as { request_id?: string }).request_id;
    await this.open();
    return this.#transport.call(
      method,
      MUTATIONS.includes(method) ? { ...request, request_id: given || requestId() } : request,
    );
  }

  /** Gives a session a message, and returns once that is stored. */
  start<T>(agent: Agent | string, text: string, options: StartOptions<T> & { output: Output<T> }): Promise<Run<T>>;
  start<T>(agent: Agent<T> | string, text: string, options?: StartOptions): Promise<Run<T>>;
  async start(agent: Agent | string, text: string, options: StartOptions = {}): Promise<Run> {
    const asked = await startRequest(text, options);
    await this.open();
    const request = {
      ...asked,
      ...(typeof agent === "string" ? { agent } : { agent: agent.name, agent_version: this.#versions.get(agent) }),
    };
    const started = await this.call("StartRun", request).catch(async (error) => {
      if (!hasReason(error, "AGENT_NOT_FOUND") || typeof agent === "string" || !this.#versions.has(agent)) throw error;
      // The store is new, or was restored from before this version.
      for (const lost of withSubAgents([agent])) await this.#put(lost, true);
      return this.call("StartRun", request);
    });
    const known = typeof agent === "string" ? this.#options.agents?.find((it) => it.name === agent) : agent;
    const output = options.output ?? known?.output;
    return new Run(this.#transport, started.session_id, started.run_id, started.after_seq, output);
  }

  /** An earlier run. By default the session's current one, or else its latest. `output` only reads its answer. */
  async attach<T>(
    session: string,
    options: { runId?: string; afterSeq?: string; output?: Output<T> } = {},
  ): Promise<Run<T>> {
    let { runId = "" } = options;
    if (!runId) {
      const { current_run_id, last_seq } = await this.getSession(session);
      runId = current_run_id;
      for await (const event of runId ? [] : this.events(session, { afterSeq: String(BigInt(last_seq) - 1n) }))
        runId ||= event.run_id;
    }
    return new Run(this.#transport, session, runId, options.afterSeq ?? "0", options.output);
  }

  /** Goes on, with a fresh budget, from where the latest run failed or hit a limit. */
  async retry<T>(session: string, options: { requestId?: string; output?: Output<T> } = {}): Promise<Run<T>> {
    const { run_id, after_seq } = await this.call("RetryRun", { session_id: session, request_id: options.requestId });
    return new Run(this.#transport, session, run_id, after_seq, options.output);
  }

  /** Goes on from a step of a past run, in a new session, with the agent as it is now. */
  async fork<T>(session: string, options: ForkOptions<T>): Promise<Run<T>> {
    const { session_id, run_id } = await this.call("ForkSession", forkRequest(session, options));
    return new Run(this.#transport, session_id, run_id, "0", options.output);
  }

  /**
   * Makes one call under a gateway's rules. The `text` of the run's result is the tool's. With a
   * `requestId` of your own, even a restarted program makes the call only once.
   */
  async callTool(
    gateway: string,
    tool: string,
    input: object = {},
    options: { context?: object; requestId?: string } = {},
  ): Promise<Run> {
    checkKeys("callTool()", options, "context requestId");
    const { session_id, run_id } = await this.call("CallTool", {
      request_id: options.requestId,
      gateway,
      tool,
      arguments_json: writeExactly(input),
      context_json: options.context && writeExactly(options.context),
    });
    return new Run(this.#transport, session_id, run_id, "0");
  }

  async cancel(session: string, options: { runId?: string; clearQueue?: boolean } = {}): Promise<void> {
    await this.call("CancelRun", { session_id: session, run_id: options.runId, clear_queue: options.clearQueue });
  }

  /** Answers a call of one of the run's `clientTools`. */
  async submitToolResult(
    session: string,
    callId: string,
    text: string,
    options: { isError?: boolean; attachments?: Init<wire.Attachment[]> } = {},
  ): Promise<void> {
    const { isError: is_error, attachments } = options;
    await this.call("SubmitToolResult", { session_id: session, call_id: callId, text, is_error, attachments });
  }

  async getSession(session: string): Promise<wire.Session> {
    return (await this.call("GetSession", { session_id: session })).session as wire.Session;
  }

  /** The stored events of all the session's runs and, with `follow`, each new one. */
  async *events(
    session: string,
    options: Stoppable & { afterSeq?: string; follow?: boolean } = {},
  ): AsyncGenerator<Event> {
    const { afterSeq = "0", follow = false, signal } = options;
    for await (const { event } of watch(this.#transport, session, afterSeq, follow, signal))
      if (event) yield stored(event);
  }

  getApproval(id: string): Promise<Approval> {
    return getApproval(this.#transport, id);
  }

  /** Oldest first, through every page. By default, the pending ones. */
  async *listApprovals(
    options: { session?: string; agent?: string; state?: wire.ApprovalState } = {},
  ): AsyncGenerator<Approval> {
    checkKeys("listApprovals()", options, "session agent state");
    const request = { session_id: options.session, agent: options.agent, state: options.state };
    for await (const page of this.#pages("ListApprovals", request))
      for (const approval of page.approvals) yield bind(approval, this.#transport);
  }

  /** In the order of their ids, through every page. */
  async *listSessions(
    options: { state?: wire.SessionState; agent?: string; labels?: Record<string, string> } = {},
  ): AsyncGenerator<wire.Session> {
    checkKeys("listSessions()", options, "state agent labels");
    for await (const page of this.#pages("ListSessions", options)) yield* page.sessions;
  }

  /** The runs that have ended, the latest first. */
  async *listRuns(
    options: {
      status?: wire.RunStatus;
      session?: string;
      agent?: string;
      labels?: Record<string, string>;
      since?: Date;
      until?: Date;
    } = {},
  ): AsyncGenerator<wire.Run> {
    checkKeys("listRuns()", options, "status session agent labels since until");
    const { session, since, until, ...filters } = options;
    const request = { ...filters, session_id: session, since: timestamp(since), until: timestamp(until) };
    for await (const page of this.#pages("ListRuns", request)) yield* page.runs;
  }

  async *#pages<M extends "ListApprovals" | "ListSessions" | "ListRuns">(
    method: M,
    request: Init<wire.Calls[M]["request"]>,
  ): AsyncGenerator<wire.Calls[M]["response"]> {
    for (const backoff = this.#transport.backoff(); ;) {
      const page = await this.call(method, request);
      if ("incomplete" in page && page.incomplete) {
        await backoff.after(
          new FermataError("unavailable", "STORE_UNAVAILABLE", "the store is still indexing older runs"),
        );
        continue;
      }
      yield page;
      if (!page.next_page_token) return;
      request = { ...request, page_token: page.next_page_token };
    }
  }

  /** The pending approvals, and then each change, once: also those during a break. */
  watchApprovals(options: Stoppable & { session?: string; agent?: string } = {}): AsyncGenerator<Approval> {
    checkKeys("watchApprovals()", options, "session agent signal");
    const { session, agent, signal } = options;
    return watchApprovals(this.#transport, { session_id: session, agent }, signal);
  }

  async listAgents(): Promise<wire.Agent[]> {
    for (const backoff = this.#transport.backoff(); ;) {
      const { agents, incomplete } = await this.call("ListAgents", {});
      if (!incomplete) return agents;
      await backoff.after(new FermataError("unavailable", "STORE_UNAVAILABLE", "the store is out of reach"));
    }
  }

  /** The tenant's tokens and cost, by agent and model. By default, this month's. */
  getUsage({ since, until }: { since?: Date; until?: Date } = {}): Promise<wire.GetUsageResponse> {
    return this.call("GetUsage", { since: timestamp(since), until: timestamp(until) });
  }

  async listSchedules(): Promise<wire.Schedule[]> {
    return (await this.call("ListSchedules", {})).schedules;
  }

  /** Makes it and its sub-agents current, and gives its version. It hosts no function. */
  async putAgent(agent: Agent): Promise<string> {
    await this.open();
    for (const below of withSubAgents(agent.subAgents)) await this.#put(below, false);
    return this.#put(agent, false);
  }

  async deleteAgent(name: string): Promise<void> {
    await this.open();
    this.#versions.forEach((_, agent) => agent.name === name && this.#versions.delete(agent));
    await this.call("DeleteAgent", { name });
  }
}
