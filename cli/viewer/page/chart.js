// A line chart. Its legend gives the last values, or those under the pointer.
import { el, fill, number, svg } from "./dom.js";

const WIDTH = 380;
const HEIGHT = 170;
const LEFT = 50;
const RIGHT = 12;
const TOP = 8;
const BOTTOM = 22;
const COLOURS = 8;

function ticks(low, high, smallest = 0) {
  const rough = Math.max((high - low) / 4, smallest);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => power * factor >= rough * 0.999);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.ceil(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

function span(values) {
  const low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b));
  if (high - low > Math.abs(high) * 0.01) return [low, high];
  return [Math.min(low, 0), high > 0 ? high : low < 0 ? 0 : 1];
}

// All charts of a page reach to `end`, and a harness has the same colour in each.
export function chart({ title, axis, lines }, harnesses, end) {
  const points = lines.flatMap((line) => line.points);
  if (!points.length) return null;
  const colour = ({ name }, index) => {
    if (name === "all") return lines.length > 1 ? "total" : "c0";
    return `c${(harnesses.includes(name) ? harnesses.indexOf(name) : index) % COLOURS}`;
  };
  const last = Math.max(end, 1);
  const levels = ticks(...span(points.map(([, y]) => y)));
  const toX = (x) => LEFT + (x / last) * (WIDTH - LEFT - RIGHT);
  const toY = (y) => HEIGHT - BOTTOM - ((y - levels[0]) / (levels.at(-1) - levels[0])) * (HEIGHT - TOP - BOTTOM);
  const nearest = (own, x) => own.reduce((a, b) => (Math.abs(b[0] - x) < Math.abs(a[0] - x) ? b : a));
  const cursor = svg("line.cursor", { y1: TOP, y2: HEIGHT - BOTTOM, visibility: "hidden" });
  const legend = el("div.legend");
  const place = el("span.muted");

  function read(x, pointing) {
    const [at] = nearest(points, x);
    for (const name of ["x1", "x2"]) cursor.setAttribute(name, toX(at));
    cursor.setAttribute("visibility", pointing ? "visible" : "hidden");
    fill(place, `${axis} ${number(at)}`);
    const entry = (line, index) => {
      const name = lines.length > 1 || line.name !== "all" ? `${line.name} ` : "";
      return el("span", el(`i.${colour(line, index)}`), name, el("b", number(nearest(line.points, at)[1])));
    };
    fill(legend, lines.map(entry));
  }

  function onpointermove(event) {
    const box = event.currentTarget.getBoundingClientRect();
    const x = ((event.clientX - box.left) / box.width) * WIDTH;
    read(((x - LEFT) / (WIDTH - LEFT - RIGHT)) * last, true);
  }

  const plot = svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title, onpointermove, onpointerleave: () => read(last) },
    levels.map((y) => [
      svg("line.grid", { x1: LEFT, x2: WIDTH - RIGHT, y1: toY(y), y2: toY(y) }),
      svg("text", { x: LEFT - 6, y: toY(y) + 4, "text-anchor": "end" }, number(y)),
    ]),
    ticks(0, last, 1)
      .filter((x) => x <= last)
      .map((x) => svg("text", { x: toX(x), y: HEIGHT - 5, "text-anchor": "middle" }, number(x))),
    cursor,
    lines.map((line, index) =>
      svg(
        `g.${colour(line, index)}`,
        svg("polyline", { points: line.points.map(([x, y]) => `${toX(x)},${toY(y)}`).join(" ") }),
        line.points.length <= 24 && line.points.map(([x, y]) => svg("circle", { cx: toX(x), cy: toY(y), r: 2.4 })),
      ),
    ),
  );
  read(last);
  return el("figure.card.chart", el("figcaption", el("b", title), place), plot, legend);
}
