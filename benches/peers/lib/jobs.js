// Makes jobs, and asks the world what became of them.
import { fetchJson } from "./http.js";
import { until } from "./util.js";

/** @typedef {{steps: number, gate?: number}} Script At the step `gate`, the model calls `deploy`. */

export class Jobs {
  #made = 0;

  /** @param {Peer} peer @param {string} world */
  constructor(peer, world) {
    this.peer = peer;
    this.world = world;
  }

  /** @param {Script} script */
  #make({ steps, gate = 0 }) {
    const id = `j${++this.#made}`;
    return { id, prompt: `job=${id} steps=${steps} gate=${gate} bytes=1024` };
  }

  /** Runs a job to its end and returns its id. @param {Script} script */
  async finish(script) {
    const job = this.#make(script);
    const answer = await this.peer.run(job);
    if (answer !== "done") throw new Error(`${job.id} answered ${JSON.stringify(answer)}`);
    return job.id;
  }

  /** Runs a job until the model has asked for `deploy`, at its second step, and returns its id. */
  async park() {
    const job = this.#make({ steps: 2, gate: 2 });
    await this.peer.submit(job);
    await this.reach(job.id, 2);
    return job.id;
  }

  /** @param {string} id @param {number} modelCalls */
  reach(id, modelCalls) {
    return until(
      `model call ${modelCalls} of ${id}`,
      async () => (await this.stats(id)).model_calls >= modelCalls,
      60,
      50,
    );
  }

  /** Of one job, or of all. @param {string} [id] @returns {Promise<{model_calls: number, tool_calls: number}>} */
  stats(id) {
    return fetchJson(`${this.world}/stats${id ? `?job=${id}` : ""}`);
  }

  /** @param {string} id @returns {Promise<Entry[]>} */
  ledger(id) {
    return fetchJson(`${this.world}/ledger?job=${id}`);
  }
}
