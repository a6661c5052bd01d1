// The table of rollouts with its search, and the table of tasks.
import { Board } from "./chart.js";
import { counted, el, fill, link, number, percent, signed, update } from "./dom.js";
import { Listing } from "./listing.js";
import { marks, outcome, phaseName, share } from "./parts.js";

const WITHIN = {
  "": "all text",
  prompts: "prompts",
  replies: "replies",
  results: "tool results",
  checker: "checker output",
};
const FOUND_IN = { prompts: "prompt", replies: "reply", results: "tool result", checker: "checker" };
const figure = (key, title, show = (row) => number(row[key]), more = {}) => ({
  key,
  title,
  show,
  figure: true,
  ...more,
});
const some = (key) => ({ when: ({ rows }) => rows.some((row) => row[key] != null && row[key] !== 0) });
const overTime = (task, more) => link("rollouts", { task, sort: "finished", ...more });

function stepOf({ step, estimated }) {
  const title = "This run did not record which step trained a rollout. It was this one, or one soon after.";
  return estimated ? el("span", { title }, `≈ ${step}`) : number(step);
}

export async function rolloutsPage(query) {
  const board = new Board();
  const chart = el("div");
  const notes = el("div");
  const heading = el("div");
  const opened = (row) => link("rollout", { id: row.id, search: listing.query.search });
  const columns = [
    {
      key: "finished",
      title: "Rollout",
      hint: "Sort by the time of finishing",
      show: (row) => el("a.id", { href: opened(row) }, row.id),
    },
    { key: "task", title: "Task", show: ({ task }) => el("a.plain", { href: overTime(task), title: task }, task) },
    { key: "harness", title: "Harness", show: (row) => row.harness },
    { key: "phase", title: "Phase", show: (row) => phaseName(row.phase) },
    figure("step", "Step", stepOf, {
      hint: "The step that trained on it, or after which it was evaluated",
      when: ({ has_steps }) => has_steps,
    }),
    figure("version", "Version", undefined, { hint: "The policy version when its group began" }),
    figure("group", "Group", (row) => el("a", { href: link("group", { id: row.id }) }, row.group)),
    figure("score", "Score", (row) => [marks(row), outcome(row)]),
    { key: "end", title: "End", show: (row) => row.end },
    figure("calls", "Calls"),
    figure("wall_s", "Seconds"),
  ];
  const below = ({ found }) =>
    found && [
      el("span.badge", FOUND_IN[found.kind]),
      el("span.passage", found.before, el("mark", found.match), found.after),
    ];

  function answered({ chart: drawn, unsearched, has_steps }) {
    const { task } = listing.query;
    const all = el("button", { onclick: () => listing.change({ task: "" }) }, "Show all tasks");
    step.hidden = !has_steps;
    update(heading, task && el("h1", task, all));
    update(
      notes,
      unsearched > 0 &&
        el("p.alert", `${counted(unsearched, "rollout")} not searched yet, since the index is catching up.`),
    );
    board.show(drawn ? [drawn] : [], () => chart);
  }

  const listing = new Listing(query, {
    page: "rollouts",
    route: "table",
    noun: "rollout",
    sort: "-finished",
    columns,
    below,
    answered,
  });
  const step = listing.input("Step", "step", "number", { min: 0 });
  const placeholder = "Words, such as rm -rf";
  const title = "Letter case and punctuation are ignored. End with * to match the start of a word.";
  fill(
    listing.filters,
    listing.input("Search", "search", "search", { placeholder, title }),
    listing.select("Within", "within", { titles: WITHIN }),
    listing.input("Task or rollout id", "text", "search"),
    listing.select("Source", "source"),
    listing.select("Harness", "harness"),
    listing.select("Phase", "phase", { named: phaseName }),
    listing.select("End", "end"),
    listing.select("Only", "mark", { least: 1 }),
    step,
    listing.input("Version", "version", "number", { min: 0 }),
    listing.input("Group", "group", "number", { min: 0 }),
    listing.input("Score from", "low", "number", { step: "any" }),
    listing.input("Score to", "high", "number", { step: "any" }),
  );
  await listing.refresh();
  const node = el("div", heading, listing.filters, notes, board.controls, chart, listing.results);
  return { node, refresh: () => listing.refresh(), searches: () => listing.query.search };
}

export async function tasksPage(query) {
  const change = ({ change: value }) =>
    value == null ? "–" : el(value > 0 ? "span.up" : value < 0 ? "span.down" : "span", signed(value));
  const opened = ({ task, phase }) => overTime(task, { phase, harness: listing.query.harness });
  const columns = [
    { key: "task", title: "Task", show: (row) => el("a", { href: opened(row), title: row.task }, row.task) },
    { key: "phase", title: "Phase", show: (row) => phaseName(row.phase) },
    figure("attempts", "Attempts"),
    figure("faults", "Faults", undefined, some("faults")),
    figure("hinted", "Hinted", undefined, {
      hint: "Attempts with a hint, which the scores here leave out",
      ...some("hinted"),
    }),
    figure("unearned", "Unearned", undefined, {
      hint: "Attempts in which unearned reward was found",
      ...some("unearned"),
    }),
    figure("solved", "Solved", ({ solved }) => (solved == null ? "–" : share(solved, percent(solved))), {
      hint: "The share of full scores",
    }),
    figure("mean", "Mean score"),
    figure("first", "First score", undefined, { hint: "The mean under the earliest policy version that tried it" }),
    figure("last", "Last score", undefined, { hint: "The mean under the latest version, if there were several" }),
    figure("change", "Change", change),
    {
      key: "set_aside",
      title: "Set aside",
      show: (row) => row.set_aside && el("span.badge.warn", row.set_aside.replaceAll("_", " ")),
    },
  ];
  const below = ({ set_aside, why }) => set_aside && why && el("span.reason", `Why: ${why}`);
  const listing = new Listing(query, { page: "tasks", route: "tasks", noun: "task", sort: "solved", columns, below });
  fill(
    listing.filters,
    listing.input("Task", "text", "search"),
    listing.select("Source", "source"),
    listing.select("Harness", "harness"),
    listing.select("Phase", "phase", { named: phaseName }),
    listing.select("Only", "mark", { least: 1 }),
  );
  await listing.refresh();
  return { node: el("div", listing.filters, listing.results), refresh: () => listing.refresh() };
}
