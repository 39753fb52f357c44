// Searches and filters the wrong and unscored units. Only the rows on show are built, since
// thousands of them take seconds. Text enters the page as text nodes, never as markup.
const PAGE = 10;
const [list, search, result, rows, shown, more, data] = [
  "cases", "search", "result", "rows", "shown", "more", "data",
].map((id) => document.getElementById(id));

const cases = JSON.parse(data.textContent).map(([unit, result, answer, details]) => {
  const text = [unit, result, answer, ...details.map(([, value]) => value)].join(" ");
  return { unit, result, answer, details, text: text.toLowerCase() };
});

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function row({ unit, result, answer, details }) {
  const facts = details.flatMap(([name, value]) => [element("dt", name), element("dd", value)]);
  const opening = element("details", element("summary", unit), element("dl", ...facts));
  return element("tr", element("td", opening), element("td", result), element("td", answer));
}

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  const matches = cases.filter(
    (each) =>
      (!result.value || each.result === result.value) &&
      words.every((word) => each.text.includes(word)),
  );
  rows.replaceChildren();
  extend(matches, PAGE);
}

function extend(matches, limit) {
  for (const each of matches.slice(rows.children.length, limit)) rows.append(row(each));
  const count = (items) => items.length.toLocaleString("en");
  shown.textContent = `Showing ${count(rows.children)} of ${count(matches)}`;
  more.hidden = matches.length <= limit;
  more.onclick = () => extend(matches, limit * 4);
}

search.addEventListener("input", filter);
result.addEventListener("change", filter);
list.hidden = false;
filter();
