// Requests and streams over the HTTP API, with retries and failover.

import { randomUUID } from "node:crypto";
import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";

import { createParser, type EventSourceMessage } from "eventsource-parser";

import { explain, FermataError, type Log, unreachable } from "./errors.js";
import type { Calls, Streams } from "./wire.js";

/** A message to send, in which any field may be left out. */
export type Init<T> = T extends (infer Item)[]
  ? readonly Init<Item>[]
  : T extends object
    ? { [K in keyof T]?: Init<T[K]> }
    : T;

/** It doubles with each try, in case the runner is slow and not gone. */
const REPLY_MS = 5000;
/** The runner sends a comment every 15 seconds. */
export const SILENCE_MS = 40_000;
/** A runner that has never answered is more likely a wrong address than an outage. */
const FIRST_CONTACT_MS = 10_000;

export interface Settings {
  urls: readonly string[];
  token?: string;
  tenant?: string;
  retryFor: number;
  log: Log;
}

export const requestId = (): string => `req_${randomUUID()}`;

/** The tries at one request. */
export class Backoff {
  failures = 0;
  #since = 0;

  constructor(
    readonly milliseconds: number,
    readonly log: Log,
  ) {}

  /** Waits before the next try, or throws the error if there is to be none. */
  async after(error: unknown, signal?: AbortSignal): Promise<void> {
    if (this.failures === 0) this.#since = performance.now();
    const isTransient = error instanceof FermataError && error.isTransient;
    if (!isTransient || performance.now() - this.#since >= this.milliseconds) throw error;
    if (this.failures === 4) this.log(`${error.message}; trying again`);
    await sleep(Math.min(20 * 2 ** this.failures++, 1000) * (0.5 + Math.random() / 2), null, { signal });
  }
}

/** One request, which ends with either signal, or when nothing has come for a while. */
class Attempt extends AbortController {
  #timer?: NodeJS.Timeout;
  readonly #forward = (event: Event) => this.abort((event.target as AbortSignal).reason);

