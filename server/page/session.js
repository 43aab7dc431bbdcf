// One session: its header, timeline, filters, approvals and message box.

import { away, clip, follow, get, post } from "./api.js";
import { age, answered, cached, concerned, count, dollars, parentOf, plural, stateName, stateTone, text } from "./describe.js";
import { argumentList, showDetail } from "./detail.js";
import { attempt, button, byId, coalesce, control, el, fill, notify, sleep } from "./dom.js";
import { Log, Matches } from "./rows.js";
import { Timeline } from "./timeline.js";

/**
 * @typedef {import("./api.js").LogEvent} LogEvent
 * @typedef {import("./api.js").Status} Status
 * @typedef {{status: (status: Status) => void, select: (id: number) => void}} Listener
 */

const working = ["running", "awaiting_user_confirmation", "rate_limited"];

export class Session {
  #following = new AbortController();
  #filtering = new AbortController();
  #filtered = "";
  #connected = true;
  #progress = "";
  /** @type {LogEvent | undefined} */
  #selected;
  /** @type {Map<number, HTMLElement>} Approval cards, by their question's id. */
  #asks = new Map();

  /**
   * Shows a session until signal aborts. It waits for a server that is away.
   * @param {string} id
   * @param {AbortSignal} signal
   * @param {Listener} on
   * @returns {Promise<Session>}
   */
  static async open(id, signal, on) {
    const path = `sessions/${encodeURIComponent(id)}`;
    for (; ; await sleep(1000)) {
      try {
        return new Session(id, path, await get(`${path}/events`, { direction: "backward", limit: 200, clip }, signal), signal, on);
      } catch (error) {
        if (!(error instanceof Error) || error.message !== away) throw error;
        if (byId("notice-text").textContent !== away) notify(away);
      }
    }
  }

