// Draws charts after the numbers, one at a time, and gives way when a newer result comes.

import { element } from "./dom.js";
import { catalog } from "./server.js";

const plotly = new Promise((resolve) => {
  document.head.append(
    element("script", { src: "static/plotly.min.js", onload: () => resolve(window.Plotly) }),
  );
});

// By title, so that a dragged slider moves a chart's lines and does not blank it.
let plots = new Map();
let wanted = [];

export function figureOf(chart) {
  const key = `${chart.title} ${wanted.filter((each) => each.chart.title === chart.title).length}`;
  const plot = plots.get(key) ?? element("div.chart", { role: "img", ariaLabel: chart.title });
  plot.style.height = `${chart.layout.height ?? 450}px`;
  wanted.push({ key, plot, chart });
  return element(
    "figure",
    {},
    element("h3", {}, chart.title),
    plot,
    chart.caption && element("p.note", {}, chart.caption),
  );
}

// Call it once the figures are in the page. It forgets every chart that is not among them.
export async function drawFigures() {
  const due = wanted;
  const current = new Map(due.map(({ key, plot }) => [key, plot]));
  for (const [key, plot] of plots) if (!current.has(key)) window.Plotly?.purge(plot);
  [plots, wanted] = [current, []];
  const Plotly = await plotly;
  for (const { plot, chart } of due) {
    await new Promise((resolve) => setTimeout(resolve));
    if (plots !== current) return;
    await Plotly.react(
      plot,
      structuredClone(chart.traces),
      structuredClone(chart.layout),
      catalog.chart_controls,
    );
    // A chart widens when its neighbor goes.
    if (plot.isConnected && plot.querySelector("svg").clientWidth !== plot.clientWidth)
      Plotly.Plots.resize(plot);
  }
}
