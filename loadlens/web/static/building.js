// The charts and the heat map of a building. Requires charts.js.
"use strict";

const AXIS_WIDTH_PX = 50;
const MAX_AXIS_LABEL_LENGTH = 5;
const MAX_STATE_LABEL_LENGTH = 40;
const formatYearDate = createTimeFormatter({ dateStyle: "medium" });
const isIsolated = (values, step) => (values[step - 1] ?? values[step + 1] ?? null) === null;

function drawLevels({ ctx, chartArea: area, scales: { y } }, data) {
  const toPixel = (value) => Math.min(Math.max(y.getPixelForValue(value), area.top), area.bottom);
  const edges = [area.bottom, ...data.edges.map(toPixel), area.top];
  ctx.font = `11px ${Chart.defaults.font.family}`;
  ctx.textBaseline = "middle";
  ctx.textAlign = "left";
  data.levels.forEach((label, level) => {
    const [bottom, top] = edges.slice(level);
    ctx.fillStyle = getTranslucentColour("accent", 0.02 + (0.16 * level) / data.levels.length);
    ctx.fillRect(area.left, top, area.width, bottom - top);
    ctx.fillStyle = getColour("muted");
    if (bottom - top >= 10) ctx.fillText(label, area.right + 6, (top + bottom) / 2);
  });
}

const hasLongLabel = (states) => states.some((state) => state.length > MAX_AXIS_LABEL_LENGTH);

// All charts share the axis width, so long names are drawn inside the plot, above their lines.
function buildStateTicks(states) {
  const callback = (code) =>
    states[code].length > MAX_STATE_LABEL_LENGTH
      ? `${states[code].slice(0, MAX_STATE_LABEL_LENGTH)}…`
      : states[code];
  if (!hasLongLabel(states)) return { callback, autoSkip: false };
  return {
    callback,
    autoSkip: false,
    mirror: true,
    z: 1,
    labelOffset: -8,
    font: { size: 11 },
    textStrokeColor: getColour("card"),
    textStrokeWidth: 4,
  };
}

// Two datasets that fill the expected range, which has a value for each hour.
function buildRangeDatasets({ expected, axis }) {
  if (!expected) return [];
  const stepsPerHour = 3600 / axis.stepS;
  return [expected.low, expected.high].map((bounds, index) => ({
    data: buildPoints(bounds.flatMap((bound) => Array(stepsPerHour).fill(bound))),
    borderWidth: 0,
    pointRadius: 0,
    pointHoverRadius: 0,
    fill: index > 0 && "-1",
    backgroundColor: getTranslucentColour("muted", 0.3),
  }));
}

function buildVariableChart(data, day) {
  const { values, states } = data;
  const estimated = new Set(data.estimated);
  const isEstimated = (segment) =>
    estimated.has(segment.p0DataIndex) || estimated.has(segment.p1DataIndex);
  const missing = findSpans(
    data.recordedSteps[1],
    (step) => step >= data.recordedSteps[0] && values[step] === null,
  );
  const interpolatedColour = getColour("c4");
  const line = {
    data: buildPoints(values),
    borderColor: getColour("accent"),
    backgroundColor: getColour("accent"),
    borderWidth: 1.5,
    borderJoinStyle: "round",
    stepped: states.length > 0 && "middle",
    pointRadius: values.map((_, step) => (isIsolated(values, step) ? 1 : 0)),
    segment: estimated.size
      ? {
          borderDash: (segment) => (isEstimated(segment) ? [2, 3] : undefined),
          borderColor: (segment) => (isEstimated(segment) ? interpolatedColour : undefined),
        }
      : undefined,
  };
  function formatLabel({ parsed: { y }, dataIndex }) {
    const level = data.levels[data.edges.filter((edge) => edge <= y).length];
    const text = states.length
      ? states[y]
      : [`${formatNumber(y, 6)} ${data.unit}`.trim(), level ?? []].flat().join(", ");
    return estimated.has(dataIndex) ? `${text} (estimated)` : text;
  }
  function formatExpected([item]) {
    const hour = Math.floor((item?.dataIndex * data.axis.stepS) / 3600);
    const [low, high] = [data.expected?.low[hour] ?? null, data.expected?.high[hour]];
    if (low === null) return [];
    return `Expected ${formatNumber(low)} to ${formatNumber(high)} ${data.unit}`;
  }
  function showCaption({ canvas }) {
    const caption = canvas.closest("figure").querySelector(".summary");
    caption.textContent = data.daySummaries[day] ?? data.summary;
  }
  const isBlank = values.every((value) => value === null);
  const y = {
    border: { display: false },
    grid: { display: false, tickLength: 2 },
    afterFit: (scale) => {
      scale.width = AXIS_WIDTH_PX;
    },
  };
  Object.assign(
    y,
    states.length
      ? {
          min: -0.3,
          max: states.length - (hasLongLabel(states) ? 0.2 : 0.7),
          ticks: buildStateTicks(states),
          afterBuildTicks: (scale) => {
            scale.ticks = states.map((_, value) => ({ value }));
          },
        }
      : {
          beginAtZero: values.every((value) => !value),
          ticks: { maxTicksLimit: 5, display: !isBlank },
        },
  );
  function drawUnderlay(chart) {
    if (!states.length && !isBlank) drawLevels(chart, data);
    fillSpans(chart, missing, createHatchPattern(chart.ctx));
    fillSpans(chart, data.alerts, getTranslucentColour("bad", 0.22));
  }
  const formatTitle = ([item]) => item && formatDateTime(computeLocalS(data.axis, item.dataIndex));
  return {
    type: "line",
    data: { datasets: [line, ...buildRangeDatasets(data)] },
    plugins: [
      { id: "underlay", beforeDatasetsDraw: drawUnderlay },
      { id: "caption", start: showCaption },
    ],
    options: {
      layout: { padding: { right: 54 } },
      scales: { x: buildTimeScale(data.axis, day), y },
      plugins: {
        tooltip: {
          displayColors: false,
          filter: (item) => item.datasetIndex === 0 && item.parsed.y !== null,
          callbacks: { title: formatTitle, label: formatLabel, afterBody: formatExpected },
        },
      },
    },
  };
}

