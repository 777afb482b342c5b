// When each call was in flight. Calls that overlap lie in different lanes.

const TIMELINE_HEIGHT = 180;

function computeTimeTicks(end) {
  const unit = 10 ** Math.floor(Math.log10(end / 6));
  const step = [1, 2, 5, 10].map((multiple) => multiple * unit).find((item) => end / item <= 6);
  return Array.from({ length: Math.ceil(end / step - 0.7) }, (_, index) => Number((index * step).toPrecision(3)));
}

function renderTimelineCard(view) {
  if (!view.calls.length) return null;
  const calls = [...view.calls].sort((first, second) => first.start - second.start);
  const end = Math.max(0.001, findMaximum(calls.map((call) => call.end)));
  const purposes = groupItems(calls, (call) => call.purpose);
  const colours = new Map(
    [...purposes.keys()].map((purpose, index) => [purpose, index ? getHue(index - 1) : "var(--accent)"]),
  );
  const freeFrom = [];
  const bars = calls.map((call, index) => {
    const free = freeFrom.findIndex((time) => time <= call.start);
    const lane = free < 0 ? freeFrom.length : free;
    freeFrom[lane] = call.end;
    const bar = view.pick(`time/${index}`, call.error ? "span failed" : "span", [], () =>
      renderPathDetails(view, call),
    );
    bar.title = `${call.purpose} ${call.path}: ${formatDuration(call.end - call.start)}${call.error ? ", failed" : ""}`;
    const place = {
      left: toCssPercent(call.start / end),
      width: toCssPercent((call.end - call.start) / end),
      "--lane": lane,
    };
    return setTint(setStyles(bar, place), colours.get(call.purpose));
  });
  const ticks = computeTimeTicks(end).map((time) =>
    setStyles(createElement("span", "tick", `${time} s`), { left: toCssPercent(time / end) }),
  );
  const pitch = Math.min(16, Math.max(4, Math.floor(TIMELINE_HEIGHT / freeFrom.length)));
  const lanes = setStyles(createElement("div", "lanes", ticks, bars), {
    "--pitch": `${pitch}px`,
    "--lanes": freeFrom.length,
  });
  const legend = [...purposes].map(([purpose, own]) =>
    createElement("li", "", createDot(colours.get(purpose)), `${purpose} ${formatNumber(own.length)}`),
  );
  const hint = `${formatCount(calls.length, "call")}, ${freeFrom.length > 1 ? `up to ${formatNumber(freeFrom.length)} at once` : "one at a time"}.`;
  return createCard("Timeline", hint, addRovingFocus("The timeline", lanes), createElement("ul", "legend", legend));
}
