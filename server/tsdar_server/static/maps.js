// Puts the maps' points and surface on the two coordinates that the reader has chosen.

let planes = null;

const chosenCoordinates = () => [...document.querySelectorAll("#map-x, #map-y")].map((select) => select.value);

function startMaps(source) {
  const section = document.getElementById("maps");
  planes = section && readJson(document.getElementById("planes"));
  section?.addEventListener("change", () => {
    if (chosenCoordinates().every((name) => name in planes.axes)) section.querySelectorAll(".plot").forEach(drawSoon);
    else source.fetchCoordinates();
  });
}

function boxAroundChosenFrame() {
  const row = inspecting.picks.findIndex(({ segment, frame }) => segment === inspecting.pick?.segment && frame === inspecting.pick.frame);
  const [x, y] = chosenCoordinates().map((name) => planes.axes[name]?.values[row]);
  if (row >= planes.picks || x === undefined || y === undefined) return [];
  return [{ x, y, text: " ", width: 20, height: 20, showarrow: false, bordercolor: "black", borderwidth: 2 }];
}

function markChosenFrame() {
  for (const plot of document.querySelectorAll(".map .plot")) {
    if (plot.data) Plotly.relayout(plot, { annotations: boxAroundChosenFrame() });
  }
}

function placeOnPlane(data, layout) {
  const [x, y] = chosenCoordinates();
  if (!(x in planes.axes && y in planes.axes)) return;
  layout.xaxis = structuredClone(planes.axes[x].layout);
  layout.yaxis = structuredClone(planes.axes[y].layout);

  layout.annotations = boxAroundChosenFrame();

  const chosen = document.getElementById("map-seeds")?.value;
  const seeds = data.filter((trace) => "round" in trace.meta);
  seeds.forEach((trace) => {
    trace.visible = chosen === "all" || chosen === String(trace.meta.round) || (chosen === "latest" && trace === seeds.at(-1));
    trace.showlegend = trace === seeds.find((other) => other.visible);
  });

  for (const trace of data) {
    const [direct, turned] = [planes.surfaces[x]?.[y], planes.surfaces[y]?.[x]];
    if (trace.meta.rows) {
      trace.x = trace.meta.rows.map((row) => planes.axes[x].values[row]);
      trace.y = trace.meta.rows.map((row) => planes.axes[y].values[row]);
    } else if (direct) Object.assign(trace, direct);
    else if (turned) Object.assign(trace, { x: turned.y, y: turned.x, z: turned.z, transpose: true });
  }
}
