// Up to two rows of one leaderboard are singled out, wherever they appear. A third drops the first.
const selection = document.getElementById("selection");
let selected = [];

function select(rows) {
  selected = rows;
  for (const element of document.querySelectorAll("[data-row]")) {
    const index = rows.indexOf(element.dataset.row);
    element.classList.toggle("selected", index >= 0);
    element.classList.toggle("second", index === 1);
  }
  for (const box of document.querySelectorAll("th input")) box.checked = rows.includes(box.value);
  for (const section of document.querySelectorAll("section")) {
    section.classList.toggle("has-selection", section.querySelector(".selected") !== null);
  }
  const names = rows.map((row) => document.getElementById(row).firstElementChild.cloneNode(true));
  selection.firstElementChild.replaceChildren(...names);
  selection.hidden = rows.length === 0;
  for (const figure of document.querySelectorAll("svg:has(.selected .reading)")) separateReadings(figure);
}

// Of two values at one point of the x axis, the higher is written above its point, and the lower beneath.
function separateReadings(figure) {
  const frame = figure.querySelector(".frame").getBBox();
  const floor = frame.y + frame.height - 3;
  const rows = [...figure.querySelectorAll(".selected")].map((row) => row.querySelectorAll(".reading"));
  const height = (text) => Number(text.getAttribute("y"));
  for (let k = 0; k < rows[0].length; k++) {
    const [upper, lower] = rows.map((row) => row[k]).filter(Boolean).sort((a, b) => height(a) - height(b));
    const beneath = lower ? Math.min(height(lower) + 17, floor) : Infinity;
    lower?.setAttribute("dy", beneath - height(lower));
    upper.setAttribute("dy", Math.min(beneath - 12 - height(upper), 0));
  }
}

function toggle(row) {
  const section = document.getElementById(row).closest("section");
  const others = selected.filter((id) => id !== row && section.contains(document.getElementById(id)));
  select(selected.includes(row) ? others : [...others, row].slice(-2));
}

document.addEventListener("click", ({ target }) => {
  const row = target.closest("tr[data-row], g[data-row]");
  // A label passes its click on to its box.
  if (row && (target.matches("input") || !target.closest("a, label"))) toggle(row.dataset.row);
});
selection.lastElementChild.addEventListener("click", () => select([]));
