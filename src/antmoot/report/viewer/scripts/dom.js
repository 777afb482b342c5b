// Building blocks. Text from users and models enters the page only as text nodes.

const HUES = 6;

const getById = (id) => document.getElementById(id);

function createElement(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

function createSvgElement(tag, attributes, children = []) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children) node.append(child);
  return node;
}

function setStyles(node, properties) {
  for (const [name, value] of Object.entries(properties)) node.style.setProperty(name, value);
  return node;
}

const createButton = (className, ...children) =>
  Object.assign(createElement("button", className, ...children), { type: "button" });
const createPlaceholder = (words) => createElement("i", "", words);
const getHue = (index) => `var(--hue-${index % HUES})`;
const setTint = (node, colour) => setStyles(node, { "--tint": colour });
const createDot = (colour) => setTint(createElement("span", "dot"), colour);
const toCssPercent = (share) => `${100 * share}%`;
const createMeter = (share) =>
  createElement("span", "meter", setStyles(createElement("span"), { width: toCssPercent(share) }));

function createCard(title, hint, ...content) {
  const heading = createElement("header", "", createElement("h2", "", title), hint && createElement("p", "hint", hint));
  return createElement("section", "card", heading, ...content);
}

function createTable(className, headings, rows) {
  const head = createElement(
    "tr",
    "",
    headings.map((heading) => createElement("th", "", heading)),
  );
  const body = rows.map((cells) =>
    createElement(
      "tr",
      "",
      cells.map((cell, index) => createElement(index ? "td" : "th", "", cell)),
    ),
  );
  return createElement(
    "div",
    "scroll",
    createElement("table", className, createElement("thead", "", head), createElement("tbody", "", body)),
  );
}

/** Names and values. A pair without a value is left out. */
function createTermList(className, pairs) {
  const known = pairs.filter(([, value]) => value);
  return createElement(
    "dl",
    className,
    known.map(([name, value]) =>
      createElement("div", "", createElement("dt", "", name), createElement("dd", "", value)),
    ),
  );
}

const sumNumbers = (numbers) => numbers.reduce((sum, number) => sum + number, 0);
const findMaximum = (numbers) => numbers.reduce((maximum, number) => Math.max(maximum, number), 0);
const formatNumber = (number) => number.toLocaleString("en");
const formatCount = (number, noun) => `${formatNumber(number)} ${noun}${number === 1 ? "" : "s"}`;
const capitalize = (words) => words.charAt(0).toUpperCase() + words.slice(1);

function formatDuration(seconds) {
  if (seconds < 1) return `${Math.round(1000 * seconds)} ms`;
  return `${seconds < 100 ? seconds.toFixed(1) : formatNumber(Math.round(seconds))} s`;
}

/** Only certainty is 100%. */
const formatPercent = (share) => (share < 1 - 1e-9 && share >= 0.995 ? ">99%" : `${Math.round(100 * share)}%`);