function buildSavingsChart(data) {
  const getLocalS = (step) => data.firstLocalS + step * data.stepDays * DAY_S;
  const stepCount = data.actual.length;
  const formatLabel = stepCount * data.stepDays > 300 ? formatYearDate : formatDate;
  const line = { borderWidth: 1.5, borderJoinStyle: "round", pointRadius: 0 };
  const reported = data.expected.map((kwh, step) => (step >= data.interventionStep ? kwh : null));
  const datasets = [
    {
      ...line,
      label: "Actual",
      data: buildPoints(data.actual),
      borderColor: getColour("accent"),
      backgroundColor: getColour("accent"),
      pointRadius: data.actual.map((_, step) => (isIsolated(data.actual, step) ? 1.5 : 0)),
    },
    {
      ...line,
      label: "Expected",
      data: buildPoints(data.expected),
      borderColor: getColour("muted"),
      borderDash: [4, 3],
    },
    {
      ...line,
      data: buildPoints(reported),
      borderWidth: 0,
      pointHoverRadius: 0,
      fill: {
        target: 0,
        above: getTranslucentColour("good", 0.3),
        below: getTranslucentColour("bad", 0.25),
      },
    },
  ];
  function drawMarker({ ctx, chartArea: area, scales: { x } }) {
    if (data.interventionStep > stepCount) return;
    ctx.fillStyle = getColour("text");
    ctx.fillRect(x.getPixelForValue(data.interventionStep) - 0.5, area.top, 1, area.height);
  }
  const formatKwh = (kwh) => `${formatNumber(kwh, Math.abs(kwh) < 100 ? 1 : 0)} kWh`;
  const callbacks = {
    title: ([item]) =>
      item && (data.stepDays > 1 ? "7 days from " : "") + formatYearDate(getLocalS(item.dataIndex)),
    label: (item) => `${item.dataset.label}: ${formatKwh(item.parsed.y)} a day`,
    footer: ([item]) => {
      const kwh = data.cumulative[item?.dataIndex] ?? null;
      return kwh === null ? [] : `Avoided so far: ${formatKwh(kwh)}`;
    },
  };
  const x = {
    type: "linear",
    min: 0,
    max: stepCount,
    ticks: {
      maxRotation: 0,
      maxTicksLimit: 9,
      precision: 0,
      includeBounds: false,
      autoSkipPadding: 14,
      callback: (step) => formatLabel(getLocalS(step)),
    },
  };
  const y = {
    beginAtZero: true,
    border: { display: false },
    ticks: { maxTicksLimit: 6 },
    title: { display: true, text: "kWh a day" },
  };
  const filter = (item) => item.dataset.label && item.parsed.y !== null;
  const tooltip = { displayColors: false, filter, callbacks };
  return {
    type: "line",
    data: { datasets },
    plugins: [{ id: "marker", afterDatasetsDraw: drawMarker }],
    options: { scales: { x, y }, plugins: { tooltip } },
  };
}

Object.assign(CHART_BUILDERS, { trace: buildVariableChart, savings: buildSavingsChart });

// A cell's title needs a mouse, so its value is also shown below the map.
function showHeatMapCell({ target }) {
  if (!target.matches?.(".heat tbody td")) return;
  const heatMap = target.closest(".heat");
  heatMap.querySelector(".selected")?.classList.remove("selected");
  target.classList.add("selected");
  const day = target.parentElement.cells[0].textContent;
  const [start, end] = [-1, 0].map((offset) => formatTime((target.cellIndex + offset) * 3600));
  heatMap.querySelector("output").textContent = `${day} ${start} to ${end}: ${target.title}`;
}
document.addEventListener("pointerover", showHeatMapCell);
