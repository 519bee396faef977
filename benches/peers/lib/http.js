// A keep-alive HTTP client. Node's own fetch costs several times as much CPU per request.
import { Agent, request } from "node:http";

const agent = new Agent({ keepAlive: true });

/** Resolves with the response as soon as its head arrives; POSTs if there is a body. @param {string} url @param {unknown} [body] @returns {Promise<import("node:http").IncomingMessage>} */
export function open(url, body, headers = {}) {
  const text = typeof body === "string" || body === undefined ? body : JSON.stringify(body);
  const options =
    text === undefined
      ? { agent, headers }
      : { agent, method: "POST", headers: { "content-type": "application/json", ...headers } };
  return new Promise((resolve, reject) => {
    request(url, options, (response) => resolve(response.setEncoding("utf8")))
      .on("error", reject)
      .end(text);
  });
}

/** @param {string} url @param {unknown} [body] @param {Record<string, string>} [headers] @returns {Promise<string>} */
export async function fetchText(url, body, headers) {
  const response = await open(url, body, headers);
  const text = await new Promise((resolve, reject) => {
    let all = "";
    response
      .on("data", (chunk) => (all += chunk))
      .on("end", () => resolve(all))
      .on("error", reject);
  });
  if (Number(response.statusCode) >= 300) throw new Error(`${response.statusCode} ${text.slice(0, 300)}`);
  return text;
}

/** @param {string} url @param {unknown} [body] */
export async function fetchJson(url, body) {
  const text = await fetchText(url, body, { accept: "application/json" });
  return text ? JSON.parse(text) : null;
}

/** @param {AsyncIterable<string>} response */
export async function* lines(response) {
  let rest = "";
  for await (const chunk of response) {
    const parts = (rest + chunk).split("\n");
    rest = parts.pop() ?? "";
    yield* parts.filter(Boolean);
  }
}
