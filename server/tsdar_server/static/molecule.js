// Shows one frame in 3Dmol.js, which is loaded when it is first needed.

const SMALL_MOLECULE_ATOMS = 300;
const VIRIDIS = ["#46327e", "#2a788e", "#22a884", "#7ad151", "#fde725"];
let viewerLoaded = null;
let viewer = null;

// The structures' PDB file with a frame's coordinates in it, or null if they lack that frame.
function pdbOf(structures, pick) {
  const packed = structures.frames[`${pick.segment}:${pick.frame}`];
  if (!packed) return null;
  const values = new Int16Array(Uint8Array.from(atob(packed), (byte) => byte.charCodeAt(0)).buffer);
  let next = 0;
  const column = () => (values[next++] * structures.step).toFixed(3).slice(0, 8).padStart(8);
  return structures.pdb.replace(/^((?:ATOM  |HETATM).{24}).{24}/gm, (_, start) => start + column() + column() + column());
}

async function openViewer(element, source) {
  // The viewer's bundle would take Plotly's style sheet out of the page, if it found it.
  await plotlyLoaded;
  document.getElementById("plotly.js-style-global")?.removeAttribute("id");
  await (viewerLoaded ??= source.loadViewer());
  if (!viewer && !document.createElement("canvas").getContext("webgl2")) {
    throw new Error("This browser has no WebGL, which the 3D view needs.");
  }
  viewer ??= $3Dmol.createViewer(element, { backgroundColor: "white", antialias: true });
}

// The view keeps its angle from one frame to the next, since they are superposed.
function showMolecule(pdb, whole, styleChoice) {
  const first = !viewer.getModel();
  viewer.removeAllModels();
  const atoms = viewer.addModel(pdb, "pdb", { keepH: true }).selectedAtoms({});
  const polymer = atoms.filter((atom) => ["CA", "P"].includes(atom.atom) && !atom.hetflag).length > 5;
  if (first) styleChoice.value = polymer && atoms.length > SMALL_MOLECULE_ATOMS ? "cartoon" : "sticks";
  styleChoice.hidden = !(whole && polymer);

  const sticks = { stick: { radius: 0.14 }, sphere: { scale: 0.24 } };
  if (!whole) viewer.setStyle({}, { sphere: { radius: 2.5, colorscheme: "chain" } });
  else if (styleChoice.value === "sticks") viewer.setStyle({}, atoms.length > SMALL_MOLECULE_ATOMS ? { stick: {} } : sticks);
  else {
    viewer.setStyle({}, { cartoon: { colorscheme: { prop: "index", gradient: "linear", colors: VIRIDIS, min: 0, max: atoms.length } } });
    viewer.setStyle({ hetflag: true }, sticks);
  }
  viewer.resize();
  if (first) viewer.zoomTo().zoom(atoms.length > SMALL_MOLECULE_ATOMS ? 1.15 : 1);
  viewer.render();
}
