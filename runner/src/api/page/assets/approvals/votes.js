// Who has said what on an approval. The runner counts; this only tells it the same way.

import { badge, folded, h } from "../text/dom.js";
import { clock } from "../text/words.js";

/** @param {Approval} approval */
export const isPending = (approval) => approval.state === "APPROVAL_STATE_PENDING";

/**
 * Word of one approval comes from several places, in any order. A restore marks it, and can take decisions back.
 * @param {Approval} approval
 * @param {Approval} known
 */
export function isLater(approval, known) {
  if (approval.may_have_run !== known.may_have_run) return approval.may_have_run;
  return isPending(known) && (!isPending(approval) || approval.decisions.length > known.decisions.length);
}

/** @param {{by: string, subject: string}} one @param {{by: string, subject: string}} other */
export const isSamePerson = (one, other) =>
  one.by === other.by || (one.subject !== "" && one.subject === other.subject);

/** The votes that count: each person's latest, if it is about the current arguments. @param {Approval} approval */
export const standingVotes = ({ decisions, revision }) =>
  decisions.filter(
    (vote, at) => vote.revision === revision && !decisions.slice(at + 1).some((later) => isSamePerson(vote, later)),
  );

/** The largest group that agrees about the current arguments. @param {Approval} approval */
export function agreeing(approval) {
  const standing = standingVotes(approval).filter((vote) => vote.verdict !== "VERDICT_DENY");
  const groups = standing.map((vote) =>
    standing.filter((it) => it.verdict === vote.verdict && it.result === vote.result),
  );
  return groups.reduce((largest, group) => (group.length > largest.length ? group : largest), []);
}

/** The names of those who settled it. @param {Approval} approval */
export function settlers(approval) {
  const votes = approval.state === "APPROVAL_STATE_DENIED" ? approval.decisions.slice(-1) : agreeing(approval);
  return votes.map((vote) => vote.by).join(" and ");
}

/** An edit of a call with a preview is no vote. @param {Decision} decision @param {Approval} approval */
const isBareEdit = (decision, approval) => Boolean(approval.preview_info && decision.arguments_json);

/** Who decided what. @param {Decision} decision @param {Approval} approval @returns {Child[]} */
export function decided(decision, approval) {
  const { by, via, verdict, arguments_json } = decision;
  const edited = isBareEdit(decision, approval) ? "edited the arguments" : "edited and approved";
  const did = {
    VERDICT_APPROVE: arguments_json ? edited : "approved",
    VERDICT_DENY: approval.question ? "declined" : "denied",
  }[verdict];
  return [
    h("b", {}, by),
    via && ` (via ${via})`,
    ` ${did ?? (approval.question ? "answered" : "answered in the tool's place")}`,
  ];
}

/** What came of anyone's wish not to be asked again. @param {Approval} approval */
export function remembered(approval) {
  const [wishes, { quorum, rule }] = [standingVotes(approval).filter((vote) => vote.remember).length, approval];
  if (!wishes) return "";
  if (approval.state === "APPROVAL_STATE_APPROVED" && wishes >= quorum) {
    return `The rule “${rule}” no longer asks in this session.`;
  }
  return `The rule “${rule}” still asks: ${wishes} chose to lift it for this session, and that takes ${quorum} who approve.`;
}

/** @param {Approval} approval @returns {Child[]} */
export function votesOf(approval) {
  const { quorum, approvers, decisions, revision } = approval;
  const [agreed, standing] = [agreeing(approval).length, standingVotes(approval)];
  const pips = Array.from({ length: quorum }, (_, at) => h("i", { class: at < agreed ? "cast" : "" }));
  const progress = h(
    "p",
    { class: "quorum" },
    h("span", { class: "pips", "aria-hidden": "true" }, ...pips),
    h("b", {}, `${agreed} of ${quorum} agreed`),
    approvers.length > 0 && h("span", { class: "hint" }, `Approvers: ${approvers.join(", ")}`),
  );
  const cast = decisions.map((decision) => {
    const isVoid = !standing.includes(decision) && !isBareEdit(decision, approval);
    return h(
      "li",
      { class: isVoid ? "void" : "" },
      h(
        "p",
        { class: "line" },
        h("span", {}, ...decided(decision, approval)),
        isVoid && badge(decision.revision < revision ? "voided by an edit" : "replaced"),
        clock(decision.time, "age"),
      ),
      decision.reason && folded(decision.reason, "quote"),
      decision.result && folded(decision.result, "quote"),
    );
  });
  const memory = remembered(approval);
  return [
    (quorum > 1 || approvers.length > 0) && progress,
    cast.length > 0 && h("ul", {}, ...cast),
    memory && h("p", { class: "hint" }, memory),
  ];
}
