// Connects a page's tables and charts. A view is 0 for all rows, or the number that a table's row has.

function connectCharts(section, charts) {
  const menu = section.querySelector("select");
  const show = (view) => {
    const chart = charts[menu?.selectedIndex ?? view] ?? charts[0];
    writeWithTerms(section.querySelector("h2"), chart.title);
    drawChart(section.querySelector("figure"), chart);
  };
  menu?.addEventListener("input", show);
  return show;
}

// A section that holds a template for each view.
function connectViews(section) {
  const templates = [...section.children];
  return (view) => {
    section.replaceChildren((templates[view] ?? templates[0]).content.cloneNode(true));
    markTerms(section);
  };
}

connectTerms();
const data = JSON.parse(byId("data").textContent);
const [banner, choosable] = [byId("shown"), [...document.querySelectorAll("[data-view]")]];
const [bannerText, back] = banner.children;
const shows = [...document.querySelectorAll(".chart")].map((section, n) => connectCharts(section, data.charts[n]));
shows.push(...[...document.querySelectorAll(".by-view")].map(connectViews));
if (data.explorer) shows.push(await explorer(data.explorer, (view) => show(choosable.find((row) => Number(row.dataset.view) === view))));
let chosen = null;
const fullNameOf = (row) => `${row.closest("section").firstChild.textContent}: ${nameOf(row)}`;
const redraw = () => shows.forEach((each) => each(Number(chosen?.dataset.view ?? 0)));

function show(row) {
  if (chosen) chosen.ariaCurrent = null;
  if ((chosen = row)) chosen.ariaCurrent = "true";
  bannerText.textContent = row ? nameOf(row) : "All rows";
  back.hidden = !row;
  remember({ row: row ? fullNameOf(row) : "" });
  redraw();
}

// The focus goes where the page scrolls to.
function choose(row) {
  show(row);
  if (!row) return;
  banner.focus({ preventScroll: true });
  banner.scrollIntoView({ behavior: "smooth" });
}

for (const section of document.querySelectorAll(".table")) connectTable(section, choose);
banner.hidden = !choosable.length;
back.addEventListener("click", () => {
  show(null);
  banner.focus({ preventScroll: true });
});
followAddress(() => show(remembered("row") ? choosable.find((row) => fullNameOf(row) === remembered("row")) : null));

let width = innerWidth;
addEventListener("resize", () => !paper.isInUse && width !== innerWidth && ((width = innerWidth), redraw()));
// Charts must have their size on paper before the pages are counted, or the last page is cut off.
addEventListener("beforeprint", () => ((paper.isInUse = true), redraw()));
addEventListener("afterprint", () => ((paper.isInUse = false), redraw()));
document.querySelector("main").ariaBusy = "false";
