// Boxes in columns, joined by curves. Across, a unit is a column, so that a drawing stretches to fit.

const BOX_WIDTH = 0.8;
const BOX_GAP = 7;
const START_WIDTH = 0.1;
const ARROWS = new Map([
  ["ArrowLeft", [-1, 0]],
  ["ArrowRight", [1, 0]],
  ["ArrowUp", [0, -1]],
  ["ArrowDown", [0, 1]],
]);

/** Where curves leave and enter a box. The question's dot is in column -1. */
const getExitPoint = ({ column, y }) => ({ x: column < 0 ? 0 : getEntryPoint({ column }).x + BOX_WIDTH, y });
const getEntryPoint = ({ column, y }) => ({ x: column + 1 - BOX_WIDTH + START_WIDTH, y });

function createCurve(from, to) {
  // A long way runs level past the columns between, and bends only in the last gap.
  const bend = to.x - from.x > BOX_WIDTH ? from.x + Math.floor(to.x - from.x) : from.x;
  const middle = (bend + to.x) / 2;
  return createSvgElement("path", {
    d: `M${from.x} ${from.y}H${bend}C${middle} ${from.y} ${middle} ${to.y} ${to.x} ${to.y}`,
  });
}

const bringToFront = (edge) => edge.parentNode.append(edge);

function createStretchedSvg(width, height, shapes) {
  return createSvgElement(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", "aria-hidden": true },
    shapes,
  );
}

/** `boxes` have a `node`, a `column`, a middle `y` and a `height`. The question's dot is at `startY`. */
function createCanvas(label, boxes, curves, startY) {
  const columns = findMaximum(boxes.map((box) => box.column)) + 1;
  const [width, height] = [columns + START_WIDTH, findMaximum(boxes.map((box) => box.y + box.height / 2))];
  const placed = boxes.map((box) =>
    setStyles(box.node, {
      left: toCssPercent(getEntryPoint(box).x / width),
      width: toCssPercent(BOX_WIDTH / width),
      top: `${box.y - box.height / 2}px`,
      height: `${box.height}px`,
    }),
  );
  const start = setStyles(Object.assign(createElement("span", "start", "Q"), { title: "The question" }), {
    top: `${startY}px`,
  });
  const drawing = createElement("div", "canvas", createStretchedSvg(width, height, curves), start, placed);
  return createElement(
    "div",
    "scroll",
    addRovingFocus(label, setStyles(drawing, { height: `${height}px`, "--columns": width })),
  );
}

/** Makes a drawing one stop for Tab, within which the arrow keys move to the nearest button. */
function addRovingFocus(label, drawing) {
  const buttons = [...drawing.querySelectorAll("button")];
  const enterAt = (chosen) => buttons.forEach((item) => (item.tabIndex = item === chosen ? 0 : -1));
  enterAt(buttons[0]);
  drawing.addEventListener("focusin", (event) => enterAt(event.target));
  drawing.addEventListener("keydown", (event) => {
    if (!ARROWS.has(event.key) || event.altKey || event.metaKey) return;
    event.preventDefault();
    findNearestButton(
      event.target,
      buttons.filter((item) => !item.hidden),
      ARROWS.get(event.key),
    )?.focus();
  });
  return Object.assign(drawing, { role: "group", ariaLabel: `${label}. Arrow keys move within it.` });
}

function findNearestButton(from, candidates, [right, down]) {
  const place = (node) => [node.offsetLeft, node.offsetTop + node.offsetHeight / 2];
  const [x, y] = place(from);
  let [best, minDistance] = [null, Infinity];
  for (const candidate of candidates) {
    const [otherX, otherY] = place(candidate);
    const ahead = (otherX - x) * right + (otherY - y) * down;
    const aside = Math.abs((otherX - x) * down + (otherY - y) * right);
    const distance = right ? 4 * ahead + aside : ahead + 4 * aside;
    if (ahead > 0 && distance < minDistance) [best, minDistance] = [candidate, distance];
  }
  return best;
}
