// Fermata, through its public API. The variant "postgres" uses PostgreSQL instead of sled, and "x2" or "x4"
// then starts so many runners and stores. "http" sends requests as JSON, which is how the peers are called.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import loader from "@grpc/proto-loader";
import { fetchJson } from "../lib/http.js";
import { folderBytes, postgres } from "../lib/stores.js";
import { until } from "../lib/util.js";

/** @param {string} world @param {string} name */
const tool = (world, name) => `
[tools.${name}]
description = "Does one step."
parameters = { type = "object" }
url = "${world}/tools/${name}"`;

/** The window is wide enough to send the full history, as the peers do. @param {string} world */
const config = (world) => `
[models.main]
api = "openai"
base_url = "${world}/v1"
model = "scripted"
${tool(world, "work")}
${tool(world, "deploy")}
[agents.bench]
model = "main"
instructions = "Work."
tools = ["work", "deploy"]
max_steps = 1000
history_max_chars = 10000000
[[agents.bench.rules]]
tool = "work"
action = "allow"
`;

/** @param {string} address */
function connect(address) {
  const definition = loader.loadSync("fermata/v1/runner.proto", {
    includeDirs: ["proto"],
    keepCase: true,
    enums: String,
  });
  const service = /** @type {grpc.ServiceDefinition} */ (definition["fermata.v1.RunnerService"]);
  const options = {
    "grpc.enable_http_proxy": 0,
    "grpc.initial_reconnect_backoff_ms": 50,
    "grpc.max_reconnect_backoff_ms": 100,
  };
  return new (grpc.makeClientConstructor(service, "RunnerService"))(
    address,
    grpc.credentials.createInsecure(),
    options,
  );
}

/** @param {Setting} setting @returns {Promise<Peer>} */
export async function start(setting) {
  const { variants, world, port, folder, processes } = setting;
  const [program, env] = [String(process.env.FERMATA_BIN), { RUST_LOG: "warn" }];
  const [data, file] = [join(folder, "data"), join(folder, "fermata.toml")];
  const database = variants.includes("postgres") ? await postgres(setting) : undefined;
  const pairs = variants.includes("x4") ? 4 : variants.includes("x2") ? 2 : 1;
  writeFileSync(file, config(world));

  const runners = Array.from({ length: pairs }, (_, index) => {
    const [runner, store] = [1, 2].map((offset) => `127.0.0.1:${port + 2 * index + offset}`);
    const storage = database ? ["--database-url", database.url] : ["--data", data];
    processes.start(`store${index}`, program, ["store", "--listen", store, ...storage], { env });
    processes.start(
      `runner${index}`,
      program,
      ["runner", "--listen", runner, "--store", `http://${store}`, "--config", file],
      { env },
    );
    const client = connect(runner);
    /** @type {(method: string, request: object) => Promise<any>} */
    const call = variants.includes("http")
      ? (method, request) => fetchJson(`http://${runner}/fermata.v1.RunnerService/${method}`, request)
      : (method, request) => promisify(client[method]).call(client, request);
    return { client, call };
  });
  for (const { call } of runners) await until("the services", () => call("ListApprovals", {}));

  /** @typedef {{id: string, session_id: string}} Approval */
  /** @type {Map<string, string>} */
  const approvalOf = new Map();
  runners[0].client
    .WatchApprovals({})
    .on(
      "data",
      (/** @type {{approval?: Approval}} */ { approval }) =>
        approval && approvalOf.set(approval.session_id, approval.id),
    )
    .on("error", () => {});

  // Jobs go to the runners in turn.
  const callFor = (/** @type {string} */ id) => runners[Number(id.slice(1)) % pairs].call;
  const submit = (/** @type {Job} */ { id, prompt }) =>
    callFor(id)("StartRun", { session_id: id, agent: "bench", text: prompt });
  /** @returns {Promise<string[]>} */
  async function pending(page_token = "") {
    const { approvals = [], next_page_token } = await runners[0].call("ListApprovals", { page_size: 1000, page_token });
    const ids = approvals.map((/** @type {Approval} */ approval) => approval.session_id);
    return [...ids, ...(next_page_token ? await pending(next_page_token) : [])];
  }
  return {
    submit,
    async run(job) {
      const { session_id, run_id } = await submit(job);
      return (await callFor(job.id)("WaitRun", { session_id, run_id })).finished?.text;
    },
    decide: (id) => callFor(id)("Decide", { approval_id: approvalOf.get(id), verdict: "VERDICT_APPROVE" }),
    pending,
    storedBytes: database?.bytes ?? (() => folderBytes(data)),
    counters: database?.counters,
  };
}
