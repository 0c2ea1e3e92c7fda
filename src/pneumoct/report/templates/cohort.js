// The table of a batch: sorting it, and handing over the ratings that a browser still holds.
const table = /** @type {HTMLTableElement} */ (document.getElementById("cases"));
const headings = [...table.tHead.rows[0].cells];
const rows = [...table.tBodies[0].rows];
const collator = new Intl.Collator(undefined, { numeric: true });
const sortKey = `pneumoct-sort ${location.pathname}`;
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
    const order = NEXT_ORDER[heading.getAttribute("aria-sort") ?? "none"];
    sortBy(heading, order);
    sessionStorage.setItem(sortKey, JSON.stringify([heading.textContent, order]));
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
const [title, order] = JSON.parse(sessionStorage.getItem(sortKey)) ?? [];
const sorted = headings.find((heading) => heading.textContent === title);
if (sorted) sortBy(sorted, order);
offerBrowserRatings();
