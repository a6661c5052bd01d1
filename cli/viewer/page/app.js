// Routing, the header, and following a live run. A page is `{node, refresh?, isHeld?}`.
// One that is held stays as it is, so that a link does not move away from under the pointer.
import { counted, el, fill, get, part } from "./dom.js";
import { groupPage } from "./group.js";
import { overviewPage } from "./overview.js";
import { rolloutPage } from "./rollout.js";
import { tablePage } from "./table.js";

const PAGES = { "": overviewPage, rollouts: tablePage, group: groupPage, rollout: rolloutPage };
const POLL_MS = 2000;
const POLL_WHILE_READING_MS = 250;
const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");
let page = null;
let visits = 0;
let stamp = null;

async function route() {
  const visit = ++visits;
  const [name, words] = location.hash.replace(/^#\/?/, "").split("?");
  byId("to-overview").classList.toggle("current", !name);
  byId("to-rollouts").classList.toggle("current", !!name);
  byId("warnings").hidden = !!name;
  main.setAttribute("aria-busy", "true");
  let next;
  try {
    const open = Object.hasOwn(PAGES, name) ? PAGES[name] : overviewPage;
    next = await open(Object.fromEntries(new URLSearchParams(words)));
  } catch (error) {
    next = { node: el("p.alert.problem", error.message), refresh: route };
  }
  if (visit !== visits) return;
  page = next;
  fill(main, page.node).removeAttribute("aria-busy");
  scrollTo(0, 0);
}

function showStatus(status) {
  document.title = `${status.name} · Clawtree`;
  fill(byId("name"), status.name);
  byId("to-rollouts").hidden = status.job === "sft";
  const facts = [
    status.job,
    status.algorithm,
    status.step != null && `step ${status.step}${status.steps ? ` of ${status.steps}` : ""}`,
    status.job !== "sft" && counted(status.rollouts, "rollout"),
    !status.model?.startsWith("/") && status.model,
  ];
  fill(byId("facts"), facts.filter(Boolean).join(" · ")).title = status.model ?? "";
  fill(
    byId("alerts"),
    status.progress < 1 && el("p.alert", `Reading the log: ${Math.floor(100 * status.progress)}%`),
    status.problems.map((problem) => el("p.alert.problem", problem)),
  );
  const warning = ({ step, text }) => el("p.alert.warning", step != null && el("b", `Step ${step}: `), text);
  fill(byId("warnings"), status.warnings.toReversed().map(warning));
  fill(byId("warned"), status.warnings.length > 0 && el("span.badge", counted(status.warnings.length, "warning")));
}

async function poll() {
  let wait = POLL_MS;
  try {
    if (!document.hidden || stamp === null) {
      const status = await get("status");
      const now = JSON.stringify(status);
      if (status.progress < 1) wait = POLL_WHILE_READING_MS;
      if (now !== stamp) {
        showStatus(status);
        const held = page?.isHeld?.();
        if (!held) await (page ? page.refresh?.() : route());
        stamp = held ? null : now;
      }
    }
  } catch (error) {
    stamp = null;
    const reason = error instanceof TypeError ? "The viewer has stopped. Start it again to go on." : error.message;
    fill(byId("alerts"), el("p.alert.problem", reason));
  }
  setTimeout(poll, wait);
}

addEventListener("hashchange", route);
poll();
get("parts").then((names) => {
  const href = (name) => `?${new URLSearchParams({ part: name })}`;
  const tab = (name) => el(name === (part || names[0]) ? "a.current" : "a", { href: href(name) }, name);
  fill(byId("parts"), names.map(tab));
});