  constructor(
    readonly silence: number,
    readonly outer: AbortSignal[],
  ) {
    super();
    outer.forEach((signal) => signal.throwIfAborted());
    outer.forEach((signal) => signal.addEventListener("abort", this.#forward));
  }

  /** Only waiting counts as silence, and not the time that the reader takes. */
  async wait<T>(work: Promise<T>): Promise<T> {
    // Through `setImmediate`, so that what arrived while the event loop was blocked is read first.
    const giveUp = () => void setImmediate(() => this.#timer === timer && this.abort(new Silence()));
    const timer = (this.#timer = setTimeout(giveUp, this.silence));
    try {
      return await work;
    } finally {
      clearTimeout(timer);
      this.#timer = undefined;
    }
  }

  end(): void {
    this.outer.forEach((signal) => signal.removeEventListener("abort", this.#forward));
  }
}

export class Silence extends Error {
  override message = "it does not answer";
}

/** Stays with one runner until that fails, and then moves to the next. */
export class Transport {
  readonly urls: string[];
  readonly headers: Record<string, string> = { "content-type": "application/json" };
  current = 0;
  #hasAnswered = false;
  readonly #closing = new AbortController();

  constructor(readonly settings: Settings) {
    this.urls = settings.urls.map(checked);
    if (this.urls.length === 0) throw new TypeError("give at least one runner's URL");
    const token = settings.token?.trim();
    if (token) this.headers.authorization = header("the token", `Bearer ${token}`);
    if (settings.tenant) this.headers["fermata-tenant"] = header("the tenant", settings.tenant);
    setMaxListeners(0, this.#closing.signal);
  }

  get closed(): AbortSignal {
    return this.#closing.signal;
  }

  close(): void {
    this.#closing.abort(new FermataError("canceled", "CLIENT_CLOSED", "the client was closed"));
  }

  backoff(milliseconds = this.settings.retryFor): Backoff {
    const isBounded = !this.#hasAnswered && milliseconds !== Infinity;
    return new Backoff(isBounded ? Math.min(milliseconds, FIRST_CONTACT_MS) : milliseconds, this.settings.log);
  }

  /** Tries until there is an answer. A mutation must have its `request_id` by now. */
  async call<M extends keyof Calls>(
    method: M,
    request: Init<Calls[M]["request"]>,
    backoff = this.backoff(),
  ): Promise<Calls[M]["response"]> {
    for (;;) {
      try {
        return await this.once(method, request, REPLY_MS * 2 ** Math.min(backoff.failures, 3));
      } catch (error) {
        await backoff.after(error);
      }
    }
  }

  async once<M extends keyof Calls>(
    method: M,
    request: Init<Calls[M]["request"]>,
    silence: number,
    signal?: AbortSignal,
  ): Promise<Calls[M]["response"]> {
    const [attempt, place] = [this.#attempt(silence, signal), this.current];
    try {
      const reply = await this.#post(place, method, request, attempt, "application/json");
      return (await attempt.wait(reply.json())) as Calls[M]["response"];
    } catch (error) {
      throw this.#failure(place, attempt, error);
    } finally {
      attempt.end();
    }
  }

  /** One connection's responses, after a `null` that says that it is open. */
  async *stream<M extends keyof Streams>(
    method: M,
    request: Init<Streams[M]["request"]>,
    silence: number,
    signal?: AbortSignal,
  ): AsyncGenerator<Streams[M]["response"] | null> {
    const [attempt, place] = [this.#attempt(silence, signal), this.current];
    try {
      const { body } = await this.#post(place, method, request, attempt, "text/event-stream");
      const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
      const events: EventSourceMessage[] = [];
      const parser = createParser({ onEvent: (event) => events.push(event) });
      yield null;
      while (reader) {
        const { done, value } = await attempt.wait(reader.read());
        if (done) return;
        parser.feed(value);
        for (const { event, data } of events.splice(0)) {
          if (event === "error") throw refusal(data) ?? unreachable(data);
          yield JSON.parse(data) as Streams[M]["response"];
        }
      }
    } catch (error) {
      throw this.#failure(place, attempt, error);
    } finally {
      attempt.end();
      attempt.abort();
    }
  }

  /** As `stream`, and opens it anew whenever it breaks, with the request as it is then. */
  async *follow<M extends keyof Streams>(
    method: M,
    request: Init<Streams[M]["request"]>,
    endless: boolean,
    signal?: AbortSignal,
  ): AsyncGenerator<Streams[M]["response"] | null> {
    let backoff = this.backoff();
    for (;;) {
      const began = performance.now();
      try {
        for await (const response of this.stream(method, request, SILENCE_MS, signal)) {
          if (response) backoff = this.backoff();
          yield response;
        }
        if (!endless) return;
        throw unreachable("the runner ended the stream");
      } catch (error) {
        // A stream that was quiet for long, and then broke, begins a new outage.
        if (performance.now() - began > SILENCE_MS + REPLY_MS) backoff = this.backoff();
        await backoff.after(error, signal);
      }
    }
  }

  #attempt(silence: number, signal?: AbortSignal): Attempt {
    return new Attempt(silence, signal ? [this.closed, signal] : [this.closed]);
  }

  async #post(place: number, method: string, request: unknown, attempt: Attempt, mediaType: string): Promise<Response> {
    const url = `${this.urls[place]}/fermata.v1.RunnerService/${method}`;
    // Half of a surrogate pair is no text that a server could read.
    const body = JSON.stringify(request, (_, it: unknown) =>
      typeof it === "string" ? it.replace(/\p{Cs}/gu, "\ufffd") : it,
    );
    const reply = await attempt.wait(
      fetch(url, { method: "POST", headers: this.headers, body, signal: attempt.signal, redirect: "manual" }),
    );
    if (reply.ok && reply.headers.get("content-type")?.startsWith(mediaType)) {
      this.#hasAnswered = true;
      return reply;
    }
    const [refused, gave] = [
      refusal(await attempt.wait(reply.text())),
      `${this.urls[place]} gave HTTP ${reply.status}`,
    ];
    if (refused) throw refused;
    if (reply.status >= 500 || reply.status === 408 || reply.status === 429) throw unreachable(gave);
    throw new FermataError("unknown", "NOT_A_RUNNER", `${gave}, and not Fermata's answer; is that a runner's address?`);
  }

  #failure(place: number, attempt: Attempt, error: unknown): unknown {
    const ended = attempt.outer.find((signal) => signal.aborted);
    if (ended) return ended.reason;
    const cause: unknown = attempt.signal.aborted ? attempt.signal.reason : ((error as Error).cause ?? error);
    const failure =
      error instanceof FermataError
        ? error
        : unreachable(`${this.urls[place]} is out of reach: ${explain(cause)}`, cause);
    if (failure.isTransient && place === this.current) this.current = (place + 1) % this.urls.length;
    return failure;
  }
}

function refusal(json: string): FermataError | undefined {
  try {
    const { code, reason, message } = JSON.parse(json) as Record<string, unknown>;
    const isOurs = typeof code === "string" && typeof reason === "string" && typeof message === "string";
    return isOurs ? new FermataError(code, reason, message) : undefined;
  } catch {
    return undefined;
  }
}

function checked(url: string): string {
  const whole = url.includes("://") ? url.trim() : `http://${url.trim()}`;
  const parsed = URL.canParse(whole) ? new URL(whole) : undefined;
  if (!parsed || !["http:", "https:"].includes(parsed.protocol) || parsed.username) {
    throw new TypeError("a runner's URL looks like http://127.0.0.1:7420");
  }
  return parsed.origin + parsed.pathname.replace(/\/+$/, "");
}

/** `fetch` sends one byte for each character, and the runner reads UTF-8. */
function header(what: string, value: string): string {
  if (/\p{Cc}/u.test(value)) throw new TypeError(`${what} holds a control character`);
  return Buffer.from(value).toString("latin1");
}
