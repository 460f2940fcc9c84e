// The set-up page: the list of meters fills as they report, and errors appear beside their form.
"use strict";

const SCAN_POLL_MS = 1500;
const meterList = document.querySelector("[data-scanning]");
let hasChosenMeters = false;

// The URL of fetch() must not contain the credentials that the page's own may have.
const resolveUrl = (path) => new URL(path, location.origin + location.pathname);
const parseHtml = (html) => new DOMParser().parseFromString(html, "text/html");

// Proposals follow the scan until the user touches the list. Later rows then start unselected.
function updateMeterRows(rows) {
  if (!hasChosenMeters) return meterList.replaceChildren(...rows);
  for (const row of rows) {
    const description = meterList.querySelector(`[data-meter="${row.dataset.meter}"] [data-description]`);
    if (description) {
      description.replaceWith(row.querySelector("[data-description]"));
    } else {
      for (const field of row.querySelectorAll("input, select")) field.value = "";
      meterList.append(row);
    }
  }
}

async function pollScan() {
  const scan = await fetch(resolveUrl("setup-scan"))
    .then((response) => response.json())
    .catch(() => null);
  if (scan) updateMeterRows(parseHtml(scan.html).querySelectorAll("li"));
  if (!scan || scan.running) return setTimeout(pollScan, SCAN_POLL_MS);
  document.querySelector("[data-scan-status]").hidden = true;
  document.querySelector("[data-scan-ended]").hidden = false;
}

async function submitForm(form, button) {
  const body = new URLSearchParams(new FormData(form, button));
  const error = form.querySelector(".form-error");
  error.hidden = button.disabled = true;
  try {
    const url = resolveUrl(form.getAttribute("action"));
    const response = await fetch(url, { method: "POST", body });
    if (response.redirected) {
      const saved = new URL(response.url).searchParams.get("saved");
      if (!saved) return location.assign(response.url);
      // A response's URL has no fragment, and assigning the present URL would not reload the page.
      const section = { broker: "meters", test: "notifications" }[saved] ?? saved;
      history.scrollRestoration = "manual";
      history.replaceState(null, "", `${response.url}#${section}`);
      return location.reload();
    }
    const page = parseHtml(await response.text());
    error.textContent = (page.querySelector(".empty p") ?? page.body).textContent;
  } catch {
    error.textContent = "loadlens does not answer. Check that it is running.";
  }
  error.hidden = button.disabled = false;
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const question = event.submitter.dataset.confirm;
  if (!question || confirm(question)) submitForm(event.target, event.submitter);
});

document.addEventListener("change", ({ target }) => {
  const site = target.name === "site_kind" && target.form.elements.site;
  if (site) site.value = target.value === "home" ? site.defaultValue : "";
});

// A new gateway's clock is often set to UTC, whereas the browser's is set to the home's zone.
const timezone = document.querySelector("[data-is-new] [name=timezone]");
if (timezone && /^(Etc\/)?UTC$/.test(timezone.value)) {
  timezone.value = Intl.DateTimeFormat().resolvedOptions().timeZone;
}

if (meterList) {
  for (const type of ["pointerdown", "focusin", "change"]) {
    meterList.addEventListener(type, () => (hasChosenMeters = true));
  }
  pollScan();
}
