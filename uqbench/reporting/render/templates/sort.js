// A heading sorts its table with the best first, and again in reverse. Empty cells stay last.
for (const heading of document.querySelectorAll("th[data-best]")) {
  heading.addEventListener("click", () => {
    const { best } = heading.dataset;
    const worst = best === "ascending" ? "descending" : "ascending";
    const order = heading.getAttribute("aria-sort") === best ? worst : best;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", order);

    const sign = order === "ascending" ? 1 : -1;
    const compare = (...rows) => {
      const [a, b] = rows.map((row) => row.cells[heading.cellIndex]);
      const [x, y] = [a, b].map((cell) => parseFloat(cell.dataset.value ?? cell.textContent.replaceAll(",", "")));
      if (heading.cellIndex === 0 || (isNaN(x) && isNaN(y))) return sign * a.textContent.localeCompare(b.textContent);
      return isNaN(x) - isNaN(y) || sign * (x - y) || 0;
    };
    const body = heading.closest("table").tBodies[0];
    body.append(...[...body.rows].sort(compare));
  });
}
