// The list of events. Only the rows in view exist, however long the log is.

import { age, answered, chip, clock, gist, handling, isProse, lanes, parentOf, toneOf } from "./describe.js";
import { byId, el } from "./dom.js";

/**
 * @typedef {import("./api.js").LogEvent} LogEvent
 * @typedef {import("./rows.js").Log} Log
 * @typedef {Log | import("./rows.js").Matches} Rows
 */

const rowHeight = 28;
const laneWidth = 40;
const spare = 8; // rows beyond each edge
// Browsers limit an element's height. Beyond this, a pixel of scrolling passes more than a pixel of rows.
const tallest = 8e6;

/** @type {(e: LogEvent) => number} */
const laneX = (e) => (lanes.indexOf(lanes.includes(e.source) ? e.source : "environment") + 0.5) * laneWidth;

/** @type {(tag: string, attributes: Record<string, string | number>) => SVGElement} */
function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  return element;
}

export class Timeline {
  #view = byId("timeline");
  #track = byId("track");
  #links = byId("links");
  /** @type {Map<string, HTMLElement>} The rows that exist, by all that decides their look. */
  #drawn = new Map();
  #drawnLinks = "";
  #frame = 0;
  #top = 0; // the distance from the first row to the top of the view
  #scrolled = 0; // the scrollTop that stands for #top
  #wanted = -1; // a row to select once it has loaded

  /** Whether the view keeps to the latest event. */
  following = true;
  selected = -1;
  /** @type {Set<number>} */
  chain = new Set();
  /** @type {Map<number, import("./api.js").OpenAction>} */
  open = new Map();

