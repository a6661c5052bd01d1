// Line charts, drawn by uPlot. The charts of one board zoom and smooth together.
import { el, link, number, update } from "./dom.js";
import uPlot from "./uplot/uPlot.esm.js";

export const COLOURS = [
  "#3577e0",
  "#e8820c",
  "#17a673",
  "#d6479b",
  "#8a63d2",
  "#1ea7c2",
  "#a68a1c",
  "#dc4a3d",
  "#6b8e23",
  "#8c6d62",
];
const GREY = "#7a8494";
const GRID = "#7a849428";
const FONT = '11px system-ui, "Liberation Sans", sans-serif';
const HEIGHT = 180;
const EXACT_DIGITS = 6;
const MAX_DOTS = 40;
const WHOLE_STEPS = Array.from({ length: 10 }, (_, power) => [1, 2, 5].map((factor) => factor * 10 ** power)).flat();
const KEYS = { ArrowLeft: -1, ArrowRight: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity };

export const colourOf = (index) => COLOURS[index % COLOURS.length];

export function dot(colour) {
  const node = el("i.dot");
  node.style.background = colour;
  return node;
}

// A debiased exponential moving average, as in TensorBoard.
function smoothed(values, weight) {
  let sum = 0;
  let mass = 0;
  return values.map((value) => {
    if (value == null) return null;
    sum = weight * sum + value;
    mass = weight * mass + 1;
    return sum / mass;
  });
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });
const tick = (value) => (Math.abs(value) >= 10_000 ? compact.format(value) : number(value, 4));

function valueRange(_, low, high) {
  if (low == null) return [0, 1];
  if (high - low <= Math.abs(high) * 1e-6) [low, high] = [Math.min(low, 0), high > 0 ? high : low < 0 ? 0 : 1];
  const margin = (high - low) * 0.06;
  return [low - margin, high + margin];
}

class Chart {
  #board;
  #data;
  #plot = null;
  #shape = null;
  #pointed = null;
  #place = el("span.muted");
  #legend = el("div.legend");
  #box;

