// A heartbeat on a thread of its own, so that a function that blocks the event loop loses no call.

import { Worker as Thread } from "node:worker_threads";

/** Often enough to vouch for the worker also while its stream is being opened anew. */
const EVERY_MS = 250;

// As text, so that it survives a bundler.
const SOURCE = `
const { urls, headers, id, shared } = require("node:worker_threads").workerData;
let turn = 0;
async function beat() {
  if (Atomics.load(shared, 0) > 0) {
    const url = urls[(Atomics.load(shared, 1) + turn) % urls.length] + "/fermata.v1.RunnerService/ReportWork";
    const request = { method: "POST", headers, body: JSON.stringify({ worker: { id } }), signal: AbortSignal.timeout(2000) };
    await fetch(url, request).then((reply) => reply.text()).catch(() => turn++);
  }
  setTimeout(beat, ${EVERY_MS});
}
beat();`;

export class Pulse {
  /** How many calls the worker has, and the place of its runner among the URLs. */
  readonly #shared = new Int32Array(new SharedArrayBuffer(8));
  readonly #thread: Thread;

  constructor(urls: string[], headers: Record<string, string>, id: string) {
    const workerData = { urls, headers, id, shared: this.#shared };
    this.#thread = new Thread(SOURCE, { eval: true, execArgv: [], workerData });
    this.#thread.unref();
  }

  /** It beats only while there are calls. */
  update(calls: number, place: number): void {
    Atomics.store(this.#shared, 0, calls);
    Atomics.store(this.#shared, 1, place);
  }

  async stop(): Promise<void> {
    await this.#thread.terminate();
  }
}
