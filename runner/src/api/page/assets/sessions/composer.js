// Writing to an agent: the box under a session, and the view that begins one.

import { call, explain, explainFailure, kept, Mutations } from "../api.js";
import { textArea } from "../approvals/editor.js";
import { button, complain, errorNote, fill, h, linkTo, prose } from "../text/dom.js";

/** A request holds a mebibyte. */
const FILE_BYTES = 1_000_000;

/** @param {File} file @returns {Promise<Attachment>} */
function read(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    // The runner tells an image or a PDF by its bytes.
    reader.onload = () => resolve({ media_type: "", name: file.name, data: String(reader.result).split(",")[1] });
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

/** @param {string} key Names its draft. @param {() => object} target @param {(sessionId: string) => void} onSent */
export function composer(key, target, onSent) {
  const [error, mutations] = [errorNote(), new Mutations()];
  const input = textArea(kept.get(`message ${key}`));
  const picker = h("input", { type: "file", multiple: "", hidden: "" });
  const attach = button("Attach", "quiet", () => picker.click());
  const send = h("button", { class: "primary" }, "Send");
  const form = h("form", { class: "composer" }, error, h("div", { class: "line" }, input, picker, attach, send));
  const countFiles = () => fill(attach, picker.files?.length ? `${picker.files.length} attached` : "Attach");
  input.placeholder = "Write a message";
  input.spellcheck = true;
  input.setAttribute("aria-label", "Message");
  input.setAttribute("aria-keyshortcuts", "m");
  input.onclick = () => input.focus();
  input.addEventListener("input", () => kept.set(`message ${key}`, input.value));
  input.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(hover: none)").matches) return;
    event.preventDefault();
    form.requestSubmit();
  };
  picker.onchange = countFiles;
  form.onsubmit = async (event) => {
    event.preventDefault();
    const [text, files] = [input.value, [...(picker.files ?? [])]];
    if (send.disabled || (!text.trim() && !files.length)) return;
    if (files.reduce((sum, file) => sum + file.size, 0) > FILE_BYTES) {
      picker.value = "";
      countFiles();
      return complain(error, "One message's files may hold 1 MB together.");
    }
    send.disabled = true;
    fill(error);
    try {
      const request = { ...target(), text, attachments: await Promise.all(files.map(read)), if_busy: "IF_BUSY_QUEUE" };
      const { session_id } = await mutations.call("StartRun", request);
      // More may have been typed meanwhile.
      [input.value, picker.value] = [input.value.startsWith(text) ? input.value.slice(text.length) : input.value, ""];
      input.dispatchEvent(new Event("input"));
      countFiles();
      onSent(session_id);
    } catch (failure) {
      complain(error, explainFailure(failure));
    }
    send.disabled = false;
  };
  return { form, input };
}

/** @param {Visit} visit */
export function chatView({ query }) {
  const [choice, about, error] = [h("select"), h("p", { class: "hint text" }), errorNote()];
  const { form, input } = composer(
    "",
    () => ({ agent: choice.value }),
    (id) => (location.hash = `${linkTo("sessions", id)}?write`),
  );
  input.dataset.first = "";
  call("ListAgents", {}).then(
    ({ agents }) => {
      fill(choice, ...agents.map(({ name }) => h("option", { value: name }, name)));
      choice.selectedIndex = Math.max(
        0,
        agents.findIndex(({ name }) => name === query.get("agent")),
      );
      choice.onchange = () => {
        const { description = "", model = "", tools = [] } = agents[choice.selectedIndex] ?? {};
        fill(
          about,
          prose(
            [description, model && `Model: ${model}`, tools.length && `Tools: ${tools.join(", ")}`]
              .filter(Boolean)
              .join("\n"),
          ),
        );
      };
      choice.dispatchEvent(new Event("change"));
      if (!agents.length) fill(error, "This tenant has no agent yet. Add one to the config, or put one from code.");
    },
    (failure) => fill(error, `Cannot list the agents: ${explain(failure)}`),
  );
  return h(
    "article",
    { class: "card chat" },
    h("div", { class: "title" }, h("h1", {}, "Try an agent")),
    h(
      "p",
      { class: "muted" },
      "This starts a real session. Its tools run, and its rules ask, as they do anywhere else.",
    ),
    h("label", { class: "field" }, h("b", {}, "Agent"), choice),
    about,
    error,
    form,
  );
}
