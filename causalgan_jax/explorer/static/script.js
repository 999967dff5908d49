// The form is the page's whole state. It is kept in the address, and sent with every request.
const WATCH_MILLISECONDS = 1000; // between two checks that the server is there
const SILENCE_MILLISECONDS = 5000; // after which the page says that the server is slow or gone
const SELECT_MARGIN_PIXELS = 40; // what a select's padding and arrow take from its text

const byId = (id) => document.getElementById(id);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const field = (name) => byId("question").elements.namedItem(name) ?? byId("edit").elements.namedItem(name);
const fields = () => Object.fromEntries([...document.forms].flatMap((form) => [...new FormData(form)]));
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const DEFAULTS = fields();

let photograph = null; // the last good upload, for a server that has restarted and lost it
let shown = { panels: {}, individualValues: {} }; // the answer on the page, with its question
let serverStart = null; // an id that changes whenever the server is started
let connection = new AbortController(); // ends the requests to a server that hangs
let asking = null; // a promise, for as long as a question awaits its answer
let askedAt = 0;
let outdated = false; // whether the controls have changed since the last request
let sweeping = false; // while a counterfactual's slider is dragged

// Talking to the server

class Refusal extends Error {}

async function post(route, body) {
  const response = await fetch(route, { method: "POST", body, signal: connection.signal });
  if (response.ok) return response;
  throw new Refusal(response.status < 500 ? await response.text() : "The server failed: its terminal says why.");
}

// Returns the ticket by which the server knows the photograph.
async function sendPhotograph({ name, content }) {
  const response = await post(`upload?name=${encodeURIComponent(name)}`, content);
  return response.text();
}

const holdsPhotographOf = (question) => photograph?.ticket === question.get("photograph");

function setState(state, words = "") {
  byId("page").dataset.state = state;
  if (byId("status").textContent !== words) byId("status").textContent = words;
}

function fail(error) {
  const isRefusal = error instanceof Refusal;
  if (!isRefusal) serverStart = null;
  const reason = isRefusal ? error.message : "The server does not answer. This page carries on when it is back.";
  setState("old", `${reason} The faded answers are old.`);
}

async function answer() {
  const question = new URLSearchParams(fields());
  const request = async () => (await post("answer", question)).json();
  let reply = await request();
  if (reply.controls !== byId("page").dataset.controls) return location.reload();
  if (!reply.has_photograph && holdsPhotographOf(question)) {
    await sendPhotograph(photograph);
    reply = await request();
  }
  serverStart = reply.start;
  if (outdated && !sweeping) return;
  show(reply.panels);
  shown = { question, panels: reply.panels, individualValues: reply.individual_values };
  markChosen();
  markProblems(reply.problems);
  spellOut();
  moveSliders();
  if (!outdated) setState("current");
}

// One question at a time. Only the last one's answer is shown, but a sweep shows each that arrives.
function ask() {
  if (!sweeping) writeAddress(); // browsers limit how often it may change
  outdated = true;
  asking ??= answerAll().finally(() => (asking = null));
  return asking;
}

async function answerAll() {
  setState(sweeping ? "sweeping" : "waiting");
  while (outdated) {
    outdated = false;
    askedAt = Date.now();
    await answer().catch(fail);
  }
}

function writeAddress() {
  const changed = Object.entries(fields()).filter(([name, value]) => value !== DEFAULTS[name]);
  history.replaceState(null, "", changed.length ? `#${new URLSearchParams(changed)}` : location.pathname);
}

// Notices a server that has stopped, hangs or is back.
async function watch() {
  try {
    const response = await fetch("start", { signal: AbortSignal.timeout(SILENCE_MILLISECONDS) });
    const start = await response.text();
    const isSlow = asking && Date.now() - askedAt > SILENCE_MILLISECONDS;
    if (isSlow) setState("waiting", "The server is still working on this question.");
    if (!asking && start !== serverStart) {
      serverStart = start;
      ask();
    }
  } catch (error) {
    connection.abort();
    connection = new AbortController();
    fail(error);
  }
  setTimeout(watch, WATCH_MILLISECONDS);
}

// Showing an answer

