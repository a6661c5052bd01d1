"""JavaScript that runs in any page. Values reach it as arguments, never as source."""

STILL = """(() => {
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(`
    *, *::before, *::after { caret-color: transparent !important; scroll-behavior: auto !important;
      transition-duration: 0s !important; transition-delay: 0s !important }
    select:not([multiple], [size]), ::picker(select) { appearance: base-select }`);
  document.adoptedStyleSheets = [sheet];
})()"""
"""Turns off the caret and transitions, and opens lists of options within the page, where a screenshot shows them."""

NO_PEERS = (
    """for (const name of ['RTCPeerConnection', 'webkitRTCPeerConnection', 'WebTransport']) delete window[name]"""
)

STAY = """(() => {
  window.close = () => {};
  if (window === top) navigation.addEventListener('navigate', event => {
    if (!event.destination.sameDocument) event.preventDefault();
  });
})()"""
"""Blocks the ways of leaving a page that send no request, such as to about:blank."""

OWN_CLIPBOARD = """(() => {
  let held = '';
  const selected = ({value, selectionStart, selectionEnd}) =>
    selectionEnd > selectionStart ? value.slice(selectionStart, selectionEnd) : String(getSelection());
  for (const kind of ['copy', 'cut'])
    addEventListener(kind, () => { held = selected(document.activeElement ?? {}) || held; }, true);
  addEventListener('paste', event => {
    event.preventDefault();
    event.stopImmediatePropagation();
    if (held) document.execCommand('insertText', false, held);
  }, true);
  Object.assign(navigator.clipboard ?? {}, {
    writeText: async text => { held = String(text); },
    readText: async () => held,
  });
})()"""
"""Gives the page a clipboard of its own. Chromium's contexts share one, through which episodes could communicate."""

PAINTED = "() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))"

VIEW = """() => {
  const all = [...document.querySelectorAll('*')];
  const focus = document.activeElement;
  return {
    url: location.href,
    text: document.body?.innerText,
    scroll: all.flatMap((node, at) => node.scrollTop || node.scrollLeft ? [[at, node.scrollLeft, node.scrollTop]] : []),
    focus: [all.indexOf(focus), focus?.selectionEnd - focus?.selectionStart || 0, String(getSelection())],
    fields: all.filter(node => node.matches('input, textarea, select')).map(node => [node.value, node.checked]),
  };
}"""

ELEMENTS = """() => {
  const controls = 'a[href], button, input, textarea, select, [role=button], [role=link], [role=tab], [onclick]';
  const ownText = node => [...node.childNodes].some(child => child.nodeType === 3 && child.data.trim());
  const found = [];
  for (const node of document.querySelectorAll('body *')) {
    const control = node.matches(controls) || node.hasAttribute('aria-label');
    if (!control && !ownText(node)) continue;
    const r = node.getBoundingClientRect();
    const box = [Math.max(r.left, 0), Math.max(r.top, 0), Math.min(r.right, innerWidth),
                 Math.min(r.bottom, innerHeight)].map(Math.round);
    if (box[2] <= box[0] || box[3] <= box[1]) continue;
    if (!node.contains(document.elementFromPoint((box[0] + box[2]) / 2, (box[1] + box[3]) / 2))) continue;
    const entry = node.matches('input:not([type=password], [type=checkbox], [type=radio]), textarea');
    if (entry && node.value) found.push({text: node.value.slice(0, 200), box, node});
    const label = node.getAttribute('aria-label') || node.innerText || node.labels?.[0]?.innerText ||
      node.placeholder || node.title || node.textContent;
    const text = String(label).replace(/\\s+/g, ' ').trim().slice(0, 200);
    if (text && !found.some(each => each.text === text && each.node.contains(node))) found.push({text, box, node});
  }
  return found.map(({text, box}) => [text, box]);
}"""

_SCROLLS = """
  const root = document.scrollingElement;
  const movable = (node, dx, dy) => {
    const overflow = getComputedStyle(node)[dy ? 'overflowY' : 'overflowX'];
    if (node === root ? overflow === 'hidden' : !/auto|scroll/.test(overflow)) return false;
    const [at, room] = dy ? [node.scrollTop, node.scrollHeight - node.clientHeight]
                          : [node.scrollLeft, node.scrollWidth - node.clientWidth];
    return (dy || dx) > 0 ? at < room - 1 : at > 0;
  };"""

SCROLL = f"""([x, y, dx, dy, relative]) => {{{_SCROLLS}
  const start = document.elementFromPoint(x, y);
  if (start?.matches('iframe')) return false;
  for (let node = start; node; node = node.parentElement) {{
    const handle = node.matches('input[type=range], [draggable=true]') || getComputedStyle(node).touchAction === 'none';
    if (handle && !relative) return false;
    if (!movable(node, dx, dy)) continue;
    const [across, down] = relative ? [node.clientWidth, node.clientHeight] : [1, 1];
    node.scrollBy(Math.round(dx * across), Math.round(dy * down));
    return true;
  }}
  return false;
}}"""
"""Moves the innermost box under a point that can move, by pixels or by a `relative` share of its size."""

LOCATE = f"""id => {{{_SCROLLS}
  const target = [...document.querySelectorAll('[data-testid]')].find(node => node.dataset.testid === id);
  if (!target) return null;
  const r = target.getBoundingClientRect();
  const spot = (across, down) => [Math.floor(r.left + r.width * across), Math.floor(r.top + r.height * down)];
  const hit = point => document.elementFromPoint(...point);
  const own = point => hit(point)?.closest('[data-testid]') === target;
  const found = at => at && {{at, filled: Boolean(target.value)}};
  const [x, y] = spot(0.5, 0.5);
  if (own([x, y])) return found([x, y]);
  for (let node = target.contains(hit([x, y])) ? null : target.parentElement, swipe; ; node = node.parentElement) {{
    if (!node) {{ if (swipe) return swipe; break; }}
    const b = node === root ? new DOMRect(0, 0, innerWidth, innerHeight) : node.getBoundingClientRect();
    const [left, top] = [Math.max(b.left, 0), Math.max(b.top, 0)];
    const [right, bottom] = [Math.min(b.right, innerWidth), Math.min(b.bottom, innerHeight)];
    const at = [Math.floor((left + right) / 2), Math.floor((top + bottom) / 2)];
    if (swipe || right <= left || bottom <= top || !node.contains(hit(at))) continue;
    const [dx, dy] = [x - at[0], y - at[1]];
    if (Math.abs(dy) > 0.32 * (bottom - top) && movable(node, 0, dy)) swipe = {{at, swipe: dy > 0 ? 'up' : 'down'}};
    else if (Math.abs(dx) > 0.32 * (right - left) && movable(node, dx, 0))
      swipe = {{at, swipe: dx > 0 ? 'left' : 'right'}};
  }}
  const shares = [0.5, 0.25, 0.75, 0.1, 0.9, 0.03, 0.97];
  const spots = shares.flatMap(down => shares.map(across => spot(across, down)));
  return found(spots.find(own) || spots.find(point => target.contains(hit(point)))) || null;
}}"""
"""Returns where to tap the element with this test id, or else the swipe that brings it nearer."""
