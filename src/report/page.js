"use strict";

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

// Text starts from A and numbers from the largest. A cell without a number goes last.
function sortBy(table, heading) {
  const isText = heading.matches(".text:not(.share)");
  const before = heading.getAttribute("aria-sort");
  const ascends = before ? before === "descending" : heading.matches(".text:not(.share), .slim");
  for (const other of table.tHead.rows[0].cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", ascends ? "ascending" : "descending");
  const collate = new Intl.Collator(undefined, { numeric: true }).compare;
  const sign = ascends ? 1 : -1;
  const rows = Array.from(table.tBodies[0].rows, (row) => {
    const cell = row.cells[heading.cellIndex];
    return { row, key: isText ? cell.textContent : Number(cell.dataset.key ?? sign * Infinity) };
  });
  rows.sort((a, b) => sign * (isText ? collate(a.key, b.key) : a.key - b.key || 0));
  table.tBodies[0].replaceChildren();
  for (const { row } of rows) table.tBodies[0].append(row);
  table.parentElement.scrollTop = 0;
}

function addFilter(table) {
  const rows = Array.from(table.tBodies[0].rows, (row) => ({
    row,
    text: Array.from(row.cells, (cell) => cell.textContent).join(" ").toLowerCase(),
    share: Number(row.querySelector(".share")?.dataset.key ?? 0),
  }));
  const input = element("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter" });
  const status = element("output");
  const total = rows.length.toLocaleString("en");
  input.oninput = () => {
    const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
    for (const { row, text } of rows) row.hidden = !words.every((word) => text.includes(word));
    const shown = rows.filter(({ row }) => !row.hidden);
    const share = shown.reduce((sum, item) => sum + item.share, 0);
    const found = `${shown.length.toLocaleString("en")} of ${total} rows`;
    const together = share ? `, together ${(100 * share).toFixed(1)}%` : "";
    status.textContent = words.length ? found + together : `${total} rows`;
  };
  input.oninput();
  const line = element("p", { className: "filter" });
  line.append(input, status);
  table.parentElement.before(line);
}

// The caption tells of the kernel under the pointer, from its row in the table of kernels.
function addReadout(figure, kernels) {
  const plot = figure.querySelector(".plot");
  const caption = figure.querySelector("figcaption");
  const title = caption.textContent;
  const rows = new Map(Array.from(kernels.tBodies[0].rows, (row) => [Number(row.cells[0].dataset.key), row]));
  plot.onpointermove = (event) => {
    const box = plot.getBoundingClientRect();
    const row = rows.get(Math.ceil((rows.size * (event.clientX - box.left)) / box.width));
    if (!row) return;
    const [number, live] = [row.firstChild.textContent, row.lastChild.textContent];
    caption.textContent = `kernel ${number}: ${row.querySelector("bdi").textContent}, ${live} live`;
  };
  plot.onpointerleave = () => (caption.textContent = title);
}

for (const table of document.querySelectorAll("table")) {
  for (const heading of table.tHead.rows[0].cells) {
    const onclick = () => sortBy(table, heading);
    heading.replaceChildren(element("button", { textContent: heading.textContent, onclick }));
  }
  if (table.parentElement.matches(".long")) addFilter(table);
}
const live = document.getElementById("live");
if (live) addReadout(live, document.getElementById("kernels"));
