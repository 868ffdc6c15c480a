// report.html: everything comes from the file itself.

const carriedStructures = readJson(document.getElementById("structures"));

showViews(document.getElementById("views"), {
  async loadViewer() {
    const { textContent } = document.getElementById("viewer-library");
    document.head.append(Object.assign(document.createElement("script"), { textContent }));
  },
  async structures() {
    if (carriedStructures.error) throw new Error(carriedStructures.error);
    return carriedStructures;
  },
  download: (pick, pdb) => saveFile(`segment-${pick.segment}-frame-${pick.frame}.pdb`, new Blob([pdb])),
  describe: (pick) => (inspecting.molecule && pick.file ? { "Exported as": pick.file } : {}),
});
