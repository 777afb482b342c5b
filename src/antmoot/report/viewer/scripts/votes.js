// The tally: each answer's share of the vote, with the ballots that a verifier scored.

const MAX_TALLY_ROWS = 12;

/** Returns each answer of `ballots` with its total weight, heaviest first. */
function groupBallots(view, ballots) {
  const groups = [...groupItems(ballots, (ballot) => ballot.key ?? ballot.answer).values()].map((alike) => ({
    answer: (alike.find((ballot) => ballot.answer === view.result.answer) ?? alike[0]).answer,
    share: sumNumbers(alike.map((ballot) => ballot.weight)),
    ballots: alike,
  }));
  return groups.sort((first, second) => second.share - first.share);
}

/** Returns the ballots of the last vote if a verifier scored them, and otherwise an empty list. */
const getScoredBallots = (view) => view.notes("vote").at(-1)?.ballots.filter((ballot) => "score" in ballot) ?? [];

function createBallotButton(view, ballot) {
  const figures = [
    ["Verifier score", formatPercent(ballot.score)],
    ["Weight in the vote", formatPercent(ballot.weight)],
  ];
  const node = view.pick(`ballot/${ballot.call}`, "ballot", [formatPercent(ballot.score)], () => [
    `Ballot: ${ballot.expert}`,
    createTermList("spent", figures),
    renderAttempts(view.callsAt(ballot.call)),
  ]);
  return Object.assign(node, { title: `${ballot.expert}, weight ${formatPercent(ballot.weight)}` });
}

function renderVotesCard(view) {
  const ballots = getScoredBallots(view);
  const isDrawnWithDebate = !ballots.length && view.notes("vote").length;
  if (isDrawnWithDebate || view.calls.length < 2) return null;
  const groups = ballots.length ? groupBallots(view, ballots) : (view.result.votes ?? []);
  if (!groups.length) return null;
  const rows = groups.slice(0, MAX_TALLY_ROWS).map((group, index) => {
    // A vote's text includes its unit, so it may differ from the result's answer.
    const colour = view.colourOf(!index && !ballots.length ? (view.result.answer ?? group.answer) : group.answer);
    const buttons = group.ballots?.toSorted((a, b) => b.score - a.score).map((item) => createBallotButton(view, item));
    const row = createElement(
      "li",
      "",
      createElement("span", "", createAnswerChip(view, group.answer, colour)),
      createMeter(group.share),
      createElement("span", "share", formatPercent(group.share)),
      buttons && createElement("span", "ballots", buttons),
    );
    return setTint(row, colour);
  });
  const omittedCount = groups.length - rows.length;
  const hint = ballots.length
    ? `Shares of the weight of ${formatCount(ballots.length, "ballot")}. Under each are its verifier scores.`
    : "Each answer's share of the vote.";
  return createCard(
    "Tally",
    hint,
    createElement("ul", "votes", rows),
    omittedCount > 0 && createElement("p", "hint", `And ${formatCount(omittedCount, "other answer")}.`),
  );
}
