// The general tree: any strategy's calls, as their paths arrange them. A path's numbers are, in turn, a step
// of a sequence and a branch of a fan-out.

const STATED_ANSWER = /(?:^|\n)\W{0,4}(?:final )?answer\W{0,2}:[ *]*(.+)$/i;

const renderCallPreview = (call, prefix = "") =>
  formatToolCalls(call?.tool_calls).slice(0, PREVIEW_CHARACTERS) || renderPreview(prefix + (call?.text ?? ""));

function createCallBox(view, call) {
  // A reward model's weakest step, or a judge's likeliest label.
  const verdict = getCallScores(call)
    .sort((first, second) => second[1] - first[1])
    .at(call.purpose === "reward" ? -1 : 0);
  const stated = call.text.trim().slice(-PREVIEW_CHARACTERS).match(STATED_ANSWER)?.[1];
  const fault = call.error
    ? "failed"
    : FINISHES.has(call.finish) && (call.finish === "length" ? "cut off" : call.finish);
  const begun = call.prefill.slice(call.prefill.lastIndexOf("\n") + 1);
  const words = verdict ? `${verdict[0]} · ${formatPercent(verdict[1])}` : renderCallPreview(call, begun);
  const foot = createElement(
    "span",
    "foot",
    // These are the reply's own words, which may differ where answers agree, so they take no colour.
    stated && createAnswerChip(view, stated, "var(--quiet)"),
    fault && createElement("span", "fault", fault),
    createElement("span", "purpose", call.purpose),
  );
  const size = verdict ? "slim" : "full";
  const node = view.pick(`call/${call.path}`, `box ${size}`, [createElement("bdi", "words", words), foot], () =>
    renderPathDetails(view, call),
  );
  return { node, height: HEIGHTS[size] };
}

const renderPathDetails = (view, call) => [
  `${capitalize(call.purpose)}, call ${call.path}`,
  renderAttempts(view.callsAt(call.path)),
];

/** A block has its size in `columns` and `height`, and holds a `box`, or `parts` in series or side by side. */
function buildBlock(view, calls, depth) {
  const numberOf = (call) => call.path.split(".")[depth];
  if (numberOf(calls[0]) === undefined) {
    const box = createCallBox(view, calls.at(-1));
    return { box, columns: 1, height: box.height + BOX_GAP };
  }
  const groups = [...groupItems(calls, numberOf)].sort(([first], [second]) => first - second);
  const parts = groups.map(([, group]) => buildBlock(view, group, depth + 1));
  const [columns, heights] = [parts.map((part) => part.columns), parts.map((part) => part.height)];
  return depth % 2
    ? { parts, columns: findMaximum(columns), height: sumNumbers(heights) }
    : { parts, inSeries: true, columns: sumNumbers(columns), height: findMaximum(heights) };
}

/** Places a block after the point `from`, and returns the points at which it ends. */
function layOutBlock(whole, column, y, from, drawn) {
  if (whole.box) {
    const box = Object.assign(whole.box, { column, y });
    drawn.boxes.push(box);
    drawn.curves.push(createCurve(from, getEntryPoint(box)));
    return [getExitPoint(box)];
  }
  if (!whole.inSeries) {
    let top = y - whole.height / 2;
    return whole.parts.flatMap((part) =>
      layOutBlock(part, column, (top += part.height) - part.height / 2, from, drawn),
    );
  }
  let ends = [from];
  for (const part of whole.parts) {
    // Several ends meet in one point before the next part fans out.
    const junction = ends.length > 1 ? { x: getEntryPoint({ column }).x - (1 - BOX_WIDTH) / 2, y } : ends[0];
    if (ends.length > 1) for (const end of ends) drawn.curves.push(createCurve(end, junction));
    ends = layOutBlock(part, column, y, junction, drawn);
    column += part.columns;
  }
  return ends;
}

function renderFlowCard(view) {
  if (!view.calls.length) return null;
  const [whole, drawn] = [buildBlock(view, view.calls, 0), { boxes: [], curves: [] }];
  const middle = (whole.height - BOX_GAP) / 2;
  layOutBlock(whole, 0, middle, { x: 0, y: middle }, drawn);
  return createCard(
    "Calls",
    "In the method's order, from left to right.",
    createCanvas("The calls", drawn.boxes, drawn.curves, middle),
  );
}

function renderGeneralCards(view) {
  const hint = "Bars are ratings, and the green path was chosen.";
  const trees = [...buildThoughtTrees(view).values()].map((tree) =>
    createCard("Tree of thoughts", hint, drawTree(view, tree)),
  );
  return [...(trees.length ? trees : [renderFlowCard(view)]), renderDebateCard(view, "Debate", [])];
}
