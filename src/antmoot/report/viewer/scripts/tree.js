// Trees of thoughts, from the notes of a trace.

const HEIGHTS = { full: 62, slim: 24 };

/** Each tree by name, as a map from id to node. A node's id is its parent's with one more number. */
function buildThoughtTrees(view) {
  const trees = new Map();
  for (const [name, thoughts] of groupItems(view.notes("thought"), (note) => note.tree)) {
    const nodes = new Map([["0", { id: "0", children: [] }]]);
    for (const thought of thoughts) {
      const parent = nodes.get(getParentPath(thought.id));
      if (!parent || nodes.has(thought.id)) continue;
      nodes.set(thought.id, { ...thought, parent, children: [], ratings: [] });
      parent.children.push(nodes.get(thought.id));
    }
    trees.set(name, { name, nodes, chosen: null });
  }
  for (const note of view.notes("rating")) trees.get(note.tree)?.nodes.get(note.id)?.ratings.push(note);
  for (const { tree, id } of view.notes("chosen"))
    if (trees.has(tree)) trees.get(tree).chosen = trees.get(tree).nodes.get(id);
  return trees;
}

const getPathFromRoot = (node) => (node?.parent ? [...getPathFromRoot(node.parent), node] : []);

/** Packs sibling subtrees as close as their outlines allow. Returns each level's [top, bottom] around the node. */
function computeContour(node) {
  const levels = [];
  for (const child of node.children) {
    const own = computeContour(child);
    child.offset = findMaximum(own.slice(0, levels.length).map(([top], level) => levels[level][1] + BOX_GAP - top));
    own.forEach(
      ([top, bottom], level) => (levels[level] = [levels[level]?.[0] ?? top + child.offset, bottom + child.offset]),
    );
  }
  const middle = (node.children.at(-1)?.offset ?? 0) / 2;
  for (const child of node.children) child.offset -= middle;
  return [[-node.height / 2, node.height / 2], ...levels.map((level) => level.map((edge) => edge - middle))];
}

function assignPositions(node, column, y) {
  Object.assign(node, { column, y });
  for (const child of node.children) assignPositions(child, column + 1, y + child.offset);
}

function computeMeanRating({ ratings }) {
  const readable = ratings.map((note) => note.rating).filter((rating) => rating !== null);
  return readable.length ? sumNumbers(readable) / readable.length : null;
}

function renderThoughtDetails(view, thought) {
  const rated = ({ expert, rating, path }) => {
    const title = `${expert}: ${rating === null ? "unreadable" : formatPercent(rating)}`;
    // A rating is made in a branch of its own, so the branch's calls are the rating's.
    const calls = () => view.callsUnder(getParentPath(path)).map(renderCallDetails);
    return createCollapsible(title, () => (calls().length ? calls() : createPlaceholder("It needed no call.")));
  };
  return [
    `Step ${thought.column + 1} in the ${thought.tree} tree`,
    renderProse(thought.text),
    thought.copies > 1 && createElement("p", "hint", `The model proposed this step ${thought.copies} times.`),
    thought.ratings.length > 0 && [createElement("h3", "", "Ratings"), ...thought.ratings.map(rated)],
    createElement("h3", "", "The call that wrote it"),
    renderAttempts(view.callsAt(thought.call)),
  ];
}

function createThoughtBox(view, thought, size) {
  const rating = computeMeanRating(thought);
  thought.marks = createElement("span", "marks");
  const foot = createElement(
    "span",
    "foot",
    thought.answer !== null && createAnswerChip(view, thought.answer),
    thought.marks,
    size === "full" &&
      thought.copies > 1 &&
      Object.assign(createElement("span", "", `×${thought.copies}`), { title: "Times proposed" }),
    size === "full" && rating !== null && createElement("span", "rating", createMeter(rating), formatPercent(rating)),
  );
  const words = createElement("bdi", "words", renderPreview(thought.text));
  return view.pick(`${thought.tree}/${thought.id}`, `box ${size}`, [words, foot], () =>
    renderThoughtDetails(view, thought),
  );
}

/** Draws a tree, and leaves on each thought its `node` and the `edge` that leads to it. */
function drawTree(view, tree, sizeOf = () => "full") {
  const [root, ...thoughts] = tree.nodes.values();
  root.height = 0;
  for (const thought of thoughts) thought.height = HEIGHTS[sizeOf(thought)];
  assignPositions(root, -1, findMaximum(computeContour(root).map(([top]) => -top)));
  for (const thought of thoughts) {
    thought.node = createThoughtBox(view, thought, sizeOf(thought));
    thought.edge = createCurve(getExitPoint(thought.parent), getEntryPoint(thought));
  }
  const drawing = createCanvas(
    `The ${tree.name} tree`,
    thoughts,
    thoughts.map((thought) => thought.edge),
    root.y,
  );
  highlightPath(thoughts, getPathFromRoot(tree.chosen));
  return drawing;
}

function highlightPath(thoughts, path) {
  for (const thought of thoughts) {
    for (const part of [thought.node, thought.edge]) part.classList.toggle("chosen", path.includes(thought));
  }
  for (const { edge } of path) bringToFront(edge);
}