// The new panels keep the old ones' focus, open rows and scroll positions.
function show(panels) {
  const focused = document.activeElement.id;
  const opened = all("details[open]").map(({ id }) => id);
  const scrolled = all("[data-scrolls]").map(({ id, scrollLeft, scrollTop }) => [id, scrollLeft, scrollTop]);
  for (const [id, content] of Object.entries(panels)) {
    if (content !== shown.panels[id]) byId(id).innerHTML = content;
  }
  for (const id of opened) byId(id)?.setAttribute("open", "");
  for (const [id, left, top] of scrolled) byId(id)?.scrollTo(left, top);
  if (focused) byId(focused)?.focus({ preventScroll: true });
  byId("copied").textContent = "";
}

// Each side's samples are one stop for the Tab key.
function markChosen() {
  const isChosen = ({ dataset }) => dataset.source === field("source").value && dataset.row === field("row").value;
  for (const side of all("[data-columns]")) {
    const samples = all("[data-row]", side);
    const chosen = samples.find(isChosen);
    all("button", side).forEach((button, row) => {
      samples[row].classList.toggle("chosen", samples[row] === chosen);
      button.ariaPressed = samples[row] === chosen;
      button.tabIndex = samples[row] === (chosen ?? samples[0]) ? 0 : -1;
    });
  }
}

function markProblems(problems) {
  all(".problem").forEach((old) => old.remove());
  all("[aria-invalid]").forEach((old) => old.removeAttribute("aria-invalid"));
  for (const [name, text] of Object.entries(problems)) {
    const note = element("span", { className: "problem", role: "alert", textContent: `${text} Until then it is ignored.` });
    field(name).ariaInvalid = "true";
    field(name).closest(".control").append(note);
  }
}

// A select cannot wrap its text, so a choice that is too long for it is repeated below.
function spellOut() {
  const ruler = document.createElement("canvas").getContext("2d");
  all(".spelled").forEach((old) => old.remove());
  for (const select of all(".wide select").filter((each) => each.offsetWidth)) {
    const { fontSize, fontFamily } = getComputedStyle(select);
    ruler.font = `${fontSize} ${fontFamily}`;
    const { text } = select.selectedOptions[0];
    // A select that its row has not squeezed is as wide as its longest choice.
    const isSqueezed = select.parentElement.offsetWidth >= select.closest(".control").clientWidth - 1;
    if (isSqueezed && ruler.measureText(text).width > select.clientWidth - SELECT_MARGIN_PIXELS) {
      select.parentElement.after(element("span", { className: "spelled note", textContent: text }));
    }
  }
}

// The controls

// A slider follows its field. With the field empty, it stands at the individual's own value.
function moveSliders() {
  for (const slider of all("[data-for]")) {
    const name = slider.dataset.for;
    const typed = field(name).value.replace(/[,\s]/g, "");
    slider.value = typed || (shown.individualValues[name] ?? slider.defaultValue);
  }
}

function clear(role) {
  all(`[name^="${role}."]`).forEach((input) => (input.value = ""));
  moveSliders();
}

function search(input) {
  const plain = (text) => text.toLowerCase().replaceAll("_", " ").trim();
  for (const control of all(".list .control", input.form)) {
    control.hidden = !plain(control.querySelector(".name").textContent).includes(plain(input.value));
  }
}

function readAddress() {
  const wanted = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  for (const [name, value] of Object.entries(DEFAULTS)) {
    field(name).value = value; // radio buttons keep this if the next value is none of theirs
    field(name).value = wanted[name] ?? value;
    if (field(name).selectedIndex === -1) field(name).value = value; // a select is left blank by such a value
  }
  const taken = fields();
  const ignored = Object.entries(wanted).filter(([name, value]) => taken[name] !== value);
  const list = ignored.map((pair) => pair.join("=")).join(", ");
  byId("ignored").textContent = list ? `This model has no such label or value, so the address's ${list} is ignored.` : "";
  if (byId("refusal")) byId("refusal").textContent = "";
  for (const input of all("[type=search]")) {
    input.value = "";
    search(input);
  }
  moveSliders();
  ask();
}

function choose(source, row) {
  if (source !== field("source").value || row !== field("row").value) clear("edit");
  field("source").value = source;
  field("row").value = row;
  ask();
}

