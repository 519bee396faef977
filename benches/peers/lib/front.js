// Starts an agent that serves a peer's functions over HTTP, as POST /NAME with their arguments as JSON.
import { fileURLToPath } from "node:url";
import { fetchJson } from "./http.js";
import { until } from "./util.js";

/** @param {Setting} setting @param {string} program @param {string} script In `agents/`. @returns {Promise<Peer>} */
export async function startAgent({ world, port, folder, processes }, program, script, env = {}) {
  const call = (/** @type {string} */ name, args = {}) => fetchJson(`http://127.0.0.1:${port + 1}/${name}`, args);
  const path = fileURLToPath(new URL(`../agents/${script}`, import.meta.url));
  processes.start("agent", program, [path], { cwd: folder, env: { WORLD: world, PORT: `${port + 1}`, ...env } });
  await until("the agent", () => call("health"));
  return {
    run: (job) => call("run", job),
    submit: (job) => call("submit", job),
    decide: (id, decision) => call("decide", { id, decision }),
    pending: () => call("pending"),
    storedBytes: () => 0,
  };
}
