// The dashboard's front page: campaigns, workers, and the form that submits a system.

const submitForm = document.getElementById("submit");
let uploaded = null; // a campaign that is refused can then be tried again without sending its system again

function chosenFiles() {
  const inFolder = (file) => file.webkitRelativePath.replace(/^[^/]*\//, "");
  const { files, folder } = submitForm.elements;
  const named = [...[...files.files].map((file) => [file.name, file]), ...[...folder.files].map((file) => [inFolder(file), file])];
  return named.filter(([name]) => !/(^|\/)\./.test(name));
}

const isCampaignFile = ([name]) => /^[^/]*\.toml$/i.test(name);

async function submitSystem(settings) {
  const files = chosenFiles().filter((named) => !isCampaignFile(named));
  const key = JSON.stringify([settings, files.map(([name, file]) => [name, file.size, file.lastModified])]);
  if (uploaded?.key !== key) {
    const body = new FormData();
    body.append("settings", JSON.stringify(settings));
    files.forEach(([name, file]) => body.append("files", file, name));
    uploaded = { key, id: (await (await api("systems", { method: "POST", body })).json()).id };
  }
  return uploaded.id;
}

async function startCampaign() {
  const typed = Object.fromEntries([...new FormData(submitForm)].filter(([, value]) => typeof value === "string"));
  const { system, campaign } = await (await api("views/submission", { method: "POST", json: typed })).json();
  const json = { ...campaign, system_id: await submitSystem(system) };
  const { id } = await (await api("campaigns", { method: "POST", json })).json();
  location.search = `campaign=${id}`;
}

submitForm.addEventListener("submit", async (event) => {
  event.preventDefault();
  const button = submitForm.querySelector("button");
  Object.assign(button, { disabled: true, textContent: "Sending…" });
  await reporting(startCampaign, submitForm.querySelector(".notice"));
  Object.assign(button, { disabled: false, textContent: "Start" });
});

// A campaign file among the chosen files becomes the settings, where it can still be edited.
submitForm.addEventListener("change", async ({ target }) => {
  const [, file] = (target.type === "file" && chosenFiles().find(isCampaignFile)) || [];
  if (!file) return;
  submitForm.elements.campaign_file.value = await file.text();
  submitForm.querySelector("details").open = true;
});

whenSignedIn(() => {
  reporting(async () => (submitForm.hidden = (await (await api("tokens/me")).json()).role === "read"));
  const page = document.getElementById("service");
  keepUpdating(async () => replaceContent(page, await contentOf(await api(`views/service${location.search}`))));
});
