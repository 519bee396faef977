// Runs one message through a Fermata agent, and carries on when a runner dies.

import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";

import * as grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

import type { DecideRequest } from "./generated/fermata/v1/DecideRequest.js";
import type { Event__Output as Event } from "./generated/fermata/v1/Event.js";
import type { GetApprovalResponse__Output as Found } from "./generated/fermata/v1/GetApprovalResponse.js";
import type { RunFinished__Output as RunFinished } from "./generated/fermata/v1/RunFinished.js";
import type { RunnerServiceClient } from "./generated/fermata/v1/RunnerService.js";
import type { StartRunResponse__Output as Started } from "./generated/fermata/v1/StartRunResponse.js";
import type { WatchSessionResponse__Output as Watched } from "./generated/fermata/v1/WatchSessionResponse.js";
import type { ProtoGrpcType } from "./generated/runner.js";

const PROTOS = fileURLToPath(new URL("../../../../proto", import.meta.url));
const PATIENCE_SECONDS = 60;
const CALL_MILLISECONDS = 30_000;
const TRANSIENT = [grpc.status.UNAVAILABLE, grpc.status.DEADLINE_EXCEEDED, grpc.status.CANCELLED];
const CHANNEL_OPTIONS = { "grpc.keepalive_time_ms": 20_000, "grpc.max_reconnect_backoff_ms": 2_000 };

/** Escapes control characters, with which a model could disguise what it asks for. */
function show(text: string, end = "\n"): void {
  const escape = (c: string): string => `\\u${(c.codePointAt(0) ?? 0).toString(16).padStart(4, "0")}`;
  process.stdout.write(text.replace(/(?!\n)\p{C}/gu, escape) + end);
}

function isStatus(error: unknown, codes: grpc.status[]): error is grpc.ServiceError {
  return error instanceof Error && codes.includes((error as grpc.ServiceError).code);
}

function unary<T>(call: (options: grpc.CallOptions, done: grpc.requestCallback<T>) => void): Promise<T> {
  return new Promise((resolve, reject) => {
    call({ deadline: Date.now() + CALL_MILLISECONDS }, (error, reply) => {
      if (error) reject(error);
      else resolve(reply as T);
    });
  });
}

class Client {
  private readonly metadata = new grpc.Metadata();
  private readonly answers = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
  private afterSeq = 0;
  private failures = 0;
  // The model's attempt that is on the screen, and its text so far.
  private turn = { step: 0, attempt: 0 };
  private shown = "";

  constructor(private readonly runner: RunnerServiceClient, token?: string) {
    if (token) this.metadata.set("authorization", `Bearer ${token}`);
  }

  async run(agent: string, text: string): Promise<RunFinished> {
    // Each repeat has the same requestId, so a lost reply cannot start a second run.
    const request = { requestId: randomUUID(), agent, text };
    const { sessionId } = await this.persist(() =>
      unary<Started>((options, done) => this.runner.startRun(request, this.metadata, options, done)),
    );
    show(`[session ${sessionId}]`);
    return this.persist(() => this.watch(sessionId));
  }

  /** Repeats a call while the runner is out of reach. */
  private async persist<T>(call: () => Promise<T>): Promise<T> {
    this.failures = 0;
    for (;;) {
      try {
        return await call();
      } catch (error) {
        if (!isStatus(error, TRANSIENT) || ++this.failures > PATIENCE_SECONDS) throw error;
        console.error(`${grpc.status[error.code]}: trying again`);
        await sleep(1000);
      }
    }
  }

  /** Goes on after the last event that was handled, so that each is handled once. */
  private async watch(sessionId: string): Promise<RunFinished> {
    for (;;) {
      const request = { sessionId, afterSeq: this.afterSeq, follow: true };
      const stream: AsyncIterable<Watched> = this.runner.watchSession(request, this.metadata);
      for await (const { delta, event } of stream) {
        this.failures = 0;
        if (delta) this.showText(delta, delta.offset, delta.text ?? "");
        if (event?.runFinished) return event.runFinished;
        if (event) {
          await this.handle(event);
          this.afterSeq = event.seq;
        }
      }
    }
  }

