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
  // The dashed line goes on top, so that both show where they coincide.
  for (const line of document.querySelectorAll("g.second")) line.parentElement.append(line);
  for (const box of document.querySelectorAll("th input")) box.checked = rows.includes(box.value);
  for (const part of document.querySelectorAll("section, .decisions")) {
    part.classList.toggle("has-selection", part.querySelector(".selected") !== null);
  }
  selection.firstElementChild.replaceChildren(...rows.map(keyOf));
  selection.hidden = rows.length === 0;
}

// A selected row's name, after a piece of the line that it now has.
function keyOf(row, index) {
  const key = document.createElement("span");
  key.className = index ? "selected second" : "selected";
  key.innerHTML = '<svg viewBox="0 0 26 8" aria-hidden="true"><path class="key" d="M0 4h26"/></svg>';
  key.append(document.getElementById(row).firstElementChild.cloneNode(true));
  return key;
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
// Paper has no clicks, so it shows what the page keeps behind one.
addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll(".decision details, .folded")) details.open = true;
});
selection.lastElementChild.addEventListener("click", () => select([]));
