// The host's plugins, with what each may do and how it is doing.

import { get } from "./api.js";
import { count, duration, plural } from "./describe.js";
import { byId, el, fields, fill } from "./dom.js";

/**
 * @typedef {import("./api.js").Subscriber} Subscriber
 * @typedef {{name: string, kinds?: string[]}} Role
 *
 * @typedef {object} Plugin
 * @property {string} name
 * @property {string} [version]
 * @property {string} [description]
 * @property {string} runtime
 * @property {string} origin
 * @property {{timeout_ns: number, memory: number}} limits
 * @property {Record<string, string[] | boolean>} permissions
 * @property {string[]} [handles]
 * @property {Role[]} [guards]
 * @property {Role[]} [watches]
 * @property {string[]} [not_enforced]
 * @property {number} failures
 * @property {string} [last_error]
 * @property {string} [problem]
 */

/** @type {(plugin: Plugin) => boolean} */
const trusted = ({ origin }) => origin === "builtin" || origin === "linked";

/** @type {(roles?: Role[]) => string} */
const kindsOf = (roles = []) => (roles.some((role) => !role.kinds?.length) ? "every kind" : [...new Set(roles.flatMap((role) => role.kinds))].join(", "));

/** @type {(failures: number) => HTMLElement} */
const health = (failures) => el("span", failures ? "chip bad" : "chip good", failures ? `${count(failures)} ${plural(failures, "failure")}` : "no failures");

/** @type {(plugin: Plugin, subscribers: Subscriber[]) => HTMLElement} */
function pluginCard(plugin, subscribers) {
  const own = subscribers.filter(({ id }) => id === `plugin:${plugin.name}`);
  const lag = Math.max(...own.map((subscriber) => subscriber.lag));
  const granted = Object.entries(plugin.permissions).map(([name, value]) => (Array.isArray(value) ? `${name}: ${value.join(", ")}` : name));
  const { timeout_ns, memory } = plugin.limits;
  const error = plugin.problem || plugin.last_error || own.find((subscriber) => subscriber.last_error)?.last_error;
  return el("article", "card",
    el("header", "",
      el("strong", "", plugin.name),
      el("span", "dim", [plugin.version, plugin.runtime, plugin.origin].filter(Boolean).join(" · ")),
      plugin.problem ? el("span", "chip bad", "refused") : health(Math.max(plugin.failures, ...own.map((subscriber) => subscriber.failures)))),
    plugin.description && el("p", "", plugin.description),
    fields([
      ["Handles", plugin.handles?.join(", ")],
      ["Guards", kindsOf(plugin.guards)],
      ["Watches", kindsOf(plugin.watches)],
      ["Lag", own.length > 0 && `${count(lag)} ${plural(lag, "event")}`],
      ["Permissions", el("span", "prose", trusted(plugin) ? "all; it is part of the host" : granted.join("\n") || "none")],
      ["Limits", !trusted(plugin) && [timeout_ns && `${duration(timeout_ns / 1e6)} a call`, memory && `${count(memory / 2 ** 20)} MiB`].filter(Boolean).join(", ")],
      ["Not enforced", !trusted(plugin) && plugin.not_enforced?.join("; ")],
    ]),
    error && el("p", "bad", error.slice(0, 2000)));
}

/** @type {(subscriber: Subscriber) => HTMLElement} */
const subscriberCard = ({ id, callback, lag, failures, last_error }) =>
  el("article", "card",
    el("header", "", el("strong", "", id), el("span", "dim", [callback, `lag ${count(lag)}`].filter(Boolean).join(" · ")), health(failures)),
    last_error && el("p", "bad", last_error.slice(0, 2000)));

/**
 * @param {import("./api.js").Status | undefined} status The session on show.
 * @returns {Promise<void>}
 */
export async function showPlugins(status) {
  /** @type {{plugins: Plugin[]}} */
  const { plugins } = await get("plugins");
  const subscribers = status?.subscribers ?? [];
  fill(byId("plugins"),
    ...plugins.toSorted((a, b) => Number(trusted(a)) - Number(trusted(b))).map((plugin) => pluginCard(plugin, subscribers)),
    status && el("h3", "", "This session's subscribers"),
    status && !status.live && el("p", "dim", "None run here: this server does not have the session open."),
    ...subscribers.map(subscriberCard));
}
