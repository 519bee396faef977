// What an approval shows: what is asked, what the call would do, and how it ended.

import { textBlock } from "../text/diff.js";
import { badge, facts, folded, h, note, prose, sessionLink } from "../text/dom.js";
import { argumentsBlock } from "../text/fields.js";
import { clock, count, labelBadges, word } from "../text/words.js";
import { isPending, settlers } from "./votes.js";

/** @param {Approval} approval @param {HTMLElement} state @param {"h1" | "h2"} level @returns {Child[]} */
export function head(approval, state, level) {
  const cause =
    approval.kind === "APPROVAL_KIND_UNKNOWN_OUTCOME"
      ? "It was sent and got no reply"
      : "Its outcome may have been lost, as when a backup is restored";
  const [root, labels] = [approval.ancestor_session_ids[0], labelBadges(approval.labels)];
  return [
    h("div", { class: "title" }, h(level, {}, approval.tool), state),
    facts([
      ["Rule", approval.rule],
      ["Agent", approval.agent],
      ["Session", sessionLink(approval.session_id)],
      ["On behalf of", root && sessionLink(root)],
      ["Asked", clock(approval.requested_at, "age")],
      ["Expiry", isPending(approval) && approval.expires_at && clock(approval.expires_at, "expiry")],
      ["Labels", labels.length > 0 && h("span", { class: "badges" }, ...labels)],
    ]),
    approval.may_have_run &&
      note(
        "warn",
        h("b", {}, "This call may already have run. "),
        `${cause}. Check its effect first: approving sends it with the same idempotency key.`,
      ),
    approval.doubt && note("warn", h("b", {}, "In doubt: "), `${approval.doubt}.`),
  ];
}

/** @param {string} name @param {Child[]} content */
export const section = (name, ...content) => h("section", { "aria-label": name }, ...content);

/** All that belongs to one revision. @param {Approval} approval @returns {Child[]} */
export function revision(approval) {
  const { question, summary, proposed_arguments_json: proposed } = approval;
  const edited = approval.revision > 1 && badge(`edited · revision ${approval.revision}`, "warn");
  return [
    summary && h("p", { class: "sentence text" }, prose(summary)),
    question && section("Question", folded(question.text, "sentence question")),
    proposed && section("Before the edit", argumentsBlock(proposed, "Proposed, before the edit")),
    // Those of `ask_user` would only repeat its question.
    (!question || approval.tool !== "ask_user") &&
      section("Arguments", argumentsBlock(approval.arguments_json, "Arguments", edited)),
    ...preview(approval),
  ];
}

/** @param {Approval} approval @returns {Child[]} */
function preview({ preview, preview_info: info, revision }) {
  if (!info) return [];
  if (info.failed) {
    const warning = h("b", {}, "Nothing is known of what this call would do. ");
    return [section("Preview", note("warn", warning, folded(preview, "")))];
  }
  // Some tools wrap a diff in a Markdown fence.
  const text = /^(`{3,})\w*\n(.*)\n\1\s*$/s.exec(preview)?.[2] ?? preview;
  const omitted = Number(info.omitted_bytes);
  const changed = h("b", {}, "What this call would do has changed since it was last approved. ");
  return [
    section(
      "Preview",
      h("div", { class: "label" }, `What it would do, according to ${info.tool}`),
      text.trim() ? textBlock(text) : h("p", { class: "values hint" }, "The preview is empty."),
      omitted > 0 && note("warn", `The preview has ${count(omitted, "byte")} more, which are not shown.`),
    ),
    revision === 1 &&
      info.changes &&
      section(
        "Changes",
        note("warn", changed, "So it was not sent."),
        h("div", { class: "label" }, "From the earlier preview to this one"),
        textBlock(info.changes),
      ),
  ];
}

/** @param {Approval} approval */
export function ending(approval) {
  const [who, { question }] = [settlers(approval), approval];
  const again = approval.may_have_run ? " again" : "";
  return (
    {
      approved: `${who} approved it, with the arguments above.`,
      denied: question
        ? `${who} declined to answer.`
        : `${who} denied it. It is not sent${again}, and the model is told.`,
      responded: question ? `${who} answered.` : `${who} answered in the tool's place. It is not sent${again}.`,
      expired: "Nobody decided in time.",
      withdrawn: "It was withdrawn: a cancel or a newer message came first.",
    }[word(approval.state)] ?? "It is settled."
  );
}

/** Why this person may not decide, if so. @param {Approval} approval @param {Identity} identity */
export function whyNot({ approvers, question }, { name, groups, roles }) {
  if (question && roles.includes("caller")) return "";
  if (!roles.includes("approver")) return "Your token can read approvals, but lacks the role approver.";
  const isNamed = [name, ...groups].some((it) => approvers.includes(it));
  return approvers.length && !isNamed ? "You are not among this rule's approvers." : "";
}
