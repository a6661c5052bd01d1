// The table of rollouts. Its filters and order are kept in the address, so that a link brings them back.
import { counted, el, fill, get, link, number } from "./dom.js";
import { outcome } from "./parts.js";

const COLUMNS = [
  ["finished", "Rollout, by time", (row) => el("a.id", { href: link("rollout", { id: row.id }) }, row.id)],
  ["task", "Task", (row) => row.task],
  ["harness", "Harness", (row) => row.harness],
  ["phase", "Phase", (row) => row.phase],
  ["version", "Version", (row) => row.version, ".figure"],
  ["group", "Group", (row) => el("a", { href: link("group", { id: row.id }) }, row.group), ".figure"],
  ["score", "Score", outcome, ".figure"],
  ["end", "End", (row) => row.end],
  ["calls", "Calls", (row) => row.calls, ".figure"],
  ["wall_s", "Seconds", (row) => number(row.wall_s), ".figure"],
];

export async function tablePage(query) {
  const results = el("div");
  let asked = 0;

  function change(changes) {
    query = Object.fromEntries(Object.entries({ ...query, page: "", ...changes }).filter(([, value]) => value !== ""));
    history.replaceState(null, "", link("rollouts", query));
    refresh().catch((error) => fill(results, el("p.alert.problem", error.message)));
  }

  const oninput = ({ target }) => change({ [target.name]: target.value });
  const input = (name, type, more) => el("input", { name, type, value: query[name], oninput, ...more });
  const choices = Object.fromEntries(["harness", "phase", "end"].map((name) => [name, el("select", { name, oninput })]));
  const filters = el(
    "div.filters",
    el("label", "Task or rollout id", input("text", "search")),
    el("label", "Harness", choices.harness),
    el("label", "Phase", choices.phase),
    el("label", "End", choices.end),
    el("label", "Score from", input("low", "number", { step: "any" })),
    el("label", "Score to", input("high", "number", { step: "any" })),
    el("label", "Version", input("version", "number", { min: 0 })),
    el("label", "Group", input("group", "number", { min: 0 })),
  );

  function offer(name, values) {
    const all = [...new Set(["", ...values, query[name] ?? ""])];
    if (choices[name].options.length === all.length) return;
    fill(choices[name], all.map((value) => el("option", { value, selected: value === query[name] }, value || "any")));
  }

  function heading([key, title, , kind = ""]) {
    const sort = query.sort ?? "-finished";
    const order = sort === key ? "ascending" : sort === `-${key}` ? "descending" : null;
    const onclick = () => change({ sort: sort === key ? `-${key}` : key });
    const hint = key === "finished" ? "Sort by the time of finishing" : null;
    return el(`th${kind}`, { "aria-sort": order }, el("button", { onclick, title: hint }, title));
  }

  async function refresh() {
    const request = ++asked;
    const { rows, matching, total, page, pages, choices: values } = await get("table", query);
    if (request !== asked) return;
    for (const name in choices) offer(name, values[name]);
    const turn = (title, to) => el("button", { disabled: to < 1 || to > pages, onclick: () => change({ page: to }) }, title);
    const cells = (row) => COLUMNS.map(([, , show, kind = ""]) => el(`td${kind}`, show(row)));
    fill(
      results,
      el(
        "div.pager",
        el("span.count", matching < total && `${number(matching)} of `, counted(total, "rollout")),
        turn("Previous", page - 1),
        `Page ${number(page)} of ${number(pages)}`,
        turn("Next", page + 1),
      ),
      el(
        "div.card.scrolls",
        el("table.rollouts", el("thead", el("tr", COLUMNS.map(heading))), el("tbody", rows.map((row) => el("tr", cells(row))))),
        !rows.length && el("p.empty", total ? "No rollout matches." : "The run has no rollouts."),
      ),
    );
  }

  await refresh();
  return { node: el("div", filters, results), refresh, isHeld: () => results.querySelector("td a:hover") };
}
