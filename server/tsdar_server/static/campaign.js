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

async function fetchViews() {
  const request = ++shown.request;
  const query = new URLSearchParams(chosenCoordinates().map((name) => ["coordinate", name]));
  const html = await (await api(`views/campaigns/${campaign}?${query}`)).text();
  if (request !== shown.request || html === views.lastHtml) return;
  forgetFigures(views);
  replaceContent(views, html);
  showViews(views, liveSource);
}

// One at a time, or a slow one could record an old version over a newer.
let updating = Promise.resolve();
const update = (force) => (updating = updating.catch(() => {}).then(() => updateNow(force === true)));

async function updateNow(force) {
  const status = document.getElementById("status");
  replaceContent(status, await (await api(`views/campaigns/${campaign}/status`)).text());
  document.title = `${status.querySelector("h1").textContent} · tsdar`;
  const { version, progress } = status.querySelector("header").dataset;
  const stale = progress !== shown.progress && Date.now() - shown.at > SLOW_REFRESH_MS;
  if (force || version !== shown.version || stale) {
    await fetchViews();
    Object.assign(shown, { version, progress, at: Date.now() });
  }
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

whenSignedIn(() => keepUpdating(update));
