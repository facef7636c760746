"use strict";
// Draws each packet as an arrow from its sending to its arrival. Without this, arrows are level.
for (const list of document.querySelectorAll("ol:has([data-arrives])")) {
  const canvas = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  const rows = [...list.children];
  canvas.classList.add("slopes");
  canvas.ariaHidden = "true";
  list.classList.add("sloped");
  list.append(canvas);

  const draw = () => {
    const box = list.getBoundingClientRect();
    const lane = rows[0].querySelector(".lane").getBoundingClientRect();
    const lines = [0.39, 0.61].map((share) => lane.left - box.left + share * lane.width);
    const marks = rows.map((row) => ({
      time: Number(row.dataset.time),
      side: Number(row.matches(".responder")),
      y: row.getBoundingClientRect().top - box.top + 13,
    }));
    // Rows are not to scale. A packet lands on the row that it sets off, or else between those around its time.
    const landing = (index, time) => {
      const next = marks.findIndex((mark, other) => other > index && mark.time >= time - 2);
      if (next < 0) return box.height;
      const caused = marks.slice(next, next + 8).find((mark) => mark.time <= time + 2 && mark.side !== marks[index].side);
      const [before, after] = [marks[next - 1], marks[next]];
      const share = Math.min((time - before.time) / (after.time - before.time || 1), 1);
      return caused?.y ?? before.y + (0.15 + 0.7 * share) * (after.y - before.y);
    };
    const parts = rows.map((row, index) => {
      const { side, y } = marks[index];
      const [x, tone] = [lines[side], row.classList.item(row.classList.length - 1)];
      if (row.matches(".note")) return `<g class="${tone}"><circle cx="${x}" cy="${y}" r="3"/></g>`;
      if (!row.matches(".packet")) return "";
      const [isLost, arrives] = [row.matches(".lost"), row.dataset.arrives];
      const [dx, dy] = [lines[1 - side] - x, arrives ? landing(index, Number(arrives)) - y : 0];
      const length = Math.hypot(dx, dy) * (isLost ? 0.5 : 1);
      const tip = isLost ? "l5-5m-10 10l5-5l5 5m-10-10l5 5" : "m-1 0l-8-3v6z";
      const turn = `translate(${x} ${y}) rotate(${(Math.atan2(dy, dx) * 180) / Math.PI})`;
      return `<g class="${tone}${isLost ? " lost" : ""}" transform="${turn}"><line x2="${length}"/><path d="M${length} 0${tip}"/></g>`;
    });
    const lifelines = lines.map((x) => `<g><line x1="${x}" x2="${x}" y2="100%"/></g>`);
    canvas.innerHTML = lifelines.join("") + parts.join("");
  };
  new ResizeObserver(draw).observe(list);
}
