"use strict";
{
  const charts = [...document.querySelectorAll(".chart")];
  // The span of time that every plot shows, unless that is all of it.
  let range;
  // All have the margin that the longest name of a lane needs, so that their times line up.
  const lanes = charts.flatMap((chart) => JSON.parse(chart.dataset.plot).data).filter((trace) => trace.type === "heatmap");
  const left = Math.max(60, ...lanes.flatMap((trace) => trace.y).map((name) => 7 * name.length + 8));

  function draw(chart) {
    const property = (name) => getComputedStyle(chart).getPropertyValue(name).trim();
    const { data, layout } = JSON.parse(chart.dataset.plot);
    const colours = property("--lines").split(" ");
    const groups = [...new Set(data.map((trace) => trace.legendgroup))];
    for (const trace of data) {
      if (trace.type === "heatmap") {
        const colorscale = [[0, property("--panel")], [1, property("--warning")]];
        Object.assign(trace, { colorscale, zmin: 0, zmax: 100, ygap: 3 });
        continue;
      }
      const isShared = data.some((other) => other !== trace && other.legendgroup === trace.legendgroup);
      trace.line = { color: colours[groups.indexOf(trace.legendgroup) % colours.length], width: isShared ? 1 : 1.8 };
    }
    for (const axis of [layout.xaxis, layout.yaxis]) {
      Object.assign(axis, { gridcolor: property("--rule"), zerolinecolor: property("--faint") });
      if (axis.title) axis.title.standoff = 6;
    }
    Object.assign(layout.xaxis, { range, autorange: !range });
    Object.assign(layout, {
      font: { color: property("--ink"), family: "system-ui, sans-serif", size: 12 },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      margin: { l: left, r: 12, t: 8, b: 42 },
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", tracegroupgap: 0 },
    });
    return Plotly.react(chart, data, layout, { responsive: true, displayModeBar: false, showTips: false, doubleClick: "autosize" });
  }

  function follow(chart, change) {
    const isReset = "xaxis.autorange" in change;
    if (!isReset && !("xaxis.range[0]" in change)) return;
    range = isReset ? undefined : [...chart.layout.xaxis.range];
    for (const other of charts.filter((other) => other !== chart)) {
      Plotly.relayout(other, { xaxis: { ...other.layout.xaxis, range: range?.slice(), autorange: isReset } });
    }
  }

  for (const chart of charts) {
    draw(chart).then(() => chart.on("plotly_relayout", (change) => follow(chart, change)));
  }
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => charts.forEach(draw));
}
