// The panel that shows what lies behind a node: its calls, with prompt, reply, tokens and time.

const FINISHES = new Map([
  ["length", "cut off at the token limit"],
  ["abandoned", "abandoned, since it had gone wrong"],
]);

const renderProse = (text) => createElement("div", "prose", renderRichText(text));
const renderVerbatim = (text) => createElement("pre", "", text);

/** Its content is made when it is first opened. */
function createCollapsible(title, content) {
  const node = createElement("details", "", createElement("summary", "", title));
  node.addEventListener("toggle", () => node.append(createElement("div", "", content())), { once: true });
  return node;
}

function renderProbabilities(pairs) {
  const rows = pairs.map(([label, share]) =>
    createElement("li", "", createElement("bdi", "", label), createMeter(share), formatPercent(share)),
  );
  return rows.length > 0 && createElement("ul", "shares", rows);
}

/** Returns the labelled probabilities in a call's reply: those of its labels, or a reward model's scores. */
function getCallScores(call) {
  if (call.purpose !== "reward" || !call.text.startsWith("[")) return Object.entries(call.labels);
  const scores = JSON.parse(call.text);
  return scores.map((score, index) => [scores.length > 1 ? `Step ${index + 1}` : "Reward", score]);
}

function renderCallDetails(call) {
  const { usage } = call;
  const turn = ({ role, content, tool_calls }) =>
    createElement(
      "div",
      "turn",
      createElement("span", "role", role),
      renderVerbatim(content + formatToolCalls(tool_calls)),
    );
  const earlier = call.messages.slice(0, -1);
  const reply =
    renderProbabilities(getCallScores(call)) ||
    (call.text ? renderProse(call.text) : !call.tool_calls && createPlaceholder("Nothing was written."));
  return createElement(
    "div",
    "call",
    createTermList("spent", [
      ["Prompt", `${formatCount(usage.prompt_tokens, "token")}, ${formatNumber(usage.cached_tokens)} cached`],
      ["Reply", `${formatCount(usage.completion_tokens, "token")}${usage.estimated ? ", estimated" : ""}`],
      [
        "Time",
        `${formatDuration(call.end - call.start)}, from ${formatDuration(call.start)}${call.replayed ? ", replayed" : ""}`,
      ],
      ["Temperature", String(call.temperature)],
      ["Model", call.model],
      ["Cost", usage.cost !== null && `$${usage.cost.toFixed(5)}`],
    ]),
    call.error && createElement("p", "alarm", call.error),
    FINISHES.has(call.finish) && createElement("p", "caution", `The reply was ${FINISHES.get(call.finish)}.`),
    createElement("h3", "", "Reply"),
    reply,
    renderToolCalls(call.tool_calls),
    call.text.search(MARKUP_PATTERN) >= 0 && createCollapsible("As written", () => renderVerbatim(call.text)),
    call.thinking && createCollapsible("Thinking", () => renderProse(call.thinking)),
    createElement("h3", "", "Prompt"),
    earlier.length > 0 && createCollapsible(formatCount(earlier.length, "earlier message"), () => earlier.map(turn)),
    call.messages.slice(-1).map(turn),
    call.prefill && turn({ role: "assistant, begun for it", content: call.prefill }),
  );
}

/** The last try in full, and the ones that failed before it folded. */
function renderAttempts(calls) {
  if (!calls.length) return [createElement("p", "hint", "No call was recorded for this.")];
  return [
    renderCallDetails(calls.at(-1)),
    ...calls.slice(0, -1).map((call, index) => createCollapsible(`Try ${index + 1}`, () => renderCallDetails(call))),
  ];
}

function createInspector(root) {
  const [title, body, close] = [createElement("h2"), createElement("div", "content"), createButton("close", "Close")];
  const panel = createElement("aside", "inspector", createElement("header", "", title, close), body);
  Object.assign(panel, { hidden: true, tabIndex: -1, ariaLabel: "Details" });
  let chosen = null;
  const picks = () => [...root.querySelectorAll(".pick")];
  const find = (key) => picks().find((node) => node.dataset.key === key);

  function choose(key) {
    chosen = key;
    panel.hidden = key === null;
    for (const node of picks()) node.classList.toggle("selected", node.dataset.key === key);
  }

  function dismiss() {
    const opener = find(chosen);
    choose(null);
    opener?.focus();
  }

  /** A button that opens the panel. Its `key` finds it again after a live redraw. */
  function pick(key, className, children, describe) {
    const node = createButton(`pick ${className}${key === chosen ? " selected" : ""}`, ...children);
    node.dataset.key = key;
    node.addEventListener("click", () => {
      const [heading, ...content] = describe();
      title.textContent = heading;
      body.replaceChildren(createElement("div", "", ...content));
      choose(key);
      panel.scrollTop = 0;
      panel.focus({ preventScroll: true });
      node.scrollIntoView({ block: "nearest", inline: "nearest" });
    });
    return node;
  }

  close.addEventListener("click", dismiss);
  root.addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || panel.hidden) return;
    event.preventDefault(); // Or a dialog around the viewer would close too.
    dismiss();
  });
  return { panel, pick };
}
