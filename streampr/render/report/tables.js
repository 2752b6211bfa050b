// Lets the reader sort and filter a table, open its rows, and choose one. Each row, with the rows
// of its periods, is in a tbody of its own.

const MOST_SHOWN = 500; // More take seconds to lay out. Paper gets them all.
const namesIn = (row) => [...row.querySelectorAll(".text")].map((cell) => cell.title).join(", ");

// A row's name as the page spells it, which for a period starts with that of its group.
function nameOf(row) {
  const first = row.parentElement.rows[0];
  return row === first ? namesIn(row) : `${namesIn(first)}, ${row.cells[0].textContent}`;
}

// A cell sorts as the number that it starts with, or else as text. Empty cells come last either way.
function sorted(items, textOf, way) {
  const keyed = items.map((item) => {
    const text = textOf(item) ?? "";
    const found = /^(?:score [<>]=? |about |\[)?([-+]?(?:inf|\d[\d,]*\.?\d*(?:e[-+]?\d+)?))(?:$|[ *%,])/.exec(text);
    const number = found && Number(found[1].replaceAll(",", "").replace("inf", "Infinity"));
    return { item, text, number, kind: found ? 0 : ["", "n/a"].includes(text) ? 2 : 1 };
  });
  keyed.sort((a, b) => a.kind - b.kind || way * (a.kind ? inOrder(a.text, b.text) : a.number - b.number || 0));
  return keyed.map(({ item }) => item);
}

function connectTable(section, choose) {
  const [table, box, status] = ["table", "input", "[role=status]"].map((each) => section.querySelector(each));
  const headings = [...table.tHead.rows[0].cells];
  const names = table.tHead.querySelectorAll(".text").length;
  const opened = new Set();
  let [bodies, mostShown, tabStop] = [[...table.tBodies], MOST_SHOWN, null];

  // A row passes if its name has each word of the filter. A group also passes for its periods that do.
  function filter() {
    const words = box.value.toLowerCase().split(/[\s,]+/).filter(Boolean);
    const passes = (row) => !words.length || words.every((word) => nameOf(row).toLowerCase().includes(word));
    let [passed, shown] = [0, 0];
    for (const body of bodies) {
      const [first, ...periods] = body.rows;
      const isNamed = passes(first);
      for (const row of periods) row.hidden = !isNamed && !passes(row);
      const listed = isNamed && !opened.has(body) ? 0 : periods.filter((row) => !row.hidden).length;
      body.hidden = !isNamed && !listed;
      body.classList.toggle("open", listed > 0);
      if (periods.length) first.ariaExpanded = listed > 0;
      body.classList.toggle("beyond", passed >= mostShown && !opened.has(body));
      if (body.hidden) continue;
      if (!body.matches(".beyond")) shown += 1;
      passed += isNamed ? 1 : 1 + listed;
    }
    const left = bodies.filter((body) => !body.hidden).length - shown;
    status.textContent = passed || !words.length ? "" : `No row matches "${box.value.trim()}".`;
    if (left) add(status, "button", { type: "button", class: "more" }, `Show ${mass(left)} more`).addEventListener("click", showAll);
    const rows = reachable();
    if (!rows.includes(tabStop)) setTabStop(rows[0]);
  }

  function showAll() {
    mostShown = Infinity;
    filter();
    tabStop?.focus({ preventScroll: true });
  }

  function open(body, isOpen) {
    if (body.rows.length > 1) opened[isOpen ? "add" : "delete"](body);
    filter();
  }

  function sortBy(heading, column) {
    const way = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of headings) other.ariaSort = null;
    heading.ariaSort = way > 0 ? "ascending" : "descending";
    const textIn = (cell) => cell?.title || cell?.textContent;
    bodies = sorted(bodies, (body) => textIn(body.rows[0].cells[column]), way);
    for (const body of bodies) {
      const periods = sorted([...body.rows].slice(1), (row) => textIn(row.cells[Math.max(0, column - names + 1)]), way);
      for (const row of periods) body.append(row);
      table.append(body);
    }
    filter();
  }

  // The rows share one tab stop, and the arrow keys move among them.
  function reachable() {
    const rows = table.querySelectorAll("tbody:not([hidden], .beyond) > :first-child, .open:not(.beyond) > :not([hidden])");
    return [...rows].filter((row) => row.matches("[data-view], :has(.opener)"));
  }

  function setTabStop(row) {
    tabStop?.removeAttribute("tabindex");
    if ((tabStop = row)) row.tabIndex = 0;
  }

  table.addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (key === "Enter" || key === " ") target.click();
    else if (target !== tabStop) return;
    else if ((key === "ArrowRight" || key === "ArrowLeft") && target.querySelector(".opener")) open(target.parentElement, key === "ArrowRight");
    else {
      const rows = reachable();
      const next = rows[{ ArrowDown: rows.indexOf(target) + 1, ArrowUp: rows.indexOf(target) - 1, Home: 0, End: rows.length - 1 }[key]];
      if (!next) return;
      setTabStop(next);
      next.focus();
    }
    event.preventDefault();
  });
  table.addEventListener("click", ({ target }) => {
    const row = target.closest("tbody > tr");
    if (!row?.matches("[data-view], :has(.opener)")) return;
    setTabStop(row);
    if (target.matches(".opener") || !row.dataset.view) {
      open(row.parentElement, !opened.has(row.parentElement));
      return row.focus({ preventScroll: true });
    }
    if (!row.ariaCurrent && row.querySelector(".opener")) open(row.parentElement, true);
    choose(row.ariaCurrent ? null : row);
  });
  headings.forEach((heading, column) => {
    heading.tabIndex = 0;
    heading.addEventListener("click", () => sortBy(heading, column));
  });
  for (const { rows } of bodies.filter((body) => body.rows.length > 1)) {
    const cell = rows[0].cells[0];
    cell.prepend(add(cell, "span", { class: "opener", "aria-hidden": true }));
  }
  box.hidden = !names;
  box.addEventListener("input", filter);
  filter();
}
