// Underlines the terms of the page's glossary, and shows a definition when one is pointed at,
// tapped or focused.

// The elements that hold the page's own words. Names from a log are in other elements.
const PROSE_ELEMENTS = "#summary, h2, dt, dd, label, caption, small, #matrix th";
const definitionBox = byId("definition");
const definitions = new Map(); // From each spelling, in lower case, to the element that defines it.
for (const name of byId("glossary").querySelectorAll("dt")) {
  for (const spelling of name.dataset.spellings.split(","))
    definitions.set(spelling.toLowerCase(), name.nextElementSibling);
}
const longestFirst = [...definitions.keys()].sort((a, b) => b.length - a.length);
// A term is matched as whole words, and a longer spelling goes before a shorter one that it
// contains.
const TERM = new RegExp(`(?<![\\w.-])(?:${longestFirst.join("|")})(?![\\w-])`, "gi");

// Underlines an element, and links it to the definition of the term that it spells.
function define(element, spelling) {
  element.classList.add("term");
  element.setAttribute("aria-describedby", definitions.get(spelling.toLowerCase()).id);
}

function textNodesOf(element) {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  return nodes;
}

// Marks each term where a part of the page first uses it, and in every heading of a table.
function markTerms(part) {
  const marked = new Set();
  for (const element of part.querySelectorAll(PROSE_ELEMENTS)) {
    for (const node of textNodesOf(element)) markInText(node, marked);
  }
  for (const heading of part.querySelectorAll("thead th:not(.text, [scope])")) {
    const [spelling] = heading.textContent.match(TERM) ?? [];
    if (!spelling) continue;
    define(heading, spelling);
    heading.tabIndex = 0;
  }
}

// Wraps each term of a text node in a span, unless its definition is among those already `marked`.
function markInText(node, marked) {
  if (node.parentElement.closest(".term, option")) return;
  const pieces = [];
  let start = 0;
  for (const { 0: spelling, index } of node.data.matchAll(TERM)) {
    const definition = definitions.get(spelling.toLowerCase());
    if (marked.has(definition)) continue;
    marked.add(definition);
    const term = Object.assign(document.createElement("span"), {
      textContent: spelling,
      tabIndex: 0,
    });
    define(term, spelling);
    pieces.push(node.data.slice(start, index), term);
    start = index + spelling.length;
  }
  if (pieces.length) node.replaceWith(...pieces, node.data.slice(start));
}

// Replaces an element's contents by a text, in which the terms are marked.
function writeWithTerms(element, text) {
  element.textContent = text;
  if (text) markInText(element.firstChild, new Set());
}

// Shows the definition of a term under it, or above it if there is no room. Null hides it.
function showDefinition(term) {
  definitionBox.hidden = !term;
  if (!term) return;
  const definition = byId(term.getAttribute("aria-describedby"));
  definitionBox.replaceChildren();
  add(definitionBox, "b", {}, `${definition.previousElementSibling.textContent}. `);
  definitionBox.append(definition.textContent);

  const gap = 6;
  const { left, top, bottom } = term.getBoundingClientRect();
  const lastLeft = document.documentElement.clientWidth - definitionBox.offsetWidth - gap;
  const fitsBelow = bottom + gap + definitionBox.offsetHeight <= innerHeight;
  const boxLeft = Math.max(gap, Math.min(left, lastLeft));
  definitionBox.style.left = `${scrollX + boxLeft}px`;
  const boxTop = fitsBelow ? bottom + gap : top - gap - definitionBox.offsetHeight;
  definitionBox.style.top = `${scrollY + boxTop}px`;
}

// Marks the terms that the page was written with, and listens for the reader's pointer and keys.
function connectTerms() {
  const termOf = ({ target }) => target.closest?.(".term") ?? null;
  for (const part of document.querySelectorAll("header, main > section")) markTerms(part);
  for (const finding of document.querySelectorAll("main > p:not(#shown)"))
    writeWithTerms(finding, finding.textContent);
  addEventListener("pointerover", (event) => {
    if (event.pointerType === "mouse") showDefinition(termOf(event));
  });
  addEventListener("focusin", (event) => showDefinition(termOf(event)));
  addEventListener("focusout", () => showDefinition(null));
  addEventListener("keydown", ({ key }) => {
    if (key === "Escape") showDefinition(null);
  });
  addEventListener("click", (event) => {
    const term = termOf(event);
    if (term?.closest("label")) event.preventDefault(); // The label's box would take the focus.
    showDefinition(term);
  });
}
