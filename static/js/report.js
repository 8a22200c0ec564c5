// The report's charts. Each carries its points, and a table of the same figures stands below it.

import { colour, dark, loadPlotly, look } from "./plotting.js";

const report = document.getElementById("report");
const column = (points, name) => points.map((point) => point[name]);
const places = (points) => points.map((_, at) => at);
const notes = (points) => ({ hovertext: column(points, "note"), hoverinfo: "text", showlegend: false });

// Points stand by number and not by time: on the day the clocks go back, one hour of the clock comes twice.
function axes(points, tickformat, width) {
  const wanted = Math.ceil(points.length / Math.max(Math.floor(width / 80), 2));
  const every = [1, 2, 3, 4, 6, 12, 24, 48].find((step) => step >= wanted) ?? wanted;
  const tickvals = places(points).filter((at) => at % every === 0);
  const axis = { fixedrange: true, automargin: true, gridcolor: colour("line"), zerolinecolor: colour("line") };
  const top = Math.max(...points.flatMap(({ value, high }) => [value ?? 0, high ?? 0]));
  const ticktext = tickvals.map((at) => points[at].label);
  return {
    xaxis: { ...axis, showgrid: false, zeroline: false, range: [-0.6, points.length - 0.4], tickvals, ticktext },
    yaxis: { ...axis, tickformat, nticks: 5, range: [-0.04, 1.08].map((end) => end * (top || (tickformat === "~s" ? 4 : 0.1))) },
  };
}

function line(points, marker) {
  const style = { color: colour("muted"), width: 1.5 };
  return { ...notes(points), x: places(points), y: column(points, "value"), mode: "lines+markers", line: style, marker };
}

function rate(points, width) {
  const marker = {
    size: points.map(({ chosen }) => (points.length > 100 ? 3 : chosen ? 10 : 5)),
    color: points.map(({ chosen }) => colour(chosen ? "text" : "muted")),
    opacity: 1,
    line: { width: 0 },
  };
  return [[line(points, marker)], axes(points, ".1~%", width)];
}

function banded(points, width, tickformat) {
  const size = points.length > 50 ? 3 : 5;
  const [text, danger] = [colour("text"), colour("danger")];
  const marker = {
    size: points.map(({ above }) => (above ? 11 : size)),
    symbol: points.map(({ above }) => (above ? "triangle-up" : "circle")),
    color: points.map(({ above }) => (above ? danger : text)),
    opacity: 1,
    line: { width: 0 },
  };
  const band = {
    type: "bar", width: 1, hoverinfo: "skip", showlegend: false,
    x: places(points),
    base: points.map(({ low }) => low ?? 0),
    y: points.map(({ low, high }) => (high === null ? null : high - low)),
    marker: { color: colour("edge"), opacity: 0.22 },
  };
  return [[band, line(points, marker)], axes(points, tickformat, width)];
}

function kinds(points) {
  const bars = {
    ...notes(points),
    type: "bar", orientation: "h", width: 0.6, textposition: "outside", cliponaxis: false,
    x: column(points, "value"),
    y: column(points, "label"),
    text: points.map(({ value }) => value.toLocaleString("en")),
    marker: { color: colour("edge") },
  };
  const range = [Math.max(points.length, 5) - 0.5, -0.5];
  const yaxis = { fixedrange: true, automargin: true, type: "category", ticklabelstandoff: 8, range };
  return [[bars], { hovermode: "y", margin: { t: 8, r: 48, b: 8, l: 8 }, xaxis: { visible: false, fixedrange: true }, yaxis }];
}

const CHARTS = {
  rate,
  kinds,
  caps: (points, width) => banded(points, width, ".1~%"),
  tokens: (points, width) => banded(points, width, "~s"),
};

async function draw(plot) {
  const points = JSON.parse(plot.nextElementSibling.textContent);
  try {
    await loadPlotly(report.dataset.plotly);
  } catch {
    plot.closest("figure").querySelector("details").open = true;
    plot.hidden = true;
    return;
  }
  const [traces, layout] = CHARTS[plot.dataset.chart](points, plot.clientWidth);
  const frame = { ...look(), hovermode: "x", dragmode: false, margin: { t: 12, r: 20, b: 28, l: 44 } };
  await Plotly.newPlot(plot, traces, { ...frame, ...layout }, { displayModeBar: false, responsive: true });
  plot.on("plotly_click", ({ points: [{ pointIndex }] }) => points[pointIndex].url && location.assign(points[pointIndex].url));
}

const drawAll = (within) => within.querySelectorAll("[data-chart]").forEach(draw);

const hours = document.getElementById("hours");
if (hours) {
  new MutationObserver(() => drawAll(hours)).observe(hours, { childList: true });
  hours.addEventListener("htmx:finally:request", ({ detail: { ctx } }) => {
    if (ctx.response?.status !== 200) hours.firstElementChild.textContent = "The hours could not be loaded. Reload the page.";
  });
}
if (report) {
  dark.addEventListener("change", () => drawAll(report));
  drawAll(report);
}
