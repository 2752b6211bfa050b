// Starts the page, and connects its tables to its charts. This script comes last.
//
// A *view* is what the charts show: 0 for all rows, or the number in the `data-view` of a table's
// row. Each part of the page that follows the chosen row is a function that takes the view to show.

const ALL_ROWS_VIEW = 0;

// Returns a function that shows the chart of a view. A section with a menu follows the menu
// instead.
function connectCharts(section, charts) {
  const menu = section.querySelector("select");
  function showView(view) {
    const chart = charts[menu ? menu.selectedIndex : view] ?? charts[0];
    writeWithTerms(section.querySelector("h2"), chart.title);
    drawChart(section.querySelector("figure"), chart);
  }
  menu?.addEventListener("input", () => showView());
  return showView;
}

// Returns a function that fills a section with its template for a view.
function connectTemplates(section) {
  const templates = [...section.children];
  return (view) => {
    const template = templates[view] ?? templates[0];
    section.replaceChildren(template.content.cloneNode(true));
    markTerms(section);
  };
}

// Returns the name under which the address remembers a row: its table's title, and its own name.
function fullNameOfRow(row) {
  const title = row.closest("section").firstChild.textContent;
  return `${title}: ${nameOfRow(row)}`;
}

// Draws again when the width of the window changes, and before and after printing.
function redrawOnNewWidth(redraw) {
  let width = innerWidth;
  addEventListener("resize", () => {
    if (paper.isInUse || width === innerWidth) return;
    width = innerWidth;
    redraw();
  });
  // Charts must have their size on paper before the pages are counted, or the last page is cut off.
  addEventListener("beforeprint", () => {
    paper.isInUse = true;
    redraw();
  });
  addEventListener("afterprint", () => {
    paper.isInUse = false;
    redraw();
  });
}

async function startPage() {
  connectTerms();
  const data = JSON.parse(byId("data").textContent);
  const banner = byId("shown");
  const [bannerText, backButton] = banner.children;
  const choosableRows = [...document.querySelectorAll("[data-view]")];
  const viewOf = (row) => (row ? Number(row.dataset.view) : ALL_ROWS_VIEW);
  const parts = [];
  let chosenRow = null;

  function redraw() {
    for (const showView of parts) showView(viewOf(chosenRow));
  }

  // Shows the view of a row or, without a row, the view of all rows.
  function showRow(row) {
    if (chosenRow) chosenRow.ariaCurrent = null;
    chosenRow = row;
    if (chosenRow) chosenRow.ariaCurrent = "true";
    bannerText.textContent = row ? nameOfRow(row) : "All rows";
    backButton.hidden = !row;
    remember({ row: row ? fullNameOfRow(row) : "" });
    redraw();
  }

  // The focus goes where the page scrolls to.
  function showRowAndScroll(row) {
    showRow(row);
    if (!row) return;
    banner.focus({ preventScroll: true });
    banner.scrollIntoView({ behavior: "smooth" });
  }

  document
    .querySelectorAll(".chart")
    .forEach((section, index) => parts.push(connectCharts(section, data.charts[index])));
  for (const section of document.querySelectorAll(".by-view"))
    parts.push(connectTemplates(section));
  if (data.explorer) {
    const chooseView = (view) => showRow(choosableRows.find((row) => viewOf(row) === view));
    parts.push(await connectExplorer(data.explorer, chooseView));
  }
  for (const section of document.querySelectorAll(".table"))
    new InteractiveTable(section, showRowAndScroll).connect();

  banner.hidden = !choosableRows.length;
  backButton.addEventListener("click", () => {
    showRow(null);
    banner.focus({ preventScroll: true });
  });
  followAddress(() => {
    const name = remembered("row");
    showRow(name ? choosableRows.find((row) => fullNameOfRow(row) === name) : null);
  });
  redrawOnNewWidth(redraw);
  document.querySelector("main").ariaBusy = "false";
}

await startPage();
