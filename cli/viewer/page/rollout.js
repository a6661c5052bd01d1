// One rollout: its call tree and verdict, and beside them each call's messages and tokens.
import { counted, el, fill, fold, get, link, number } from "./dom.js";
import { advantageBadge, cutOff, direction, ending, label, message, outcome, verdict, withAdvantages } from "./parts.js";
import { lastScreen, screen } from "./screen.js";

const OPEN_TOKENS = 4000;
const UNLIKELY = Math.log(0.1);

// A conversation runs straight down. What branches off it is indented under the call that it starts from.
function tree(calls, entry) {
  const children = Map.groupBy(calls.keys(), (index) => calls[index].parent);
  function line(start) {
    const items = [];
    for (let index = start; index != null; ) {
      const below = children.get(index) ?? [];
      const next = below.findLast((child) => calls[child].label === calls[index].label);
      items.push(el("li", entry(index), below.filter((child) => child !== next).map(line)));
      index = next;
    }
    return el("ol", items);
  }
  return el("div.tree", (children.get(null) ?? []).map(line));
}

function origin({ parent, shared, dropped }) {
  if (parent == null) return "starts a conversation";
  if (dropped <= 0) return `continues call ${parent + 1}`;
  return `keeps ${counted(shared, "token")} of call ${parent + 1} and drops ${number(dropped)}`;
}

function tokens({ ids, pieces, logprobs, versions }, decoded) {
  const token = (piece, at) => {
    const title = `token ${ids[at]} · probability ${number(Math.exp(logprobs[at]))} · version ${versions[at]}`;
    return el(logprobs[at] < UNLIKELY ? "span.token.unlikely" : "span.token", { title }, piece.replaceAll("\n", "↵\n"));
  };
  return el(decoded ? "pre.tokens" : "pre.tokens.ids", pieces.map(token));
}

function tokenKey({ phase }) {
  const entry = (kind, sample, meaning) => el(`p.${kind}`, el("span.token", sample), ` ${meaning}`);
  return el(
    "section.card.key",
    el("h2", "Sampled tokens"),
    phase === "train" && [
      entry("up", "green", "trained, advantage above 0"),
      entry("down", "red", "trained, advantage below 0"),
      entry("level", "grey", "advantage 0, or not trained"),
    ],
    el("p", el("span.token.unlikely", "dotted"), " probability under 0.1"),
    el("p.muted", "The shades only tell tokens apart. Point at one for its id and probability."),
  );
}

function callCard(call, index, advantages, { decoded, open }) {
  const sampled = call.tokens.ids.length;
  const sizes = `${number(call.prompt_tokens)} tokens in, ${number(call.reply_tokens)} out`;
  return el(
    "section.card.call",
    el(
      "h2",
      `Call ${index + 1}`,
      label(call),
      advantages,
      cutOff(call),
      el("span.muted", `${origin(call)} · ${sizes}`),
    ),
    el(
      "div.beside",
      call.step && screen(call.step),
      el(
        "div.grows",
        call.messages.map((each) => message(each, call.step?.screen)),
        call.added > 0 && fold(`Added context: ${counted(call.added, "token")}`, () => el("pre.context", call.context)),
        sampled > 0 && fold(`Sampled reply: ${counted(sampled, "token")}`, () => tokens(call.tokens, decoded), open),
      ),
    ),
  );
}

export async function rolloutPage({ id }) {
  const rollout = await get("rollout", { id });
  const { calls, decoded } = rollout;
  const open = calls.reduce((sum, call) => sum + call.tokens.ids.length, 0) <= OPEN_TOKENS;
  const inCards = calls.map(() => el("span"));
  const inTree = calls.map(() => el("span"));
  const cards = calls.map((call, index) => callCard(call, index, inCards[index], { decoded, open }));
  const entry = (index) =>
    el("button", { onclick: () => cards[index].scrollIntoView() }, el("b", index + 1), label(calls[index]), inTree[index]);
  const notes = el("div.notes");
  function showAdvantages({ kind, calls: byRollout, left_out }) {
    if (left_out[id]) notes.append(el("p.alert", `This rollout is not trained on: ${left_out[id]}.`));
    cards.forEach((card, index) => {
      const value = byRollout[id]?.[index];
      fill(inCards[index], byRollout[id] && advantageBadge(value, kind));
      fill(inTree[index], byRollout[id] && advantageBadge(value));
      card.className = `card call ${direction(value)}`;
    });
  }
  const refresh = () => withAdvantages(rollout, notes, showAdvantages);
  refresh();
  const facts = [rollout.harness, rollout.phase, `version ${rollout.version}`, ending(rollout), `${number(rollout.wall_s)} s`];
  const found = verdict(rollout);
  const node = el(
    "div.rollout",
    el("h1", rollout.task || "Conversation", el("span.id.muted", rollout.id)),
    el("p.muted", facts.filter(Boolean).join(" · "), " · ", el("a", { href: link("group", { id }) }, "Compare with its group")),
    notes,
    !decoded && el("p.alert", "The model's tokenizer is not on this machine, so tokens are shown as ids."),
    el(
      "div.beside",
      el(
        "aside",
        el("section.card", el("h2", "Score", outcome(rollout)), found),
        calls.length > 0 && el("section.card", el("h2", "Call tree"), tree(calls, entry)),
        calls.some((call) => call.tokens.ids.length) && tokenKey(rollout),
      ),
      el(
        "div.grows",
        cards,
        !calls.length && el("p.card.empty", "No model call was recorded."),
        rollout.last_screen && el("section.card", el("h2", "The last screen"), lastScreen(rollout)),
      ),
    ),
  );
  return { node, refresh };
}
