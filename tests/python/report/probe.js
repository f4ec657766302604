// Runs in a page that holds reports in frames. It uses each as a reader would, and leaves what it
// saw in the body, as JSON.

function contrast(window, element) {
  const luminance = (colour) => {
    const [r, g, b] = colour.match(/[\d.]+/g).map((c) => ((c / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const ink = luminance(window.getComputedStyle(element).color);
  const paper = luminance(window.getComputedStyle(window.document.body).backgroundColor);
  return { ratio: Math.max(ink / paper, paper / ink), isDark: paper < ink };
}

function useKernels(document) {
  const table = document.getElementById("kernels");
  if (!table) return {};
  const shown = () => Array.from(table.tBodies[0].rows).filter((row) => row.offsetHeight);
  const seen = { rowsAtFirst: shown().length };
  table.tHead.rows[0].cells[2].querySelector("button").click();
  for (const box = table.parentElement; box.scrollTop + box.clientHeight + 1 < box.scrollHeight; ) {
    box.scrollTop = box.scrollHeight;
    box.dispatchEvent(new Event("scroll"));
  }
  seen.sortedTimes = shown().map((row) => Number(row.cells[2].dataset.key));

  const input = table.parentElement.previousElementSibling.querySelector("input");
  input.value = "MATMUL fc0 forward";
  input.dispatchEvent(new Event("input"));
  seen.filtered = shown().map((row) => row.querySelector("bdi").textContent);
  seen.status = input.nextElementSibling.textContent;

  const plot = document.querySelector("#live .plot");
  plot.dispatchEvent(new PointerEvent("pointermove", { clientX: plot.getBoundingClientRect().right - 0.01 }));
  seen.readout = document.querySelector("#live figcaption").textContent;
  return seen;
}

function inspect(window) {
  const document = window.document;
  const all = (selector) => Array.from(document.querySelectorAll(selector));
  const wide = (element) => element.scrollWidth > element.clientWidth + 1;
  const lines = all("figure").map((figure) => {
    const paths = Array.from(figure.querySelectorAll("path.line, path.area"));
    return [figure.id, paths.map((path) => path.getBBox().width)];
  });
  return {
    title: document.title,
    heading: document.querySelector("h1").textContent,
    layers: all("#layers bdi").map((cell) => cell.textContent),
    tags: all("script, img, link, iframe, [src], [onerror], [href]:not([href^='#'])").map((e) => e.localName),
    loads: window.performance.getEntriesByType("resource").length,
    overflows: all("html, .table, td").filter(wide).length,
    contrast: contrast(window, document.querySelector("p")),
    lineWidths: Object.fromEntries(lines),
    ...useKernels(document),
  };
}

onload = () => {
  const seen = Array.from(document.querySelectorAll("iframe"), (frame) => {
    try {
      return [frame.name, inspect(frame.contentWindow)];
    } catch (error) {
      return [frame.name, { error: error.stack }];
    }
  });
  document.body.textContent = JSON.stringify(Object.fromEntries(seen));
};
