// A group's rollouts side by side. The messages that all of them begin with are shown once.
import { counted, el, fill, get, link } from "./dom.js";
import { advantageBadge, cutOff, ending, label, message, outcome, verdict, withAdvantages } from "./parts.js";
import { lastScreen, screen } from "./screen.js";

function commonOpening(rollouts) {
  const openings = rollouts.filter(({ calls }) => calls.length).map(({ calls }) => calls[0].messages.slice(0, -1));
  if (openings.length < 2) return [];
  const [first] = openings;
  const differs = (each, at) => openings.some((other) => JSON.stringify(other[at]) !== JSON.stringify(each));
  const count = first.findIndex(differs);
  return count < 0 ? first : first.slice(0, count);
}

const distinct = (values) => [...new Set(values.filter((value) => value != null))];

function column(rollout, skipped) {
  const whole = el("span");
  const slots = rollout.calls.map(() => el("span"));
  const turn = (call, index) => {
    const messages = call.step && index ? call.messages.slice(-1) : call.messages.slice(index ? 0 : skipped);
    const head = el("h3", `Call ${index + 1}`, label(call), slots[index], cutOff(call));
    return el("div.turn", head, call.step && screen(call.step), messages.map((each) => message(each, call.step?.screen)));
  };
  const name = el("a.id", { href: link("rollout", { id: rollout.id }) }, rollout.id);
  const node = el(
    "section.card.member",
    el("h2", outcome(rollout, "score "), whole),
    el("div.about", el("p.muted", name, ` ${ending(rollout)}`), verdict(rollout)),
    rollout.calls.map(turn),
    rollout.last_screen && el("div.turn", el("h3", "The last screen"), lastScreen(rollout)),
  );
  node.querySelectorAll(".turn").forEach((each, index) => (each.style.gridRow = index + 2));

  function showAdvantages({ kind, calls, left_out }) {
    const values = calls[rollout.id] ?? [];
    const own = distinct(values);
    const byCall = Object.values(calls).some((each) => distinct(each).length > 1);
    if (left_out[rollout.id]) fill(whole, advantageBadge(null)).title = left_out[rollout.id];
    else if (own.length === 1) fill(whole, advantageBadge(own[0], kind));
    values.forEach((value, index) => (byCall || value == null) && fill(slots[index], advantageBadge(value, kind)));
  }

  return { node, showAdvantages };
}

export async function groupPage({ id }) {
  const node = el("div.group");
  let shown = 0;

  async function refresh() {
    const { size, rollouts, earlier, later } = await get("group", { id, shown });
    if (size === shown) return;
    shown = size;
    const [first] = rollouts;
    const opening = commonOpening(rollouts);
    const columns = rollouts.map((rollout) => column(rollout, opening.length));
    const notes = el("div.notes");
    withAdvantages(first, notes, (advantages) => columns.forEach((each) => each.showAdvantages(advantages)));
    const place = first.phase === "train" ? `group ${first.group}` : first.phase;
    const other = (title, member) => member && [" · ", el("a", { href: link("group", { id: member }) }, title)];
    const firstScreen = rollouts.find(({ calls }) => calls.length)?.calls[0].step?.screen;
    const members = el(firstScreen ? "div.members.narrow" : "div.members", columns.map((each) => each.node));
    const hint = el("span", " · scroll sideways for more");
    new ResizeObserver(() => (hint.hidden = members.scrollWidth <= members.clientWidth)).observe(members);
    const shortcut = (rollout, index) => {
      const onclick = () => members.scrollTo({ left: columns[index].node.offsetLeft, behavior: "smooth" });
      return el("button", { onclick, title: rollout.id, "aria-current": rollout.id === id && "true" }, outcome(rollout));
    };
    members.style.setProperty("--rows", 2 + Math.max(...rollouts.map(({ calls }) => calls.length)));
    fill(
      node,
      el("h1", first.task || "Conversations"),
      el(
        "p.muted",
        [first.harness, place, `version ${first.version}`, counted(size, "rollout")].filter(Boolean).join(" · "),
        hint,
        other("Earlier ones", earlier),
        other("Later ones", later),
      ),
      notes,
      opening.length > 0 && el("section.card.opening", el("h2", "All begin with"), opening.map((each) => message(each, firstScreen))),
      size > 1 && el("div.scores", el("span.muted", "Scores"), rollouts.map(shortcut)),
      members,
    );
  }

  await refresh();
  return { node, refresh };
}
