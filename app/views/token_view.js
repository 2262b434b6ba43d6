// A response as coloured tokens, over a trace by position. token_view.py makes its data.
// Model text enters the page only as text nodes, so it is never read as markup.

const TOKENS_PER_BLOCK = 200;
const [THINKING, CONTEXT] = [1, 2];
const AS_CONTEXT = "The model did not write this token. Both models read it, and it is not measured, counted or trained on.";
const TAKES_TEXT = "textarea, select, input:not([type=checkbox], [type=radio], [type=range]), [role=listbox], [role=menu]";
const SLIDES = "[role=slider], [type=range]";
const HAS_OPTIONS = "[role=radiogroup], [role=tablist], [type=radio]";
let cameByTab = false;
let preferredColouring = null;
let listeningView = null;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function unpack(text, Type) {
  if (Uint8Array.fromBase64) return new Type(Uint8Array.fromBase64(text).buffer);
  const raw = atob(text);
  const bytes = new Uint8Array(raw.length);
  for (let i = 0; i < raw.length; i++) bytes[i] = raw.charCodeAt(i);
  return new Type(bytes.buffer);
}

function mapValues(object, change) {
  return Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value)]));
}

function faded(colour, alpha) {
  return colour + Math.round(255 * alpha).toString(16).padStart(2, "0");
}

class TokenView {
  constructor(host, view, start, onSelect = () => {}) {
    Object.assign(this, view, { onSelect, arrays: mapValues(view.arrays, (a) => unpack(a, Float32Array)) });
    this.panel = view.details && new TokenDetails(view.details, this.arrays);
    this.text = this.makeText();
    this.trace = new TokenTrace(this);
    const main = element("div", "main", this.makeBar(), this.text, this.trace.root);
    this.root = element("div", "token-view", main, ...(this.panel ? [this.panel.root] : []));
    this.root.addEventListener("pointerdown", () => (listeningView = this));
    this.root.addEventListener("focusin", () => (listeningView = this));
    host.replaceChildren(this.root);
    if (!listeningView?.root.isConnected) listeningView = this;
    this.colourBy(this.colourings.find((own) => own.name === preferredColouring) ?? this.colourings[0]);
    this.show(start);
  }

  makeBar() {
    this.buttons = this.colourings.map((colouring) => {
      const button = element("button", "", colouring.name);
      button.onclick = () => {
        preferredColouring = colouring.name;
        this.colourBy(colouring);
      };
      return button;
    });
    const steps = [["‹", "Previous decision (p)", -1], ["›", "Next decision (n)", 1]].map(([sign, name, way]) => {
      const button = element("button", "", sign);
      button.title = button.ariaLabel = name;
      button.disabled = !this.stops.length;
      button.onclick = () => this.stepToDecision(way);
      return button;
    });
    this.counter = element("span", "counter");
    const choices = this.buttons.length > 1 ? [element("div", "choices", ...this.buttons)] : [];
    if (this.thinkingEnds.length) {
      const button = element("button", "", "End of thinking");
      button.onclick = () => this.select(this.thinkingEnds.find((end) => end > this.selected) ?? this.thinkingEnds[0]);
      choices.push(element("div", "choices", button));
    }
    return element("div", "bar", ...choices, element("div", "steps", this.counter, element("div", "choices", ...steps)));
  }

  // Blocks end at line ends, and only those near the part in sight are laid out and coloured.
  makeText() {
    const text = element("div", "text");
    let block = text.appendChild(element("div"));
    let held = 0;
    const thinkingEnds = new Set(this.thinkingEnds);
    this.spans = this.pieces.map((piece, position) => {
      const span = block.appendChild(document.createElement("span"));
      span.textContent = piece;
      span.setAttribute("data-position", position);
      if (!piece) span.className = "part";
      else if (piece.includes("\n") && !piece.trim()) span.className = "break";
      if (this.arrays.part[position] === CONTEXT) span.classList.add("context");
      if (thinkingEnds.has(position)) block.append(element("div", "thinking-end", "end of thinking"));
      if (++held >= TOKENS_PER_BLOCK && piece.endsWith("\n")) {
        block.className = "block";
        [block, held] = [text.appendChild(element("div")), 0];
      }
      return span;
    });
    this.inSight = new Set([text.firstChild]);
    const watcher = new IntersectionObserver(
      (entries) => {
        for (const { target, isIntersecting } of entries) this.inSight[isIntersecting ? "add" : "delete"](target);
        this.paint(this.inSight);
      },
      { root: text, rootMargin: "600px" },
    );
    for (const own of text.children) watcher.observe(own);
    text.tabIndex = 0;
    text.ariaLabel = "The response. Arrow keys move by a token, and n and p by a decision.";
    text.onclick = ({ target }) => target.dataset.position && this.select(Number(target.dataset.position));
    text.onmouseover = ({ target }) => {
      const position = target.dataset.position;
      if (!position) return;
      const isContext = this.arrays.part[position] === CONTEXT;
      target.title = `${position}: ${isContext ? AS_CONTEXT : `${this.colouring.axis} ${this.values[position].toFixed(3)}`}`;
    };
    return text;
  }

