// Event handlers. A report contains every site and week, and shows those in the URL fragment.
"use strict";

const WAITING_RELOAD_MS = 20000;
const reportSites = [...document.querySelectorAll("[data-site]")];
const redrawCharts = (root = document) => root.querySelector(".chart") && drawCharts(root);

function showFragment() {
  const siteId = location.hash.slice(1).split("/")[0];
  const site = reportSites.find((element) => element.dataset.site === siteId) ?? reportSites[0];
  if (site.hidden) scrollTo(0, 0);
  for (const element of reportSites) element.hidden = element !== site;
  const weekSelect = site.querySelector("select.weeks");
  if (weekSelect) {
    const weeks = [...site.querySelectorAll("template")];
    const findWeek = (link) => weeks.find((week) => week.dataset.link === link);
    const week = findWeek(location.hash) ?? findWeek(weekSelect.querySelector("[selected]").value);
    const container = site.querySelector(".week");
    const focusedRel = document.activeElement.rel;
    container.replaceChildren(week.content.cloneNode(true));
    weekSelect.value = week.dataset.link;
    if (focusedRel) container.querySelector(`[rel="${focusedRel}"]`)?.focus();
    const top = container.getBoundingClientRect().top;
    if (location.hash && (top < 0 || top > innerHeight / 2)) container.scrollIntoView();
  }
  redrawCharts();
}

document.addEventListener("click", ({ target }) => {
  const dayButtons = target.closest(".days");
  if (!dayButtons || target === dayButtons) return;
  for (const button of dayButtons.children) button.setAttribute("aria-pressed", button === target);
  redrawCharts(dayButtons.closest(".card"));
});

document.addEventListener("change", ({ target }) => {
  if (target.matches("select.weeks")) location.assign(target.value);
  if (target.matches("select.maps")) {
    const heatMaps = target.closest(".card").querySelectorAll(".heat");
    heatMaps.forEach((heatMap, index) => {
      heatMap.hidden = index !== target.selectedIndex;
    });
  }
});

document.addEventListener("toggle", ({ target }) => redrawCharts(target), true);
matchMedia("screen and (prefers-color-scheme: dark)").addEventListener("change", () =>
  redrawCharts(),
);

async function loadCosts(link) {
  // The URL of fetch() must not contain the credentials that the page's own may have.
  const response = await fetch(link.origin + link.pathname + link.search).catch(() => null);
  if (!response?.ok) return;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const element of page.querySelectorAll("[data-costs]"))
    document.querySelector(`[data-costs="${element.dataset.costs}"]`)?.replaceWith(element);
}

document.querySelectorAll("[data-load-costs]").forEach(loadCosts);
if (reportSites.length) {
  addEventListener("hashchange", showFragment);
  showFragment();
} else {
  redrawCharts();
}
if (document.querySelector("[data-waiting]"))
  setTimeout(() => location.reload(), WAITING_RELOAD_MS);
