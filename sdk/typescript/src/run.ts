// A run: its events, and its end.

import { getApproval } from "./approval.js";
import { FermataError, isFailedCall, RunError } from "./errors.js";
import { type Event, stored, Turn } from "./events.js";
import { type Finished, type Output, typed } from "./output.js";
import { requestId, Silence, SILENCE_MS, type Transport } from "./transport.js";
import type * as wire from "./wire.js";

export interface Stoppable {
  /** Ends the wait, and not the run. */
  signal?: AbortSignal;
}

/** Each event once and in order, through any break. */
export async function* watch(
  transport: Transport,
  session_id: string,
  after_seq: string,
  follow: boolean,
  signal?: AbortSignal,
): AsyncGenerator<wire.WatchSessionResponse> {
  const request = { session_id, after_seq, follow };
  for await (const response of transport.follow("WatchSession", request, follow, signal)) {
    request.after_seq = response?.event?.seq ?? request.after_seq;
    if (response) yield response;
  }
}

/** The work from one message to its end. It goes on whether or not anyone holds this. */
export class Run<T = unknown> implements AsyncIterable<Event> {
  readonly #output?: Output<T>;
  readonly #transport: Transport;
  readonly #turn: Turn;
  readonly #unread: Event[] = [];
  #afterSeq: string;
  #finished?: wire.RunFinished;

  constructor(
    transport: Transport,
    readonly sessionId: string,
    readonly id: string,
    afterSeq: string,
    output?: Output<T>,
  ) {
    this.#output = output;
    this.#transport = transport;
    this.#afterSeq = afterSeq;
    this.#turn = new Turn({ session_id: sessionId, run_id: id });
  }

  [Symbol.asyncIterator](): AsyncGenerator<Event> {
    return this.events();
  }

  /** Text as it streams, and events, to the run's end. A second loop goes on from the first. */
  async *events({ signal }: Stoppable = {}): AsyncGenerator<Event> {
    const responses = watch(this.#transport, this.sessionId, this.#afterSeq, true, signal);
    try {
      for (;;) {
        for (let event; (event = this.#unread.shift());) yield event;
        const next = this.#finished ? undefined : await responses.next();
        if (!next || next.done) return;
        const { event, delta } = next.value;
        if (delta?.run_id === this.id) this.#unread.push(...this.#turn.add(delta));
        if (event?.run_id === this.id) await this.#take(stored(event));
      }
    } finally {
      await responses.return(undefined);
    }
  }

  async #take(event: Event): Promise<void> {
    if (event.approval_requested?.approval) {
      // The log may be read long after, and nobody is to be asked twice.
      const approval = await getApproval(this.#transport, event.approval_requested.approval.id);
      if (approval.isPending) event.approval = approval;
    }
    if (event.model_responded) this.#unread.push(...this.#turn.finish(event.model_responded));
    if (event.run_finished) this.#unread.push(...this.#turn.void());
    this.#unread.push(event);
    [this.#afterSeq, this.#finished] = [event.seq, event.run_finished];
  }

  /** Returns once the run has ended, or waits for someone. */
  async wait({ signal }: Stoppable = {}): Promise<wire.WaitRunResponse> {
    let backoff = this.#transport.backoff();
    for (;;) {
      try {
        return await this.#transport.once(
          "WaitRun",
          { session_id: this.sessionId, run_id: this.id },
          SILENCE_MS,
          signal,
        );
      } catch (error) {
        if (error instanceof FermataError && error.cause instanceof Silence) backoff = this.#transport.backoff();
        else await backoff.after(error, signal);
      }
    }
  }

  /** Waits for the run's end, through any approvals. Throws a RunError unless it completed. */
  async result({ signal }: Stoppable = {}): Promise<Finished<T>> {
    const finished = this.#finished ?? (await this.#end(signal));
    if (finished.status !== "RUN_STATUS_COMPLETED" || isFailedCall(finished)) throw new RunError(finished);
    return typed(finished, this.#output);
  }

  async #end(signal?: AbortSignal): Promise<wire.RunFinished> {
    for (;;) {
      const { finished, session } = await this.wait({ signal });
      if (finished) return finished;
      for await (const { event } of watch(this.#transport, this.sessionId, session?.last_seq ?? "0", true, signal)) {
        if (event?.run_id === this.id && event.run_finished) return event.run_finished;
      }
    }
  }

  async cancel(): Promise<void> {
    await this.#transport.call("CancelRun", { request_id: requestId(), session_id: this.sessionId, run_id: this.id });
  }
}
