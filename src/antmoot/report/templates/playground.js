// Sends a question to the server, and draws its calls and notes as they arrive.

const REDRAW_MS = 200;
const catalog = new Map(Object.entries(JSON.parse(getById("strategies").textContent)));
const [form, question, strategy, key, problem] = ["form", "question", "strategy", "key", "problem"].map(getById);
/** The search in progress: its `id`, the `controller` of its request, and whether it `isStopped`. */
let running = null;

async function request(path, init = {}) {
  const headers = { "Content-Type": "application/json" };
  if (key.value.trim()) headers.Authorization = `Bearer ${key.value.trim()}`;
  const response = await fetch(path, { ...init, headers }).catch((cause) => {
    throw new Error(`The server could not be reached: ${cause.message}`);
  });
  if (response.ok) return response;
  if (response.status === 401) {
    getById("locked").hidden = false;
    key.focus();
    throw new Error(key.value ? "The server did not accept that key." : "This server needs its key.");
  }
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `The server answered with status ${response.status}.`);
}

async function loadStrategies() {
  const { data } = await (await request("v1/models")).json();
  // The server lists its default first, and also a pass-through model, which has no search to draw.
  const names = data.map((model) => model.id).filter((name) => name !== "plain");
  strategy.replaceChildren(...names.map((name) => new Option(name)));
  for (const option of strategy.options) option.title = catalog.get(option.value)?.summary ?? "";
  showStrategyHelp();
}

function showStrategyHelp() {
  const { summary = "The operator's own strategy.", options = [] } = catalog.get(strategy.value) ?? {};
  getById("description").textContent = `${summary} ${formatCount(options.length, "option")}.`;
  getById("option-list").replaceChildren(
    ...options.flatMap(([usage, help]) => [createElement("dt", "", usage), createElement("dd", "", help)]),
  );
}

function parseOptions() {
  const pairs = getById("options")
    .value.trim()
    .split(/[,\s]+(?=[\w.]+\s*=)/)
    .filter(Boolean);
  return Object.fromEntries(
    pairs.map((pair) => {
      const [, name, value] = pair.match(/^([\w.]+)\s*=\s*(.+)$/) ?? [];
      if (!name) throw new Error(`An option is written key=value, not "${pair}".`);
      return [name, value];
    }),
  );
}

async function* readServerEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let [unfinished, name] = ["", ""];
  for (let piece; !(piece = await reader.read()).done;) {
    const lines = piece.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    for (const line of lines) {
      if (line.startsWith("event:")) name = line.slice("event:".length).trim();
      if (line.startsWith("data:")) yield [name, JSON.parse(line.slice("data:".length))];
    }
  }
}

/** Fills in `live` until the result comes. */
async function collectEvents(response, live) {
  for await (const [name, data] of readServerEvents(response)) {
    if (name === "result") return data;
    if (name === "error") throw new Error(data.error.message);
    if (name === "call") live.trace.calls.push(data);
    if (name === "note") live.trace.notes.push(data);
  }
  throw new Error("The connection ended before the answer came.");
}

async function solve({ id, controller: { signal } }) {
  if (!strategy.value) await loadStrategies();
  const asked = { question: question.value, strategy: strategy.value, options: parseOptions(), stream: true, id };
  const response = await request("v1/solve", { method: "POST", body: JSON.stringify(asked), signal });
  const live = createPendingResult(asked.question, asked.strategy);
  const show = mountViewer(getById("viewer"));
  let [drawn, timer] = [-1, null];
  const startTime = performance.now();
  const redraw = () => {
    live.seconds = (performance.now() - startTime) / 1000;
    const [began, events] = [performance.now(), live.trace.calls.length + live.trace.notes.length];
    // A redraw under a pressed pointer would swallow the click.
    if (events > drawn && !getById("viewer").matches(":active")) {
      show(live);
      drawn = events;
    }
    getById("viewer").querySelector(".elapsed")?.replaceChildren(formatDuration(live.seconds));
    // A large search is drawn less often, so that the page stays responsive.
    timer = setTimeout(redraw, REDRAW_MS + 10 * (performance.now() - began));
  };
  redraw();
  try {
    show(await collectEvents(response, live));
  } catch (error) {
    show({ ...live, stop: running.isStopped ? "you stopped it" : "it failed" });
    throw error;
  } finally {
    clearTimeout(timer);
  }
}

/** Asks the server to cancel, so that the stream still reports the calls that were in flight. */
function stopSearch() {
  const search = Object.assign(running, { isStopped: true });
  const body = JSON.stringify({ id: search.id });
  request("v1/solve/cancel", { method: "POST", body }).catch(() => search.controller.abort());
}

function setRunning(search) {
  if (!search && document.activeElement === getById("stop")) getById("solve").focus();
  running = search;
  getById("solve").ariaDisabled = Boolean(search);
  getById("stop").disabled = !search;
}

function showError(error) {
  if (!running?.isStopped) problem.textContent = error.message;
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (running) return;
  problem.textContent = "";
  const id = crypto.getRandomValues(new Uint32Array(4)).join("-");
  setRunning({ id, controller: new AbortController(), isStopped: false });
  await solve(running).catch(showError);
  setRunning(null);
});
question.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});
key.addEventListener("change", () => {
  if (!strategy.value) loadStrategies().then(() => problem.replaceChildren(), showError);
});
strategy.addEventListener("change", showStrategyHelp);
getById("stop").addEventListener("click", stopSearch);
loadStrategies().catch(showError);
