// The table of a batch: sorting it, keeping the reader's place, and handing over the ratings that a browser still holds.
const table = /** @type {HTMLTableElement} */ (document.getElementById("cases"));
const headings = [...table.tHead.rows[0].cells];
const rows = [...table.tBodies[0].rows];
const collator = new Intl.Collator(undefined, { numeric: true });
// By the folder, since a server shows this page both as / and as /index.html.
const placeKey = `pneumoct-place ${new URL(".", location.href).pathname}`;
const NEXT_ORDER = { none: "ascending", ascending: "descending", descending: "none" };

function sortBy(heading, order) {
  const sign = order === "ascending" ? 1 : -1;
  const compare = (...pair) => {
    const cells = pair.map((row) => row.cells[heading.cellIndex]);
    if (!("number" in cells[0].dataset)) return sign * collator.compare(cells[0].textContent, cells[1].textContent);
    // Cases without a number go last, either way.
    const [a, b] = cells.map((cell) => parseFloat(cell.dataset.number));
    return Number(Number.isNaN(a)) - Number(Number.isNaN(b)) || sign * (a - b) || 0;
  };
  for (const other of headings) other.removeAttribute("aria-sort");
  if (order !== "none") heading.setAttribute("aria-sort", order);
  document.getElementById("first-order").hidden = order !== "none";
  for (const row of order === "none" ? rows : [...rows].sort(compare)) table.tBodies[0].append(row);
}

for (const heading of headings) {
  heading.querySelector("button")?.addEventListener("click", () => {
    sortBy(heading, NEXT_ORDER[heading.getAttribute("aria-sort") ?? "none"]);
  });
}

// The order, how far the page is scrolled and the case that was opened outlast a visit to a case.
function keepPlace() {
  const place = JSON.parse(sessionStorage.getItem(placeKey)) ?? {};
  const mark = (name) => {
    place.opened = name;
    for (const row of rows) row.classList.toggle("opened", row.dataset.case === name);
  };
  const sorted = headings.find((heading) => heading.textContent === place.title);
  if (sorted) sortBy(sorted, place.order);
  mark(place.opened);
  history.scrollRestoration = "manual";
  scrollTo(0, place.down ?? 0);
  table.parentElement.scrollLeft = place.across ?? 0;
  for (const row of rows) row.addEventListener("click", () => mark(row.dataset.case));
  addEventListener("pagehide", () => {
    const heading = table.querySelector("[aria-sort]");
    const sort = { title: heading?.textContent, order: heading?.getAttribute("aria-sort") };
    sessionStorage.setItem(placeKey, JSON.stringify({ ...place, ...sort, down: scrollY, across: table.parentElement.scrollLeft }));
  });
}

// A case's name is the user's text, which a spreadsheet must neither split nor run.
function csvCell(text) {
  const guarded = text.replace(/^[=+@-]/, "'$&");
  return guarded.includes(",") ? `"${guarded}"` : guarded;
}

// Up to version 0.3, this page kept ratings in the browser, as "pneumoct CASE REVISION".
function offerBrowserRatings() {
  const cases = new Set(rows.map((row) => row.dataset.case));
  const lines = [];
  for (const [key, rating] of Object.entries(localStorage)) {
    const name = key.match(/^pneumoct (.+) [0-9a-f]*$/)?.[1];
    if (cases.has(name) && /^[1-5]$/.test(rating)) lines.push(`${csvCell(name)},${rating}\n`);
  }
  const banner = document.getElementById("browser-ratings");
  banner.hidden = !lines.length;
  banner.querySelector("button").addEventListener("click", () => {
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob(["case,rating\n", ...lines.sort()], { type: "text/csv" }));
    link.download = "ratings.csv";
    link.click();
  });
}

// Last, because a browser may forbid storage, and sorting must still work.
offerBrowserRatings();
keepPlace();
