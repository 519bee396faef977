// Requests to the runner, and streams that come back after a break.

const TOKEN = "fermata-token";
/** The runner sends a comment every 15 seconds. */
const SILENCE_MS = 45_000;
/** For the refusals within a stream that the page tells apart. */
const STATUSES = new Map([
  ["unauthenticated", 401],
  ["resource_exhausted", 429],
  ["unavailable", 503],
]);

export class Refusal extends Error {
  /** @param {{status: number, message: string, reason?: string}} error */
  constructor({ status, message, reason }) {
    super(message);
    this.status = status;
    this.reason = reason;
  }
}

/** Whether the same request may succeed later. @param {unknown} error */
export const isTransient = (error) => !(error instanceof Refusal) || error.status > 500 || error.status === 429;

/** @param {unknown} error */
export const explain = (error) => (error instanceof Refusal ? error.message : "the runner is out of reach");

export const credentials = {
  token: withStorage((storage) => storage.getItem(TOKEN)) ?? "",
  tenant: new URLSearchParams(location.search).get("tenant") ?? "",
  /** @type {(why: string) => void} */
  onRefused: () => {},

  /** @param {string} token */
  setToken(token) {
    this.token = token;
    withStorage((storage) => (token ? storage.setItem(TOKEN, token) : storage.removeItem(TOKEN)));
  },
};

/** A browser may forbid storage. @template T @param {(storage: Storage) => T} use */
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return undefined;
  }
}

/** `fetch` sends one byte for each character, and the runner reads UTF-8. @param {string} text */
function headerValue(text) {
  if (/\p{Cc}/u.test(text)) throw new Refusal({ status: 400, message: "that holds a control character" });
  return Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join("");
}

/** @param {{status: number, message: string, reason?: string}} error */
function refused(error) {
  if (error.status === 401) credentials.onRefused(credentials.token && error.message);
  return new Refusal(error);
}

/** @param {string} route @param {object} request @param {AbortSignal} signal */
async function post(route, request, signal) {
  const headers = new Headers({ "content-type": "application/json" });
  if (credentials.token) headers.set("authorization", headerValue(`Bearer ${credentials.token}`));
  if (credentials.tenant) headers.set("fermata-tenant", headerValue(credentials.tenant));
  // Under `no-referrer`, some browsers would send `Origin: null`.
  const response = await fetch(`${route === "Identify" ? "page" : "fermata.v1.RunnerService"}/${route}`, {
    method: "POST",
    headers,
    body: JSON.stringify(request),
    referrerPolicy: "strict-origin",
    signal,
  });
  if (response.ok) return response;
  const isOurs = response.headers.get("content-type") === "application/json";
  const error = isOurs ? await response.json() : { message: (await response.text()).slice(0, 300) };
  throw refused({
    status: response.status,
    reason: error?.reason,
    message: error?.message || `HTTP ${response.status}`,
  });
}

/**
 * @template {keyof Replies} R
 * @param {R} route
 * @param {object} request
 * @returns {Promise<Replies[R]>}
 */
export async function call(route, request) {
  return (await post(route, request, AbortSignal.timeout(SILENCE_MS))).json();
}

/**
 * Gives a stream's messages until it ends, has been quiet for `linger()` milliseconds, or `signal` aborts.
 * @template {keyof Streams} R
 * @param {R} route
 * @param {object} request
 * @param {AbortSignal} signal
 * @param {() => number} linger
 * @returns {AsyncGenerator<Streams[R]>}
 */
export async function* watch(route, request, signal, linger = () => Infinity) {
  const connection = new AbortController();
  const close = () => connection.abort();
  let [heard, opened, hungUp] = [Date.now(), false, false];
  const watchdog = setInterval(() => {
    hungUp ||= opened && Date.now() - heard >= linger();
    if (hungUp || Date.now() - heard > SILENCE_MS) close();
  }, 500);
  signal.addEventListener("abort", close);
  try {
    if (signal.aborted) return;
    const reader = (await post(route, request, connection.signal)).body?.getReader();
    const decoder = new TextDecoder();
    opened = true;
    for (let rest = ""; reader;) {
      heard = Date.now();
      const { done, value } = await reader.read();
      if (done) return;
      const lines = decoder.decode(value, { stream: true }).split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop() ?? "";
      for (const line of lines.filter((line) => line.startsWith("data:"))) {
        if (signal.aborted) return;
        const message = JSON.parse(line.slice("data:".length));
        // Only a refusal has a code.
        if (message.code) throw refused({ ...message, status: STATUSES.get(message.code) ?? 400 });
        yield message;
      }
    }
  } catch (error) {
    if (!hungUp && !signal.aborted) throw error;
  } finally {
    clearInterval(watchdog);
    signal.removeEventListener("abort", close);
    close();
  }
}

/**
 * Runs `attempt` again and again, until `signal` aborts or `onError` gives false. Browsers allow
 * six connections to a host over all tabs, so streams let go when they can, and a hidden tab asks rarely.
 * @param {AbortSignal} signal
 * @param {() => Promise<void>} attempt
 * @param {(error: unknown) => boolean} onError
 */
export async function keepUp(signal, attempt, onError) {
  for (let failures = 0; !signal.aborted;) {
    const began = Date.now();
    try {
      await attempt();
      failures = 0;
    } catch (error) {
      if (signal.aborted || !onError(error)) return;
      failures = Date.now() - began > 5000 ? 1 : failures + 1;
    }
    await pause(document.hidden ? 30_000 : failures ? Math.min(250 * 2 ** failures, 5000) : 1000);
  }
}

/** Ends early when the tab is shown or hidden. @param {number} ms @returns {Promise<void>} */
export function pause(ms) {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      document.removeEventListener("visibilitychange", end);
      resolve();
    };
    const timer = setTimeout(end, ms);
    document.addEventListener("visibilitychange", end);
  });
}

/** `crypto.randomUUID` would need HTTPS. */
export function requestId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return `page-${Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}
