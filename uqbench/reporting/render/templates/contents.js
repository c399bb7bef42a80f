// The contents list has a line for each section, with links to its parts.
for (const [number, section] of document.querySelectorAll("main section").entries()) {
  const line = document.querySelector("nav ul").appendChild(document.createElement("li"));
  for (const [place, heading] of section.querySelectorAll("h2, h3").entries()) {
    heading.id ||= `part-${number}-${place}`;
    const link = line.appendChild(document.createElement("a"));
    link.href = `#${heading.id}`;
    link.textContent = heading.textContent;
  }
}