  constructor(board, title) {
    this.#board = board;
    const onkeydown = (event) => this.#press(event);
    const onblur = () => this.#box.matches(":hover") || this.#plot?.setCursor({ left: -10, top: -10 });
    this.#box = el("div.plot", { tabindex: 0, role: "img", "aria-label": title, onkeydown, onblur });
    this.node = el(
      "figure.card.chart",
      el("figcaption", el("b", { title }, title), this.#place),
      this.#box,
      this.#legend,
    );
    new ResizeObserver(() => this.#resize()).observe(this.#box);
  }

  // A line has four series: its values, their smoothed form, and the two ends of its interval.
  show(data = this.#data) {
    this.#data = data;
    const columns = data.lines.flatMap(({ values, intervals }) => [
      values,
      intervals ? values : smoothed(values, this.#board.smoothing),
      ...[0, 1].map((end) => (this.#hasBand(intervals) ? intervals.map((each) => each?.[end] ?? null) : values)),
    ]);
    const shape = JSON.stringify(
      data.lines.map((line, index) => [line.name, this.#colour(index), this.#hasBand(line.intervals)]),
    );
    if (shape !== this.#shape) {
      this.#plot?.destroy();
      this.#plot = new uPlot(this.#options(), [data.steps, ...columns], this.#box);
      this.#shape = shape;
      this.#listen();
      this.#legend.style.setProperty("--lines", data.lines.length); // Room for the longer, exact values.
    } else this.#plot.setData([data.steps, ...columns]);
    this.#read(this.#pointed);
  }

  // Many bands would hide each other, so beside a total only the total has one.
  #hasBand(intervals) {
    const { lines } = this.#data;
    return !!intervals && (lines[0].name === "all" ? intervals === lines[0].intervals : lines.length <= 4);
  }

  #colour(index) {
    const { lines } = this.#data;
    if (lines[index].name === "all" && !this.#board.ofRuns) return lines.length > 1 ? GREY : COLOURS[0];
    const known = this.#board.names.indexOf(lines[index].name);
    return colourOf(known < 0 ? index : known);
  }

  #options() {
    const { lines } = this.#data;
    const line = ({ intervals }, index) => {
      const colour = this.#colour(index);
      const plain = { spanGaps: true, points: { show: false } };
      const show = (plot) => plot.series[0].idxs[1] - plot.series[0].idxs[0] < MAX_DOTS;
      const end = { ...plain, stroke: "#0000", show: this.#hasBand(intervals) };
      const points = { show, size: 5, width: 0, fill: colour };
      return [{ ...plain, stroke: `${colour}48`, points }, { ...plain, stroke: colour, width: 1.8 }, end, { ...end }];
    };
    const band = ({ intervals }, index) =>
      this.#hasBand(intervals) ? [{ series: [4 * index + 4, 4 * index + 3], fill: `${this.#colour(index)}22` }] : [];
    const axis = { stroke: GREY, font: FONT, ticks: { show: false }, gap: 4, grid: { stroke: GRID, width: 1 } };
    const dotColour = (_, series) => (series % 4 === 1 ? this.#colour((series - 1) / 4) : "#0000");
    return {
      width: this.#box.clientWidth || 300,
      height: HEIGHT,
      padding: [6, 22, 0, 0],
      legend: { show: false },
      scales: { x: { time: false, range: () => this.#board.range() }, y: { range: valueRange } },
      axes: [
        { ...axis, size: 20, incrs: WHOLE_STEPS, grid: { show: false }, values: (_, ticks) => ticks.map(tick) },
        { ...axis, size: 50, space: 28, values: (_, ticks) => ticks.map(tick) },
      ],
      series: [{}, ...lines.flatMap(line)],
      bands: lines.flatMap(band),
      cursor: {
        y: false,
        drag: { x: true, y: false, setScale: false, dist: 6 },
        points: { size: 8, width: 0, fill: dotColour },
        dataIdx: (_, __, index) => index,
        bind: { dblclick: () => null },
      },
      hooks: { setCursor: [(plot) => this.#read(plot.cursor.idx)], setSelect: [(plot) => this.#zoom(plot)] },
    };
  }

  #listen() {
    const { over } = this.#plot;
    let pressedAt = null;
    over.classList.toggle("leads", !!this.#data.filters);
    over.onpointerdown = (event) => (pressedAt = event.clientX);
    over.onclick = (event) => Math.abs(event.clientX - pressedAt) < 6 && this.#open(event.offsetY);
  }

  #resize() {
    const width = this.#box.clientWidth;
    if (width && width !== this.#plot.width) this.#plot.setSize({ width, height: HEIGHT });
  }

  #zoom(plot) {
    const { left, width } = plot.select;
    if (!width) return;
    plot.setSelect({ left: 0, width: 0 }, false);
    this.#board.zoom([Math.floor(plot.posToVal(left, "x")), Math.ceil(plot.posToVal(left + width, "x"))]);
  }

  // Among several runs, a point leads to the one whose line is nearest.
  #open(top = 0) {
    const { filters, steps, lines } = this.#data;
    const index = this.#pointed;
    if (!filters || index == null) return;
    const distance = ({ values }) => Math.abs(this.#plot.valToPos(values[index], "y") - top);
    const [nearest] = lines.filter(({ values }) => values[index] != null).sort((a, b) => distance(a) - distance(b));
    location.href = link("rollouts", { ...filters, step: steps[index] }, this.#board.ofRuns ? nearest.name : null);
  }

  #press(event) {
    if (event.key === "Enter") return this.#open();
    if (!Object.hasOwn(KEYS, event.key)) return;
    event.preventDefault();
    const { steps } = this.#data;
    const [low, high] = this.#board.range();
    const first = steps.findIndex((step) => step >= low);
    const last = steps.findLastIndex((step) => step <= high);
    if (first < 0 || last < first) return;
    const index = Math.min(Math.max((this.#pointed ?? last) + KEYS[event.key], first), last);
    this.#plot.setCursor({ left: this.#plot.valToPos(steps[index], "x"), top: 0 }, false);
    this.#read(index);
  }

  // The legend gives the exact values at the step that is pointed at. Otherwise it gives each line's latest.
  #read(pointed) {
    this.#pointed = pointed;
    const { axis, steps, lines } = this.#data;
    const entry = ({ name, values, intervals }, line) => {
      const index = pointed ?? values.findLastIndex((value) => value != null);
      const interval = intervals?.[index];
      return el(
        "span",
        { title: values[index] },
        dot(this.#colour(line)),
        (lines.length > 1 || name !== "all") && `${name} `,
        el("b", number(values[index], pointed == null ? 3 : EXACT_DIGITS)),
        interval && el("span.muted", ` (${number(interval[0], 2)} to ${number(interval[1], 2)})`),
      );
    };
    update(this.#place, pointed == null ? "latest" : `${axis} ${number(steps[pointed])}`);
    update(this.#legend, lines.map(entry));
  }
}

// A set of charts over the same steps, with their controls. `names` are the lines that keep one colour in all.
export class Board {
  names = [];
  smoothing = Number(sessionStorage.getItem("smoothing"));
  #charts = new Map();
  #span = [0, 1];
  #zoomed = null;
  #reset = el("button", { hidden: true, onclick: () => this.zoom(null) }, "Reset zoom");
  #hint = el("span.muted");

  constructor(ofRuns = false) {
    this.ofRuns = ofRuns;
    const weight = el("output", this.smoothing.toFixed(2));
    const oninput = ({ target }) => {
      this.smoothing = target.valueAsNumber;
      sessionStorage.setItem("smoothing", this.smoothing);
      update(weight, this.smoothing.toFixed(2));
      this.#redraw();
    };
    const slider = el("input", {
      type: "range",
      name: "smoothing",
      min: 0,
      max: 0.99,
      step: 0.01,
      value: this.smoothing,
      oninput,
    });
    this.controls = el("div.controls", el("label", "Smoothing", slider, weight), this.#reset, this.#hint);
  }

  range() {
    return this.#zoomed ?? this.#span;
  }

  zoom(range) {
    this.#zoomed = range;
    this.#reset.hidden = !range;
    this.#redraw();
  }

  // Draw each chart in the element that `home` gives it. One that is there already stays, and only gets new values.
  show(charts, home) {
    charts = charts.filter(({ steps }) => steps.length);
    const first = Math.min(...charts.map(({ steps }) => steps[0]));
    const last = Math.max(...charts.map(({ steps }) => steps.at(-1)));
    this.#span = last > first ? [first, last] : [first - 1, first + 1];
    this.controls.hidden = !charts.length;
    const leads = charts.some(({ filters }) => filters);
    update(this.#hint, "Drag to zoom. Arrow keys read each step.", leads && " Click a point for its rollouts.");
    const old = this.#charts;
    this.#charts = new Map(charts.map(({ title }) => [title, old.get(title) ?? new Chart(this, title)]));
    for (const [title, chart] of old) if (!this.#charts.has(title)) chart.node.remove();
    const placed = new Map();
    for (const data of charts) {
      const chart = this.#charts.get(data.title);
      const parent = home(data);
      const before = placed.get(parent);
      if (!chart.node.parentNode) before ? before.after(chart.node) : parent.prepend(chart.node);
      placed.set(parent, chart.node);
      chart.show(data);
    }
  }

  #redraw() {
    for (const chart of this.#charts.values()) chart.show();
  }
}

// A page's main charts, and a fold with all the others. `refresh` is called when that is first opened.
export function chartSections(board, refresh) {
  const main = el("div.charts");
  const others = el("div.charts");
  const more = el("details", { ontoggle: refresh }, el("summary", "All other metrics"), others);
  const show = (charts) => {
    board.show(charts, ({ headline }) => (headline ? main : others));
    more.hidden = !charts.some(({ axis }) => axis === "step");
  };
  return { main: el("div", board.controls, main), more, show, query: () => (more.open ? { everything: 1 } : {}) };
}
