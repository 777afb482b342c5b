// The probability of each answer as attempts come in, and why they stopped.

const PLOT_HEIGHT = 200;
const LABEL_HEIGHT = 22;

const getPlotY = (probability) => PLOT_HEIGHT * (1 - probability);

function buildBeliefLines(view, evidence) {
  const points = evidence.flatMap((note, index) => note.beliefs.map((belief) => ({ ...belief, x: index + 0.5 })));
  const lines = [...groupItems(points, (point) => point.answer)].map(([answer, own]) => ({
    answer,
    own,
    colour: view.colourOf(answer),
  }));
  const doubt = evidence.map((note, index) => ({
    x: index + 0.5,
    probability: Math.max(0, 1 - sumNumbers(note.beliefs.map((item) => item.probability))),
  }));
  return [{ answer: null, own: doubt, colour: "var(--quiet)" }, ...lines];
}

/** The last beliefs, each as near to the end of its line as the others allow. */
function renderEndLabels(view, lines, end) {
  const finals = lines.map((line) => ({ ...line, ...line.own.at(-1) })).filter((line) => line.x === end);
  finals.sort((first, second) => second.probability - first.probability);
  const shown = finals.slice(0, Math.floor(PLOT_HEIGHT / LABEL_HEIGHT));
  let previous = -Infinity;
  return shown.map(({ answer, probability }, index) => {
    const lowest = PLOT_HEIGHT - (shown.length - 1 - index) * LABEL_HEIGHT;
    previous = Math.min(lowest, Math.max(getPlotY(probability), previous + LABEL_HEIGHT));
    const name = answer === null ? createElement("span", "hint", "none of these") : createAnswerChip(view, answer);
    return setStyles(createElement("span", "end", createElement("b", "", formatPercent(probability)), name), {
      top: `${previous}px`,
    });
  });
}

function renderBeliefPlot(view, evidence) {
  const lines = buildBeliefLines(view, evidence);
  const level = (probability) =>
    setStyles(createElement("span", "level", createElement("span", "", formatPercent(probability))), {
      top: `${getPlotY(probability)}px`,
    });
  const strokes = lines.map(({ answer, own, colour }) => {
    const points = own.map(({ x, probability }) => `${x},${getPlotY(probability)}`).join(" ");
    return setTint(createSvgElement("polyline", { points, class: answer === null ? "doubt" : "" }), colour);
  });
  const dots = lines.flatMap(({ answer, own, colour }) =>
    own.map(({ x, probability }) => {
      const node = Object.assign(createDot(colour), {
        title: `${answer ?? "None of these"}: ${formatPercent(probability)}`,
      });
      return setStyles(node, { left: toCssPercent(x / evidence.length), top: `${getPlotY(probability)}px` });
    }),
  );
  const ends = setStyles(createElement("div", "ends", renderEndLabels(view, lines, evidence.length - 0.5)), {
    left: toCssPercent(1 - 0.5 / evidence.length),
  });
  const plot = createElement(
    "div",
    "plot",
    [0, 0.5, 1].map(level),
    createStretchedSvg(evidence.length, PLOT_HEIGHT, strokes),
    dots,
    ends,
  );
  return setStyles(plot, { height: `${PLOT_HEIGHT}px` });
}

function createAttemptBox(view, evidence, index) {
  const note = evidence[index];
  const parent = evidence.findIndex((earlier) => earlier.call === note.parent);
  const parts = [
    createElement(
      "span",
      "who",
      createElement("span", "hint", String(index + 1)),
      createElement("bdi", "", note.expert),
      createAnswerChip(view, note.answer),
    ),
    createElement("bdi", "words", renderCallPreview(view.callsAt(note.call).at(-1))),
    note.answer !== null && createElement("span", "hint", `weight ${note.weight.toFixed(2)}`),
    parent >= 0 && createElement("span", "hint", `continues ${parent + 1}`),
    ...note.faults.map((fault) => createElement("span", "fault", fault)),
  ];
  return view.pick(`evidence/${index}`, "trial", parts, () => [
    `Attempt ${index + 1}: ${note.expert}`,
    note.beliefs.length > 0 && [
      createElement("h3", "", "Beliefs after it"),
      renderProbabilities(note.beliefs.map((belief) => [belief.answer, belief.probability])),
      createElement("h3", "", "The call"),
    ],
    renderAttempts(view.callsAt(note.call)),
  ]);
}

function renderAutoCards(view) {
  const evidence = view.notes("evidence");
  if (!evidence.length) return renderGeneralCards(view);
  const { stop } = view.result;
  const attempts = addRovingFocus(
    "The attempts",
    createElement(
      "div",
      "trials",
      evidence.map((_, index) => createAttemptBox(view, evidence, index)),
    ),
  );
  // The beliefs are about whole answers, but a record is decided field by field.
  const plot = view.result.question.kind !== "json" && renderBeliefPlot(view, evidence);
  const chart = setStyles(createElement("div", "evidence", plot, attempts), {
    "--columns": evidence.length,
  });
  const ending =
    stop === null
      ? ""
      : ` It stopped after ${formatCount(evidence.length, "attempt")}, because ${describeStopReason(stop)}.`;
  return [
    createCard(
      "Evidence",
      `${plot ? "How likely each answer is, after each attempt." : ""}${ending}`,
      createElement("div", "scroll", chart),
    ),
  ];
}