  /**
   * @param {Log} log
   * @param {AbortSignal} signal
   * @param {(event: LogEvent) => void} onSelect
   */
  constructor(log, signal, onSelect) {
    this.log = log;
    /** @type {Rows} */
    this.rows = log;
    this.onSelect = onSelect;
    this.#view.addEventListener("scroll", () => this.update(), { signal, passive: true });
    this.#view.addEventListener("mousedown", (click) => {
      const row = click.target instanceof Element ? click.target.closest(".row") : null;
      if (row) this.select(Number(row.ariaPosInSet) - 1);
    }, { signal });
    const resized = new ResizeObserver(() => this.update());
    resized.observe(this.#view);
    signal.addEventListener("abort", () => {
      resized.disconnect();
      cancelAnimationFrame(this.#frame);
      this.#frame = -1;
      this.#track.replaceChildren(this.#links);
      this.#links.replaceChildren();
      // The next session would take what is left here for the user's scrolling.
      this.#view.scrollTop = 0;
    });
    this.#scrolled = this.#view.scrollTop;
  }

  /**
   * Lists other rows, from their end.
   * @param {Rows} rows
   * @returns {void}
   */
  list(rows) {
    [this.rows, this.following, this.#wanted] = [rows, true, -1];
    this.update();
  }

  /**
   * Asks for a redraw.
   * @param {number} [prepended] Rows that were added at the start, which must not move the view.
   * @returns {void}
   */
  update(prepended = 0) {
    this.#top += prepended * rowHeight;
    this.#frame ||= requestAnimationFrame(() => this.#draw());
  }

  /**
   * Selects a row and brings it into view.
   * @param {number} index
   * @returns {void}
   */
  select(index) {
    if (!this.rows.length) return;
    this.#wanted = index = Math.max(0, Math.min(index, this.rows.length - 1));
    const [y, height] = [index * rowHeight, this.#view.clientHeight];
    const far = y < this.#top - height || y > this.#top + 2 * height;
    this.#top = far ? y - height / 2 : Math.min(y, Math.max(this.#top, y + rowHeight - height));
    this.following = this.#top >= this.rows.length * rowHeight - height;
    this.update();
  }

  /**
   * Moves the selection. With none, it starts from the last row in view.
   * @param {number} rows
   * @param {number} [screens]
   * @returns {void}
   */
  move(rows, screens = 0) {
    const inView = Math.floor(this.#view.clientHeight / rowHeight);
    const from = this.#wanted >= 0 ? this.#wanted : this.rows.indexOf(this.selected);
    this.select(from < 0 ? Math.ceil(this.#top / rowHeight) + inView - 1 : from + rows + screens * (inView - 1));
  }

  /** @returns {void} */
  #draw() {
    this.#frame = 0;
    const [view, rows] = [this.#view, this.rows];
    const [height, full] = [view.clientHeight, rows.length * rowHeight];
    const range = Math.max(full - height, 0);
    const scale = full > tallest ? range / (tallest - height) : 1;
    // The browser also moves scrollTop, when the view grows at the end of the list.
    if (Math.abs(view.scrollTop - Math.min(this.#scrolled, view.scrollHeight - height)) >= 1) {
      this.#top = view.scrollTop * scale;
      this.following = view.scrollTop >= view.scrollHeight - height - 2;
    }
    this.#top = this.following ? range : Math.max(0, Math.min(this.#top, range));
    this.#track.style.height = `${Math.max(Math.min(full, tallest), height)}px`;
    if (Math.abs(view.scrollTop - this.#top / scale) >= 1) view.scrollTop = this.#top / scale;
    this.#scrolled = view.scrollTop;
    byId("latest").hidden = this.following;

    const first = Math.max(Math.floor(this.#top / rowHeight) - spare, 0);
    const end = Math.min(Math.ceil((this.#top + height) / rowHeight) + spare, rows.length);
    const shift = scale === 1 ? 0 : Math.round(this.#top - this.#scrolled);
    rows.show(first, end);
    const wanted = rows.at(this.#wanted);
    if (wanted) {
      [this.selected, this.#wanted] = [wanted.id, -1];
      this.onSelect(wanted);
    }
    const look = this.#drawRows(first, end, shift);
    this.#links.style.transform = `translateY(${first * rowHeight - shift}px)`;
    if (look !== this.#drawnLinks) this.#drawLinks(first, end);
    this.#drawnLinks = look;
  }

  /**
   * @param {number} first
   * @param {number} end
   * @param {number} shift
   * @returns {string} A text that changes when the rows do.
   */
  #drawRows(first, end, shift) {
    /** @type {Map<string, HTMLElement>} */
    const drawn = new Map();
    this.#view.removeAttribute("aria-activedescendant");
    for (let i = first; i < end; i++) {
      const e = this.rows.at(i);
      const action = e && this.#actionOf(e);
      const open = e && this.open.get(e.id);
      const key = e ? [e.id, !!action, !!open, !!open?.question, e.id === this.selected, this.chain.has(e.id)].join() : `row ${i}`;
      const row = this.#drawn.get(key) ?? this.#track.appendChild(e ? this.#row(e, action) : el("div", "row loading"));
      row.style.transform = `translateY(${i * rowHeight - shift}px)`;
      row.ariaPosInSet = String(i + 1);
      row.ariaSetSize = String(this.rows.length);
      if (e?.id === this.selected) this.#view.setAttribute("aria-activedescendant", row.id);
      drawn.set(key, row);
    }
    for (const [key, row] of this.#drawn) if (!drawn.has(key)) row.remove();
    this.#drawn = drawn;
    return [...drawn.keys()].join();
  }

  /**
   * Returns the action that an event answers, if it is at hand.
   * @param {LogEvent} e
   * @returns {LogEvent | undefined}
   */
  #actionOf(e) {
    const id = answered(e);
    if (id === undefined) return undefined;
    if (this.rows === this.log && id < e.id) this.log.load(id);
    return this.#event(id);
  }

  /** @type {(id: number) => LogEvent | undefined} */
  #event = (id) => this.rows.at(this.rows.indexOf(id)) ?? this.log.at(id);

  /**
   * @param {LogEvent} e
   * @param {LogEvent | undefined} action
   * @returns {HTMLElement}
   */
  #row(e, action) {
    const open = this.open.get(e.id);
    const who = e.agent ?? e.plugin;
    const meta = open ? [open.question ? "awaits approval · " : "pending · ", age(e.timestamp)] : [answered(e) === undefined ? clock(e) : handling(e, action)];
    const row = el("div", `row ${toneOf(e)} ${e.action ? "action" : "observation"}`,
      el("span", "id", String(e.id)),
      el("span", ""),
      chip(e),
      el("span", isProse(e) ? "gist" : "gist code", who && el("span", "who", who), gist(e)),
      el("span", "meta", ...meta));
    row.classList.toggle("open", !!open);
    row.classList.toggle("chained", this.chain.has(e.id));
    row.id = `event-${e.id}`;
    row.role = "option";
    row.ariaSelected = String(e.id === this.selected);
    row.setAttribute("aria-description", e.source);
    return row;
  }

  /**
   * Draws each event in its source's lane, with a line from the event that it follows from.
   * @param {number} first
   * @param {number} end
   * @returns {void}
   */
  #drawLinks(first, end) {
    const height = (end - first) * rowHeight;
    const lines = lanes.map((_, i) => shape("path", { class: "rail", d: `M${(i + 0.5) * laneWidth} 0v${height}` }));
    const dots = [];
    for (let i = first; i < end; i++) {
      const e = this.rows.at(i);
      if (!e) continue;
      const [x, y, tone] = [laneX(e), (i - first + 0.5) * rowHeight, this.open.has(e.id) ? "wait" : toneOf(e)];
      dots.push(shape("circle", { class: e.action ? tone : `${tone} observation`, cx: x, cy: y, r: 3.6 }));
      const id = parentOf(e) ?? -1;
      const [parent, index] = [this.#event(id), this.rows.indexOf(id)];
      if (!parent || index < 0 || index >= i) continue;
      const [fromX, fromY] = [laneX(parent), Math.max(index - first + 0.5, -1) * rowHeight];
      const bend = fromY + rowHeight;
      const middle = fromY + rowHeight / 2;
      const kind = e.cause === undefined ? "about" : e.action ? "prompted" : "answer";
      const chained = this.chain.has(e.id) && this.chain.has(id) ? "chained" : "";
      lines.push(shape("path", { class: `${tone} ${kind} ${chained}`, d: `M${fromX} ${fromY}C${fromX} ${middle + 4} ${x} ${middle - 4} ${x} ${bend}V${y}` }));
    }
    this.#links.style.height = `${height}px`;
    this.#links.replaceChildren(...lines, ...dots);
  }
}
