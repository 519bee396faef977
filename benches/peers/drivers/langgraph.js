import { startAgent } from "../lib/front.js";
import { sqlite } from "../lib/stores.js";

export { python as install } from "../lib/install.js";

/** The variant "delta" keeps the messages in a DeltaChannel. @param {Setting} setting @returns {Promise<Peer>} */
export async function start(setting) {
  const store = sqlite(setting);
  const env = { STORE: store.url, DELTA: setting.variants.includes("delta") ? "1" : "" };
  return { ...(await startAgent(setting, setting.installed.python, "on_langgraph.py", env)), storedBytes: store.bytes };
}
