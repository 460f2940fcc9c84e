// Draws each .chart element from the JSON data inside it. Colours come from page.css.
"use strict";

const DAY_S = 86400;
const QUALITY_LABELS = { e: "Estimated over a gap", p: "Partly measured", x: "Missing" };
const getColour = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const getTranslucentColour = (name, alpha = 0.4) =>
  Chart.helpers.color(getColour(name)).alpha(alpha).rgbString();
const formatNumber = (value, maximumFractionDigits = 2) =>
  value.toLocaleString("en", { maximumFractionDigits });

// Timestamps arrive shifted to the site's local time, so they are formatted in UTC.
function createTimeFormatter(options) {
  const format = new Intl.DateTimeFormat("en-GB", { timeZone: "UTC", ...options });
  return (localS) => format.format(localS * 1000).replace("Sept", "Sep");
}
const formatDay = createTimeFormatter({ weekday: "short", day: "numeric" });
const formatWeekday = createTimeFormatter({ weekday: "short" });
const formatDate = createTimeFormatter({ day: "numeric", month: "short" });
const formatMonth = createTimeFormatter({ month: "short", year: "numeric" });
const formatTime = createTimeFormatter({ hour: "2-digit", minute: "2-digit" });
const formatDateTime = (localS) =>
  `${formatWeekday(localS)} ${formatDate(localS)}, ${formatTime(localS)}`;
const computeLocalS = (axis, step) =>
  axis.localS + step * axis.stepS + (step >= axis.shiftAt ? axis.shiftS : 0);

function getDayStepRange(axis, day) {
  const firstDay = Math.floor((axis.localS + DAY_S / 2) / DAY_S);
  const steps = [...Array(axis.steps).keys()];
  const inDay = steps.filter(
    (step) => Math.floor(computeLocalS(axis, step) / DAY_S) === firstDay + day,
  );
  return [inDay[0], inDay.at(-1) + 1];
}

// Each value is centred in its step, so that ticks and shading align with step boundaries.
const buildPoints = (values) => values.map((y, step) => ({ x: step + 0.5, y }));

function buildTimeScale(axis, day) {
  const [min, max] = day === undefined ? [0, axis.steps] : getDayStepRange(axis, day);
  const getThreeHourStep = (_, count) => min + (count * 3 * 3600) / axis.stepS;
  const tickSteps =
    day === undefined
      ? Array.from({ length: 7 }, (_, weekday) => getDayStepRange(axis, weekday)[0])
      : Array.from({ length: 8 }, getThreeHourStep);
  function formatTick(step) {
    const isNarrow = this.chart.width < 480;
    if (day === undefined)
      return ` ${(isNarrow ? formatWeekday : formatDay)(computeLocalS(axis, step))}`;
    return ` ${formatTime(computeLocalS(axis, step)).slice(0, isNarrow ? 2 : 5)}`;
  }
  return {
    type: "linear",
    min,
    max,
    offset: false,
    afterBuildTicks: (scale) => {
      scale.ticks = tickSteps.map((value) => ({ value }));
    },
    grid: { offset: false, tickLength: 12 },
    ticks: { callback: formatTick, align: "start", autoSkip: false, maxRotation: 0, padding: 0 },
  };
}

function findSpans(count, predicate) {
  const spans = [];
  for (let step = 0; step < count; step++) {
    if (!predicate(step)) continue;
    if (spans.at(-1)?.[1] === step) spans.at(-1)[1]++;
    else spans.push([step, step + 1]);
  }
  return spans;
}

function createHatchPattern(context) {
  const tile = Object.assign(document.createElement("canvas"), { width: 6, height: 6 });
  const tileContext = tile.getContext("2d");
  tileContext.strokeStyle = getColour("hatch");
  tileContext.stroke(new Path2D("M0 6L6 0"));
  return context.createPattern(tile, "repeat");
}

function fillSpans(
  { ctx, chartArea: area, scales: { x } },
  spans,
  fill,
  top = area.top,
  height = area.height,
) {
  ctx.fillStyle = fill;
  for (const span of spans) {
    const [left, right] = span.map((step) =>
      x.getPixelForValue(Math.min(Math.max(step, x.min), x.max)),
    );
    ctx.fillRect(left, top, right - left, height);
  }
}

