// A table that the server filters, sorts and pages. Its state is kept in the address, so that a link, or going back,
// brings it back. A column is `{key, title, show, figure?, hint?, when?}`, and `when` may hide it for some answers.
import { counted, el, get, link, number, update } from "./dom.js";

const TYPING_MS = 200;

export class Listing {
  filters = el("div.filters");
  results = el("div");
  #options;
  #selects = new Map();
  #asked = 0;
  #typingIn = null;
  #timer = null;

  // `options` has the `page`, its `route`, the `noun` of a row, the `columns`, the first `sort`, and optionally
  // `below(row)` for a second line, and `answered(answer)`.
  constructor(query, options) {
    this.query = query;
    this.#options = options;
  }

  input(title, name, type, more) {
    const oninput = ({ target }) => this.change({ [name]: target.value }, target);
    const onblur = () => (this.#typingIn = null);
    return el("label", title, el("input", { name, type, value: this.query[name], oninput, onblur, ...more }));
  }

  // Without `titles`, the server's answer gives the choices, and a filter that has none is hidden.
  select(title, name, { titles, named = (value) => value, least = 2 } = {}) {
    const select = el("select", { name, oninput: ({ target }) => this.change({ [name]: target.value }) });
    const label = el("label", title, select);
    const offer = (values) => {
      const all = [...new Set(["", ...values, this.query[name] ?? ""])];
      label.hidden = values.length < least && !this.query[name];
      update(
        select,
        all.map((value) => el("option", { value }, titles?.[value] ?? (value ? named(value) : "any"))),
      );
      select.value = this.query[name] ?? "";
    };
    if (titles) offer(Object.keys(titles));
    else this.#selects.set(name, offer);
    return label;
  }

  // Each change is an entry of the history, but all that is typed into one field is one change.
  change(changes, field = null) {
    this.query = Object.fromEntries(
      Object.entries({ ...this.query, page: "", ...changes }).filter(([, value]) => value !== ""),
    );
    const address = link(this.#options.page, this.query);
    if (field && field === this.#typingIn) history.replaceState(history.state, "", address);
    else history.pushState(null, "", address);
    this.#typingIn = field;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.refresh(), field ? TYPING_MS : 0);
  }

  async refresh() {
    const request = ++this.#asked;
    const answer = await get(this.#options.route, this.query).catch((error) => ({ error }));
    if (request !== this.#asked) return;
    if (answer.error) return void update(this.results, el("p.alert.problem", answer.error.message));
    for (const [name, offer] of this.#selects) offer(answer.choices[name]);
    this.#options.answered?.(answer);
    update(this.results, this.#pager(answer), this.#table(answer));
  }

  #pager({ matching, total, page, pages }) {
    const turn = (title, to) =>
      el("button", { disabled: to < 1 || to > pages, onclick: () => this.change({ page: to }) }, title);
    return el(
      "div.pager",
      el("span.count", matching < total && `${number(matching)} of `, counted(total, this.#options.noun)),
      turn("Previous", page - 1),
      el("span", `Page ${number(page)} of ${number(pages)}`),
      turn("Next", page + 1),
    );
  }

  #heading({ key, title, figure, hint }) {
    const sort = this.query.sort ?? this.#options.sort;
    const order = sort === key ? "ascending" : sort === `-${key}` ? "descending" : null;
    const onclick = () => this.change({ sort: sort === key ? `-${key}` : key });
    return el(figure ? "th.figure" : "th", { "aria-sort": order }, el("button", { onclick, title: hint }, title));
  }

  #table(answer) {
    const { page, noun, below } = this.#options;
    const columns = this.#options.columns.filter(({ when }) => !when || when(answer));
    const lines = (row) => {
      const second = below?.(row);
      const cells = columns.map(({ show, figure }) => el(figure ? "td.figure" : "td", show(row)));
      return [el("tr", cells), second && el("tr.below", el("td", { colspan: columns.length }, second))];
    };
    const head = el(
      "thead",
      el(
        "tr",
        columns.map((column) => this.#heading(column)),
      ),
    );
    return el(
      "div.card.scrolls",
      el(`table.${page}`, head, el("tbody", answer.rows.map(lines))),
      !answer.rows.length && el("p.empty", answer.total ? `No ${noun} matches.` : `The run has no ${noun}s.`),
    );
  }
}
