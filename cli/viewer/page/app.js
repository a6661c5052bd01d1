// Routing, the header, and following live runs. A page is `{node, refresh?, shown?}`.
// `shown` is called once the page is in the document, and is told whether the user has come back to it.
import { counted, dotted, el, fill, get, link, run, update } from "./dom.js";
import { groupPage } from "./group.js";
import { overviewPage } from "./overview.js";
import { stateBadge } from "./parts.js";
import { rolloutPage } from "./rollout.js";
import { runsPage } from "./runs.js";
import { rolloutsPage, tasksPage } from "./tables.js";

const PAGES = { "": overviewPage, tasks: tasksPage, rollouts: rolloutsPage, group: groupPage, rollout: rolloutPage };
const TABS = { "": "Overview", tasks: "Tasks", rollouts: "Rollouts" };
const POLL_MS = 2000;
const POLL_WHILE_READING_MS = 200;
const [header, main, alerts] = ["header", "main", "#alerts"].map((selector) => document.querySelector(selector));
let hasSeveral = null;
let status = null;
let page = null;
let pageName = null;
let visits = 0;
let stamp = null;

const comparing = () => hasSeveral && !run;
const place = () => location.hash.replace(/^#\/?/, "").split("?");

// Each entry of the history has a key, under which its scroll position is kept.
function entryKey() {
  if (!history.state?.key) history.replaceState({ key: `scroll-${Math.random()}` }, "");
  return history.state.key;
}

async function route() {
  const visit = ++visits;
  const [name, words] = place();
  const scrolled = sessionStorage.getItem(entryKey());
  main.setAttribute("aria-busy", "true");
  showHeader();
  let next;
  try {
    const open = comparing() ? runsPage : Object.hasOwn(PAGES, name) ? PAGES[name] : overviewPage;
    next = await open(Object.fromEntries(new URLSearchParams(words)));
  } catch (error) {
    next = { node: el("p.alert.problem", error.message), refresh: route };
  }
  if (visit !== visits) return;
  page = next;
  pageName = name;
  fill(main, page.node).removeAttribute("aria-busy");
  scrollTo(0, Number(scrolled));
  page.shown?.(scrolled !== null);
}

function showHeader() {
  if (comparing()) return update(header, el("strong", { id: "name" }, "Runs"));
  const [name] = place();
  const current = Object.hasOwn(TABS, name) ? name : "rollouts";
  const hasRollouts = status.job !== "sft";
  const tab = ([key, title]) =>
    el(key === current ? "a.current" : "a", { id: `to-${title.toLowerCase()}`, href: link(key) }, title);
  const facts = dotted(
    status.job,
    status.algorithm,
    status.step != null && `step ${status.step}${status.steps ? ` of ${status.steps}` : ""}`,
    hasRollouts && counted(status.rollouts, "rollout"),
    !status.model?.startsWith("/") && status.model,
  );
  document.title = `${run || status.name} · Clawtree`;
  update(
    header,
    el(
      "span.title",
      hasSeveral && [el("a", { href: "./" }, "Runs"), el("span.muted", "/")],
      el("strong", { id: "name" }, run || status.name),
      stateBadge(status.state),
    ),
    el(
      "nav",
      Object.entries(TABS)
        .slice(0, hasRollouts ? 3 : 1)
        .map(tab),
    ),
    el(
      "a",
      { id: "warned", href: "#/" },
      status.warnings > 0 && el("span.badge.warn", counted(status.warnings, "warning")),
    ),
    el("span", { id: "facts", title: status.model }, facts),
  );
}

// While the user reads a chart, aims at a link or has text selected, the page stays as it is.
const isSelecting = () => !getSelection().isCollapsed;
const isHeld = () => isSelecting() || main.querySelector(".plot:hover, .plot:focus-visible, td a:hover");

async function follow() {
  hasSeveral ??= (await get("runs")).length > 0;
  status = await get(comparing() ? "runs" : "status");
  const now = JSON.stringify(status);
  if (now === stamp) return;
  if (!isSelecting()) showHeader();
  if (page && isHeld()) return;
  update(
    alerts,
    status.progress < 1 && el("p.alert", `Reading the log: ${Math.floor(100 * status.progress)}%`),
    status.problems?.map((problem) => el("p.alert.problem", problem)),
  );
  await (page ? page.refresh?.() : route());
  stamp = now;
}

async function poll() {
  try {
    if (!document.hidden || stamp === null) await follow();
  } catch (error) {
    stamp = null;
    const reason = error instanceof TypeError ? "The viewer has stopped. Start it again to go on." : error.message;
    update(alerts, el("p.alert.problem", reason));
  }
  const isReading = status?.progress < 1 || (status?.indexing && page?.searches?.());
  setTimeout(poll, isReading ? POLL_WHILE_READING_MS : POLL_MS);
}

history.scrollRestoration = "manual";
addEventListener("scroll", () => {
  // The history moves before `hashchange` says so, and a late scroll of the old page is not the new entry's.
  if (place()[0] === pageName && !main.hasAttribute("aria-busy")) sessionStorage.setItem(entryKey(), scrollY);
});
addEventListener("hashchange", () => status && route());
poll();