function buildStackedChart(data, x, formatTitle, drawUnderlay) {
  const formatTotal = (items) =>
    `${formatNumber(items.reduce((sum, item) => sum + item.parsed.y, 0))} kWh in all`;
  const datasets = data.series.map((series) => {
    const [opaque, translucent] = [getColour(series.colour), getTranslucentColour(series.colour)];
    return {
      label: series.label,
      data: buildPoints(series.values),
      barPercentage: data.axis ? 0.9 : 0.75,
      categoryPercentage: 1,
      backgroundColor: [...data.quality].map((code) => (code === "m" ? opaque : translucent)),
    };
  });
  const tooltip = {
    itemSort: (a, b) => b.datasetIndex - a.datasetIndex,
    filter: (item) => item.parsed.y > 0,
    callbacks: {
      title: ([item]) => item && formatTitle(item.dataIndex),
      label: (item) => ` ${item.dataset.label}: ${formatNumber(item.parsed.y)}`,
      footer: (items) =>
        items.length
          ? [formatTotal(items), QUALITY_LABELS[data.quality[items[0].dataIndex]] ?? []].flat()
          : [],
    },
  };
  const y = {
    stacked: true,
    beginAtZero: true,
    border: { display: false },
    ticks: { maxTicksLimit: 7 },
  };
  return {
    type: "bar",
    data: { datasets },
    plugins: [{ id: "underlay", beforeDatasetsDraw: drawUnderlay }],
    options: { scales: { x: { ...x, stacked: true }, y }, plugins: { tooltip } },
  };
}

const findQualitySpans = (data, codes) =>
  findSpans(data.quality.length, (step) => codes.includes(data.quality[step]));

function buildHourlyChart(data, day) {
  return buildStackedChart(
    data,
    buildTimeScale(data.axis, day),
    (step) => formatDateTime(computeLocalS(data.axis, step)),
    (chart) => {
      const stripTop = chart.chartArea.bottom + 3;
      fillSpans(chart, findQualitySpans(data, "x"), createHatchPattern(chart.ctx));
      fillSpans(chart, findQualitySpans(data, "m"), getColour("accent"), stripTop, 4);
      fillSpans(chart, findQualitySpans(data, "ep"), getColour("c4"), stripTop, 4);
    },
  );
}

function buildWeeklyChart(data) {
  const [WEEK_LABEL_PX, Y_AXIS_PX] = [data.slotCount > 53 ? 78 : 62, 50];
  const formatLabel = data.slotCount > 53 ? formatMonth : formatDate;
  const x = {
    type: "linear",
    min: 0,
    max: data.slotCount,
    offset: false,
    grid: { display: false },
    afterBuildTicks: (scale) => {
      // The weeks may fill only a part of the axis, so the labels are spaced by pixels.
      const stride = Math.ceil((WEEK_LABEL_PX * data.slotCount) / (scale.chart.width - Y_AXIS_PX));
      scale.ticks = data.weekStarts
        .map((_, step) => ({ value: step + 0.5 }))
        .filter((_, step) => step % stride === 0);
    },
    ticks: {
      maxRotation: 0,
      autoSkip: false,
      callback: (value) => formatLabel(Date.parse(data.weekStarts[value - 0.5]) / 1000),
    },
  };
  const config = buildStackedChart(
    data,
    x,
    (step) => data.titles[step],
    (chart) => fillSpans(chart, findQualitySpans(data, "x"), createHatchPattern(chart.ctx)),
  );
  config.options.onClick = (_, [bar]) =>
    bar && data.quality[bar.index] !== "x" && location.assign(data.urls[bar.index]);
  config.options.onHover = (_, bars, chart) => {
    chart.canvas.style.cursor = bars.length ? "pointer" : "";
  };
  return config;
}

const CHART_BUILDERS = {
  hours: buildHourlyChart,
  weeks: buildWeeklyChart,
};

// Draws the visible charts under `root`, each zoomed to the day that is selected in its card.
function drawCharts(root) {
  const defaults = Chart.defaults;
  Object.assign(defaults, {
    animation: false,
    maintainAspectRatio: false,
    locale: "en",
    color: getColour("muted"),
    borderColor: getColour("line"),
  });
  Object.assign(defaults.interaction, { mode: "index", intersect: false });
  defaults.font.family = getComputedStyle(document.body).fontFamily;
  defaults.plugins.legend.display = false;
  for (const chart of Object.values(Chart.instances)) {
    if (!chart.canvas.isConnected || root.contains(chart.canvas)) chart.destroy();
  }
  for (const container of root.querySelectorAll(".chart")) {
    if (container.closest("[hidden], details:not([open])")) continue;
    const data = JSON.parse(container.querySelector("script").textContent);
    const day = container.closest(".card").querySelector('.days [aria-pressed="true"]')
      ?.dataset.day;
    new Chart(
      container.querySelector("canvas"),
      CHART_BUILDERS[data.kind](data, day && Number(day)),
    );
  }
}
