// Tokens and cost, over time and by agent and model.

import { call, explain } from "../api.js";
import { errorNote, fill, h } from "../text/dom.js";
import { dollars, figure } from "../text/words.js";
import { filterForm, page, table } from "./list.js";

const [HOUR, DAY] = [3600_000, 86_400_000];
/** @type {[string, string][]} */
const PERIODS = [
  ["", "The last 30 days"],
  ["month", "This month"],
  ["week", "The last 7 days"],
  ["day", "The last 24 hours"],
];

/** Days are those of UTC, as a tenant's monthly cap has them. @param {string} period */
function barsOf(period) {
  const step = period === "day" ? HOUR : DAY;
  const count = { day: 24, week: 7, month: new Date().getUTCDate() }[period] ?? 30;
  const first = Date.now() - (Date.now() % step) - (count - 1) * step;
  /** @type {Intl.DateTimeFormatOptions} */
  const format =
    step === HOUR ? { hour: "2-digit", minute: "2-digit", hourCycle: "h23" } : { month: "short", day: "numeric" };
  const starts = Array.from({ length: count }, (_, at) => first + at * step);
  return {
    first,
    step,
    bars: starts.map((start) => ({
      start,
      name: new Date(start).toLocaleString("en", { ...format, timeZone: "UTC" }),
    })),
  };
}

/** @param {Usage | undefined} usage */
const cost = (usage) => Number(usage?.cost_micros ?? 0);
/** @param {Usage | undefined} usage */
const tokens = (usage) =>
  [usage?.input_tokens, usage?.output_tokens, usage?.estimated_tokens].reduce((sum, it) => sum + Number(it ?? 0), 0);

/** @param {number} share */
function bar(share) {
  const element = h("i");
  element.style.setProperty("--share", `${share > 0 ? Math.max(1, 100 * Math.min(1, share)) : 0}%`);
  return element;
}

/** @param {string} title @param {[string, number][]} values @param {(value: number) => string} write */
function chart(title, values, write) {
  const most = Math.max(...values.map(([, value]) => value));
  const told = values.map(([name, value]) => `${name}: ${write(value)}`);
  const label = `${title}. ${told.filter((_, at) => values[at][1] > 0).join("; ") || "None"}`;
  const columns = values.map(([, value], at) => h("span", { title: told[at] }, bar(value / most)));
  const marks = [values[0], values[values.length >> 1], values[values.length - 1]].map(([name]) => name);
  return h(
    "figure",
    { class: "card chart" },
    h(
      "figcaption",
      { class: "line" },
      h("b", {}, title),
      h("span", { class: "hint" }, most ? `at most ${write(most)}` : "none"),
    ),
    h("div", { class: "bars", role: "img", "aria-label": label }, ...columns),
    h("div", { class: "axis hint", "aria-hidden": "true" }, ...[...new Set(marks)].map((name) => h("span", {}, name))),
  );
}

/** @param {string} name @param {string} value @param {Child[]} more */
const tile = (name, value, ...more) =>
  h("div", { class: "card tile" }, h("dt", { class: "hint" }, name), h("dd", {}, h("b", {}, value), ...more));

/** @param {string} period @returns {Promise<Child[]>} */
async function load(period) {
  const { first, step, bars } = barsOf(period);
  const [{ usage, rows, intervals }, month] = await Promise.all([
    call("GetUsage", { since: new Date(first), interval: `${step / 1000}s` }),
    call("GetUsage", {}),
  ]);
  const byStart = new Map(intervals.map((it) => [Date.parse(it.start), it.usage]));
  /** @param {typeof cost} measure @returns {[string, number][]} */
  const series = (measure) => bars.map(({ start, name }) => [name, measure(byStart.get(start))]);
  const [cap, measure] = [Number(month.max_cost_micros_per_month), cost(usage) ? cost : tokens];
  const meter = (/** @type {number} */ share) => h("span", { class: "meter", "aria-hidden": "true" }, bar(share));
  /** @type {import("./list.js").Column<UsageRow>[]} */
  const columns = [
    ["Agent", (it) => [h("b", {}, it.agent), meter(measure(it.usage) / measure(usage))], "main"],
    ["Model", (it) => it.model],
    ["Calls", (it) => figure(it.model_calls), "number"],
    ["Tokens in", (it) => figure(it.usage?.input_tokens), "number"],
    ["Tokens out", (it) => figure(it.usage?.output_tokens), "number"],
    ["Cost", (it) => dollars(it.usage?.cost_micros), "number"],
  ];
  const shares = table(columns);
  shares.add(rows.sort((one, other) => measure(other.usage) - measure(one.usage)));
  const unit = step === HOUR ? "hour" : "day";
  return [
    h(
      "dl",
      { class: "tiles" },
      tile("Cost", dollars(cost(usage))),
      tile("Tokens", figure(tokens(usage))),
      tile("Model calls", figure(rows.reduce((sum, row) => sum + Number(row.model_calls), 0))),
      tile(
        cap ? `This month, of ${dollars(cap)}` : "This month",
        dollars(cost(month.usage)),
        cap > 0 && meter(cost(month.usage) / cap),
      ),
    ),
    h(
      "div",
      { class: "charts" },
      chart(`Cost by ${unit}`, series(cost), dollars),
      chart(`Tokens by ${unit}`, series(tokens), figure),
    ),
    shares.element,
  ];
}

/** @param {Visit} visit */
export function usageView({ query }) {
  const [content, error] = [h("div"), errorNote()];
  async function show() {
    const period = query.get("period") ?? "";
    try {
      const shown = await load(period);
      if (period === (query.get("period") ?? "")) fill(content, ...shown);
      fill(error);
    } catch (failure) {
      fill(error, `Cannot show the usage: ${explain(failure)}`);
    }
  }
  void show();
  const filters = filterForm([{ name: "period", label: "Period", choices: PERIODS }], query, () => void show());
  return page(
    "Usage",
    "What the models have used, with times in UTC. A model without a price costs nothing here.",
    filters,
    error,
    content,
  );
}
