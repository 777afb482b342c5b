// Mixture-of-Trees: the gate, the baseline and its validation, the experts' trees, the debate and the vote.

function renderGateCard(gate) {
  const ranked = [...gate.experts].sort((first, second) => second.score - first.score);
  const row = ({ role, model, score, active }) => {
    const sign = Object.assign(
      createElement("span", "sign", active ? "✓" : ""),
      active && { role: "img", ariaLabel: "activated" },
    );
    const node = createElement(
      "li",
      active ? "active" : "",
      sign,
      createElement("bdi", "", role),
      createMeter(score),
      score.toFixed(2),
    );
    return Object.assign(node, { title: `${role}, played by ${model}` });
  };
  const hint = `${ranked.filter((expert) => expert.active).length} of ${formatCount(ranked.length, "expert")} activated, by ${gate.ranking}.`;
  return createCard("Gate", hint, createElement("ul", "gate", ranked.map(row)));
}

function renderValidationCard(view) {
  const verdicts = view.notes("validation");
  if (!verdicts.length) return null;
  const calls = view.calls.filter((call) => call.purpose === "validate");
  const verdict = ({ expert, approval, accepts, weight }, seat) => {
    const describe = () => [
      `${expert}: validation`,
      renderAttempts(calls.filter((call) => getParentPath(call.path).endsWith(`.${seat}`))),
    ];
    const parts = [
      createElement("bdi", "who", expert),
      createElement("span", "ruling", accepts ? "✓ Accepts" : "✗ Rejects"),
      createElement(
        "span",
        "hint",
        `${approval === null ? "no verdict" : `${formatPercent(approval)} yes`} · weight ${formatPercent(weight)}`,
      ),
    ];
    return view.pick(`validation/${seat}`, `verdict ${accepts ? "accepts" : "rejects"}`, parts, describe);
  };
  const support = sumNumbers(verdicts.map((item) => item.weight * item.accepts));
  const ending = support > 0.5 + 1e-9 ? "so it stands" : "so the experts solve it themselves";
  const hint = `${formatPercent(support)} of the weight accepts the baseline, ${ending}.`;
  return createCard("Validation", hint, createElement("div", "verdicts", verdicts.map(verdict)));
}

function renderMotCards(view) {
  const trees = buildThoughtTrees(view);
  const [shared, gate] = [trees.get("shared"), view.notes("gate").at(-1)];
  const experts = [...trees.values()].filter((tree) => tree !== shared);
  const baseline =
    shared &&
    createCard("Baseline", "The shared tree. Bars are ratings, and the green path was chosen.", drawTree(view, shared));
  const grove = experts.map((tree) => {
    const model = gate?.experts.find((expert) => expert.role === tree.name)?.model;
    const name = createElement(
      "h3",
      "",
      createElement("bdi", "", tree.name),
      view.result.models.length > 1 && createElement("span", "hint", model),
    );
    return createElement("div", "", name, drawTree(view, tree));
  });
  const openings = experts
    .filter((tree) => tree.chosen)
    .map(({ name, chosen }) => ({ expert: name, answer: chosen.answer, call: chosen.call }));
  const checks = [baseline, renderValidationCard(view)].filter(Boolean);
  const votingTitle = view.notes("debate").length ? "Debate and vote" : "Vote";
  const debateTitle = getScoredBallots(view).length ? "Debate" : votingTitle;
  return [
    (gate || shared) &&
      createElement(
        "div",
        gate && shared ? "beside" : "",
        gate && renderGateCard(gate),
        createElement("div", "cards", checks),
      ),
    grove.length > 0 && createCard("Experts", "Each searches a tree of its own.", createElement("div", "grove", grove)),
    renderDebateCard(view, debateTitle, openings),
    !trees.size && renderFlowCard(view),
  ];
}
