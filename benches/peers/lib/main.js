// Starts the world and one peer, runs one workload, prints one JSON line, stops everything.
import { spawnSync } from "node:child_process";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { fetchJson } from "./http.js";
import { Jobs } from "./jobs.js";
import { otherCpuSeconds, Processes } from "./processes.js";
import { now, round, sleep, until } from "./util.js";
import * as measurements from "./workloads.js";

const LIMIT_SECONDS = 300;
/** @type {Record<string, (bench: Bench) => Promise<object>>} */
const workloads = { ...measurements };
const [name = "", workload] = process.argv.slice(2);
const [family, ...variants] = name.split("-");
const driverFile = new URL(`../drivers/${family}.js`, import.meta.url);
if (!existsSync(driverFile) || !Object.hasOwn(workloads, workload)) {
  console.error(
    `usage: run PEER WORKLOAD\npeers: floor fermata[-http][-postgres][-x2|-x4] restate[-small] langgraph-sqlite[-delta] dbos-postgres\nworkloads: ${Object.keys(workloads).join(" ")}`,
  );
  process.exit(2);
}

const driver = await import(driverFile.href);
const installed = driver.install?.();
if (!process.env.PEERS_OWN_NETWORK) rerunInOwnNetwork();

const port = 21000;
const world = `http://127.0.0.1:${port}`;
const folder = mkdtempSync(join(tmpdir(), "peers-"));
const [outside, processes] = [new Processes(folder), new Processes(folder)];
const interrupted = new Promise((_, reject) =>
  ["SIGINT", "SIGTERM"].forEach((signal) => process.on(signal, () => reject(new Error(signal)))),
);
const overdue = sleep(LIMIT_SECONDS * 1000).then(() => Promise.reject(new Error(`not finished in ${LIMIT_SECONDS} s`)));

const [otherBefore, began] = [otherCpuSeconds(), now()];
/** @type {{error?: string}} */
const figures = await Promise.race([measure(), interrupted, overdue]).catch((error) => ({ error: error.message }));
await processes.stop();
await outside.stop();
const other_cores_busy = round((Math.max(0, otherCpuSeconds() - otherBefore) / (now() - began)) * 1000);
console.log(JSON.stringify({ peer: name, workload, ...figures, other_cores_busy }));
if (figures.error) console.error(`logs and data kept in ${folder}`);
else rmSync(folder, { recursive: true });
process.exit(figures.error ? 1 : 0);

async function measure() {
  outside.start("world", process.execPath, [fileURLToPath(new URL("../world.js", import.meta.url)), port]);
  await until("the world", () => fetchJson(`${world}/stats`));
  const peer = await driver.start({ installed, variants, world, port, folder, processes });
  return workloads[workload]({ peer, jobs: new Jobs(peer, world), processes, outside, folder });
}

// With a network of its own, only loopback, no peer can call home, runs cannot collide, and even
// ports that the kernel picks stay in our range.
function rerunInOwnNetwork() {
  const setup = 'ip link set lo up && echo 21010 21999 > /proc/sys/net/ipv4/ip_local_port_range && exec "$@"';
  const env = { ...process.env, PEERS_OWN_NETWORK: "1" };
  const flags = process.getuid?.() === 0 ? ["--net"] : ["--net", "--map-current-user", "--keep-caps"];
  const { status } = spawnSync("unshare", [...flags, "sh", "-c", setup, "sh", ...process.argv], {
    env,
    stdio: "inherit",
  });
  process.exit(status ?? 1);
}
