// The worker: it takes offers, claims them, and reports results.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

import type { Agent } from "./agent.js";
import { runCall, sizeOf } from "./calls.js";
import { explain, unreachable } from "./errors.js";
import { Pulse } from "./pulse.js";
import { type Init, type Settings, Transport } from "./transport.js";
import type * as wire from "./wire.js";

const HEARTBEAT_MS = 1000;
const HEARTBEAT_PATIENCE_MS = 2000;
/** The runner sends an empty response every two seconds. */
const SILENCE_MS = 6000;
/** A grant that was this long on its way may have been given up since, so it is asked for again. */
const FRESH_MS = 2000;
const MAX_LOOKS = 3;
const REFUSED_PAUSE_MS = 3000;
const MOST_OFFERS = 256;
/** Of results in one report, in characters. With one more result, JSON's escapes still fit a request. */
const REPORT_SIZE = 1 << 20;

interface Job {
  offer: wire.OfferedCall;
  ref: wire.CallRef;
  looks: number;
  isRunning: boolean;
  stop: AbortController;
}

export class Worker {
  /** Why the runner refuses this worker, while it does. */
  refusal?: Error;
  readonly transport: Transport;
  readonly #self: wire.Worker;
  readonly #pulse: Pulse;
  #offers: wire.OfferedCall[] = [];
  /** By their offer's id: the calls that take up room, from claim to function's end. */
  readonly #jobs = new Map<string, Job>();
  readonly #results: Init<wire.WorkerResult>[] = [];
  #isReporting = false;

  constructor(
    settings: Settings,
    readonly agents: readonly Agent[],
    versions: string[],
    readonly maxCalls: number,
  ) {
    this.transport = new Transport(settings);
    this.#self = { id: `wrk_${randomUUID()}`, link: 0, versions, draining: false, has_room: true };
    this.#pulse = new Pulse(this.transport.urls, this.transport.headers, this.#self.id);
  }

  get isDraining(): boolean {
    return this.#self.draining;
  }

  /** Returns once its stream is open. */
  async start(): Promise<void> {
    await new Promise<void>((opened, refused) => void this.#listen(opened).catch(refused));
    void this.#beat();
  }

  /** Takes no more calls, waits for the results of those that it has to be stored, and ends. */
  async stop(milliseconds: number): Promise<void> {
    [this.#self.draining, this.#offers] = [true, []];
    const deadline = performance.now() + milliseconds;
    const isBusy = () => this.#results.length > 0 || [...this.#jobs.values()].some((job) => !job.stop.signal.aborted);
    if (milliseconds > 0) await this.#heartbeat();
    while (isBusy() && performance.now() < deadline) await sleep(20);
    if (isBusy())
      this.transport.settings.log("calls are still in flight at the deadline; their outcomes will be unknown");
    this.#jobs.forEach((job) => job.stop.abort());
    this.transport.close();
    await this.#pulse.stop();
  }

  /** False once the worker has ended. */
  pause(milliseconds: number): Promise<boolean> {
    return sleep(milliseconds, true, { signal: this.transport.closed }).catch(() => false);
  }

  #described(): wire.Worker {
    this.#pulse.update(this.#jobs.size + this.#results.length, this.transport.current);
    return { ...this.#self, has_room: this.#jobs.size < this.maxCalls };
  }

  async #listen(opened: () => void): Promise<void> {
    const agents = this.agents.map(({ definition: { name, worker_tools } }) => ({ name, worker_tools }));
    let [backoff, wasOpen] = [this.transport.backoff(), false];
    while (!this.transport.closed.aborted) {
      let isOpen = false;
      try {
        this.#self.link++;
        const request = { worker: this.#described(), agents, max_calls: this.maxCalls };
        for await (const response of this.transport.stream("Work", request, SILENCE_MS)) {
          if (!response) {
            [isOpen, wasOpen, backoff, this.refusal] = [true, true, this.transport.backoff(Infinity), undefined];
            opened();
          } else if (!this.isDraining) {
            this.#offers = [...this.#offers, ...response.offers].slice(-MOST_OFFERS);
            void this.#report();
          }
        }
        throw unreachable("the runner ended the stream");
      } catch (error) {
        // A token that was changed ends its streams, and may well open another.
        await backoff.after(isOpen ? unreachable(explain(error)) : error).catch(async (refusal: Error) => {
          if (!wasOpen) throw refusal;
          await this.#refused(refusal);
        });
      }
    }
  }

  async #refused(refusal: Error): Promise<void> {
    if (this.transport.closed.aborted) return;
    this.refusal = refusal;
    this.transport.settings.log(`the runner refuses this worker: ${refusal.message}`);
    await this.pause(REFUSED_PAUSE_MS);
  }

  /** One request at a time, with all that has come up meanwhile. */
  async #report(): Promise<void> {
    if (this.#isReporting) return;
    this.#isReporting = true;
    while (!this.transport.closed.aborted) {
      for (const offer of this.#offers.splice(0, this.maxCalls - this.#jobs.size)) {
        if (!offer.call || this.#jobs.has(offer.call.offer_id)) continue;
        this.#jobs.set(offer.call.offer_id, {
          offer,
          ref: offer.call,
          looks: 0,
          isRunning: false,
          stop: new AbortController(),
        });
      }
      const claims = [...this.#jobs.values()].filter((job) => !job.isRunning);
      const [worker, results, began] = [this.#described(), this.#nextResults(), performance.now()];
      if (claims.length + results.length === 0) break;
      try {
        const request = { worker, claims: claims.map((job) => job.ref), results };
        const { granted } = await this.transport.call("ReportWork", request, this.transport.backoff(Infinity));
        const isFresh = performance.now() - began < FRESH_MS;
        this.#results.splice(0, results.length);
        for (const job of claims) {
          if (!granted.includes(job.ref.offer_id)) this.#jobs.delete(job.ref.offer_id);
          else if (isFresh || ++job.looks > MAX_LOOKS) void this.#run(job);
        }
      } catch (error) {
        await this.#refused(error as Error);
      }
    }
    this.#isReporting = false;
  }

  #nextResults(): Init<wire.WorkerResult>[] {
    let size = 0;
    return this.#results
      .slice(0, this.maxCalls)
      .filter((result) => (size += sizeOf(result)) - sizeOf(result) <= REPORT_SIZE);
  }

  async #run(job: Job): Promise<void> {
    job.isRunning = true;
    const result = await runCall(this.agents, job.offer, job.ref, job.stop.signal, this.transport.settings.log);
    this.#jobs.delete(job.ref.offer_id);
    if (!job.stop.signal.aborted) this.#results.push(result);
    await this.#report();
  }

  async #beat(): Promise<void> {
    while (await this.pause(HEARTBEAT_MS)) await this.#heartbeat();
  }

  async #heartbeat(): Promise<void> {
    const running = [...this.#jobs.values()].filter((job) => job.isRunning && !job.stop.signal.aborted);
    const request = { worker: this.#described(), running: running.map((job) => job.ref) };
    // The stream reports an outage, and the next beat tries again.
    const reply = await this.transport.once("ReportWork", request, HEARTBEAT_PATIENCE_MS).catch(() => undefined);
    reply?.closed.forEach((offerId) => this.#jobs.get(offerId)?.stop.abort());
  }
}