  private async handle({ modelResponded, approvalRequested, toolCallFinished }: Event): Promise<void> {
    if (modelResponded) {
      // Deltas can be lost; the event has the whole text.
      this.showText(modelResponded, 0, modelResponded.parts.map((part) => part.text ?? "").join(""));
      if (this.shown) show("");
      this.shown = "";
    }
    if (approvalRequested?.approval) await this.decide(approvalRequested.approval.id);
    if (toolCallFinished) show(`[${toolCallFinished.tool}: ${toolCallFinished.outcome}]`);
  }

  /** Shows what is new. After a reconnection the runner sends the text so far again. */
  private showText(turn: typeof this.turn, offset: number, text: string): void {
    if ((turn.step !== this.turn.step || turn.attempt !== this.turn.attempt) && this.shown) {
      show(" [the model starts again]");
      this.shown = "";
    }
    this.turn = turn;
    const known = Buffer.byteLength(this.shown) - offset;
    if (known >= 0) {
      const fresh = Buffer.from(text).subarray(known).toString();
      this.shown += fresh;
      show(fresh, "");
    }
  }

  private async decide(approvalId: string): Promise<void> {
    // Since its event it may have been edited, settled, or restored from a backup.
    const { approval } = await this.persist(() =>
      unary<Found>((options, done) => this.runner.getApproval({ approvalId }, this.metadata, options, done)),
    );
    if (approval?.state !== "APPROVAL_STATE_PENDING") return;
    const warning = approval.mayHaveRun ? " It may have run already." : "";
    show(`Run ${approval.tool} ${approval.argumentsJson}?${warning} [y/N]`);
    const answer = await this.answers.next();
    const approved = !answer.done && answer.value.trim().toLowerCase() === "y";
    const request: DecideRequest = {
      requestId: randomUUID(),
      approvalId,
      revision: approval.revision,
      verdict: approved ? "VERDICT_APPROVE" : "VERDICT_DENY",
    };
    try {
      await this.persist(() =>
        unary((options, done) => this.runner.decide(request, this.metadata, options, done)),
      );
    } catch (error) {
      if (!isStatus(error, [grpc.status.FAILED_PRECONDITION])) throw error;
      show(`[${error.details}]`); // Somebody else answered first.
    }
  }
}

function connect(url: string, ca?: string): RunnerServiceClient {
  // These options must match those of `npm run generate`.
  const options = { longs: Number, enums: String, defaults: true, oneofs: true, includeDirs: [PROTOS] };
  const api = grpc.loadPackageDefinition(loadSync("fermata/v1/runner.proto", options));
  const credentials = url.startsWith("https://")
    ? grpc.credentials.createSsl(ca ? readFileSync(ca) : null)
    : grpc.credentials.createInsecure();
  const { RunnerService } = (api as unknown as ProtoGrpcType).fermata.v1;
  return new RunnerService(url.replace(/^https?:\/\//, ""), credentials, CHANNEL_OPTIONS);
}

async function main(): Promise<number> {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      agent: { type: "string", default: "" },
      runner: { type: "string", default: "http://127.0.0.1:7420" },
      token: { type: "string", default: process.env.FERMATA_TOKEN ?? "" },
      "tls-ca": { type: "string" },
    },
  });
  const client = new Client(connect(values.runner, values["tls-ca"]), values.token);
  const finished = await client.run(values.agent, positionals.join(" "));
  show(`[${finished.status}] ${finished.error?.message ?? ""}`.trimEnd());
  return finished.status === "RUN_STATUS_COMPLETED" ? 0 : 1;
}

const status = await main().catch((error: unknown) => {
  console.error(error instanceof Error ? error.message : error);
  return 1;
});
// Standard input would keep the process alive.
process.stdout.write("", () => process.exit(status));
