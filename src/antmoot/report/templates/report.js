// The list of questions, whose rows open the viewer.

const PAGE_SIZE = 50;
const PREVIEW_LENGTH = 300;
const SIGNS = { right: "✓", wrong: "✗", failed: "!", finished: "○", missing: "·" };

const [text, strategy, result, count, list, more] = ["text", "strategy", "result", "count", "questions", "more"].map(
  getById,
);
const traces = new Map([...getById("traces").children].map((block) => [block.dataset.row, block]));
const names = [...strategy.options].slice(1).map((option) => option.textContent);
const questions = [...document.querySelectorAll("#data > :nth-child(odd)")].map((block) => {
  const question = JSON.parse(block.textContent);
  question.details = block.nextElementSibling;
  const parts = [question.text, ...question.choices, question.gold, ...question.answers];
  question.searchable = parts.join("\n").toLowerCase();
  return question;
});
let matching = [];

function getSelectedIndexes() {
  return strategy.value ? [Number(strategy.value)] : [...names.keys()];
}

function hasResult({ marks }, positions) {
  if (result.value === "disagree") {
    const split = marks.includes("right") && (marks.includes("wrong") || marks.includes("failed"));
    return split && positions.some((index) => marks[index] !== "missing");
  }
  // A failed row counts as wrong in the accuracy, so it is listed as wrong too.
  const accepted = result.value === "wrong" ? ["wrong", "failed"] : [result.value];
  return positions.some((index) => (result.value ? accepted.includes(marks[index]) : marks[index] !== "missing"));
}

function createStatusIcon(mark, name) {
  const node = createElement("span", `sign ${mark}`, SIGNS[mark]);
  node.role = "img";
  node.title = name ? `${name}: ${mark}` : mark;
  return node;
}

function formatFacts(details) {
  const caveat = details.calibrated ? "" : " (uncalibrated)";
  const confidence = details.confidence === null ? "" : `confidence ${formatPercent(details.confidence)}${caveat}`;
  const stop = describeStopReason(details.stop);
  const spent = [formatCount(details.calls, "call"), formatCount(details.tokens, "token"), `${details.seconds} s`];
  return [...spent, confidence, stop].filter(Boolean).join(" · ");
}

function createOpenButton(question, index, trace) {
  const node = createButton("open", "Show the search");
  node.addEventListener("click", async () => {
    const found = await decompressResult(trace);
    const gold = question.gold && `, gold answer ${question.gold}`;
    getById("place").textContent = `Question ${question.number}: ${question.marks[index]}${gold}`;
    // With its own history entry, the browser's Back button returns to the list.
    history.pushState({ isViewerOpen: true }, "");
    getById("search").showModal();
    mountViewer(getById("viewer"))(found);
    getById("search").scrollTop = 0;
  });
  return node;
}

function renderLimitNote({ number }) {
  const command = createElement("code", "", `antmoot view DIRECTORY --rows ${number - 1}:${number}`);
  return createElement("p", "note", "This page had no room for the search. To see it: ", command);
}

function renderAttempt(question, index, details) {
  const heading = [createStatusIcon(question.marks[index]), createElement("span", "name", names[index])];
  if (!details)
    return createElement("div", "attempt", createElement("p", "line", ...heading, createPlaceholder("not reached")));
  const answer = question.answers[index];
  const withheld = isWithheld(answer, details.confidence);
  const trace = traces.get(`${question.number} ${names[index]}`);
  const node = createElement(
    "details",
    "attempt",
    createElement(
      "summary",
      "line",
      ...heading,
      answer === null
        ? createPlaceholder(withheld ? "withheld" : "no answer")
        : createElement("bdi", "answer", renderAnswer(answer)),
      createElement("span", "facts", formatFacts(details)),
      trace && createOpenButton(question, index, trace),
    ),
  );
  if (withheld) node.append(createElement("p", "note", WITHHELD));
  if (details.error !== null) node.append(createElement("p", "error", details.error));
  node.append(
    createElement(
      "p",
      "reasoning",
      details.reasoning ? renderRichText(details.reasoning) : createPlaceholder("No reasoning was recorded."),
    ),
  );
  if (!trace && traces.size) node.append(renderLimitNote(question));
  return node;
}

function renderQuestionBody(question, positions) {
  const details = JSON.parse(question.details.textContent);
  const attempts = positions.map((index) => renderAttempt(question, index, details[index]));
  if (attempts.length === 1) attempts[0].open = true;
  const choices = question.choices.map((choice) =>
    createElement("li", "", createElement("bdi", "", renderRichText(choice))),
  );
  const gold = createElement("p", "gold", "Gold answer ", createElement("bdi", "answer", renderAnswer(question.gold)));
  const known = [choices.length && createElement("ol", "choices", ...choices), question.gold && gold];
  return createElement("div", "body", ...known.filter(Boolean), ...attempts);
}

function getVisibleIndexes() {
  // A disagreement is between strategies, so it shows them all.
  return result.value === "disagree" ? [...names.keys()] : getSelectedIndexes();
}

function renderRow(question) {
  const positions = getVisibleIndexes();
  const wording = createElement("bdi", "wording", question.text.slice(0, PREVIEW_LENGTH));
  const signs = createElement(
    "span",
    "signs",
    ...positions.map((index) => createStatusIcon(question.marks[index], names[index])),
  );
  const summary = createElement(
    "summary",
    "",
    createElement("span", "number", String(question.number)),
    wording,
    signs,
  );
  const node = createElement("details", "question", summary);
  const fill = () => {
    wording.replaceChildren(renderRichText(question.text));
    node.append(renderQuestionBody(question, positions));
  };
  node.addEventListener("toggle", fill, { once: true });
  return node;
}

function showMore() {
  const rows = matching.slice(list.children.length, list.children.length + PAGE_SIZE).map(renderRow);
  list.append(...rows);
  more.hidden = list.children.length === matching.length;
  return rows;
}

function filter() {
  const words = text.value.toLowerCase().split(/\s+/);
  const positions = getSelectedIndexes();
  matching = questions.filter(
    (question) => hasResult(question, positions) && words.every((word) => question.searchable.includes(word)),
  );
  count.textContent = `${matching.length.toLocaleString("en")} of ${formatCount(questions.length, "question")}`;
  getById("columns").replaceChildren(...getVisibleIndexes().map((index) => createElement("span", "", names[index])));
  list.replaceChildren();
  showMore();
}

for (const control of [text, strategy, result]) control.addEventListener("input", filter);
more.addEventListener("click", () => showMore()[0].firstChild.focus());
getById("back").addEventListener("click", () => getById("search").close());
getById("search").addEventListener("close", () => history.state?.isViewerOpen && history.back());
window.addEventListener("popstate", () => history.state?.isViewerOpen || getById("search").close());
// After the browser has put back what the filters held on an earlier visit.
window.addEventListener("pageshow", filter);