  /**
   * @param {string} id
   * @param {string} path
   * @param {import("./api.js").Page} tail
   * @param {AbortSignal} signal
   * @param {Listener} on
   */
  constructor(id, path, tail, signal, on) {
    this.path = path;
    this.signal = signal;
    this.on = on;
    /** @type {Log} */
    this.log = new Log(path, tail, signal, () => this.timeline.update());
    /** @type {Timeline} */
    this.timeline = new Timeline(this.log, signal, (event) => {
      this.#selected = event;
      on.select(event.id);
      void this.#inspect();
    });
    if (tail.problem) notify(tail.problem);
    fill(byId("title"), id);
    for (const name of ["facts", "pending", "found"]) fill(byId(name));
    byId("reason").hidden = byId("progress").hidden = true;
    control("search").value = control("kind").value = control("source").value = "";
    control("message").value = sessionStorage.getItem(`draft ${path}`) ?? "";

    for (const verb of ["pause", "resume", "stop"]) byId(verb).onclick = () => attempt(() => post(`${path}/${verb}`));
    byId("latest").onclick = () => this.latest();
    byId("filters").oninput = coalesce(async () => this.#filter(), 200);
    byId("search").onkeydown = byId("kind").onkeydown = (key) => {
      if (key.key !== "Enter") return;
      const wanted = /^#(\d+)$/.exec(control("search").value.trim());
      this.#filter();
      if (wanted) this.jump(Number(wanted[1]));
      byId("timeline").focus();
    };
    byId("composer").onsubmit = (submit) => {
      submit.preventDefault();
      void attempt(() => this.#send());
    };
    byId("message").oninput = () => sessionStorage.setItem(`draft ${path}`, control("message").value);
    byId("message").onkeydown = (key) => {
      if (key.key !== "Enter" || key.shiftKey || key.isComposing) return;
      key.preventDefault();
      byId("send").click();
    };
    document.addEventListener("visibilitychange", () => this.#follow(), { signal });
    this.#follow();
    this.timeline.update();
  }

  /**
   * Follows the log while the tab is in view: a browser has only six connections to a server.
   * @returns {void}
   */
  #follow() {
    this.#following.abort();
    this.#following = new AbortController();
    void this.refresh();
    if (document.hidden) return;
    void follow(this.path, this.log.length, AbortSignal.any([this.signal, this.#following.signal]), {
      event: (e) => this.#receive(e),
      progress: (e) => this.#showProgress((this.#progress + (e.content ?? "")).slice(-2000)),
      connected: (up) => {
        this.#connected = up;
        if (up) void this.refresh();
        else this.#showProgress("");
        if (up && this.timeline.rows instanceof Matches) void this.timeline.rows.catchUp();
        byId("facts").querySelector(".link")?.replaceWith(this.#link());
      },
    });
  }

  /**
   * @param {LogEvent} e
   * @returns {void}
   */
  #receive(e) {
    const { timeline } = this;
    this.log.add(e);
    timeline.open.delete(answered(e) ?? -1);
    if (this.#progress && e.source !== "user") this.#showProgress("");
    if (timeline.rows instanceof Matches) void timeline.rows.catchUp();
    if ((answered(e) ?? concerned(e)) === timeline.selected) void this.#inspect();
    timeline.update();
    void this.refresh();
  }

  /**
   * @param {string} progress
   * @returns {void}
   */
  #showProgress(progress) {
    this.#progress = progress;
    fill(byId("progress"), progress.trimEnd());
    byId("progress").hidden = !progress.trim();
  }

  #inspect = coalesce(async () => {
    if (!this.#selected) return;
    this.timeline.chain = new Set(await showDetail(this.path, this.#selected, this.signal, { jump: (id) => this.jump(id), fork: (at) => this.#fork(at) }));
    this.timeline.update();
  }, 50);

  /** Brings the header and the approvals up to date. */
  refresh = coalesce(async () => {
    /** @type {Status} */
    const status = await get(this.path, {}, this.signal);
    this.timeline.open = new Map(status.open.map((action) => [action.id, action]));
    this.timeline.update();
    this.#showHead(status);
    this.#showAsks(status);
    this.on.status(status);
  }, 200);

  /** @returns {HTMLElement} */
  #link() {
    return this.#connected ? el("span", "link") : el("span", "link chip bad", "reconnecting");
  }

  /**
   * @param {Status} status
   * @returns {void}
   */
  #showHead({ id, task, agent, events, open, live }) {
    /** @type {(value: string, unit: string) => HTMLElement} */
    const fact = (value, unit) => el("span", "", el("b", "", value), ` ${unit}`);
    const used = agent.iterations > 0 || !!agent.prompt_tokens;
    fill(byId("title"), task || id);
    fill(byId("facts"),
      el("span", `chip ${stateTone(agent.state)}`, stateName(agent.state)),
      fact(count(events), plural(events, "event")),
      agent.iterations > 0 && fact(count(agent.iterations), plural(agent.iterations, "step")),
      used && el("span", "", el("b", "", count(agent.prompt_tokens)), ` tokens in${cached(agent.cache_read_tokens)}, `, el("b", "", count(agent.completion_tokens)), " out"),
      used && (agent.cost_unknown && !agent.cost ? el("span", "", "price unknown") : fact(dollars(agent.cost), agent.cost_unknown ? "or more" : "")),
      this.#link());
    fill(byId("reason"), agent.reason);
    byId("reason").className = stateTone(agent.state);
    byId("reason").hidden = !agent.reason || agent.state === "awaiting_user_confirmation";
    control("pause").disabled = !working.includes(agent.state);
    control("resume").disabled = !["paused", "stopped", "error"].includes(agent.state) && (live || agent.state !== "running");
    control("stop").disabled = !open.length && ![...working, "paused"].includes(agent.state);
    document.title = `${open.some((action) => action.question) ? "● " : ""}${id} · ohfw`;
  }

  /**
   * Shows a card for each held action. Cards stay in place, with their focus and any typed remark.
   * @param {Status} status
   * @returns {void}
   */
  #showAsks({ open }) {
    /** @type {Map<number, HTMLElement>} */
    const asks = new Map();
    for (const action of open) {
      const { question } = action;
      if (question) asks.set(question.id, this.#asks.get(question.id) ?? byId("pending").appendChild(this.#ask(action, question)));
    }
    for (const [id, card] of this.#asks) {
      if (asks.has(id)) continue;
      if (card.contains(document.activeElement)) byId("timeline").focus();
      card.remove();
    }
    this.#asks = asks;
  }

  /**
   * @param {import("./api.js").OpenAction} action
   * @param {LogEvent} question
   * @returns {HTMLElement}
   */
  #ask(action, question) {
    const remark = el("input", "");
    remark.placeholder = remark.ariaLabel = "A remark for the agent, if you reject";
    /** @type {(verb: string, text?: string) => () => Promise<unknown>} */
    const decide = (verb, text) => () => post(`${this.path}/actions/${action.id}/${verb}`, { remark: text ?? remark.value });
    const oneHost = action.action === "network_access" && Object(question.extras?.args).host !== "the whole network";
    const always = oneHost ? button("always", decide("approve", "always"), "Always allow") : "";
    return el("article", "card ask",
      el("header", "", el("span", "chip wait", action.action), el("strong", "", `Action ${action.id} needs your approval`), el("span", "", "waiting ", age(question.timestamp))),
      el("div", "block", argumentList(Object(question.extras?.args)) || "No arguments"),
      el("p", "dim", `${text(question.extras?.guard)}: ${question.content}`),
      el("div", "buttons", remark, button("reject", decide("reject"), "Reject"), always, button("primary approve", decide("approve"), "Approve")));
  }

  /** @returns {void} */
  #filter() {
    const q = control("search").value.replace(/^\s*#\d*\s*$/, "");
    const filter = { q, kind: control("kind").value.trim(), source: control("source").value };
    if (this.signal.aborted || JSON.stringify(filter) === this.#filtered) return;
    this.#filtered = JSON.stringify(filter);
    this.#filtering.abort();
    this.#filtering = new AbortController();
    if (!Object.values(filter).some(Boolean)) {
      fill(byId("found"));
      if (this.timeline.rows !== this.log) this.timeline.list(this.log);
      return;
    }
    const matches = new Matches(this.log, filter, AbortSignal.any([this.signal, this.#filtering.signal]), (prepended) => {
      fill(byId("found"), `${count(matches.length)}${matches.before > 0 ? "+" : ""} found`);
      this.timeline.update(prepended);
    });
    fill(byId("found"), this.log.length ? "Searching…" : "0 found");
    this.timeline.list(matches);
  }

  /**
   * Selects an event, and drops a filter that hides it.
   * @param {number} id
   * @returns {void}
   */
  jump(id) {
    if (this.timeline.rows.indexOf(id) < 0) {
      control("search").value = control("kind").value = control("source").value = "";
      this.#filter();
    }
    this.timeline.select(this.timeline.rows === this.log ? id : this.timeline.rows.indexOf(id));
  }

  /** @returns {void} */
  jumpToCause() {
    const id = this.#selected && parentOf(this.#selected);
    if (id !== undefined) this.jump(id);
  }

  /** @returns {void} */
  latest() {
    this.timeline.select(Infinity);
    byId("timeline").focus();
  }

  /** @returns {Promise<void>} */
  async #send() {
    const content = control("message").value;
    if (!content.trim()) return;
    control("send").disabled = true;
    await post(`${this.path}/messages`, { content }).finally(() => (control("send").disabled = false));
    sessionStorage.removeItem(`draft ${this.path}`);
    if (this.signal.aborted) return;
    if (control("message").value.startsWith(content)) control("message").value = control("message").value.slice(content.length);
    notify("");
    this.timeline.list(this.timeline.rows);
  }

  /**
   * @param {number} at
   * @returns {Promise<void>}
   */
  async #fork(at) {
    /** @type {{id: string, note: string}} */
    const fork = await post(`${this.path}/fork`, { at });
    addEventListener("hashchange", () => notify(fork.note, "wait"), { once: true });
    location.hash = String(new URLSearchParams({ session: fork.id }));
  }
}
