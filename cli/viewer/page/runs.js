// Several runs: a list to choose from, the settings in which the chosen ones differ, and their curves together.
import { Board, chartSections, colourOf, COLOURS, dot } from "./chart.js";
import { el, get, link, number, update } from "./dom.js";
import { duration, stateBadge } from "./parts.js";

const score = (value) =>
  el(
    "td.figure",
    number(value?.value),
    value?.low != null && el("small.muted", ` ${number(value.low, 2)} to ${number(value.high, 2)}`),
  );

export async function runsPage(query) {
  const [alerts, list, settings] = [el("div"), el("div.card.scrolls.run-list"), el("div")];
  const board = new Board(true);
  const charts = chartSections(board, refresh);
  let asked = 0;

  function choose() {
    const names = [...list.querySelectorAll(":checked")].map((box) => box.value);
    query = { drawn: names.join("\n") || "\n" };
    history.replaceState(history.state, "", link("", query));
    refresh();
  }

  const swatch = ({ name }) => dot(board.names.includes(name) ? colourOf(board.names.indexOf(name)) : "#0000");

  function row(run) {
    const box = el("input", {
      type: "checkbox",
      value: run.name,
      checked: run.drawn,
      "aria-label": `Draw ${run.name}`,
      onchange: choose,
    });
    return el(
      "tr",
      el("td", box, swatch(run), el("a", { href: link("", {}, run.name) }, run.name)),
      el("td", stateBadge(run.state) ?? "–"),
      el("td", run.job, run.algorithm && ` · ${run.algorithm}`),
      el("td", { title: run.model }, run.model?.split("/").at(-1)),
      el("td.figure", number(run.step), run.steps && ` of ${number(Number(run.steps))}`),
      [run.latest, run.before, run.after].map(score),
      el("td.figure", duration(run.wall_s)),
    );
  }

  function differences(differing, runs) {
    const drawn = runs.filter((run) => run.drawn).map((run) => el("th", swatch(run), run.name));
    if (drawn.length < 2) return null;
    const line = ([key, values]) =>
      el(
        "tr",
        el("td", key),
        values.map((value) => el("td", { title: value }, value ?? "–")),
      );
    const rows = Object.entries(differing).map(line);
    if (!rows.length) return el("p.card.muted", "These runs have the same settings.");
    const head = el("thead", el("tr", el("th", "Setting"), drawn));
    return el(
      "div.card.scrolls.run-list",
      el("table.differences", el("caption", "Settings that differ"), head, el("tbody", rows)),
    );
  }

  async function refresh() {
    const request = ++asked;
    const found = await get("comparison", { ...query, ...charts.query() });
    if (request !== asked) return;
    const figures = ["Step", "Latest score", "Held-out before", "Held-out after", "Time"].map((name) =>
      el("th.figure", name),
    );
    const head = el(
      "thead",
      el(
        "tr",
        ["Run", "State", "Job", "Model"].map((name) => el("th", name)),
        figures,
      ),
    );
    // Among a few runs, each keeps its colour whichever are drawn.
    board.names = found.runs.filter((run) => run.drawn || found.runs.length <= COLOURS.length).map(({ name }) => name);
    update(
      alerts,
      found.problems.map((problem) => el("p.alert.problem", problem)),
    );
    update(list, el("table.runs", head, el("tbody", found.runs.map(row))));
    found.runs.forEach((run, index) => (list.querySelectorAll("input")[index].checked = run.drawn));
    update(settings, differences(found.settings, found.runs));
    charts.show(found.charts);
  }

  await refresh();
  return { node: el("div", alerts, list, settings, charts.main, charts.more), refresh };
}