function focusFirstChange() {
  const first = document.querySelector('.control:not([hidden]) [name^="edit."]');
  (first ?? field("source")).focus();
}

// Nothing on the page changes until the server has accepted the file.
async function upload(input) {
  const [file] = input.files;
  const limit = Number(input.dataset.limit);
  byId("refusal").textContent = "";
  byId("uploading").textContent = `Reading ${file.name}…`;
  input.disabled = true; // or a slow upload could replace a later one
  try {
    if (file.size > limit) throw new Refusal(`The file is larger than ${limit / 2 ** 20} MiB: upload a smaller one.`);
    const next = { name: file.name, content: await file.arrayBuffer() };
    photograph = { ...next, ticket: await sendPhotograph(next) };
    if (photograph.ticket !== field("photograph").value) ["known", "edit"].forEach(clear);
    field("photograph").value = photograph.ticket;
    field("source").value = "photograph";
    await ask();
  } catch (error) {
    byId("refusal").textContent = `${file.name}: ${error instanceof Refusal ? error.message : "It could not be sent: try again."}`;
  }
  byId("uploading").textContent = "";
  input.disabled = false;
  input.value = ""; // or choosing the same file again would be no change
}

async function save(button) {
  button.ariaBusy = "true";
  await asking; // the click may have ended the typing of a value
  const request = () => post(`save/${button.dataset.part}`, shown.question);
  // Other pages' uploads may have displaced this one's photograph.
  async function retry(error) {
    if (!holdsPhotographOf(shown.question)) throw error;
    await sendPhotograph(photograph);
    return request();
  }
  try {
    const response = await request().catch(retry);
    const href = URL.createObjectURL(await response.blob());
    element("a", { href, download: button.dataset.file }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    fail(error);
  }
  button.ariaBusy = null;
}

async function copy() {
  await asking; // the click may have ended the typing of a value
  if (byId("page").dataset.state !== "current") {
    byId("copied").textContent = "Nothing was copied, since these lines are old.";
    return;
  }
  try {
    await navigator.clipboard.writeText(byId("python").textContent);
    byId("copied").textContent = "Copied.";
  } catch {
    getSelection().selectAllChildren(byId("python"));
    byId("copied").textContent = "The browser refused. The lines are selected, for you to copy.";
  }
}

document.addEventListener("change", ({ target }) => {
  if (target.type === "search") return;
  if (target.type === "file") {
    if (target.files.length) upload(target);
    return;
  }
  const isNewSample = target.name === "seed" && field("source").value !== "photograph";
  if (isNewSample || target.name === "source" || target.name === "row") clear("edit");
  sweeping = false;
  ask();
});

document.addEventListener("input", ({ target }) => {
  if (target.type === "search") return search(target);
  if (target.type !== "range") return moveSliders();
  field(target.dataset.for).value = target.value;
  sweeping = target.form === byId("edit");
  if (sweeping) ask();
});

// A slider that is let go where it began reports no change.
document.addEventListener("pointerup", () => {
  if (!sweeping) return;
  sweeping = false;
  ask();
});

document.addEventListener("click", ({ target, detail: mouseClicks }) => {
  const sample = target.closest("[data-source]");
  if (sample) choose(sample.dataset.source, sample.dataset.row);
  const isByKeyboard = mouseClicks === 0;
  if ((sample && isByKeyboard) || target.id === "skip") focusFirstChange();
  if (target.dataset.part && !target.ariaBusy) save(target);
  if (target.id === "copy") copy();
  if (target.id === "clear") {
    clear("edit");
    ask();
  }
});

// The arrow keys move among a side's samples.
document.addEventListener("keydown", (event) => {
  const side = event.target.closest("[data-columns]");
  const columns = Number(side?.dataset.columns);
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  if (!side || !step || event.altKey || event.metaKey) return;
  event.preventDefault();
  const buttons = all("button", side);
  const next = buttons[buttons.indexOf(event.target) + step];
  if (!next) return;
  buttons.forEach((button) => (button.tabIndex = button === next ? 0 : -1));
  next.focus();
});

document.addEventListener("submit", (event) => event.preventDefault());
window.addEventListener("hashchange", readAddress);
window.addEventListener("resize", spellOut);
readAddress();
setTimeout(watch, WATCH_MILLISECONDS);
