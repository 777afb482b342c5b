// Puts the parts together.

const CARD_RENDERERS = new Map([
  ["mot", renderMotCards],
  ["aco", renderAcoCards],
  ["auto", renderAutoCards],
]);

function renderRawData({ options, details, seed, trace }) {
  const section = (title, value) => [createElement("h3", "", title), renderVerbatim(JSON.stringify(value, null, 2))];
  const notes = trace.notes.map((note) => `${note.path} ${note.kind} ${JSON.stringify(note.data)}`);
  return createCollapsible("Options, details and notes", () => [
    ...section(`Options, with seed ${seed}`, options),
    ...section("Details", details),
    createElement("h3", "", "Notes"),
    renderVerbatim(notes.join("\n") || "None"),
  ]);
}

/** Redraws `page`, keeping the reader's focus and place in each drawing. A new one opens at its root. */
function redrawPage(page, content) {
  const focused = page.contains(document.activeElement) && document.activeElement.dataset.key;
  const places = [...page.querySelectorAll(".scroll")].map((node) => [node.scrollLeft, node.scrollTop]);
  page.replaceChildren(...content.filter(Boolean));
  page.querySelectorAll(".scroll").forEach((node, index) => {
    const root = node.querySelector(".start")?.offsetTop ?? 0;
    node.scrollTo(...(places[index] ?? [0, root - node.clientHeight / 2]));
  });
  if (focused)
    [...page.querySelectorAll("[data-key]")]
      .find((node) => node.dataset.key === focused)
      ?.focus({ preventScroll: true });
}

/** Returns a function that draws a result in `host`. A live search calls it again as it grows. */
function mountViewer(host) {
  const page = createElement("div", "page cards");
  const root = createElement("div", "viewer", page);
  const { panel, pick } = createInspector(root);
  const state = {};
  root.append(panel);
  host.replaceChildren(root);
  return (result) => {
    const view = { ...indexResult(result), pick, state };
    const method = CARD_RENDERERS.get(result.strategy) ?? renderGeneralCards;
    redrawPage(page, [
      renderSummary(view),
      renderRecordCard(result),
      renderVotesCard(view),
      ...method(view),
      renderTimelineCard(view),
      result.usage && renderRawData(result),
    ]);
  };
}
