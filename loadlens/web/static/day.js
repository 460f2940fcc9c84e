// The chart of a home's day, and the updates of the newest day. Needs charts.js.
"use strict";

const REFRESH_INTERVAL_MS = 10000;
const OFFLINE_TEXT = "loadlens does not answer, so these figures are old. Trying again…";
const NOW_ZOOM = 4; // the zooms 0 to 3 are the quarters of the day
const NOW_ZOOM_MINUTES = 90;

const formatPower = (kw) =>
  kw < 0.9995 ? `${formatNumber(1000 * kw, 0)} W` : `${formatNumber(kw)} kW`;

function buildDayScale({ axis, recordedSteps }, zoom) {
  const midnightS = Math.round(axis.localS / DAY_S) * DAY_S;
  const getClockMinute = (step) => (computeLocalS(axis, step) - midnightS) / 60;
  let steps = [...Array(axis.steps).keys()];
  let tickMinutes = 180;
  if (zoom === NOW_ZOOM) {
    const firstStep = Math.max(recordedSteps[1] - NOW_ZOOM_MINUTES, 0);
    steps = steps.slice(firstStep, firstStep + NOW_ZOOM_MINUTES);
    tickMinutes = 15;
  } else if (zoom !== undefined) {
    steps = steps.filter((step) => Math.floor(getClockMinute(step) / 360) === zoom);
    tickMinutes = 60;
  }
  function formatTick(step) {
    const isAbbreviated = this.chart.width < 480 && zoom === undefined;
    return formatTime(computeLocalS(axis, step)).slice(0, isAbbreviated ? 2 : 5);
  }
  return {
    type: "linear",
    min: steps[0],
    max: steps.at(-1) + 1,
    afterBuildTicks: (scale) => {
      const tickSteps = steps.filter((step) => getClockMinute(step) % tickMinutes === 0);
      scale.ticks = tickSteps.map((value) => ({ value }));
    },
    ticks: { callback: formatTick, autoSkip: false, maxRotation: 0 },
  };
}

function buildDayChart(data, zoom) {
  const buildDataset = (label, watts, style) => ({
    label,
    data: buildPoints(watts.map((value) => (value === null ? null : value / 1000))),
    stepped: "middle",
    pointRadius: 0,
    pointHoverRadius: 0,
    ...style,
  });
  const datasets = data.series.map(({ label, values, colour }, index) =>
    buildDataset(label, values, {
      backgroundColor: getColour(colour),
      borderWidth: 0,
      fill: index ? index - 1 : "origin",
    }),
  );
  if (data.solar) {
    const style = { borderColor: getColour("warning"), borderWidth: 1.5, borderDash: [4, 3] };
    datasets.push(
      buildDataset("Solar", data.solar, { ...style, stack: "solar", stepped: false, order: -1 }),
    );
  }
  const [firstStep, endStep] = data.recordedSteps;
  const missing = findSpans(
    endStep,
    (step) => step >= firstStep && (data.series[0]?.values[step] ?? null) === null,
  );
  const sumLoad = (items) =>
    items.reduce((sum, item) => sum + (item.dataset.stack ? 0 : item.parsed.y), 0);
  const tooltip = {
    itemSort: (a, b) => b.datasetIndex - a.datasetIndex,
    filter: (item) => item.parsed.y > 0,
    callbacks: {
      title: ([item]) => item && formatTime(computeLocalS(data.axis, item.dataIndex)),
      label: (item) => ` ${item.dataset.label}: ${formatPower(item.parsed.y)}`,
      footer: (items) => (items.length ? `${formatPower(sumLoad(items))} in all` : []),
    },
  };
  const y = {
    stacked: true,
    beginAtZero: true,
    border: { display: false },
    ticks: { maxTicksLimit: 6 },
  };
  const drawUnderlay = (chart) => fillSpans(chart, missing, createHatchPattern(chart.ctx));
  return {
    type: "line",
    data: { datasets },
    plugins: [{ id: "underlay", beforeDatasetsDraw: drawUnderlay }],
    options: {
      parsing: false,
      normalized: true,
      scales: { x: buildDayScale(data, zoom), y },
      plugins: { tooltip },
    },
  };
}

CHART_BUILDERS.day = buildDayChart;

// The markup of each `data-live` element as the server sent it, before a chart changed it.
const liveMarkup = new Map(
  [...document.querySelectorAll("[data-live]")].map((node) => [node.dataset.live, node.outerHTML]),
);

function replaceLiveElements(page) {
  for (const element of document.querySelectorAll("[data-live]")) {
    const name = element.dataset.live;
    const updated = page.querySelector(`[data-live="${name}"]`);
    const isInUse = element.querySelector(":is(input, select, textarea):focus, details[open]");
    if (!updated || isInUse || updated.outerHTML === liveMarkup.get(name)) continue;
    liveMarkup.set(name, updated.outerHTML);
    element.replaceWith(updated);
    if (updated.querySelector(".chart")) drawCharts(updated);
  }
}

async function refreshDay() {
  if (document.hidden || !document.querySelector("[data-refresh]")) return;
  // The URL of fetch() must not contain the credentials that the page's own may have.
  const url = location.origin + location.pathname + location.search;
  const markup = await fetch(url, { signal: AbortSignal.timeout(REFRESH_INTERVAL_MS) })
    .then((response) => (response.ok ? response.text() : null))
    .catch(() => null);
  if (markup) replaceLiveElements(new DOMParser().parseFromString(markup, "text/html"));
  document.querySelector(".now .offline")?.replaceChildren(markup ? "" : OFFLINE_TEXT);
}

setInterval(refreshDay, REFRESH_INTERVAL_MS);
document.addEventListener("visibilitychange", refreshDay);
document.addEventListener("change", ({ target }) => {
  if (target.matches(".day-picker") && target.value && target.validity.valid)
    location.assign(target.dataset.url + target.value);
});
