// A result, indexed for drawing. It may be unfinished: `stop` is then null.

const STOPS = new Map(Object.entries(JSON.parse(getById("stops").textContent)));

const describeStopReason = (stop) => STOPS.get(stop) ?? stop;
/** Its reasoning ends in an answer that was too unsure to be given. */
const isWithheld = (answer, confidence) => answer === null && confidence !== null;
/** Whether the result's answers are data, in which nothing is markup. */
const isLiteral = ({ question }) => ["json", "tools", "code", "label"].includes(question.kind);
const WITHHELD = "Its answer was too unsure to be given.";
const getParentPath = (path) => path.slice(0, Math.max(0, path.lastIndexOf(".")));

function createPendingResult(text, strategy) {
  const question = { text, choices: [], context: [], history: [] };
  const unknown = { answer: null, confidence: null, verified: null, stop: null, usage: null, seconds: null };
  const empty = { reasoning: "", warnings: [], models: [], options: {}, details: {} };
  return { question, strategy, ...unknown, ...empty, trace: { calls: [], notes: [] } };
}

function groupItems(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

function indexResult(result) {
  const { calls } = result.trace;
  const notes = result.trace.notes.map((note, order) => ({ ...note.data, kind: note.kind, path: note.path, order }));
  const [byKind, byPath] = [groupItems(notes, (note) => note.kind), groupItems(calls, (call) => call.path)];
  const colours = new Map([[result.answer, "var(--accent)"]]);
  return {
    result,
    calls,
    notes: (kind) => byKind.get(kind) ?? [],
    /** A call and its retries. */
    callsAt: (path) => byPath.get(path) ?? [],
    callsUnder: (branch) => calls.filter((call) => call.path.startsWith(`${branch}.`)),
    /** An answer keeps one colour throughout, and the final answer's is the accent. */
    colourOf(answer) {
      if (answer === null) return "var(--quiet)";
      if (!colours.has(answer)) colours.set(answer, getHue(colours.size - 1));
      return colours.get(answer);
    },
  };
}

function createAnswerChip(view, answer, colour = view.colourOf(answer)) {
  const render = isLiteral(view.result) ? String : renderAnswer;
  const words = answer === null ? "no answer" : render(answer.slice(0, PREVIEW_CHARACTERS));
  return setTint(createElement("bdi", "chip", words), colour);
}
