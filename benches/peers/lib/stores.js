// The databases that peers keep their state in. Each gives its `url`, and its size in bytes.
import { execFileSync } from "node:child_process";
import { chmodSync, chownSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { until } from "./util.js";

const NOBODY = 65534;
/** @param {string} command @param {string[]} args */
const output = (command, args, options = {}) =>
  execFileSync(command, args, { encoding: "utf8", stdio: "pipe", ...options }).trim();

/** @param {string} folder */
export const folderBytes = (folder) => parseInt(output("du", ["--summarize", "--bytes", folder]));

/** @param {Setting} setting */
export function sqlite({ folder }) {
  const path = join(folder, "state.sqlite");
  const script = `import sqlite3, sys
print(sqlite3.connect(sys.argv[1]).execute("select page_count * page_size from pragma_page_count, pragma_page_size").fetchone()[0])`;
  return { url: path, bytes: () => +output("python3", ["-c", script, path]) };
}

/** A new cluster with default settings, so fsync and synchronous_commit are on. @param {Setting} setting */
export async function postgres({ folder, port, processes }) {
  const program = (/** @type {string} */ name) => join(output("pg_config", ["--bindir"]), name);
  const data = join(folder, "postgres");
  const url = `postgresql://peers@127.0.0.1:${port + 9}/postgres`;
  const query = (/** @type {string} */ sql) => output(program("psql"), [url, "-Atc", sql]);
  const options = { cwd: data };
  mkdirSync(data);
  if (process.getuid?.() === 0) {
    // PostgreSQL refuses to run as root.
    Object.assign(options, { uid: NOBODY, gid: NOBODY });
    chmodSync(folder, 0o711);
    chownSync(data, NOBODY, NOBODY);
  }
  output(
    program("initdb"),
    ["--no-sync", "--auth=trust", "--username=peers", "--encoding=UTF8", "--locale=C", data],
    options,
  );
  const args = ["-D", data, "-h", "127.0.0.1", "-p", port + 9, "-k", ""];
  processes.start("postgres", program("postgres"), args, { ...options, stopSignal: "SIGQUIT" });
  await until("PostgreSQL", () => query("select 1"));
  const counters = () => ({
    wal_bytes: +query("select pg_current_wal_lsn() - '0/0'"),
    transactions: +query("select pg_snapshot_xmax(pg_current_snapshot())"),
    database_cpu_ms: processes.cpuSeconds("postgres") * 1000,
  });
  return { url, counters, bytes: () => +query("select pg_database_size('postgres')") };
}
