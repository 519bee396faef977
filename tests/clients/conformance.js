// The MCP conformance suite, for what a gateway serves: node conformance.js VERSION|SCENARIO

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { cue, runner } from "./stage.js";

const TOOLS = ["tools-list", "tools-call-simple-text", "tools-call-image", "tools-call-error"];
const SINCE_NOVEMBER = [...TOOLS, "json-schema-2020-12", "server-sse-multiple-streams", "dns-rebinding-protection"];
const SCENARIOS = {
  "2025-06-18": [...TOOLS, "server-initialize", "ping"],
  "2025-11-25": [...SINCE_NOVEMBER, "server-initialize", "server-session-lifecycle", "ping"],
  "2026-07-28": [...SINCE_NOVEMBER, "server-stateless", "caching", "http-header-validation"],
};
/** The checks in those scenarios that are of something which a gateway does not offer. */
const UNCLAIMED = [
  // A tool that needs the client's model.
  "sep-2575-server-rejects-undeclared-capability",
  "sep-2575-missing-capability-http-400",
  // A task that fails. Whatever goes wrong, a model gets a result that it can read.
  "sep-2663-tasks-get-status-failed",
  // Prompts and resources.
  "sep-2549-prompts-list-caching-hints",
  "sep-2549-resources-list-caching-hints",
  "sep-2549-resources-templates-list-caching-hints",
];

const version = process.argv[2];
const failed = [];
let passed = 0;
for (const scenario of SCENARIOS[version] ?? [version]) {
  const folder = mkdtempSync(join(tmpdir(), "conformance-"));
  const program = "node_modules/@modelcontextprotocol/conformance/dist/index.js";
  const gateway = scenario === "tasks-lifecycle" ? "till" : "desk";
  const options = ["--url", `${runner}/mcp/${gateway}`, "--scenario", scenario, "--output-dir", folder];
  if (version in SCENARIOS) options.push("--spec-version", version);
  spawnSync(process.execPath, [program, "server", ...options]);
  const checks = JSON.parse(readFileSync(join(folder, readdirSync(folder)[0], "checks.json"), "utf8"));
  rmSync(folder, { recursive: true });
  assert.ok(checks.length > 0, scenario);
  passed += checks.filter((check) => check.status === "SUCCESS").length;
  failed.push(...checks.filter((check) => check.status === "FAILURE" && !UNCLAIMED.includes(check.id)));
}
assert.deepEqual(
  failed.map((check) => `${check.id}: ${check.errorMessage}`),
  [],
);
cue(`the end, with ${passed} checks passed`);
