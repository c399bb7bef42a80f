// The contents list has a line for each section. Where there are few, it links to their parts too.
const sections = document.querySelectorAll("main section");
for (const [number, section] of sections.entries()) {
  const line = document.querySelector("nav ul").appendChild(document.createElement("li"));
  const headings = section.querySelectorAll(number && sections.length > 5 ? "h2" : "h2, h3");
  for (const [index, heading] of headings.entries()) {
    if (heading.textContent === line.lastChild?.textContent) continue; // a table in two parts
    heading.id ||= `part-${number}-${index}`;
    const link = line.appendChild(document.createElement("a"));
    link.href = `#${heading.id}`;
    link.textContent = heading.textContent;
  }
}
