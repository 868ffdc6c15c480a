// Signing in, calling the API with the token, and keeping parts of the page up to date.

const POLL_MS = 2000;
const LONGEST_PRESS_MS = 10_000;
const signInForm = document.getElementById("sign-in");

function tell(notice, text) {
  Object.assign(notice, { textContent: text ?? "", hidden: !text });
}

// The response, if it is a success. Otherwise an error with the cause that the service gave.
async function api(path, { json, ...options } = {}) {
  const headers = { Authorization: `Bearer ${sessionStorage.token}` };
  if (json) [headers["Content-Type"], options.body] = ["application/json", JSON.stringify(json)];
  const response = await fetch(`api/v1/${path}`, { headers, ...options }).catch(() => {
    throw new Error("The service does not answer. If its command has ended, the report is in its output folder.");
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({ detail: `${response.status} ${response.statusText}` }));
  if (response.status === 401) askForToken(problem.detail);
  throw new Error(problem.detail);
}

function askForToken(cause) {
  sessionStorage.removeItem("token");
  document.getElementById("signed-in").hidden = document.getElementById("sign-out").hidden = true;
  signInForm.hidden = false;
  tell(signInForm.querySelector(".notice"), cause);
}

// The token is not checked first: any call that is refused asks for another.
function whenSignedIn(start) {
  if (!sessionStorage.token) return askForToken();
  document.getElementById("signed-in").hidden = document.getElementById("sign-out").hidden = false;
  start();
}

async function reporting(work, notice = document.getElementById("refusal")) {
  try {
    await work();
    tell(notice, null);
  } catch (error) {
    tell(notice, sessionStorage.token && error.message);
  }
}

// Runs `update` now, after each press of a button that changes something, and regularly while the tab is in sight.
function keepUpdating(update) {
  const poll = async () => {
    if (!document.hidden) await reporting(update, document.getElementById("out-of-date"));
    if (sessionStorage.token) setTimeout(poll, POLL_MS);
  };
  document.addEventListener("click", ({ target }) => {
    if (target.dataset.post) reporting(() => api(target.dataset.post, { method: "POST" }).then(update));
  });
  poll();
}

// A control that is replaced while it is pressed gets no click, so new content waits for the press to end.
let press;
document.addEventListener("pointerdown", ({ target }) => {
  if (!target.closest("a, button, summary")) return;
  press = new Promise((end) => {
    for (const last of ["click", "auxclick", "contextmenu", "pointercancel"]) {
      addEventListener(last, () => setTimeout(end), { once: true });
    }
    setTimeout(end, LONGEST_PRESS_MS);
  });
});

async function contentOf(response) {
  const html = await response.text();
  await press;
  return html;
}

// Replaces an element's content with the server's, and keeps what the reader had opened, chosen, typed or scrolled.
function replaceContent(element, html) {
  if (element.lastHtml === html) return;
  const all = (selector) => [...element.querySelectorAll(selector)];
  const kept = all("details[id], select[id], input[id]").map(({ id, open, value }) => ({ id, open, value }));
  const scrolled = all(".scroll").map((box) => [box.scrollLeft, box.scrollTop]);
  const [focused, top] = [all("a, button, input, select, summary").indexOf(document.activeElement), scrollY];
  element.innerHTML = element.lastHtml = html;
  for (const { id, open, value } of kept) {
    const now = document.getElementById(id);
    if (now?.matches("details")) now.open = open;
    else if (now?.matches("input") || [...(now?.options ?? [])].some((option) => option.value === value)) now.value = value;
  }
  all(".scroll").forEach((box, index) => box.scrollTo(...(scrolled[index] ?? [0, 0])));
  all("a, button, input, select, summary")[focused]?.focus({ preventScroll: true });
  scrollTo(scrollX, top);
}

signInForm.addEventListener("submit", (event) => {
  event.preventDefault();
  const token = signInForm.elements.token.value.trim();
  if (!/^[ -~]+$/.test(token)) return askForToken("That is not a token, which is one line of letters, digits and signs.");
  sessionStorage.token = token;
  location.reload();
});
signInForm.elements.file.addEventListener("change", async ({ target }) => {
  signInForm.elements.token.value = (await target.files[0]?.slice(0, 1000).text()) ?? "";
  signInForm.requestSubmit();
});
document.getElementById("sign-out").addEventListener("click", () => {
  sessionStorage.removeItem("token");
  location.reload();
});
