import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { fetchJson } from "../lib/http.js";
import { conda, npm } from "../lib/install.js";
import { folderBytes } from "../lib/stores.js";
import { until } from "../lib/util.js";

export const install = () => ({
  modules: join(npm("restate", ["@restatedev/restate-server@1.8.1"]), "node_modules"),
  // The SDK fails on Node 20.
  node: parseInt(process.versions.node) >= 22 ? process.execPath : join(conda("node", ["nodejs=22"]), "bin/node"),
});

/** Defaults but for addresses and logging. The variant "small" has 1 partition instead of 24. @param {string} data @param {number} port @param {string[]} variants */
const config = (data, port, variants) => `
base-dir = "${data}"
node-name = "peer"
disable-telemetry = true
log-filter = "warn"
listen-mode = "tcp"
bind-ip = "127.0.0.1"
bind-port = ${port + 2}
advertised-host = "127.0.0.1"
default-num-partitions = ${variants.includes("small") ? 1 : 24}
[ingress]
bind-address = "127.0.0.1:${port + 3}"
[admin]
bind-address = "127.0.0.1:${port + 4}"
disable-web-ui = true
`;

/** @param {Setting} setting @returns {Promise<Peer>} */
export async function start({ installed: { modules, node }, variants, world, port, folder, processes }) {
  const [worker, ingress, admin] = [1, 3, 4].map((offset) => `http://127.0.0.1:${port + offset}`);
  const [data, file] = [join(folder, "restate"), join(folder, "restate.toml")];
  const post = (/** @type {string} */ url, /** @type {unknown} */ value) => fetchJson(url, JSON.stringify(value));
  /** @param {string} sql @returns {Promise<{service_key: string}[]>} */
  const query = async (sql) => (await post(`${admin}/query`, { query: sql })).rows;

  writeFileSync(file, config(data, port, variants));
  const server = join(modules, `@restatedev/restate-server-linux-${process.arch}/bin/restate-server`);
  processes.start("server", server, ["--no-logo", "--config-file", file]);
  const env = { WORLD: world, PORT: `${port + 1}`, NODE_ENV: "production", RESTATE_LOGGING: "WARN" };
  processes.start("worker", node, [fileURLToPath(new URL("../agents/restate.js", import.meta.url))], { env });
  await until("the deployment", () => post(`${admin}/deployments`, { uri: worker }), 60, 200);
  await until("the partitions", () => query("select count(*) from state"), 60, 200);

  return {
    run: ({ id, prompt }) => post(`${ingress}/agent/${id}/run`, prompt),
    submit: ({ id, prompt }) => post(`${ingress}/agent/${id}/run/send`, prompt),
    decide: (id, decision) => post(`${ingress}/agent/${id}/decide`, decision),
    pending: async () =>
      (await query("select service_key from state where key = 'pending'")).map((row) => row.service_key),
    storedBytes: () => folderBytes(data),
  };
}
