// The panel that shows a clicked frame: its structure, why it was chosen, and a download.
//
// A source has: loadViewer(); structures(pick, reference); download(pick, pdb); describe(pick), which
// gives further facts; and, if the page can lack a coordinate's values, fetchCoordinates().

const inspector = document.getElementById("inspector");
const inspectorPart = (selector) => inspector.querySelector(selector);
let inspecting = { picks: [], molecule: false, source: null, pick: null, byReader: false };

// Until the reader chooses a frame, a wide screen shows the best one.
function startInspector(source) {
  inspecting = { ...inspecting, ...readJson(document.getElementById("picks")), source };
  const { picks, pick, byReader } = inspecting;
  const same = ({ kind, segment, frame }) => kind === pick.kind && segment === pick.segment && frame === pick.frame;
  const number = byReader ? picks.findIndex(same) : Math.max(picks.findIndex(({ kind }) => kind === "transition"), 0);
  if (byReader ? inspector.hidden : !matchMedia("(min-width: 1000px)").matches) return;
  if (!picks[number]) tellInInspector("This frame was chosen earlier. The campaign has moved on since.");
  else if (JSON.stringify(picks[number]) !== JSON.stringify(pick)) showPick(picks[number], figuresDrawn());
}

// The viewer is slow to load, so it waits for the figures that are in sight.
const figuresDrawn = () => plotlyLoaded.then(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done, 100))));

function inspect(number) {
  inspecting.byReader = true;
  showPick(inspecting.picks[number]);
}

async function showPick(pick, turn) {
  const { picks, molecule, source } = inspecting;
  inspecting.pick = pick;
  const facts = { ...pick.facts, "Stored as": `segment ${pick.segment}, frame ${pick.frame}`, ...source.describe(pick) };
  const item = (tag, text) => Object.assign(document.createElement(tag), { textContent: text });
  inspectorPart("h2").textContent = pick.title;
  inspectorPart(".why").textContent = pick.why;
  inspectorPart("dl").replaceChildren(...Object.entries(facts).flatMap(([name, fact]) => [item("dt", name), item("dd", fact)]));
  inspector.hidden = false;
  inspectorPart(".notice").hidden = true;
  inspectorPart(".viewer").hidden = inspectorPart("footer").hidden = !molecule;
  markChosenFrame();
  delete inspector.dataset.shown;
  if (!molecule) return;

  inspectorPart(".download").disabled = true;
  try {
    const [structures] = await Promise.all([source.structures(pick, picks[0]), turn]);
    if (inspecting.pick !== pick) return;
    const pdb = pdbOf(structures, pick);
    if (!pdb) throw new Error("The report had no room for this structure. The dashboard shows every one.");
    inspectorPart(".download").disabled = false;
    inspectorPart(".download").onclick = () => source.download(pick, pdb);
    await openViewer(inspectorPart(".viewer"), source);
    if (inspecting.pick !== pick) return;
    (inspectorPart("select").onchange = () => showMolecule(pdb, structures.whole, inspectorPart("select")))();
    if (!structures.whole) tellInInspector("So large a molecule is shown by one atom of each residue.");
    inspector.dataset.shown = `${pick.segment}:${pick.frame}`;
  } catch (error) {
    if (inspecting.pick !== pick) return;
    inspectorPart(".viewer").hidden = true;
    tellInInspector(error.message);
  }
}

function tellInInspector(text) {
  Object.assign(inspectorPart(".notice"), { textContent: text, hidden: false });
}

function saveFile(name, blob) {
  const link = Object.assign(document.createElement("a"), { download: name, href: URL.createObjectURL(blob) });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

inspectorPart(".close").onclick = () => (inspector.hidden = true);
document.addEventListener("click", ({ target }) => {
  const number = target.closest("[data-pick]")?.dataset.pick;
  if (number) inspect(Number(number));
});
