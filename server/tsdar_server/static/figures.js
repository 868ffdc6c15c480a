// Draws the figures that the server has laid out, each as it comes into sight.

const readJson = (element) => JSON.parse(element.textContent);

// Plotly is the last script, so that the answer does not wait for it.
const plotlyLoaded = new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));

const figuresInSight = new IntersectionObserver(
  (entries) => entries.filter((entry) => entry.isIntersecting).forEach((entry) => drawSoon(entry.target)),
  { rootMargin: "200px" },
);

async function drawSoon(plot) {
  figuresInSight.unobserve(plot);
  await plotlyLoaded;
  setTimeout(() => plot.isConnected && drawFigure(plot)); // one at a time, so that the page answers meanwhile
}

function drawFigure(plot) {
  const { data, layout } = readJson(plot.nextElementSibling);
  if (plot.closest(".map")) placeOnPlane(data, layout);
  // On a touch screen, a drag scrolls the page.
  if (matchMedia("(pointer: coarse)").matches && !layout.scene) layout.dragmode = false;
  const fresh = !plot.data;
  Plotly.react(plot, data, layout, {
    responsive: true,
    displaylogo: false,
    scrollZoom: false,
    modeBarButtons: [["toImage", layout.scene ? "resetCameraDefault3d" : "resetScale2d"]],
    toImageButtonOptions: { format: "svg", filename: plot.ariaLabel },
  });
  if (fresh) plot.on("plotly_click", ({ points }) => points[0].customdata >= 0 && inspect(points[0].customdata));
}

function forgetFigures(root) {
  figuresInSight.disconnect();
  root.querySelectorAll(".plot").forEach((plot) => plot.data && Plotly.purge(plot));
}

// `source` gives what differs between the report and the dashboard. inspector.js lists its members.
function showViews(root, source) {
  startMaps(source);
  startInspector(source);
  root.querySelectorAll(".plot").forEach((plot) => figuresInSight.observe(plot));
}

addEventListener("beforeprint", () => {
  for (const plot of document.querySelectorAll(".plot")) if (!plot.data && plot.offsetParent) drawFigure(plot);
});
