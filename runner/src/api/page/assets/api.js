// Requests to the runner, and streams that come back after a break.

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

/** What this tab remembers over a reload. A browser may forbid storage, and it then lasts as long as the page. */
export const kept = {
  /** @type {Map<string, string>} */
  values: new Map(Object.entries(withStorage((storage) => ({ ...storage })) ?? {})),

  /** @param {string} key */
  get(key) {
    return this.values.get(`fermata-${key}`) ?? "";
  },

  /** An empty value removes it. @param {string} key @param {string} value */
  set(key, value) {
    const name = `fermata-${key}`;
    if (value) this.values.set(name, value);
    else this.values.delete(name);
    withStorage((storage) => (value ? storage.setItem(name, value) : storage.removeItem(name)));
  },

  clear() {
    for (const name of this.values.keys()) if (name.startsWith("fermata-")) this.set(name.slice(8), "");
  },
};

/** @template T @param {(storage: Storage) => T} use */
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return undefined;
  }
}

export const credentials = {
  tenant: new URLSearchParams(location.search).get("tenant") ?? "",
  /** @type {(why: string) => void} */
  onRefused: () => {},
  /** @type {Promise<void> | undefined} */
  renewing: undefined,
};

/** @param {Replies["FinishSignIn"]} tokens */
export function keepTokens({ id_token, refresh_token }) {
  kept.set("token", id_token);
  if (refresh_token) kept.set("renewal", refresh_token);
}

/** One at a time, since a provider may take each refresh token only once. */
function renew() {
  credentials.renewing ??= call("FinishSignIn", { refresh_token: kept.get("renewal") })
    .then(
      (tokens) => kept.get("renewal") && keepTokens(tokens),
      (error) => (isTransient(error) ? Promise.reject(error) : kept.set("renewal", "")),
    )
    .then(() => {})
    .finally(() => (credentials.renewing = undefined));
  return credentials.renewing;
}

/** `fetch` sends one byte for each character, and the runner reads UTF-8. @param {string} text */
function headerValue(text) {
  if (/\p{Cc}/u.test(text)) throw new Refusal({ status: 400, message: "that holds a control character" });
  return Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join("");
}

/** @param {{status: number, message: string, reason?: string}} error */
function refused(error) {
  if (error.status === 401) credentials.onRefused(kept.get("token") && error.message);
  return new Refusal(error);
}

/** @param {string} route @param {object} request @param {AbortSignal} signal @returns {Promise<Response>} */
async function post(route, request, signal, mayRenew = true) {
  const [token, isSignIn] = [kept.get("token"), route.endsWith("SignIn")];
  const headers = new Headers({ "content-type": "application/json" });
  if (token) headers.set("authorization", headerValue(`Bearer ${token}`));
  if (credentials.tenant) headers.set("fermata-tenant", headerValue(credentials.tenant));
  const isOwn = isSignIn || route === "Identify" || route === "Markdown";
  // Under `no-referrer`, some browsers would send `Origin: null`.
  const response = await fetch(`${isOwn ? "page" : "fermata.v1.RunnerService"}/${route}`, {
    method: "POST",
    headers,
    body: JSON.stringify(request),
    referrerPolicy: "strict-origin",
    signal,
  });
  if (response.ok) return response;
  if (response.status === 401 && mayRenew && !isSignIn && kept.get("renewal")) {
    if (token === kept.get("token")) await renew();
    return post(route, request, signal, false);
  }
  const isOurs = response.headers.get("content-type") === "application/json";
  const body = isOurs ? await response.json() : { message: (await response.text()).slice(0, 300) };
  const error = { status: response.status, reason: body?.reason, message: body?.message || `HTTP ${response.status}` };
  throw isSignIn ? new Refusal(error) : refused(error);
}

/**
 * @template {keyof Replies} R
 * @param {R} route
 * @param {object} request
 * @returns {Promise<Replies[R]>}
 */
export async function call(route, request, timeoutMs = SILENCE_MS) {
  return (await post(route, request, AbortSignal.timeout(timeoutMs))).json();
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
        // The token has expired, and the next request renews it.
        if (message.code === "unauthenticated" && kept.get("renewal")) return;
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

/** Makes mutations. One that is tried again unchanged keeps its id, and so cannot count twice. */
export class Mutations {
  #last = { text: "", id: "" };

  /** @template {keyof Replies} R @param {R} route @param {object} request */
  async call(route, request) {
    const text = route + JSON.stringify(request);
    if (this.#last.text !== text) this.#last = { text, id: requestId() };
    const reply = await call(route, { ...request, request_id: this.#last.id });
    this.#last.text = "";
    return reply;
  }
}

/** Why a mutation failed, and whether to try it again. @param {unknown} error */
export const explainFailure = (error) =>
  `${isTransient(error) ? "Not confirmed, and safe to try again" : "Refused"}: ${explain(error)}`;

/** `crypto.randomUUID` would need HTTPS. */
function requestId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return `page-${Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}
