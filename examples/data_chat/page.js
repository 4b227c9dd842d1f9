// All that a step gives is untrusted. Text goes in as text, and HTML into a frame with no scripts.

const TABLE_STYLE = `<style>
  body { font: 14px system-ui, sans-serif; margin: 0; display: flow-root; }
  table { border-collapse: collapse; border: 0; margin: .4rem 0; }
  th, td { border: 0; border-bottom: 1px solid #dde2ea; padding: .2rem .8rem; text-align: right; }
</style>`;

const [chat, question, file, status] = ["chat", "question", "file", "status"].map((id) =>
  document.getElementById(id),
);

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function showOutput(parent, output) {
  if ("image/png" in output) {
    const src = `data:image/png;base64,${output["image/png"]}`;
    add(parent, "img", { src, alt: output["text/plain"] ?? "A picture" });
  } else if ("text/html" in output) {
    // The same origin lets this page measure the frame. Never add allow-scripts beside it.
    const srcdoc = `<!doctype html>${TABLE_STYLE}${output["text/html"]}`;
    const frame = add(parent, "iframe", { sandbox: "allow-same-origin", title: "Output", srcdoc });
    frame.onload = () => (frame.height = frame.contentDocument.body.scrollHeight + 2);
  } else {
    add(parent, "pre", { textContent: output["text/plain"] ?? Object.keys(output).join(", ") });
  }
}

function showStep(turn, step) {
  const card = add(turn, "section", { className: "step" });
  const code = add(card, "details");
  add(code, "summary", { textContent: "Code" });
  add(code, "pre", { textContent: step.code });
  if (step.stdout) add(card, "pre", { textContent: step.stdout });
  for (const output of step.outputs) showOutput(card, output);
  for (const { path, size, change } of step.files) {
    const href = `file?${new URLSearchParams({ path })}`;
    const textContent = `Download ${path} (${size.toLocaleString()} bytes)`;
    if (change !== "deleted") add(card, "a", { href, textContent });
  }
  for (const textContent of [step.stderr, ...step.warnings, step.error?.text]) {
    if (textContent) add(card, "pre", { className: "problem", textContent });
  }
}

// The number of the turn that the next question replaces, or null.
let edited = null;

function showQuestion(text, uploadName) {
  const turn = add(chat, "article");
  const textContent = text + (uploadName ? ` (${uploadName})` : "");
  const bubble = add(turn, "p", { className: "question", textContent });
  add(bubble, "button", { textContent: "Edit" }).onclick = () => {
    edited = [...chat.children].indexOf(turn);
    question.value = text;
    status.textContent = "This replaces that question and all after it.";
    question.focus();
  };
  return turn;
}

document.querySelector("form").onsubmit = async (event) => {
  event.preventDefault();
  const [upload] = file.files;
  const button = document.querySelector("form button");
  const name = upload?.name ?? "";
  const query = new URLSearchParams({ question: question.value, name, turn: edited ?? -1 });
  button.disabled = true;
  status.textContent = "Working…";
  try {
    const reply = await fetch(`ask?${query}`, { method: "POST", body: upload });
    if (!reply.ok) throw new Error(reply.statusText);
    for (const old of edited === null ? [] : [...chat.children].slice(edited)) old.remove();
    const turn = showQuestion(question.value, name);
    for (const step of await reply.json()) showStep(turn, step);
    status.textContent = "";
    file.value = "";
    file.required = false;
  } catch (fault) {
    status.textContent = fault.message;
  }
  edited = null;
  button.disabled = false;
  button.scrollIntoView();
};