  colourBy(colouring) {
    this.colouring = colouring;
    this.values = this.arrays[colouring.values];
    this.buttons.forEach((button, n) => (button.ariaPressed = String(this.colourings[n] === colouring)));
    this.paint(this.inSight);
    this.trace.draw();
  }

  paint(blocks) {
    const { classes, ceiling } = this.colouring;
    for (const block of blocks) {
      if (block.painted === this.colouring) continue;
      block.painted = this.colouring;
      for (const span of block.querySelectorAll("span:not(.context)")) {
        const position = Number(span.dataset.position);
        const strength = classes ? 0.7 : Math.min(1, Math.abs(this.values[position]) / ceiling);
        const colour = strength > 0.01 && this.colourAt(position);
        span.style.backgroundColor = colour ? faded(colour, 0.8 * strength ** 0.75) : "";
      }
    }
  }

  colourAt(position) {
    const { classes, colour, negative } = this.colouring;
    if (classes) return classes[this.arrays.kind[position]][1];
    return this.values[position] < 0 ? negative : colour;
  }

  select(position) {
    if (position < 0 || position >= this.spans.length) return;
    this.show(position);
    this.onSelect(position);
  }

  show(position) {
    this.spans[this.selected]?.classList.remove("selected");
    this.selected = position;
    this.spans[position].classList.add("selected");
    const [count, nth] = [this.stops.length, this.stops.indexOf(position) + 1];
    const all = count.toLocaleString("en");
    this.counter.textContent = nth ? `decision ${nth} of ${all}` : `${all} decision${count === 1 ? "" : "s"}`;
    this.paint([this.spans[position].parentNode]);
    this.panel?.show(position);
    this.trace.mark();
    // Blocks take their true height as they come into sight, which moves the token again.
    this.reveal();
    requestAnimationFrame(() => requestAnimationFrame(() => this.reveal()));
  }

  reveal() {
    const [box, own] = [this.text, this.spans[this.selected]].map((part) => part.getBoundingClientRect());
    if (own.top < box.top || own.bottom > box.bottom) this.text.scrollTop += own.top - box.top - box.height / 2;
  }

  stepToDecision(way) {
    const ordered = way > 0 ? this.stops : this.stops.toReversed();
    if (ordered.length) this.select(ordered.find((stop) => (stop - this.selected) * way > 0) ?? ordered[0]);
  }

  press(event) {
    const decision = { n: 1, p: -1 }[event.key];
    const token = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (!(decision || token) || event.ctrlKey || event.metaKey || event.altKey) return;
    if (needsKey(event.composedPath()[0], Boolean(token))) return;
    if (decision) this.stepToDecision(decision);
    else this.select(this.selected + token);
    event.preventDefault();
    event.stopPropagation();
  }
}

// A click leaves the focus on a control that is then done with. One reached by Tab is about to be used.
function needsKey(focused, isArrow) {
  const isIn = (selector) => Boolean(focused.closest?.(selector));
  if (isIn("[role=combobox]")) return cameByTab || isIn("[aria-expanded=true]");
  if (focused.isContentEditable || isIn(TAKES_TEXT)) return true;
  return isArrow && (isIn(SLIDES) || (cameByTab && isIn(HAS_OPTIONS)));
}

function hearKey(event) {
  if (event.key === "Tab" || event.key === "Enter") cameByTab = event.key === "Tab";
  if (listeningView?.root.isConnected) listeningView.press(event);
}

// Both come before the focused control hears of it.
document.addEventListener("keydown", hearKey, true);
document.addEventListener("pointerdown", () => (cameByTab = false), true);
