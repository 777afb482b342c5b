// The top of the page: the question, the answer, why the search stopped, and what it cost.

const MAX_HEADLINE_LENGTH = 40;

function renderUsage({ result, calls }) {
  const sum = (field) => result.usage?.[field] ?? sumNumbers(calls.map((call) => call.usage[field]));
  const tokens = formatNumber(sum("prompt_tokens") + sum("completion_tokens"));
  const costs = calls.map((call) => call.usage.cost);
  const cost = result.usage ? result.usage.cost : costs.length && !costs.includes(null) ? sumNumbers(costs) : null;
  const seconds = result.seconds ?? findMaximum(calls.map((call) => call.end));
  const aside = (words) => createElement("small", "", words);
  const caveat = !result.details.calibrated && aside("uncalibrated");
  return createTermList("figures", [
    ["Confidence", result.confidence !== null && [formatPercent(result.confidence), caveat]],
    ["Calls", formatNumber(sum("calls"))],
    [
      "Tokens",
      [
        `${result.usage?.estimated ? "≈" : ""}${tokens}`,
        sum("cached_tokens") > 0 && aside(`${formatNumber(sum("cached_tokens"))} cached`),
      ],
    ],
    ["Time", createElement("span", "elapsed", formatDuration(seconds))],
    ["Cost", Number.isFinite(cost) && `$${cost.toFixed(5)}`],
  ]);
}

function renderHeadline(result) {
  const { answer, unit, confidence, reasoning, stop } = result;
  if (stop === null) return createElement("p", "final working", "Working");
  if (isWithheld(answer, confidence)) return createElement("p", "final none", "Answer withheld");
  if (answer === null) return createElement("p", "final none", "No answer");
  if (["json", "code"].includes(result.question.kind)) return null; // A card shows the answer.
  const names = getToolCalls(result).map((call) => call.name);
  const text = names.join(", ") || answer;
  const hasSeparateUnit = unit && unit !== "%" && /^-?[\d./]+$/.test(text);
  const content = createElement(
    "bdi",
    "",
    isLiteral(result) ? text : renderAnswer(text),
    hasSeparateUnit && [" ", createElement("small", "", renderAnswer(unit))],
  );
  if (text.length <= MAX_HEADLINE_LENGTH) return createElement("p", "final", content);
  return text !== reasoning.trim() && createElement("p", "final long", content);
}

function renderQuestion({ text, choices, context, history }) {
  return [
    Object.assign(createElement("h1", "", renderRichText(text)), { dir: "auto" }),
    choices.length > 0 &&
      createElement(
        "ol",
        "choices",
        choices.map((choice) => createElement("li", "", createElement("bdi", "", renderRichText(choice)))),
      ),
    context.length > 0 && createCollapsible(formatCount(context.length, "passage"), () => context.map(renderProse)),
    history.length > 0 &&
      createCollapsible(formatCount(history.length, "earlier message"), () =>
        history.map((turn) => renderProse(`${turn.role}: ${turn.content}`)),
      ),
  ];
}

function renderReasoningCard({ answer, confidence, reasoning, question }) {
  const hidden = isWithheld(answer, confidence) && createCollapsible("Show it", () => renderProse(reasoning));
  if (hidden) return createCard("Likeliest attempt", WITHHELD, hidden);
  if (["json", "code"].includes(question.kind) && answer !== null)
    return createCard("Answer", "", createElement("div", "prose", renderVerbatim(answer)));
  return createCard(answer === reasoning.trim() ? "Reply" : "Reasoning", "", renderProse(reasoning));
}

function renderSummary(view) {
  const { result } = view;
  const models = result.models.length ? result.models : [...new Set(view.calls.map((call) => call.model))];
  const checked = result.verified === null ? "" : ` It ${result.verified ? "passed" : "failed"} the check.`;
  const hasDebated = result.stop === "unanimous" && view.notes("debate").length > 0;
  const stopReason = hasDebated ? "the answers agreed after debate" : describeStopReason(result.stop);
  const outcome = createElement("div", "outcome", renderHeadline(result), renderUsage(view));
  const left = createElement(
    "div",
    "",
    createElement(
      "p",
      "origin",
      createElement("strong", "", "antmoot"),
      createElement("span", "tag", result.strategy),
      models.join(", "),
    ),
    renderQuestion(result.question),
    outcome,
    result.stop !== null &&
      Object.assign(createElement("p", "stop", `Stopped: ${stopReason}.${checked}`), {
        role: "status",
      }),
    result.error && createElement("p", "alarm", result.error),
    result.warnings.map((warning) => createElement("p", "caution", warning)),
  );
  return createElement("div", "summary", left, result.reasoning && renderReasoningCard(result));
}
