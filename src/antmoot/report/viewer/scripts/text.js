// A model's text with its mathematics typeset. Nothing here parses HTML: Temml builds MathML node by node.

const MAX_FORMULA_LENGTH = 2000;
const MAX_MARKUP_MATCHES = 2000;
const PREVIEW_CHARACTERS = 240;
const BRACED = String.raw`\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}`;
const FRACTION_PATTERN = new RegExp(String.raw`\\[cdt]?frac(${BRACED})(${BRACED})`, "g");
const MARKUP_PATTERN = new RegExp(
  [
    "```[\\w+-]*\\n(?<listing>[^]*?)(?:\\n?```|$)",
    "`(?<code>[^`\\n]+)`",
    String.raw`\n?\\\[(?<display>(?:\\\\|[^\\]|\\[^\[\\])+?)\\\]\n?`,
    String.raw`\n?\$\$(?<doubled>[^$]+)\$\$\n?`,
    String.raw`\\\((?<inline>(?:(?!\\\()[^])+?)\\\)`,
    // Pandoc's rule, which leaves prices alone: no space inside either sign, and no digit after the last.
    String.raw`(?<![\\\w])\$(?<dollars>(?!\s)(?:\\.|[^$\\\n])+(?<![\s(=+*/-]))\$(?!\w)`,
    String.raw`(?<bare>\\boxed${BRACED}|\\d?frac${BRACED}${BRACED})`,
    String.raw`(?<![\w*)])\*\*(?<bold>[^\s*][^*\n]*)(?<!\s)\*\*(?!\w)`,
  ].join("|"),
  "g",
);
// Macros can grow without bound, and labels and references would make ids and links.
const FORBIDDEN_COMMANDS =
  /\\(?:[egx]?def|(?:future)?let|(?:re)?newcommand|providecommand|label|(?:eq)?ref)(?![a-zA-Z])/;

/** Typesetting waits until a formula is near the screen, so that a large trace opens quickly. */
const pendingFormulas = new WeakMap();
const typesetter = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (isIntersecting) typesetFormula(target, pendingFormulas.get(target));
      if (isIntersecting || !target.isConnected) typesetter.unobserve(target);
    }
  },
  { rootMargin: "1500px" },
);

/** What has been typeset appears at once, or each redraw of a live search would flicker. */
const formulaCache = new Map();

function typesetFormula(node, { key, source, displayMode }) {
  const maths = createElement("span", displayMode ? "formula display" : "formula");
  try {
    temml.render(source, maths, { displayMode, throwOnError: true, trust: false, maxSize: [4, 40] });
  } catch {
    return; // It stays as it was written.
  }
  formulaCache.set(key, maths);
  node.replaceWith(maths);
}

/** Models write `2^10`, `e^(2x)` and `17%`. In TeX a script is one character, and `%` starts a comment. */
const normalizeFormula = (source) =>
  source
    .replace(/(?<!\\)([\^_])\s*([-+−]?\d+(?:\.\d+)?|[-+−][a-zA-Z])/g, "$1{$2}")
    .replace(/(?<!\\)\^\(([^()]*)\)/g, "^{$1}")
    .replace(/\\.|%/g, (match) => (match === "%" ? "\\%" : match));

/** Rewrites fractions with a slash, because a preview's lines are too low for stacked ones. */
function flattenFractions(source) {
  const group = (operand) => (/^(?:[\d.]+|\\?[a-zA-Z]+)$/.test(operand) ? `{${operand}}` : `(${operand})`);
  const flattened = source.replace(FRACTION_PATTERN, (match, numerator, denominator, index) => {
    const quotient = `${group(numerator.slice(1, -1))}/${group(denominator.slice(1, -1))}`;
    const isWholeTerm =
      /(?:^|[=+<>,-])\s*$/.test(source.slice(0, index)) && /^\s*(?:$|[=+<>,-])/.test(source.slice(index + match.length));
    return isWholeTerm ? quotient : `(${quotient})`;
  });
  return flattened === source ? source : flattenFractions(flattened);
}

function renderFormula(written, rawSource, displayMode = false, isPreview = false) {
  if (rawSource.length > MAX_FORMULA_LENGTH || FORBIDDEN_COMMANDS.test(rawSource)) return written;
  const source = isPreview ? flattenFractions(normalizeFormula(rawSource)) : normalizeFormula(rawSource);
  const key = `${displayMode} ${source}`;
  if (formulaCache.has(key)) return formulaCache.get(key).cloneNode(true);
  const node = createElement("span", "", written);
  pendingFormulas.set(node, { key, source, displayMode });
  typesetter.observe(node);
  return node;
}

/** `layout` is "block", "line" (no display formulas) or "preview" (no stacked fractions either). */
function renderMarkup({ 0: written, groups }, layout) {
  const { listing, code, display, doubled, inline, dollars, bare, bold } = groups;
  if (listing !== undefined) return createElement("code", "listing", listing);
  if (code) return createElement("code", "", code);
  if (bold) return createElement("strong", "", renderRichText(bold, layout));
  if (display || doubled) return renderFormula(written, display ?? doubled, layout === "block", layout === "preview");
  const isProse = dollars && !dollars.includes("\\") && /^\d.* [a-z]{3,} /.test(dollars);
  return isProse ? written : renderFormula(written, inline ?? dollars ?? bare, false, layout === "preview");
}

function renderRichText(text, layout = "block") {
  const pieces = new DocumentFragment();
  let [done, remainingCount] = [0, MAX_MARKUP_MATCHES];
  for (const match of text.matchAll(MARKUP_PATTERN)) {
    if (!remainingCount--) break;
    pieces.append(text.slice(done, match.index), renderMarkup(match, layout));
    done = match.index + match[0].length;
  }
  pieces.append(text.slice(done));
  return pieces;
}

const renderPreview = (text) => renderRichText(text.trim().slice(0, PREVIEW_CHARACTERS), "preview");

/** An answer is often LaTeX with no delimiters. */
function renderAnswer(text) {
  const isBare = /\\[a-zA-Z]|\^/.test(text) && !/\$|\\[([]|\n|(?<![\\{\w])[a-z]{3,} /.test(text);
  return isBare ? renderFormula(text, text) : renderRichText(text, "line");
}
