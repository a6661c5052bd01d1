// One run at a glance: how it stands, its warnings, its main scores, its curves and its totals.
import { Board, chartSections } from "./chart.js";
import { el, fold, get, link, number, signed, update } from "./dom.js";
import { duration, interval, moment, phaseName } from "./parts.js";

function stateAlert(state) {
  const resumes = "The same command resumes it.";
  if (state?.name === "dead")
    return el("p.alert.problem", `The run has given no sign of life since ${moment(state.time)}. ${resumes}`);
  if (state?.name === "failed")
    return el("p.alert.problem", `The run failed on ${moment(state.time)}: ${state.detail}`);
  return state?.name === "stopped" && el("p.alert", `The run was stopped on ${moment(state.time)}. ${resumes}`);
}

// One that is over keeps its finding, and loses its advice.
function warning({ step, last_step: last = step, text, over, rollouts = [] }) {
  const steps = last > step ? `Steps ${step} to ${last}: ` : `Step ${step}: `;
  const links = rollouts.slice(0, 8).map((id) => [" ", el("a.id", { href: link("rollout", { id }) }, id)]);
  const finding = text.split(/(?<=\.) (?=[A-Z])/)[0];
  return el(
    over ? "p.alert.over" : "p.alert.warning",
    over && el("span.badge", "over"),
    step != null && el("b", steps),
    over ? finding : text,
    links,
  );
}

function tiles({ before, after, latest, wall_s, set_aside }, totals) {
  const tile = (title, value, note) =>
    el("div.card.tile", el("span.muted", title), el("b", value), el("span.muted", note));
  const heldout = (title, score) => score && tile(`${title}, step ${score.step}`, number(score.value), interval(score));
  const change = after && after.value - before.value;
  const faults = totals.reduce((sum, line) => sum + line.faults, 0);
  return [
    heldout("Held-out before", before),
    heldout("Held-out after", after),
    after &&
      tile(
        "Held-out change",
        el(change > 0 ? "span.up" : change < 0 ? "span.down" : "span", signed(change)),
        "after, less before",
      ),
    latest &&
      tile(
        latest.step ? `Mean score, step ${latest.step}` : "Mean score",
        number(latest.value),
        interval(latest) || (latest.step && "in training"),
      ),
    set_aside > 0 &&
      tile("Tasks set aside", number(set_aside), el("a", { href: link("tasks", { mark: "set aside" }) }, "See why")),
    faults > 0 && tile("Faults", number(faults), el("a", { href: link("rollouts", { end: "fault" }) }, "See them")),
    wall_s != null && tile("Time", duration(wall_s), "over all launches"),
  ];
}

function totalsTable(totals) {
  const heads = ["Rollouts", "Faults", "Mean score", "Mean calls", "Mean seconds"];
  const row = ({ phase, step, harness, rollouts, faults, score, calls, wall_s }) =>
    el(
      "tr",
      el("td", step == null ? phaseName(phase) : `held-out, step ${step}`),
      el("td", harness),
      el("td.figure", el("a", { href: link("rollouts", { phase, harness, step }) }, number(rollouts))),
      el(
        "td.figure",
        faults ? el("a", { href: link("rollouts", { phase, harness, step, end: "fault" }) }, number(faults)) : 0,
      ),
      [score, calls, wall_s].map((value) => el("td.figure", number(value))),
    );
  const head = el(
    "tr",
    el("th", "Phase"),
    el("th", "Harness"),
    heads.map((name) => el("th.figure", name)),
  );
  return el(
    "div.card.scrolls",
    el("table.totals", el("caption", "Totals"), el("thead", head), el("tbody", totals.map(row))),
  );
}

export async function overviewPage() {
  const [alerts, scores, totals, past] = [el("div.warnings"), el("div.tiles"), el("div"), el("div")];
  const settings = el("dl.card.settings");
  const board = new Board();
  const charts = chartSections(board, refresh);

  async function refresh() {
    const run = await get("overview", charts.query());
    const { true: over = [], false: open = [] } = Object.groupBy(run.warnings.toReversed(), (each) => each.over);
    const isEmpty = !run.charts.length && !run.totals.length;
    board.names = [...new Set(run.totals.map((line) => line.harness))].sort();
    update(
      alerts,
      stateAlert(run.state),
      open.map(warning),
      isEmpty && el("p.empty", "The run has no step and no rollout yet."),
    );
    update(scores, tiles(run.scores, run.totals));
    charts.show(run.charts);
    update(totals, run.totals.length > 0 && totalsTable(run.totals));
    update(past, over.length > 0 && el("section.card.warnings", el("h2", "Earlier warnings"), over.map(warning)));
    update(
      settings,
      Object.entries(run.settings).map(([key, value]) => el("div", el("dt", key), el("dd", value))),
    );
  }

  await refresh();
  return {
    node: el(
      "div.overview",
      alerts,
      scores,
      charts.main,
      totals,
      past,
      charts.more,
      fold("Settings", () => settings),
    ),
    refresh,
  };
}
