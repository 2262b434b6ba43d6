// Draws what document.py embedded, as it nears the screen.

const dataOf = (host) => JSON.parse(host.querySelector("script").textContent);
const themed = () => ({ "font.color": getComputedStyle(document.body).color, paper_bgcolor: "#0000", plot_bgcolor: "#0000" });

function drawPart(host) {
  if (host.isDrawn) return;
  host.isDrawn = true;
  if ("tokens" in host.dataset) return new TokenView(host, dataOf(host), Number(host.dataset.tokens));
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
addEventListener("beforeprint", () => parts.forEach(drawPart));
matchMedia("(prefers-color-scheme: dark)").onchange = () =>
  document.querySelectorAll(".js-plotly-plot").forEach((plot) => Plotly.relayout(plot, themed()));
