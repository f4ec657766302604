"use strict";

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

const ROWS_AT_ONCE = 200;

// Text starts from A and numbers from the largest. A cell without a number goes last.
function sortBy(table, heading) {
  const isText = heading.matches(".text:not(.share)");
  const before = heading.getAttribute("aria-sort");
  const ascends = before ? before === "descending" : isText || heading.matches(".slim");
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
}

function hasAll(row, words) {
  const text = Array.from(row.cells, (cell) => cell.textContent).join(" ").toLowerCase();
  return words.every((word) => text.includes(word));
}

// Returns the function that shows the first rows which pass the filter.
function addFilter(table) {
  const box = table.parentElement;
  const input = element("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter" });
  const status = element("output");
  let waiting = [];
  const showMore = () => waiting.splice(0, ROWS_AT_ONCE).forEach((row) => (row.hidden = false));
  const refresh = () => {
    const rows = Array.from(table.tBodies[0].rows);
    const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
    const total = `${rows.length.toLocaleString("en")} rows`;
    waiting = words.length ? rows.filter((row) => hasAll(row, words)) : rows;
    status.textContent = total;
    if (words.length) {
      const shareOf = (row) => Number(row.querySelector(".share")?.dataset.key ?? 0);
      const share = waiting.reduce((sum, row) => sum + shareOf(row), 0);
      const together = share ? `, together ${(100 * share).toFixed(1)}%` : "";
      status.textContent = `${waiting.length.toLocaleString("en")} of ${total}${together}`;
    }
    for (const row of rows) row.hidden = true;
    showMore();
  };
  const restart = () => {
    refresh();
    box.scrollTop = 0;
  };
  input.oninput = restart;
  box.onscroll = () => {
    if (box.scrollTop + 3 * box.clientHeight > box.scrollHeight) showMore();
  };
  const line = element("p", { className: "filter" });
  line.append(input, status);
  box.before(line);
  refresh();
  return restart;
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
  const restart = table.parentElement.matches(".long") ? addFilter(table) : null;
  for (const heading of table.tHead.rows[0].cells) {
    const onclick = () => {
      sortBy(table, heading);
      restart?.();
    };
    heading.replaceChildren(element("button", { textContent: heading.textContent, onclick }));
  }
}
const live = document.getElementById("live");
if (live) addReadout(live, document.getElementById("kernels"));
