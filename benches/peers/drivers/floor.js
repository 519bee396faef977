import { startAgent } from "../lib/front.js";

/** @param {Setting} setting */
export const start = (setting) => startAgent(setting, process.execPath, "floor.js");
