// The executable, run as a child of this program.

import { type ChildProcess, execFile, spawn } from "node:child_process";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

import { explain, FermataError, type Log } from "./errors.js";
import { writeExactly } from "./json.js";

/** Its last owner may still be stopping. */
const FOLDER_MS = 10_000;
const FOLDER_IN_USE = "is in use by another store";

export interface LocalOptions {
  /** The data folder. Default: "fermata-data". */
  data?: string;
  /** `[models.NAME]` tables. With neither this nor `config`, "main" is the model that `fermata init` chooses. */
  models?: Record<string, Record<string, unknown>>;
  /** The path of a whole config file. */
  config?: string;
  /** For `fermata dev`. */
  flags?: readonly string[];
}

/** FERMATA_BIN, else the platform package's, else the one on the PATH. */
function findExecutable(): string {
  if (process.env.FERMATA_BIN) return process.env.FERMATA_BIN;
  try {
    return createRequire(import.meta.url).resolve(`fermata-agents-${process.platform}-${process.arch}/bin/fermata`);
  } catch {
    return "fermata";
  }
}

function failure(error: unknown): FermataError {
  const advice =
    "the executable is missing: install this platform's package, put `fermata` on the PATH, or set FERMATA_BIN";
  const isMissing = (error as NodeJS.ErrnoException).code === "ENOENT";
  return new FermataError("failed_precondition", "LOCAL_FAILED", isMissing ? advice : explain(error));
}

function toml(value: unknown): string {
  if (Array.isArray(value)) return `[${value.map(toml).join(", ")}]`;
  // TOML's scalars are JSON's, but for this one character.
  if (typeof value !== "object" || value === null) return writeExactly(value).replaceAll("\x7f", "\\u007f");
  const given = Object.entries(value).filter(([, item]) => item !== undefined && item !== null);
  return `{${given.map(([key, item]) => `${toml(key)} = ${toml(item)}`).join(", ")}}`;
}

/** A key file's path counts from this program's folder, and not from the config's. */
function anchored(model: Record<string, unknown>): Record<string, unknown> {
  const { api_key_file: key, headers_file: headers } = model as {
    api_key_file?: string;
    headers_file?: Record<string, string>;
  };
  const headers_file =
    headers && Object.fromEntries(Object.entries(headers).map(([name, path]) => [name, resolve(path)]));
  return { ...model, api_key_file: key && resolve(key), headers_file };
}

/** `fermata dev` on a data folder. It is restarted if it dies, and stops with this program. */
export class Local {
  url = "";
  #child?: ChildProcess;
  #ended: Promise<string> = Promise.resolve("");
  #scratch = "";
  #command: string[] = [];
  #isStopped = false;
  readonly #executable = findExecutable();
  /** Those that are meant for a client, or for another server, would change its flags. */
  readonly #env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("FERMATA_")));

  constructor(
    readonly options: LocalOptions,
    readonly log: Log,
  ) {
    if (options.models && options.config) throw new TypeError("give models or config, not both");
  }

  get pid(): number | undefined {
    return this.#child?.pid;
  }

  async start(): Promise<void> {
    this.#scratch = await mkdtemp(join(tmpdir(), "fermata-"));
    try {
      const [data, config] = [resolve(this.options.data ?? "fermata-data"), await this.#writeConfig()];
      this.#command = ["dev", "--data", data, "--config", config, "--stop-with-stdin", "--log-format", "json"];
      await this.#launch("127.0.0.1:0");
    } catch (error) {
      await this.stop();
      throw failure(error);
    }
    this.#keep().catch((error) => this.log(`the executable cannot be started again: ${explain(error)}`));
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    this.#child?.kill();
    const late = setTimeout(() => this.#child?.kill("SIGKILL"), FOLDER_MS);
    await this.#ended.catch(() => {});
    clearTimeout(late);
    await rm(this.#scratch, { recursive: true, force: true });
  }

  async #writeConfig(): Promise<string> {
    const [{ config, models }, path] = [this.options, join(this.#scratch, "fermata.toml")];
    if (config) return resolve(config);
    if (models) {
      await writeFile(
        path,
        Object.entries(models).map(([name, it]) => `models.${toml(name)} = ${toml(anchored(it))}\n`),
      );
    } else {
      // The starter's model, without its tool and its agent.
      await promisify(execFile)(this.#executable, ["init", "--config", path], { env: this.#env });
      await writeFile(path, (await readFile(path, "utf8")).split("\n[tools.", 1));
    }
    return path;
  }

  async #launch(address: string): Promise<void> {
    const { flags = [] } = this.options;
    const defaults = Object.entries({ "--store-listen": "127.0.0.1:0", "--drain-timeout": "2s", "--listen": address });
    const command = [...this.#command, ...defaults.filter(([flag]) => !flags.includes(flag)).flat(), ...flags];
    for (const deadline = performance.now() + FOLDER_MS; !this.#isStopped; await sleep(100)) {
      const lastWords = await new Promise<string | undefined>((settle, fail) => {
        this.#ended = this.#run(command, () => settle(undefined));
        this.#ended.then(settle, fail);
      });
      if (lastWords === undefined) return;
      if (!lastWords.includes(FOLDER_IN_USE) || performance.now() > deadline) throw new Error(lastWords);
    }
  }

  /** Passes its warnings on. Gives its last words once it has ended. */
  #run(command: string[], listening: () => void): Promise<string> {
    // Detached, so that Ctrl-C lets this program's calls end first.
    const child = spawn(this.#executable, command, {
      env: { ...this.#env, RUST_LOG: "info" },
      stdio: ["pipe", "ignore", "pipe"],
      detached: true,
    });
    this.#child = child;
    let others: string[] = [];
    createInterface(child.stderr).on("line", (line) => {
      try {
        const record = JSON.parse(line) as { fields?: object };
        const { level, message, service, address } = { ...record, ...record.fields } as Record<string, string>;
        if (level === "WARN" || level === "ERROR") this.log(line);
        if (message !== "listening" || service !== "runner") return;
        this.url = `http://${address}`;
        listening();
      } catch {
        others = [...others.slice(-19), line];
      }
    });
    return new Promise((ended, failed) => {
      child
        .on("error", failed)
        .on("close", (code, signal) => ended(others.join("\n") || `the executable ended with ${signal ?? code}`));
    });
  }

  async #keep(): Promise<void> {
    for (;;) {
      const lastWords = await this.#ended;
      if (this.#isStopped) return;
      this.log(`starting the executable again: ${lastWords}`);
      await sleep(100);
      await this.#launch(new URL(this.url).host);
    }
  }
}
