// Connects a page's tables and charts. A view is 0 for all rows, or the number of a table's row.

// A click on a heading sorts by its column, and the search box filters by the rows' names.
function connectTable(section, choose) {
  const [table, box] = [section.querySelector("table"), section.querySelector("input")];
  const [headings, rows] = [[...table.tHead.rows[0].cells], [...table.tBodies[0].rows]];
  const nameOf = (row) => [...row.cells].map((cell) => cell.title).join(" ").toLowerCase();
  box.hidden = !table.querySelector(".text");
  box.addEventListener("input", () => {
    for (const row of rows) row.hidden = !nameOf(row).includes(box.value.trim().toLowerCase());
  });
  table.addEventListener("keydown", ({ key, target }) => key === "Enter" && target.click());
  table.addEventListener("click", ({ target }) => {
    const row = target.closest("[data-view]");
    if (row) choose(row.ariaCurrent ? null : row);
  });
  const byText = new Intl.Collator("en", { numeric: true }).compare;
  headings.forEach((heading, column) => {
    const isText = heading.matches(".text");
    const valueOf = ({ title, textContent }) => (isText ? title : parseFloat(textContent.replace(/\[|,(?=\d)/g, "")));
    heading.tabIndex = 0;
    heading.addEventListener("click", () => {
      const way = heading.ariaSort === "ascending" ? -1 : 1;
      for (const other of headings) other.ariaSort = null;
      heading.ariaSort = way > 0 ? "ascending" : "descending";
      const keyed = rows.map((row) => [valueOf(row.cells[column]), row]);
      keyed.sort(([a], [b]) => (isText ? way * byText(a, b) : Number.isNaN(a) - Number.isNaN(b) || way * (a - b)));
      for (const [, row] of keyed) table.tBodies[0].append(row);
    });
  });
}

function connectCharts(section, charts) {
  const menu = section.querySelector("select");
  const show = (view) => {
    const chart = charts[menu?.selectedIndex ?? view] ?? charts[0];
    section.querySelector("h2").textContent = chart.title;
    drawChart(section.querySelector("figure"), chart);
  };
  menu?.addEventListener("input", show);
  return show;
}

const data = JSON.parse(byId("data").textContent);
const shows = [...document.querySelectorAll(".chart")].map((section, n) => connectCharts(section, data.charts[n]));
if (data.explorer) shows.push(await explorer(data.explorer));
const back = document.querySelector("#shown button");
let chosen = null;
const showAll = () => shows.forEach((show) => show(Number(chosen?.dataset.view ?? 0)));

function choose(row) {
  if (chosen) chosen.ariaCurrent = null;
  if ((chosen = row)) chosen.ariaCurrent = "true";
  if (back) back.hidden = !row;
  showAll();
  if (row) document.querySelector("main").scrollIntoView({ behavior: "smooth" });
}

for (const section of document.querySelectorAll(".table")) connectTable(section, choose);
back?.addEventListener("click", () => choose(null));
showAll();
let width = innerWidth;
addEventListener("resize", () => !paper.isInUse && width !== innerWidth && ((width = innerWidth), showAll()));
// Charts must have their size on paper before the pages are counted, or the last page is cut off.
addEventListener("beforeprint", () => ((paper.isInUse = true), showAll()));
addEventListener("afterprint", () => ((paper.isInUse = false), showAll()));
document.querySelector("main").ariaBusy = "false";
