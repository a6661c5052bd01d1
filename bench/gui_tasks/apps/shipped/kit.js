// The page contract and the widgets that the shipped apps share. A screen is a function of the state alone.
let state, trail, definition;

function el(tag, props, ...children) {
  const {id, tap, label, ...rest} = props;
  const node = Object.assign(document.createElement(tag), rest);
  if (id) node.dataset.testid = id;
  if (label) node.setAttribute('aria-label', label);
  if (tap) node.onclick = () => change({action: 'tap', id}, tap);
  node.append(...children.flat(3).filter(child => child || child === 0));
  return node;
}

const view = () => state.ui.stack.at(-1);
const go = (name, values) => state.ui.stack.push({name, ...values});
const root = (name, values) => { state.ui = {stack: [{name, ...values}], asking: null}; };
const back = () => { if (state.ui.asking) state.ui.asking = null; else if (state.ui.stack[1]) state.ui.stack.pop(); };
const byId = (list, id) => list.find(item => item.id === id);
const newId = (list, prefix) => prefix + (Math.max(99, ...list.map(item => Number(item.id.slice(prefix.length)))) + 1);
const money = cents => `€${(cents / 100).toFixed(2)}`;

const header = (title, ...actions) => el('header', {},
  state.ui.stack[1] && el('button', {id: 'back', label: 'Back', className: 'back', tap: back}, '←'),
  el('h1', {}, title), actions);
const main = (...children) => el('main', {}, children);
const heading = text => el('h2', {}, text);
const card = (...children) => el('div', {className: 'card'}, children);
const empty = text => el('div', {className: 'empty'}, text);
const button = (id, text, tap, kind = '', disabled = false) =>
  el('button', {id, tap, disabled, className: `button ${kind}`}, text);
const row = ({id, tap, lead, text, sub, value, end}) => el(tap ? 'button' : 'div', {id, tap, className: 'row'}, lead,
  el('span', {className: 'grow'}, text, sub && el('span', {className: 'sub'}, sub)),
  value !== undefined && el('span', {className: 'value'}, value), end);
const toggle = (id, text, owner, key) => row({id, text, tap: () => { owner[key] = !owner[key]; },
  end: el('span', {className: `switch ${owner[key] ? 'on' : ''}`})});
const chips = (key, options) => el('div', {className: 'chips'}, options.map(option => el('button',
  {id: `${key}-${option}`, className: view()[key] === option ? 'on' : '', tap: () => { view()[key] = option; }}, option)));
const tabs = names => el('nav', {}, Object.entries(names).map(([name, text]) => el('button',
  {id: `tab-${name}`, className: view().name === name ? 'on' : '', tap: () => root(name, definition.starts?.[name])},
  text)));
const badge = text => el('span', {className: 'badge',
  style: `background: hsl(${[...text].reduce((sum, letter) => sum + letter.codePointAt(0) * 7, 0) % 360} 45% 45%)`},
  [...text][0]);
const field = (key, text, placeholder = '') => el('div', {className: 'row'}, text && el('label', {}, text),
  el('input', {id: key, label: text || placeholder, placeholder, value: view()[key] ?? '', spellcheck: false,
    oninput: ({target}) => change({action: 'type', id: key, text: target.value}, () => { view()[key] = target.value; })}));
const ask = question => () => { state.ui.asking = question; };
const confirmation = (text, yes) => state.ui.asking && el('div', {className: 'mask'}, el('div', {className: 'dialog'},
  el('p', {}, state.ui.asking), button('confirm', text, () => { state.ui.asking = null; yes(); }),
  button('dismiss', 'Keep it', back, 'plain')));

function change(action, apply) {
  const [before, focus] = [view(), document.activeElement];
  const [scroll, caret] = [document.querySelector('main').scrollTop, focus.selectionStart];
  trail.push(action);
  apply();
  paint();
  if (view() !== before) return;
  document.querySelector('main').scrollTop = scroll;
  if (action.action !== 'type') return;
  const input = document.querySelector(`[data-testid="${action.id}"]`);
  input.focus({preventScroll: true});
  input.setSelectionRange(caret, caret);
}

function paint() {
  document.getElementById('app').replaceChildren(...definition.screens[view().name](view()).filter(Boolean));
}

function start(app) {
  definition = app;
  const first = Object.keys(app.screens)[0];
  const home = () => root(first, app.starts?.[first]);
  window.__ENV__ = {
    ENV_ID: app.id,
    reset({seed = 0, patch = []} = {}) {
      state = {meta: {seed, answer: null}, ...structuredClone(app.data)};
      for (const {path, value} of patch) {
        const keys = path.split('.');
        keys.slice(0, -1).reduce((owner, key) => owner[key], state)[keys.at(-1)] = structuredClone(value);
      }
      trail = [];
      home();
      paint();
    },
    getState: () => structuredClone(state),
    trajectory: () => structuredClone(trail),
    step(action) {
      const finish = () => { state.meta.answer = action.answer ?? null; };
      const apply = {back, home, finish}[action.action];
      if (apply) change(action, apply);
      return {ok: Boolean(apply) || action.action === 'wait'};
    },
    bounds: () => Object.fromEntries([...document.querySelectorAll('[data-testid]')].map(node => {
      const {x, y, width: w, height: h} = node.getBoundingClientRect();
      return [node.dataset.testid, {x, y, w, h, cx: x + w / 2, cy: y + h / 2}];
    })),
  };
  __ENV__.reset();
  window.__ENV_READY__ = true;
}
