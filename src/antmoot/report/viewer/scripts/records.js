// Structured answers: a record's fields with their confidence, and the arguments of tool calls.

const MAX_FIELD_ROWS = 500;
const DOUBTFUL_CONFIDENCE = 0.6;

/** Parses JSON with each number as written, because a double would round a long one. Returns undefined if invalid. */
function parseExactJson(text) {
  try {
    return JSON.parse(text, (_, value, context) => (typeof value === "number" ? JSON.rawJSON(context.source) : value));
  } catch {
    return undefined;
  }
}

/** Returns the JSON Pointer and the text of each scalar or empty container in `value`. */
function listFields(value, pointer = "") {
  const entries = value && typeof value === "object" && !JSON.isRawJSON(value) ? Object.entries(value) : [];
  if (!entries.length) return [[pointer, JSON.stringify(value)]];
  return entries.flatMap(([name, item]) =>
    listFields(item, `${pointer}/${name.replaceAll("~", "~0").replaceAll("/", "~1")}`),
  );
}

function renderFieldTable(text, confidences) {
  const value = parseExactJson(text);
  if (value === undefined) return renderVerbatim(text);
  const fields = listFields(value);
  const rows = fields.slice(0, MAX_FIELD_ROWS).map(([pointer, valueText]) => {
    const cells = [pointer.slice(1) || "(whole value)", createElement("code", "", valueText)];
    const share = confidences?.[pointer];
    if (share === undefined) return cells;
    const meter = createElement("span", "weight", createMeter(share), formatPercent(share));
    return [...cells, setTint(meter, share < DOUBTFUL_CONFIDENCE ? "var(--warning)" : "var(--accent)")];
  });
  return createElement(
    "div",
    "",
    createTable("record", ["Field", "Value", ...(confidences ? ["Confidence"] : [])], rows),
    fields.length > rows.length && createCollapsible("The whole value", () => renderVerbatim(text)),
  );
}

const formatToolCalls = (calls = []) => calls.map((call) => `${call.name}(${call.arguments})`).join(" ");
const renderToolCalls = (calls = []) =>
  calls.map((call) =>
    createElement("div", "tool", createElement("h3", "", call.name), renderFieldTable(call.arguments)),
  );
const getToolCalls = ({ question, value }) => (question.kind === "tools" && Array.isArray(value) ? value : []);

function renderRecordCard(result) {
  const calls = getToolCalls(result);
  if (calls.length) return createCard("Tool calls", "They were chosen, and not executed.", renderToolCalls(calls));
  if (result.question.kind !== "json" || result.answer === null) return null;
  const table = renderFieldTable(result.answer, result.field_confidence);
  return createCard("Fields", "Each field is voted on separately.", table);
}
