// The dashboard's page of one campaign: its status, kept up to date, above the views that the report has too.

const SLOW_REFRESH_MS = 30_000;
const { campaign, viewer: viewerUrl } = document.querySelector("main").dataset;
const views = document.getElementById("views");
let shown = { request: 0 };

async function saveAnswer(path, name) {
  const response = await api(path);
  saveFile(name ?? response.headers.get("Content-Disposition").match(/filename="(.*)"/)[1], await response.blob());
}

const liveSource = {
  loadViewer: () =>
    new Promise((onload, reject) => {
      const onerror = () => reject(new Error("The viewer could not be loaded. Reload the page."));
      document.head.append(Object.assign(document.createElement("script"), { src: viewerUrl, onload, onerror }));
    }),
  async structures(pick, reference) {
    const frames = `${pick.segment}/${pick.frame}/on/${reference.segment}/${reference.frame}`;
    return (await api(`views/campaigns/${campaign}/structures/${frames}`)).json();
  },
  download: (pick) => reporting(() => saveAnswer(`campaigns/${campaign}/segments/${pick.segment}/frames/${pick.frame}`)),
  describe: () => ({}),
  fetchCoordinates: () => reporting(fetchViews),
};

// The views are fetched again when the version changes, and now and then while the progress does.
const standing = ({ headers }) => ({ version: headers.get("Campaign-Version"), progress: headers.get("Campaign-Progress") });

async function fetchViews() {
  const request = ++shown.request;
  const query = new URLSearchParams(chosenCoordinates().map((name) => ["coordinate", name]));
  const response = await api(`views/campaigns/${campaign}?${query}`);
  const html = await contentOf(response);
  if (request !== shown.request) return;
  Object.assign(shown, standing(response), { at: Date.now() });
  if (html === views.lastHtml) return;
  forgetFigures(views);
  replaceContent(views, html);
  showViews(views, liveSource);
}

async function fetchStatus() {
  const status = document.getElementById("status");
  const response = await api(`views/campaigns/${campaign}/status`);
  replaceContent(status, await contentOf(response));
  document.title = `${status.querySelector("h1").textContent} · tsdar`;
  return standing(response);
}

// One at a time, or a slow one could show an old status over a newer.
let updating = Promise.resolve();
const update = (force) => (updating = updating.catch(() => {}).then(() => updateNow(force === true)));

async function updateNow(force) {
  const [{ version, progress }] = await Promise.all([fetchStatus(), (force || !shown.version) && fetchViews()]);
  const stale = progress !== shown.progress && Date.now() - shown.at > SLOW_REFRESH_MS;
  if (version !== shown.version || stale) await fetchViews();
}

document.addEventListener("click", ({ target: { dataset } }) => {
  if (dataset.save) reporting(() => saveAnswer(dataset.save, dataset.name));
});

views.addEventListener("submit", (event) => {
  event.preventDefault();
  const json = Object.fromEntries([...new FormData(event.target)].filter(([, value]) => value.trim()));
  const explain = async () => {
    await api(`campaigns/${campaign}/mechanism`, { method: "POST", json });
    await update(true); // it may be done before the next look at the status
  };
  reporting(explain, event.target.querySelector(".notice"));
});

// This runs before Plotly does, so the service works on the views while the browser loads that.
whenSignedIn(() => keepUpdating(update));
