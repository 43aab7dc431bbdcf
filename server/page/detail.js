// The selected event in full, with its action or answer and the chain that led to it.

import { clip, get } from "./api.js";
import { answered, cached, chip, clock, concerned, count, dollars, gist, handling, isProse, parentOf, text } from "./describe.js";
import { button, byId, el, fields, fill } from "./dom.js";

/**
 * @typedef {import("./api.js").LogEvent} LogEvent
 * @typedef {import("./api.js").Payload} Payload
 * @typedef {import("./dom.js").Child} Child
 */

const shownAtOnce = 50000; // characters
const picture = /^data:image\/(png|jpeg|gif|webp);base64,/;

/**
 * Shows a text through draw, a part at a time if it is long.
 * @param {HTMLElement} box
 * @param {string} whole
 * @param {(part: string) => Child[]} [draw]
 * @returns {HTMLElement}
 */
function unfolding(box, whole, draw = (part) => [part]) {
  /** @type {(length: number) => void} */
  const show = (length) => {
    const more = length < whole.length && button("", () => show(length * 4), `Show more (${count(whole.length - length)} characters left)`);
    fill(box, ...draw(whole.slice(0, length)), more);
    if (length > shownAtOnce) (more || byId("detail")).focus({ preventScroll: true });
  };
  show(shownAtOnce);
  return box;
}

/** @type {(unified: string) => HTMLElement} */
function diff(unified) {
  return unfolding(el("pre", "diff"), unified.trimEnd(), (part) => {
    let inHunk = false;
    return part.split(/\r?\n/).map((line) => {
      inHunk ||= line.startsWith("@@");
      const tone = !inHunk || line.startsWith("@@") ? "plain" : line.startsWith("+") ? "good" : line.startsWith("-") ? "bad" : "";
      return el("span", tone, line || " ");
    });
  });
}

/**
 * Lists arguments by name.
 * @param {Payload} args
 * @returns {Child}
 */
export function argumentList(args) {
  const pairs = Object.entries(args);
  if (pairs.length > 100) return unfolding(el("pre", "block"), text(args, 2));
  return pairs.length > 0 && fields(pairs.map(([name, value]) => [name, unfolding(el("pre", ""), text(value, 2) || JSON.stringify(value ?? null))]));
}

/** @type {(payload: Payload) => Child[]} Only images that the event itself holds are shown: nothing is fetched. */
function images(payload) {
  return [payload.screenshot, payload.image_urls].flat().filter((url) => typeof url === "string" && picture.test(url)).map((url) => {
    const image = el("img", "");
    [image.src, image.alt] = [url, "An image in this event"];
    return image;
  });
}

/** @type {(e: LogEvent) => Child} */
function usage(e) {
  const [reply, cost] = [e.llm_metrics?.token_usages?.[0], e.llm_metrics?.accumulated_cost];
  if (!reply) return false;
  const parts = [text(reply.model), `${count(reply.prompt_tokens)} tokens in${cached(reply.cache_read_tokens)}, ${count(reply.completion_tokens)} out`, typeof cost === "number" && cost > 0 && `${dollars(cost)} so far`];
  return el("p", "dim", parts.filter(Boolean).join(" · "));
}

/** @type {(words: unknown) => Child} */
const prose = (words) => !!text(words) && unfolding(el("p", "prose"), text(words));

/** @type {(e: LogEvent) => Child[]} */
function actionBody(e) {
  const { thought, image_urls, ...args } = e.args ?? {};
  const said = isProse(e) ? [prose(args.content ?? args.final_thought), e.action === "change_agent_state" && argumentList(args)] : [argumentList(args)];
  return [prose(e.thought), thought !== e.thought && prose(thought), ...said, ...images({ image_urls }), usage(e)];
}

/** @type {(e: LogEvent) => Child[]} */
function observationBody(e) {
  const extras = e.extras ?? {};
  if (e.observation === "guard_verdict") return [argumentList({ verdict: extras.verdict, guard: extras.guard, reason: e.content }), argumentList(Object(extras.args))];
  if (e.observation === "error" || e.observation === "agent_state_changed") return [prose(e.content), argumentList(Object.fromEntries(Object.entries(extras).filter(([, value]) => value)))];
  if (typeof extras.diff === "string" && extras.diff) return [diff(extras.diff)];
  const output = [text(extras.metadata?.prefix), e.content, text(extras.metadata?.suffix)].filter(Boolean).join("\n").trimEnd();
  return [output ? unfolding(el("pre", "block"), output) : argumentList(extras), ...images(extras)];
}

/** @type {(e: LogEvent, action: LogEvent) => HTMLElement} */
function card(e, action) {
  const raw = el("details", "", el("summary", "", "JSON"));
  raw.addEventListener("toggle", () => raw.append(unfolding(el("pre", "block"), text(e, 2))), { once: true });
  const origin = [`#${e.id}`, e.agent ?? e.source, e.plugin && `by plugin ${e.plugin}`, e.masked && "a secret is hidden"].filter(Boolean).join(" · ");
  return el("article", "card",
    el("header", "", chip(e), el("span", "dim", origin), el("span", "dim", answered(e) === undefined ? clock(e) : handling(e, action))),
    ...(e.action ? actionBody(e) : observationBody(e)), raw);
}

/**
 * Shows an event, and returns the ids in its chain.
 * @param {string} path The session's.
 * @param {LogEvent} event
 * @param {AbortSignal} signal
 * @param {{jump: (id: number) => void, fork: (id: number) => Promise<void>}} on
 * @returns {Promise<number[]>}
 */
export async function showDetail(path, event, signal, on) {
  /** @type {{events: LogEvent[], more: boolean}} */
  const chain = await get(`${path}/events/${event.id}/chain`, { clip }, signal);
  const subject = answered(event) ?? concerned(event) ?? event.id;
  const group = chain.events.filter((e) => e.id === subject || e.id === event.id || concerned(e) === subject || answered(e) === subject);
  /** @type {LogEvent[]} */
  const whole = await Promise.all(group.slice(0, 20).map((e) => get(`${path}/events/${e.id}`, {}, signal)));

  const panel = byId("detail");
  const focused = panel.contains(document.activeElement);
  const links = chain.events.toReversed().map((e) => {
    const link = button("", () => on.jump(e.id), el("span", "id", String(e.id)), chip(e), el("span", "", gist(e)));
    if (e.id === event.id) link.ariaCurrent = "true";
    return el("li", "", link);
  });
  const earlier = chain.more && el("li", "", button("quiet", () => on.jump(parentOf(chain.events[0]) ?? 0), el("span", ""), "Earlier…", el("span", "")));
  fill(panel,
    ...whole.map((e) => card(e, whole[0])),
    links.length > 1 && el("h3", "", "Cause chain"),
    links.length > 1 && el("ol", "chain", ...links, earlier),
    el("div", "", button("", () => on.fork(whole.at(-1)?.id ?? event.id), "Fork from here")));
  panel.scrollTop = 0;
  if (focused) panel.focus();
  return chain.events.map((e) => e.id);
}
