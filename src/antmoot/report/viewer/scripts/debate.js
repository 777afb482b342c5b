// Each debater's answer round by round, and the weighted vote.

function renderStanceCell(view, title, stance, earlier) {
  if (!stance) return null;
  const changed =
    earlier && (earlier.key ?? earlier.answer) !== (stance.key ?? stance.answer) && earlier.answer !== stance.answer;
  const describe = () => [`${stance.expert}: ${title.toLowerCase()}`, renderAttempts(view.callsAt(stance.call))];
  const chip = view.pick(
    `stance/${title}/${stance.expert}`,
    "stance",
    [createAnswerChip(view, stance.answer)],
    describe,
  );
  return [chip, changed && createElement("span", "hint", "changed")];
}

/** `openings` are the stances from before the first round, where they are known. */
function renderDebateCard(view, title, openings) {
  const rounds = view.notes("debate").map((note) => [`Round ${note.round}`, note.answers]);
  // Scored ballots are not one for each expert, and have a card of their own.
  const ballots = getScoredBallots(view).length ? [] : (view.notes("vote").at(-1)?.ballots ?? []);
  if (!rounds.length && !ballots.length) return null;
  const first = openings.length ? openings : !rounds.length && ballots;
  const columns = first ? [["First answer", first], ...rounds] : rounds;
  const experts = new Set(columns.flatMap(([, stances]) => stances.map((stance) => stance.expert)));
  const rows = [...experts].map((expert) => {
    const own = (stances) => stances.find((stance) => stance.expert === expert);
    const cells = columns.map(([name, stances], index) =>
      renderStanceCell(view, name, own(stances), index && own(columns[index - 1][1])),
    );
    const ballot = own(ballots);
    const weight =
      ballot &&
      setTint(
        createElement("span", "weight", createMeter(ballot.weight), formatPercent(ballot.weight)),
        view.colourOf(ballot.answer),
      );
    return [expert, ...cells, ...(ballots.length ? [weight] : [])];
  });
  const headings = ["", ...columns.map(([name]) => name), ...(ballots.length ? ["Weight"] : [])];
  const hint = ballots.length > 0 && "A weight joins the expert's gate score and the rating of its own path.";
  return createCard(
    title,
    hint,
    createTable("debate", headings, rows),
    ballots.length > 0 && renderTally(view, ballots),
  );
}

function renderTally(view, ballots) {
  const shares = groupBallots(view, ballots);
  const part = ({ answer, share }) =>
    setStyles(createElement("span"), { flex: `${share} 0 0`, "--tint": view.colourOf(answer) });
  const named = ({ answer, share }) => createElement("li", "", createAnswerChip(view, answer), formatPercent(share));
  return createElement(
    "div",
    "tally",
    createElement("div", "stack", shares.map(part)),
    createElement("ul", "legend", shares.map(named)),
  );
}
