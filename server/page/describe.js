// Puts events into words. Payloads may have any shape, so nothing here trusts one.

import { el } from "./dom.js";

/** @typedef {import("./api.js").LogEvent} LogEvent */

export const lanes = ["user", "agent", "environment"];

/** The arguments that say what an action of each kind does. */
const mainArgs = new Map([
  ["run", ["command"]],
  ["run_ipython", ["code"]],
  ["read", ["path"]],
  ["write", ["path"]],
  ["edit", ["command", "path"]],
  ["think", ["thought"]],
  ["browse", ["url"]],
  ["browse_interactive", ["browser_actions"]],
  ["call_tool_mcp", ["name"]],
  ["recall", ["recall_type"]],
  ["message", ["content"]],
  ["system", ["content"]],
  ["finish", ["final_thought"]],
  ["change_agent_state", ["agent_state"]],
]);

const shortKinds = new Map([
  ["agent_state_changed", "state"],
  ["change_agent_state", "set state"],
  ["guard_verdict", "guard"],
]);

const stateTones = new Map([
  ["running", "agent"],
  ["finished", "good"],
  ["awaiting_user_input", "user"],
  ["awaiting_user_confirmation", "wait"],
  ["rate_limited", "wait"],
  ["error", "bad"],
  ["rejected", "bad"],
]);

/** @type {(value: unknown, indent?: number) => string} */
export const text = (value, indent = 0) => (typeof value === "string" ? value : value == null ? "" : JSON.stringify(value, null, indent));

/** @type {(e: LogEvent) => string} */
export const kindOf = (e) => e.action ?? e.observation ?? "";

/** @type {(e: LogEvent) => boolean} */
export const isProse = (e) => ["message", "system", "finish", "think", "agent_state_changed", "change_agent_state", "guard_verdict", "error", "user_rejected"].includes(kindOf(e));

/** @type {(e: LogEvent) => number | undefined} The action that an event answers. */
export const answered = (e) => (e.action ? undefined : e.cause);

/** @type {(e: LogEvent) => number | undefined} The action that a verdict or decision concerns. A state is only about the last event seen. */
export const concerned = (e) => (e.observation === "agent_state_changed" ? undefined : e.about);

/** @type {(e: LogEvent) => number | undefined} */
export const parentOf = (e) => e.cause ?? concerned(e);

/** @type {(state: string | undefined) => string} */
export const stateTone = (state) => stateTones.get(state ?? "") ?? "plain";

/** @type {(state: string) => string} */
export const stateName = (state) => (state === "loading" ? "idle" : state === "awaiting_user_confirmation" ? "awaiting approval" : state.replaceAll("_", " "));

/** @type {(e: LogEvent) => string} */
export function toneOf(e) {
  if (e.observation === "error" || e.observation === "user_rejected") return "bad";
  if (e.observation === "guard_verdict") return e.extras?.verdict === "deny" ? "bad" : "wait";
  if (e.observation === "agent_state_changed" || e.action === "system") return "plain";
  return lanes.includes(e.source) ? e.source : "plain";
}

/** @type {(e: LogEvent) => HTMLElement} */
export const chip = (e) => el("span", `chip ${toneOf(e)}`, shortKinds.get(kindOf(e)) ?? kindOf(e));

/** @type {(e: LogEvent) => string} A command's exit code, unless it is 0. */
export function exitOf(e) {
  const code = e.extras?.metadata?.exit_code;
  return typeof code !== "number" || code === 0 ? "" : code === -1 ? "still running" : `exit ${code}`;
}

/** @type {(e: LogEvent) => string} An event in one line. */
export function gist(e) {
  const { thought, ...args } = e.args ?? {};
  const extras = e.extras ?? {};
  let parts = [e.content || (answered(e) === undefined ? text(extras) : "(no output)")];
  if (e.action) {
    const main = (mainArgs.get(e.action) ?? []).map((name) => text(e.args?.[name])).join(" ").trim();
    parts = [main || Object.entries(args).map(([name, value]) => `${name}: ${text(value)}`).join(", ") || text(thought)];
  } else if (e.observation === "error") {
    parts.unshift(text(extras.error_id));
  } else if (e.observation === "guard_verdict") {
    parts.unshift(text(extras.verdict));
  } else if (e.observation === "agent_state_changed") {
    parts = [stateName(text(extras.agent_state)), text(extras.reason)];
  }
  return parts.filter(Boolean).join(": ").slice(0, 400).replace(/\s+/g, " ").trim();
}

/** @type {(timestamp: string | undefined) => number} Milliseconds, with their fraction. */
export const timeOf = (timestamp = "") => Date.parse(timestamp) + Number(/\.\d{3}(\d{3})/.exec(timestamp)?.[1] ?? 0) / 1000;

/** @type {(ms: number) => string} */
export function duration(ms) {
  if (!(ms >= 0)) return "";
  if (ms < 1) return `${Math.round(ms * 1000)} µs`;
  if (ms < 999.5) return `${ms.toFixed(ms < 10 ? 1 : 0)} ms`;
  return ms < 60000 ? `${(ms / 1000).toFixed(1)} s` : span(ms);
}

/** @type {(ms: number) => string} A time in whole units. */
export function span(ms) {
  const s = Math.max(0, Math.floor(ms / 1000) || 0);
  if (s < 60) return `${s} s`;
  if (s < 3600) return `${Math.floor(s / 60)} min ${s % 60} s`;
  return s < 86400 ? `${Math.floor(s / 3600)} h ${Math.floor(s / 60) % 60} min` : `${Math.floor(s / 86400)} d`;
}

/**
 * Returns an element whose text is the time since timestamp. tickAges keeps it so.
 * @param {string | undefined} timestamp
 * @returns {HTMLElement}
 */
export function age(timestamp) {
  const element = el("time", "age", span(Date.now() - timeOf(timestamp)));
  element.dateTime = timestamp ?? "";
  element.ariaLive = "off";
  return element;
}

/** @returns {void} */
export function tickAges() {
  for (const element of document.querySelectorAll("time")) element.textContent = span(Date.now() - timeOf(element.dateTime));
}

/** @type {(answer: LogEvent, action: LogEvent | undefined) => string} Who answered, and how soon. */
export const handling = (answer, action) =>
  [exitOf(answer), answer.handler, action && duration(timeOf(answer.timestamp) - timeOf(action.timestamp))].filter(Boolean).join(" · ");

const counts = new Intl.NumberFormat("en");
const clocks = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

/** @type {(n: unknown) => string} */
export const count = (n) => counts.format(typeof n === "number" ? n : 0);

/** Follows a count of prompt tokens, and says how many of them came from the cache. @type {(n: unknown) => string} */
export const cached = (n) => (n ? ` (${count(n)} cached)` : "");

/** @type {(n: number, noun: string) => string} */
export const plural = (n, noun) => (n === 1 ? noun : `${noun}s`);

/** @type {(usd: number) => string} */
export const dollars = (usd) => `$${usd.toFixed(usd < 1 ? 4 : 2)}`;

/** @type {(e: LogEvent) => string} */
export const clock = (e) => (e.timestamp ? clocks.format(timeOf(e.timestamp)) : "");
