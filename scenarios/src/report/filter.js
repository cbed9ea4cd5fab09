// The address can set the filter: ?words=QP+0x40&hide=mad,command
const words = document.getElementById("words");
const boxes = [...document.querySelectorAll(".filter [type=checkbox]")];
const rows = [...document.querySelectorAll(".sequence section")];

function applyFilter() {
  const wanted = words.value.toLowerCase().split(/\s+/);
  const kinds = new Set(boxes.filter((box) => box.checked).map((box) => box.name));
  for (const row of rows) {
    const text = row.lastElementChild.textContent.toLowerCase();
    row.hidden = !kinds.has(row.className) || !wanted.every((word) => text.includes(word));
  }
  const shown = rows.filter((row) => !row.hidden).length;
  document.getElementById("shown").textContent = `${shown} of ${rows.length} shown`;
  if (!location.hash) showOpening();
}

// Scrolls the diagram, and not the page, to the fault or to the first row after it that is shown.
function showOpening() {
  const start = rows.findIndex((row) => "opening" in row.dataset);
  const row = start < 0 ? undefined : rows.slice(start).find((row) => !row.hidden);
  const diagram = document.querySelector(".sequence");
  if (row) diagram.scrollTop = row.offsetTop - diagram.clientHeight / 4;
}

const query = new URLSearchParams(location.search);
const hidden = (query.get("hide") ?? "").split(",");
words.value = query.get("words") ?? "";
for (const box of boxes) box.checked = !hidden.includes(box.name);
document.querySelector(".filter").addEventListener("input", applyFilter);
applyFilter();
