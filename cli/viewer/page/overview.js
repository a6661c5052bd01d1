// The curves, and the totals for each harness.
import { chart } from "./chart.js";
import { el, fill, fold, get, link, number } from "./dom.js";

function totalsTable(totals) {
  const heads = ["Rollouts", "Faults", "Mean score", "Mean calls", "Mean seconds"];
  const row = ({ phase, harness, rollouts, faults, score, calls, wall_s }) =>
    el(
      "tr",
      el("td", harness),
      el("td", phase),
      el("td.figure", el("a", { href: link("rollouts", { phase, harness }) }, number(rollouts))),
      el("td.figure", faults ? el("a", { href: link("rollouts", { phase, harness, end: "fault" }) }, number(faults)) : 0),
      [score, calls, wall_s].map((value) => el("td.figure", number(value))),
    );
  const head = el("tr", el("th", "Harness"), el("th", "Phase"), heads.map((name) => el("th.figure", name)));
  const caption = el("caption", "Over the whole run");
  return el("div.card.scrolls", el("table.totals", caption, el("thead", head), el("tbody", totals.map(row))));
}

export async function overviewPage() {
  const top = el("div");
  const others = el("div.charts");
  const settings = el("dl.card.settings");
  const more = fold("All other metrics", () => others);

  async function refresh() {
    const run = await get("overview");
    const harnesses = [...new Set(run.totals.map((line) => line.harness))].sort();
    const end = Math.max(...run.charts.flatMap(({ lines }) => lines.map(({ points }) => points.at(-1)[0])));
    const drawn = (headline) => run.charts.filter((c) => c.headline === headline).map((c) => chart(c, harnesses, end));
    fill(
      top,
      el("div.charts", drawn(true)),
      run.totals.length > 0 && totalsTable(run.totals),
      !run.charts.length && !run.totals.length && el("p.empty", "The run has no step and no rollout yet."),
    );
    more.hidden = !fill(others, drawn(false)).childElementCount;
    fill(settings, Object.entries(run.settings).map(([key, value]) => el("div", el("dt", key), el("dd", value))));
  }

  await refresh();
  return { node: el("div.overview", top, more, fold("Settings", () => settings)), refresh };
}
