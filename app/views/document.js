// Draws what document.py embedded, as it nears the screen.

const views = [];
const plots = () => document.querySelectorAll(".js-plotly-plot");
const dataOf = (host) => JSON.parse(host.querySelector("script").textContent);
const themed = () => ({ "font.color": getComputedStyle(document.body).color, paper_bgcolor: "#0000", plot_bgcolor: "#0000" });

function drawPart(host) {
  if (host.isDrawn) return;
  host.isDrawn = true;
  if ("tokens" in host.dataset) return views.push(new TokenView(host, dataOf(host), Number(host.dataset.tokens)));
  const { data, layout } = dataOf(host);
  const { "font.color": color, ...backgrounds } = themed();
  const font = { color, family: getComputedStyle(document.body).fontFamily };
  Plotly.newPlot(host, data, { ...layout, ...backgrounds, font }, { displaylogo: false, responsive: true, showSendToCloud: false });
}

const parts = [...document.querySelectorAll("[data-tokens], [data-figure]")];
const watcher = new IntersectionObserver(
  (entries) => entries.forEach((entry) => entry.isIntersecting && drawPart(entry.target)),
  { rootMargin: "1500px" },
);
parts.forEach((host) => watcher.observe(host));
if (parts.length === 1) drawPart(parts[0]);
matchMedia("(prefers-color-scheme: dark)").onchange = () => plots().forEach((plot) => Plotly.relayout(plot, themed()));

// A browser runs no script once it has laid out the sheets, so the page takes their form first.
function fitTo(isPaper) {
  document.documentElement.classList.toggle("on-paper", isPaper);
  plots().forEach((plot) => Plotly.relayout(plot, { ...themed(), autosize: true }));
  if (isPaper) parts.forEach(drawPart);
  for (const view of views) {
    if (isPaper) view.paint(view.text.children);
    view.trace.draw();
  }
}

addEventListener("beforeprint", () => fitTo(true));
addEventListener("afterprint", () => fitTo(false));
