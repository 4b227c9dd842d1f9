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

function showCode(turn, code) {
  const card = add(turn, "section", { className: "step" });
  const details = add(card, "details");
  add(details, "summary", { textContent: "Code" });
  add(details, "pre", { textContent: code });
  return card;
}

function showStep(turn, step, isLast) {
  const card = showCode(turn, step.code);
  if (step.stdout) add(card, "pre", { textContent: step.stdout });
  for (const output of step.outputs) showOutput(card, output);
  for (const { path, size, change } of step.files) {
    const href = `file?${new URLSearchParams({ path })}`;
    const textContent = `Download ${path} (${size.toLocaleString()} bytes)`;
    if (change !== "deleted") add(card, "a", { href, textContent });
  }
  const error = step.asks ? "" : step.error?.text;
  for (const textContent of [step.stderr, ...step.warnings, error]) {
    if (textContent) add(card, "pre", { className: "problem", textContent });
  }
  if (step.asks) {
    const { call, text } = step.asks;
    const row = add(card, "p", { className: "approval", textContent: text });
    if (!isLast) return row.append(" It was not answered.");
    for (const [textContent, answer] of [["Approve", { call, yes: 1 }], ["Decline", { call }]]) {
      add(row, "button", { textContent }).onclick = () => post("answer", answer, undefined, turn);
    }
  }
}

// The number of the turn that the next question replaces, or -1.
let edited = -1;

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

async function showTranscript() {
  const turns = await (await fetch("turns")).json();
  chat.replaceChildren();
  for (const each of turns) {
    const turn = showQuestion(each.question, each.upload);
    for (const step of each.steps) showStep(turn, step, each === turns.at(-1));
  }
  file.required = !turns.length;
}

async function* eventsOf(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", part; !(part = await reader.read()).done; ) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

// Shows the work in `turn` as it is done, and then the transcript.
async function post(route, query, body, turn) {
  const form = document.querySelector("form");
  for (const button of document.querySelectorAll("button")) button.disabled = true;
  status.textContent = "Working…";
  let [card, fault] = [turn.lastChild, ""];
  try {
    const reply = await fetch(`${route}?${new URLSearchParams(query)}`, { method: "POST", body });
    if (!reply.ok) throw new Error(await reply.text());
    for await (const event of eventsOf(reply)) {
      if (event.code) card = showCode(turn, event.code);
      if (event.text) add(card, "pre", { textContent: event.text });
      if (event.output) showOutput(card, event.output);
      fault = event.fault ?? fault;
    }
    await showTranscript();
  } catch (error) {
    fault = error.message;
  }
  if (!fault) file.value = "";
  status.textContent = fault;
  for (const button of document.querySelectorAll("button")) button.disabled = false;
  form.scrollIntoView();
}

document.querySelector("form").onsubmit = (event) => {
  event.preventDefault();
  const [upload] = file.files;
  const query = { question: question.value, name: upload?.name ?? "", turn: edited };
  for (const old of edited < 0 ? [] : [...chat.children].slice(edited)) old.remove();
  edited = -1;
  post("ask", query, upload, showQuestion(query.question, query.name));
};

showTranscript();
