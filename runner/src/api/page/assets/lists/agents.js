// The tenant's agents, schedules and workers.

import { call, explain, pause } from "../api.js";
import { badge, errorNote, fill, h, note, prose, sessionLink } from "../text/dom.js";
import { clock, figure, stateBadge } from "../text/words.js";
import { page, table } from "./list.js";

const EVERY_MS = 5000;

/** @template T @param {string} title @param {string} none @param {T[]} items @param {import("./list.js").Column<T>[]} columns */
function part(title, none, items, columns) {
  const rows = table(columns);
  rows.add(items);
  const heading = title && h("div", { class: "section-head" }, h("h2", {}, title));
  return h("section", {}, heading, items.length ? rows.element : h("p", { class: "no-rows" }, none));
}

/** @param {string} view @param {string} agent @param {string} text */
const linkFor = (view, agent, text) => h("a", { href: `#/${view}?${new URLSearchParams({ agent })}` }, text);

/** @param {Identity} identity @returns {Promise<Child[]>} */
async function load({ roles }) {
  const [{ agents, incomplete }, { schedules }, { workers }] = await Promise.all([
    call("ListAgents", {}),
    call("ListSchedules", {}),
    call("ListWorkers", {}),
  ]);
  const served = (/** @type {string[]} */ versions) =>
    versions
      .map((version) => agents.find((agent) => agent.version === version)?.name ?? "an earlier version")
      .join(", ");
  return [
    incomplete && note("warn", "The store is out of reach, so agents from code are missing."),
    part("", "This tenant has no agent yet.", agents, [
      ["Agent", (it) => [h("b", {}, it.name), h("span", { class: "hint aside" }, prose(it.description))], "main"],
      ["From", (it) => (it.version ? `Code, version ${it.version.slice(0, 8)}` : "The config")],
      ["Model", (it) => it.model],
      ["Tools", (it) => h("span", { class: "badges" }, ...it.tools.map((tool) => badge(tool, "plain")))],
      [
        "Open",
        (it) =>
          h(
            "span",
            { class: "links" },
            linkFor("sessions", it.name, "Sessions"),
            roles.includes("caller") && linkFor("chat", it.name, "Chat"),
          ),
      ],
    ]),
    part("Schedules", "The config has no schedule for this tenant.", schedules, [
      [
        "Schedule",
        (it) => [h("b", {}, it.name), h("code", { class: "aside" }, `${it.cron} (${it.time_zone})`)],
        "main",
      ],
      ["Agent", (it) => it.agent],
      ["Latest", ({ record }) => (record?.last_session_id ? sessionLink(record.last_session_id) : "None yet")],
      ["Fired", (it) => figure(it.record?.fired), "number"],
      ["Skipped", (it) => figure(it.record?.skipped), "number"],
      ["Next", (it) => it.next_at && clock(it.next_at, "due"), "number"],
    ]),
    part("Workers", "No worker has been heard from in the last 30 seconds.", workers, [
      ["Worker", (it) => h("b", {}, it.id), "main"],
      ["State", (it) => stateBadge(!it.alive ? "gone" : it.draining ? "draining" : "alive")],
      ["Serves", (it) => served(it.versions)],
      ["Heard from", (it) => clock(it.heard_at, "age"), "number"],
    ]),
  ];
}

/** @param {Visit} visit */
export function agentsView({ identity, signal }) {
  const [content, error] = [h("div"), errorNote()];
  void (async () => {
    while (!signal.aborted) {
      try {
        const fresh = h("div", {}, ...(await load(identity)));
        // Drawing it anew would take the focus away.
        if (fresh.textContent !== content.textContent && !content.matches(":focus-within")) fill(content, fresh);
        fill(error);
      } catch (failure) {
        fill(error, `Cannot list them: ${explain(failure)}`);
      }
      await pause(document.hidden ? 60_000 : EVERY_MS);
    }
  })();
  return page("Agents", "What this tenant can run, when it runs by itself, and who hosts its tools.", error, content);
}
