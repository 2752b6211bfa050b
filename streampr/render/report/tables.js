// Lets the reader sort and filter a table that tables.py has written, open its rows, and choose
// one.
//
// Each group or class has a tbody of its own: first its own row, and then any rows of its periods,
// which show only while the tbody is open. Cells with the class "text" hold names. A row that can
// be chosen has the number of its view in `data-view`.

// More rows take seconds to lay out. Paper gets them all.
const MOST_ROWS_SHOWN = 500;
// The rows that do something when they are clicked.
const ACTIVE_ROW = "[data-view], :has(.opener)";
// The number that a cell starts with, as in "1,234", "5%", "score >= 0.5", "about 12" or "[0.1,
// 0.2]".
const LEADING_NUMBER =
  /^(?:score [<>]=? |about |\[)?([-+]?(?:inf|\d[\d,]*\.?\d*(?:e[-+]?\d+)?))(?:$|[ *%,])/;
// Whichever way a column is sorted, numbers come first and empty cells last.
const CELL_ORDER = { number: 0, text: 1, empty: 2 };

// Returns a row's name as the page spells it. The name of a period starts with that of its group.
function nameOfRow(row) {
  const groupRow = row.parentElement.rows[0];
  const groupName = [...groupRow.querySelectorAll(".text")].map((cell) => cell.title).join(", ");
  return row === groupRow ? groupName : `${groupName}, ${row.cells[0].textContent}`;
}

// Returns some items sorted by one cell of each. `way` is 1 for ascending, and -1 for descending.
function sortedByCell(items, cellOf, way) {
  const keyed = items.map((item) => ({ item, key: sortKeyOf(cellOf(item)) }));
  keyed.sort((a, b) => compareKeys(a.key, b.key, way));
  return keyed.map(({ item }) => item);
}

function sortKeyOf(cell) {
  const text = cell?.title || cell?.textContent || ""; // A shortened name is whole in the title.
  const digits = LEADING_NUMBER.exec(text)?.[1];
  if (digits) {
    const number = Number(digits.replaceAll(",", "").replace("inf", "Infinity"));
    return { kind: CELL_ORDER.number, number };
  }
  const isEmpty = text === "" || text === "n/a";
  return { kind: isEmpty ? CELL_ORDER.empty : CELL_ORDER.text, text };
}

function compareKeys(a, b, way) {
  if (a.kind !== b.kind) return a.kind - b.kind;
  if (a.kind !== CELL_ORDER.number) return way * compareNames(a.text, b.text);
  return a.number === b.number ? 0 : way * (a.number - b.number);
}

class InteractiveTable {
  // `onChoose` is called with the row that the reader chooses, or with null if the reader lets go
  // of it.
  constructor(section, onChoose) {
    this.onChoose = onChoose;
    this.table = section.querySelector("table");
    this.filterBox = section.querySelector("input");
    this.status = section.querySelector("[role=status]");
    this.headings = [...this.table.tHead.rows[0].cells];
    this.nameColumns = this.table.tHead.querySelectorAll(".text").length;
    this.bodies = [...this.table.tBodies];
    this.openBodies = new Set();
    this.mostRowsShown = MOST_ROWS_SHOWN;
    this.tabStop = null; // The rows share one tab stop, and the arrow keys move it.
  }

  connect() {
    this.table.addEventListener("keydown", (event) => {
      if (this.handleKey(event)) event.preventDefault();
    });
    this.table.addEventListener("click", (event) => this.handleClick(event));
    this.headings.forEach((heading, column) => {
      heading.tabIndex = 0;
      heading.addEventListener("click", () => this.sortBy(column));
    });
    for (const body of this.bodies) {
      if (body.rows.length <= 1) continue;
      const firstCell = body.rows[0].cells[0];
      firstCell.prepend(add(firstCell, "span", { class: "opener", "aria-hidden": true }));
    }
    this.filterBox.hidden = !this.nameColumns;
    this.filterBox.addEventListener("input", () => this.showRows());
    this.showRows();
  }

  // Shows the rows that pass the filter, up to the limit. An open group shows even beyond the
  // limit.
  showRows() {
    const words = this.filterBox.value
      .toLowerCase()
      .split(/[\s,]+/)
      .filter(Boolean);
    let rowsPassed = 0;
    let bodiesBeyondLimit = 0;
    for (const body of this.bodies) {
      const isBeyondLimit = rowsPassed >= this.mostRowsShown && !this.openBodies.has(body);
      rowsPassed += this.filterBody(body, words);
      body.classList.toggle("beyond", isBeyondLimit);
      if (isBeyondLimit && !body.hidden) bodiesBeyondLimit += 1;
    }

    const matchesNothing = words.length > 0 && rowsPassed === 0;
    this.status.textContent = matchesNothing
      ? `No row matches "${this.filterBox.value.trim()}".`
      : "";
    if (bodiesBeyondLimit) {
      const text = `Show ${massText(bodiesBeyondLimit)} more`;
      const button = add(this.status, "button", { type: "button", class: "more" }, text);
      button.addEventListener("click", () => this.liftLimit());
    }
    const rows = this.focusableRows();
    if (!rows.includes(this.tabStop)) this.setTabStop(rows[0]);
  }

  // Hides the rows of a tbody whose names lack one of the words. A group that does not pass itself
  // is still shown, and open, if some of its periods pass. Returns how many rows count towards the
  // limit.
  filterBody(body, words) {
    const passes = (row) => words.every((word) => nameOfRow(row).toLowerCase().includes(word));
    const [groupRow, ...periodRows] = body.rows;
    const groupPasses = passes(groupRow);
    for (const row of periodRows) row.hidden = !groupPasses && !passes(row);

    const staysClosed = groupPasses && !this.openBodies.has(body);
    const periodsShown = staysClosed ? 0 : periodRows.filter((row) => !row.hidden).length;
    body.hidden = !groupPasses && !periodsShown;
    body.classList.toggle("open", periodsShown > 0);
    if (periodRows.length) groupRow.ariaExpanded = periodsShown > 0;

    if (body.hidden) return 0;
    return groupPasses ? 1 : 1 + periodsShown;
  }

  liftLimit() {
    this.mostRowsShown = Infinity;
    this.showRows();
    this.tabStop?.focus({ preventScroll: true }); // The button that had the focus is gone.
  }

  setOpen(body, isOpen) {
    if (isOpen && body.rows.length > 1) this.openBodies.add(body);
    else this.openBodies.delete(body);
    this.showRows();
  }

  // Sorts the groups by a column, and each group's periods too. Sorting again reverses the order.
  sortBy(column) {
    const heading = this.headings[column];
    const way = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of this.headings) other.ariaSort = null;
    heading.ariaSort = way > 0 ? "ascending" : "descending";

    // A period's row has a single cell, its date, in place of all the columns of names.
    const columnOfPeriods = Math.max(0, column - this.nameColumns + 1);
    this.bodies = sortedByCell(this.bodies, (body) => body.rows[0].cells[column], way);
    for (const body of this.bodies) {
      const [, ...periodRows] = body.rows;
      for (const row of sortedByCell(periodRows, (period) => period.cells[columnOfPeriods], way))
        body.append(row);
      this.table.append(body);
    }
    this.showRows();
  }

  // Returns the rows that are visible, and that do something when they are clicked.
  focusableRows() {
    const groupRows = "tbody:not([hidden], .beyond) > :first-child";
    const periodRows = ".open:not(.beyond) > :not([hidden])";
    const rows = this.table.querySelectorAll(`${groupRows}, ${periodRows}`);
    return [...rows].filter((row) => row.matches(ACTIVE_ROW));
  }

  setTabStop(row) {
    this.tabStop?.removeAttribute("tabindex");
    this.tabStop = row;
    if (row) row.tabIndex = 0;
  }

  // Acts on a key that is pressed on a heading or a row. Returns whether the key did anything.
  handleKey({ key, target }) {
    if (key === "Enter" || key === " ") {
      target.click();
      return true;
    }
    if (target !== this.tabStop) return false;
    if ((key === "ArrowRight" || key === "ArrowLeft") && target.querySelector(".opener")) {
      this.setOpen(target.parentElement, key === "ArrowRight");
      return true;
    }

    const rows = this.focusableRows();
    const index = rows.indexOf(target);
    const indexAfterKey = {
      ArrowDown: index + 1,
      ArrowUp: index - 1,
      Home: 0,
      End: rows.length - 1,
    };
    const nextRow = rows[indexAfterKey[key]];
    if (!nextRow) return false;
    this.setTabStop(nextRow);
    nextRow.focus();
    return true;
  }

  handleClick({ target }) {
    const row = target.closest("tbody > tr");
    if (!row?.matches(ACTIVE_ROW)) return;
    const body = row.parentElement;
    this.setTabStop(row);

    const onlyOpensOrCloses = target.matches(".opener") || !row.dataset.view;
    if (onlyOpensOrCloses) {
      this.setOpen(body, !this.openBodies.has(body));
      row.focus({ preventScroll: true });
      return;
    }
    const wasChosen = Boolean(row.ariaCurrent);
    if (!wasChosen && row.querySelector(".opener")) this.setOpen(body, true);
    this.onChoose(wasChosen ? null : row);
  }
}
