// Prints a table of medians. The peers take turns, so that a slow minute of the machine falls on all.
import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";

const ROUNDS = 3;
const SLED = ["fermata", "restate-small", "langgraph-sqlite"];

/** Each row is a title, a workload, the figure to take from it, and the peers. @type {Record<string, [string, string, string, string[]][]>} */
const TABLES = {
  peers: [
    ["Steps a second", "throughput", "steps_per_s", [...SLED, "floor", "fermata-postgres", "dbos-postgres"]],
    [
      "CPU seconds for 1,000 steps",
      "throughput",
      "cpu_s_per_1000_steps",
      [...SLED, "floor", "fermata-postgres", "dbos-postgres"],
    ],
    ["One step, p50, ms", "latency", "p50_ms", [...SLED, "floor"]],
    ["One step, p99, ms", "latency", "p99_ms", [...SLED, "floor"]],
    ["From an approval to the tool, p50, ms", "approval", "p50_ms", ["fermata-http", ...SLED, "floor"]],
    ["MB stored by 500 steps", "growth", "megabytes_500", SLED],
    ["MiB of memory with 2,000 paused runs", "parked", "memory_mib", SLED],
    ["Idle CPU with those, % of a core", "parked", "cpu_percent", SLED],
    ["Listing them, ms", "parked", "list_ms", SLED],
  ],
  scaling: [
    ["Steps a second", "steps_per_s"],
    ["CPU seconds for 1,000 steps, in all", "cpu_s_per_1000_steps"],
    ["The database's CPU for a step, ms", "database_cpu_ms_per_step"],
    ["Write transactions for a step", "transactions_per_step"],
    ["Bytes of WAL for a step", "wal_bytes_per_step"],
  ].map(([title, figure]) => [
    title,
    "throughput",
    figure,
    ["", "-x2", "-x4"].map((size) => `fermata-postgres${size}`),
  ]),
};

const rows = TABLES[process.argv[2] ?? "peers"];
if (!rows) throw new Error("give no argument, or `scaling`, or a peer and a workload");

/** By peer and workload. @type {Map<string, Record<string, number>[]>} */
const results = new Map(rows.flatMap(([, workload, , peers]) => peers.map((peer) => [`${peer} ${workload}`, []])));
const main = fileURLToPath(new URL("main.js", import.meta.url));
for (let round = 0; round < ROUNDS; round++) {
  for (const [name, runs] of results) {
    const line = execFileSync(process.execPath, [main, ...name.split(" ")], {
      encoding: "utf8",
      stdio: ["ignore", "pipe", 2],
    });
    process.stderr.write(line);
    runs.push(JSON.parse(line));
  }
}

const columns = [...new Set(rows.flatMap(([, , , peers]) => peers))];
const print = (/** @type {unknown[]} */ cells) => console.log(`| ${cells.join(" | ")} |`);
print(["", ...columns]);
print(["---", ...columns.map(() => "---")]);
for (const [title, workload, figure] of rows) {
  const median = (/** @type {string} */ peer) =>
    results
      .get(`${peer} ${workload}`)
      ?.map((run) => run[figure])
      .sort((a, b) => a - b)[ROUNDS >> 1];
  print([title, ...columns.map((peer) => median(peer)?.toLocaleString("en") ?? "")]);
}
