// ACO-ToT: one tree, with the pheromone and the ants' paths of the iteration that the slider chooses.

const MAX_EDGE_WIDTH = 15;

function renderAcoCards(whole) {
  // Here the hues belong to the ants.
  const view = { ...whole, colourOf: (answer) => whole.colourOf(answer === whole.result.answer ? answer : null) };
  const [tree] = buildThoughtTrees(view).values();
  const iterations = view.notes("iteration");
  if (!tree || !iterations.length) return renderGeneralCards(view);
  const [, ...thoughts] = tree.nodes.values();
  const pathTo = (leaf) => getPathFromRoot(tree.nodes.get(leaf));
  const trodden = new Set(iterations.flatMap(({ walks }) => walks.flatMap((walk) => pathTo(walk.leaf))));
  const strongest = findMaximum(iterations.flatMap((item) => [item.untrodden, ...Object.values(item.pheromone)]));
  const drawing = drawTree(view, tree, (thought) => (trodden.has(thought) ? "full" : "slim"));
  drawing.classList.add("colony");

  const slider = Object.assign(createElement("input"), {
    type: "range",
    min: 1,
    max: iterations.length,
    ariaLabel: "Iteration",
  });
  slider.value = view.state.iteration ?? iterations.length;
  slider.dataset.key = "iteration";
  const [position, leading, ants] = [
    createElement("output"),
    createElement("span", "leading"),
    createElement("div", "ants"),
  ];

  function paintTrails(iteration) {
    // While the search is live, the last iteration also shows what the next has grown.
    const newest = iteration === iterations.at(-1);
    for (const thought of thoughts) {
      const level = iteration.pheromone[thought.id] ?? iteration.untrodden;
      thought.node.hidden = !newest && thought.order > iteration.order;
      thought.node.title = `Pheromone ${level.toFixed(2)}`;
      thought.edge.classList.toggle("trodden", thought.id in iteration.pheromone);
      thought.edge.style.strokeWidth = thought.node.hidden ? 0 : Math.max(0.75, (MAX_EDGE_WIDTH * level) / strongest);
      if (thought.id in iteration.pheromone) bringToFront(thought.edge);
      thought.marks.replaceChildren();
    }
    iteration.walks.forEach((walk, index) =>
      pathTo(walk.leaf).forEach((thought) => thought.marks.append(createDot(getHue(index)))),
    );
    const followed = iteration.walks[view.state.ant];
    setTint(drawing, followed ? getHue(view.state.ant) : "var(--accent)");
    highlightPath(thoughts, pathTo(followed?.leaf ?? iteration.leader));
    [...ants.children].forEach((node, index) => (node.ariaPressed = index === view.state.ant));
  }

  function paint() {
    const iteration = iterations[slider.value - 1];
    const chipOf = (leaf) => createAnswerChip(view, tree.nodes.get(leaf)?.answer ?? null);
    const ant = (walk, index) => {
      const node = setTint(
        createButton("ant", createDot(getHue(index)), createElement("bdi", "", walk.ant), chipOf(walk.leaf)),
        getHue(index),
      );
      node.title = `Follow this ant. Its path's quality is ${walk.quality.toFixed(2)}.`;
      node.dataset.key = `ant/${index}`;
      node.addEventListener("click", () => {
        view.state.ant = view.state.ant === index ? undefined : index;
        paintTrails(iteration);
      });
      return node;
    };
    position.textContent = `Iteration ${iteration.number} of ${iterations.length}`;
    leading.replaceChildren("The strongest path gives", chipOf(iteration.leader));
    ants.replaceChildren(...iteration.walks.map(ant));
    paintTrails(iteration);
  }

  slider.addEventListener("input", () => {
    view.state.iteration = slider.value;
    paint();
  });
  paint();
  const hint =
    "A trail's width is its pheromone, and the strongest path is green. Percentages are ratings. Choose an ant to follow it.";
  return [createCard("Colony", hint, createElement("div", "controls", position, slider, leading), ants, drawing)];
}
