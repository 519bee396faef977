// Starts, weighs and stops a set of processes together with their descendants. Linux only.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { openSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

const TICKS_PER_SECOND = 100;

/** @param {number | string} pid @param {string} file */
function readProc(pid, file) {
  try {
    return readFileSync(`/proc/${pid}/${file}`, "utf8");
  } catch {
    return ""; // The process ended after it was listed.
  }
}
/** @param {number | string} pid */
const statFields = (pid) =>
  readProc(pid, "stat")
    .replace(/^.*\) /s, "")
    .split(" ");

/** CPU used so far by all but this process and the children that it has seen end: the noise in a run. */
export function otherCpuSeconds() {
  const [user, nice, system] = readProc(".", "stat").split(/\s+/).slice(1, 4).map(Number);
  const own = sum(statFields("self").slice(11, 15).map(Number));
  return (user + nice + system - own) / TICKS_PER_SECOND;
}

/** @param {number[]} numbers */
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

export class Processes {
  /** @type {Map<string, {child: import("node:child_process").ChildProcess, stopSignal: NodeJS.Signals, exited: Promise<unknown>}>} */
  #running = new Map();

  /** @param {string} logs A folder. */
  constructor(logs) {
    this.logs = logs;
  }

  /**
   * @param {string} name
   * @param {string} command
   * @param {(string | number)[]} args
   * @param {import("node:child_process").SpawnOptions & {stopSignal?: NodeJS.Signals}} options
   */
  start(name, command, args, { env, stopSignal = "SIGKILL", ...options } = {}) {
    const log = openSync(join(this.logs, `${name}.log`), "a");
    const child = spawn(command, args.map(String), {
      ...options,
      env: { ...process.env, ...env },
      stdio: ["ignore", log, log],
    });
    this.#running.set(name, { child, stopSignal, exited: once(child, "exit") });
  }

  async stop() {
    for (const { child, stopSignal, exited } of [...this.#running.values()].reverse()) {
      child.kill(stopSignal);
      await exited;
    }
    this.#running.clear();
  }

  /** Of those whose name begins with `prefix`, and of their descendants. */
  pids(prefix = "") {
    const all = readdirSync("/proc")
      .filter((entry) => /^\d+$/.test(entry))
      .map((pid) => [+pid, +statFields(pid)[1]]);
    const named = [...this.#running].filter(([name]) => name.startsWith(prefix));
    const family = new Set(named.map(([, { child }]) => Number(child.pid)));
    for (const member of family) for (const [pid, parent] of all) if (parent === member) family.add(pid);
    return [...family];
  }

  cpuSeconds(prefix = "") {
    return sum(this.pids(prefix).flatMap((pid) => statFields(pid).slice(11, 15).map(Number))) / TICKS_PER_SECOND;
  }

  /** The proportional set size, which counts shared pages once. That matters for PostgreSQL. */
  mebibytes() {
    return Math.round(
      sum(this.pids().map((pid) => Number(readProc(pid, "smaps_rollup").match(/\nPss:\s*(\d+)/)?.[1] ?? 0))) / 1024,
    );
  }
}
