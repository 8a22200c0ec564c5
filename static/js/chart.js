// The trace's token chart. Plotly is large, so it is fetched only once a chart is in sight and the page is idle.

import { colour, dark, loadPlotly, look } from "./plotting.js";

const figure = () => document.getElementById("chart");
const note = (text) => (document.getElementById("plot-note").textContent = text);
let drawn;
let drawing = false;
let inSight = false;

function lines(series) {
  const line = (name, y, yaxis, token, dash) => ({
    name, y, yaxis,
    x: series.position,
    mode: series.position.length > 40 || dash === "dot" ? "lines" : "lines+markers",
    line: { color: colour(token), width: dash === "solid" ? 2 : 1.5, dash },
    marker: { size: 4 },
    hovertemplate: "%{y:,}",
    showlegend: dash !== "solid" || yaxis === "y2",
  });
  // A window far above the context would flatten the line that matters.
  const isNear = series.window.some((size, at) => size && series.context[at] > size / 4);
  return [
    line("Context", series.context, "y", "text", "solid"),
    ...(isNear ? [line("Model's window", series.window, "y", "muted", "dot")] : []),
    line("Input", series.input, "y2", "text", "solid"),
    line("Output", series.output, "y2", "muted", "dash"),
  ];
}

function layout(series, { onset, recovered, level }) {
  const axis = { gridcolor: colour("line"), zerolinecolor: colour("line"), automargin: true };
  const amount = { ...axis, rangemode: "tozero", tickformat: "~s", nticks: 4, fixedrange: true };
  const label = { yref: "paper", yanchor: "bottom", showarrow: false };
  const title = (text, y) => ({ ...label, text, y, x: 0, xref: "paper", xanchor: "left" });
  const shapes = [];
  const annotations = [title("Context size", 1), title("Tokens so far", 0.42)];
  if (onset !== undefined) {
    const color = colour(recovered ? "muted" : level === "looping" ? "danger" : "warning");
    const x = Number(onset);
    const end = Math.max(Number(recovered ?? series.position.at(-1) ?? x), x);
    const band = { yref: "paper", y0: 0, y1: 1, x0: x };
    shapes.push({ ...band, type: "rect", x1: end, fillcolor: color, opacity: 0.07, line: { width: 0 } });
    shapes.push({ ...band, type: "line", x1: x, line: { color, width: 1.5, dash: "dash" } });
    const xanchor = x > series.position.at(-1) / 2 ? "right" : "left";
    annotations.push({ ...label, text: `Loop begins, #${x}`, x, y: 0.42, yanchor: "top", xanchor, font: { color } });
  }
  return {
    ...look(),
    shapes, annotations,
    uirevision: "kept", // New points leave a zoom as it is.
    margin: { t: 28, r: 12, b: 28, l: 44 },
    hovermode: "x unified",
    hoversubplots: "axis",
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // A finger must still scroll the page.
    xaxis: { ...axis, anchor: "y2", tickprefix: "#", tickformat: "d", showgrid: false, zeroline: false },
    yaxis: { ...amount, domain: [0.56, 1] },
    yaxis2: { ...amount, domain: [0, 0.42] },
  };
}

async function draw() {
  const wanted = figure() && JSON.stringify([figure().dataset, dark.matches]);
  if (!wanted || !inSight || drawing || wanted === drawn) return;
  drawing = true;
  try {
    const { url, plotly: src } = figure().dataset;
    await loadPlotly(src);
    const series = await (await fetch(url, { signal: AbortSignal.timeout(10_000) })).json();
    const options = { displayModeBar: false, responsive: true, showTips: false };
    await Plotly.react("plot", lines(series), layout(series, figure().dataset), options);
    const merged = series.merged ? "Each point stands for several calls, and shows their largest context. " : "";
    note(merged + (matchMedia("(pointer: coarse)").matches ? "" : "Drag to zoom, double-click to zoom out."));
    drawn = wanted;
  } catch {
    note("The chart could not be brought up to date. Trying again.");
  } finally {
    drawing = false;
  }
}

const sight = new IntersectionObserver((entries) => {
  inSight = entries.at(-1).isIntersecting;
  draw();
}, { rootMargin: "400px" });

// The first tokens may come long after the page.
function watch() {
  if (figure()) sight.observe(figure());
  draw();
}

document.addEventListener("loopwatch:refreshed", watch);
dark.addEventListener("change", draw);
watch();
