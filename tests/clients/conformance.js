// The MCP conformance suite, for what a gateway serves: node conformance.js VERSION|tasks

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { cue, runner } from "./stage.js";

const TOOLS = ["tools-list", "tools-call-simple-text", "tools-call-image", "tools-call-error"];
const SINCE_NOVEMBER = [...TOOLS, "json-schema-2020-12", "server-sse-multiple-streams", "dns-rebinding-protection"];
const TASKS = [
  "lifecycle",
  "capability-negotiation",
  "wire-fields",
  "request-state-removal",
  "request-headers",
  "dispatch-and-envelope",
];
const SCENARIOS = {
  "2025-06-18": [...TOOLS, "server-initialize", "ping"],
  "2025-11-25": [...SINCE_NOVEMBER, "server-initialize", "server-session-lifecycle", "ping"],
  "2026-07-28": [...SINCE_NOVEMBER, "server-stateless", "caching", "http-header-validation"],
  tasks: TASKS.map((name) => `tasks-${name}`),
};
/** The checks in those scenarios that need a tool which no gateway can have. */
const UNTESTABLE = [];

const version = process.argv[2];
const failed = [];
let passed = 0;
for (const scenario of SCENARIOS[version]) {
  const folder = mkdtempSync(join(tmpdir(), "conformance-"));
  const program = "node_modules/@modelcontextprotocol/conformance/dist/index.js";
  const options = ["--url", `${runner}/mcp/desk`, "--scenario", scenario, "--output-dir", folder];
  if (version !== "tasks") options.push("--spec-version", version);
  spawnSync(process.execPath, [program, "server", ...options]);
  const checks = JSON.parse(readFileSync(join(folder, readdirSync(folder)[0], "checks.json"), "utf8"));
  rmSync(folder, { recursive: true });
  assert.ok(checks.length > 0, scenario);
  passed += checks.filter((check) => check.status === "SUCCESS").length;
  failed.push(...checks.filter((check) => check.status === "FAILURE" && !UNTESTABLE.includes(check.id)));
}
assert.deepEqual(
  failed.map((check) => `${check.id}: ${check.errorMessage}`),
  [],
);
cue(`the end, with ${passed} checks passed`);
