// What the timeline lists: a whole log, or the events that match a filter.

import { clip, get } from "./api.js";
import { attempt, coalesce, notify, sleep } from "./dom.js";

/**
 * @typedef {import("./api.js").LogEvent} LogEvent
 * @typedef {import("./api.js").Page} Page
 * @typedef {{q: string, kind: string, source: string}} Filter
 * @typedef {(prepended: number) => void} Changed
 */

const block = 200;
const kept = 4000;

/** A whole log, in which a row's index is its event's id. Only events near the view are held. */
export class Log {
  /** @type {Map<number, LogEvent>} */
  #events = new Map();
  /** @type {Set<number>} */
  #loading = new Set();
  #near = 0;

  /**
   * @param {string} path
   * @param {Page} tail
   * @param {AbortSignal} signal
   * @param {Changed} changed
   */
  constructor(path, tail, signal, changed) {
    this.path = path;
    this.signal = signal;
    this.changed = changed;
    this.length = this.#near = tail.total;
    for (const event of tail.events) this.add(event);
  }

  /** @type {(index: number) => LogEvent | undefined} */
  at = (index) => this.#events.get(index);

  /** @type {(id: number) => number} The event's row, or -1. */
  indexOf = (id) => (id < this.length ? id : -1);

  /**
   * @param {LogEvent} event
   * @returns {void}
   */
  add(event) {
    this.#events.set(event.id, event);
    this.length = Math.max(this.length, event.id + 1);
    if (this.#events.size < kept) return;
    for (const id of this.#events.keys()) {
      if (Math.abs(id - this.#near) > kept / 4 && id < this.length - block) this.#events.delete(id);
    }
  }

  /**
   * Loads what is missing in and around the rows in view.
   * @param {number} first
   * @param {number} end
   * @returns {void}
   */
  show(first, end) {
    this.#near = first;
    for (let id = first; id < end; id++) this.load(id);
    this.load(Math.max(first - block / 2, 0));
    this.load(Math.min(end + block / 2, this.length - 1));
  }

  /**
   * @param {number} id
   * @returns {void}
   */
  load(id) {
    const from = id - (id % block);
    // Dragging the scroll bar passes many blocks; the one where it stops is asked for again.
    if (id < 0 || id >= this.length || this.#events.has(id) || this.#loading.has(from) || this.#loading.size >= 2) return;
    this.#loading.add(from);
    void attempt(async () => {
      try {
        /** @type {Page} */
        const page = await get(`${this.path}/events`, { from, limit: block, clip }, this.signal);
        for (const event of page.events) this.add(event);
        if (page.problem || !page.events.length) throw new Error(page.problem ?? "The log is shorter than it was. Reload the page.");
      } catch (error) {
        void sleep(5000).then(() => this.#loaded(from));
        throw error;
      }
      this.#loaded(from);
    });
  }

  /**
   * @param {number} from
   * @returns {void}
   */
  #loaded(from) {
    this.#loading.delete(from);
    if (!this.signal.aborted) this.changed(0);
  }
}

/** The events that match a filter. The server finds them, from the newest back as far as the user scrolls. */
export class Matches {
  /** @type {LogEvent[]} */
  #events = [];
  /** @type {Map<number, number>} Each event's row, counted from the first that was found. */
  #places = new Map();
  #prepended = 0;
  #searching = false;

  /**
   * @param {Log} log
   * @param {Filter} filter
   * @param {AbortSignal} signal
   * @param {Changed} changed
   */
  constructor(log, filter, signal, changed) {
    this.changed = changed;
    /** Events from this id back are still to be searched. */
    this.before = log.length;
    let from = log.length;

    /** @type {(query: Record<string, string | number>) => Promise<Page>} */
    this.find = async (query) => {
      /** @type {Page} */
      const page = await get(`${log.path}/events`, { ...filter, ...query, limit: block, clip }, signal);
      if (page.problem) notify(page.problem);
      return page;
    };

    /** Searches the events that arrived since the last call. */
    this.catchUp = coalesce(async () => {
      while (from < log.length) {
        const page = await this.find({ from });
        for (const event of page.events) this.#places.set(event.id, this.#events.push(event) - 1 - this.#prepended);
        from = page.next ?? Math.max(page.total, from + 1);
        changed(0);
      }
    }, 150);
  }

  /** @returns {number} */
  get length() {
    return this.#events.length;
  }

  /** @type {(index: number) => LogEvent | undefined} */
  at = (index) => this.#events[index];

  /** @type {(id: number) => number} The event's row, or -1. */
  indexOf = (id) => (this.#places.get(id) ?? -1 - this.#prepended) + this.#prepended;

  /**
   * @param {number} first
   * @returns {void}
   */
  show(first) {
    if (first > block / 4 || this.before === 0 || this.#searching) return;
    this.#searching = true;
    void attempt(async () => {
      const page = await this.find({ before: this.before, direction: "backward" }).finally(() => (this.#searching = false));
      this.#prepended += page.events.length;
      page.events.forEach((event, i) => this.#places.set(event.id, i - this.#prepended));
      this.#events.unshift(...page.events);
      this.before = page.next ?? 0;
      this.changed(page.events.length);
    });
  }
}
