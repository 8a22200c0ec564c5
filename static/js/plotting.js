// What all charts share: Plotly itself, and the page's colours.

export const dark = matchMedia("(prefers-color-scheme: dark)");
let plotly;

window.requestIdleCallback ??= (work) => setTimeout(work, 100); // Safari

export function loadPlotly(src) {
  plotly ??= new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { src, onload: resolve });
    script.onerror = (error) => {
      plotly = undefined;
      script.remove();
      reject(error);
    };
    requestIdleCallback(() => document.head.append(script), { timeout: 1000 });
  });
  return plotly;
}

// Plotly cannot read `light-dark()`, so the browser works each colour out.
export function colour(token) {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = `var(--${token})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

export const look = () => ({
  paper_bgcolor: "transparent",
  plot_bgcolor: "transparent",
  font: { color: colour("muted"), family: getComputedStyle(document.body).fontFamily, size: 12 },
  hoverlabel: { bgcolor: colour("card"), bordercolor: colour("edge"), font: { color: colour("text") } },
});
