import { startAgent } from "../lib/front.js";
import { postgres } from "../lib/stores.js";

export { python as install } from "../lib/install.js";

/** @param {Setting} setting @returns {Promise<Peer>} */
export async function start(setting) {
  const store = await postgres(setting);
  const peer = await startAgent(setting, setting.installed.python, "on_dbos.py", { STORE: store.url });
  return { ...peer, storedBytes: store.bytes, counters: store.counters };
}
