// The HTTP API, as openapi.json describes it. Addresses are relative to the page.

import { byId, dialog, fill, notify, sleep } from "./dom.js";

/**
 * @typedef {Record<string, any>} Payload Arguments or extras: any shape, from anyone.
 *
 * @typedef {object} LogEvent
 * @property {number} id
 * @property {string} [timestamp]
 * @property {string} source
 * @property {number} [cause]
 * @property {number} [about]
 * @property {string} [action]
 * @property {Payload} [args]
 * @property {string} [observation]
 * @property {string} [content]
 * @property {Payload} [extras]
 * @property {string} [handler]
 * @property {string} [agent]
 * @property {string} [plugin]
 * @property {boolean} [masked]
 * @property {unknown} [thought]
 * @property {Payload} [llm_metrics]
 *
 * @typedef {{events: LogEvent[], total: number, next?: number, problem?: string}} Page
 * @typedef {{id: string, events: number, updated?: string, task?: string, state?: string, problem?: string}} Summary
 * @typedef {{id: number, action: string, timestamp?: string, question?: LogEvent}} OpenAction
 * @typedef {{id: string, callback?: string, lag: number, failures: number, last_error?: string}} Subscriber
 *
 * @typedef {object} Agent
 * @property {string} state
 * @property {string} [reason]
 * @property {number} iterations
 * @property {number} [prompt_tokens]
 * @property {number} [completion_tokens]
 * @property {number} [cache_read_tokens]
 * @property {number} cost
 * @property {boolean} [cost_unknown]
 *
 * @typedef {{id: string, events: number, task?: string, live: boolean, agent: Agent, open: OpenAction[], subscribers: Subscriber[]}} Status
 */

/** Lists show this many characters of each text. */
export const clip = 300;

/** What a failed read says until the server answers again. Failed input has other words, which stay. */
export const away = "The server does not answer. Check that it is still running.";

/**
 * Keeps the token for this tab. Unlike a cookie, it is not sent to other ports of this host.
 * @param {string} token
 * @returns {void}
 */
export function setToken(token) {
  sessionStorage.setItem(`token ${location.pathname}`, token);
}

/** @type {() => string} */
const getToken = () => sessionStorage.getItem(`token ${location.pathname}`) ?? "";

/**
 * @param {string} path
 * @param {RequestInit} init
 * @returns {Promise<Response>}
 */
async function request(path, init) {
  const token = getToken();
  const response = await fetch(`api/${path}`, { ...init, headers: { ...init.headers, Authorization: `Bearer ${token.replace(/[^!-~]/g, "?")}` } }).catch((error) => {
    throw init.signal?.aborted ? error : new Error(init.method ? "The server did not answer. Check that it is running, and try again." : away);
  });
  if (response.status === 401) {
    if (token !== getToken()) return request(path, init);
    fill(byId("login-error"), token && "The last token was refused. Unless one is set, the server makes a new one at each start.");
    if (!dialog("login").open) dialog("login").showModal();
    throw new DOMException("The token is wrong.", "AbortError");
  }
  if (!response.ok) {
    const body = await response.json().catch(() => null);
    const { code, message = `The server answered ${response.status}.` } = body?.error ?? {};
    throw new Error(code === "draining" && !init.method ? away : message, { cause: code });
  }
  if (byId("notice-text").textContent === away) notify("");
  return response;
}

/**
 * @template T
 * @param {string} path
 * @param {Record<string, string | number>} [query] Empty values are left out.
 * @param {AbortSignal} [signal]
 * @returns {Promise<T>}
 */
export async function get(path, query = {}, signal = undefined) {
  const given = Object.entries(query).flatMap(([name, value]) => (value === "" ? [] : [[name, String(value)]]));
  return (await request(`${path}?${new URLSearchParams(given)}`, { signal })).json();
}

/**
 * @template T
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<T>}
 */
export async function post(path, body = {}) {
  return (await request(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) })).json();
}

/**
 * Follows a session until signal aborts, and reconnects where it left off.
 * @param {string} path The session's.
 * @param {number} from
 * @param {AbortSignal} signal
 * @param {{event: (e: LogEvent) => void, progress: (e: LogEvent) => void, connected: (up: boolean) => void}} on
 * @returns {Promise<void>}
 */
export async function follow(path, from, signal, on) {
  for (let pause = 500; !signal.aborted; pause = Math.min(pause * 2, 8000)) {
    try {
      const response = await request(`${path}/stream?from=${from}&clip=${clip}`, { signal });
      const reader = /** @type {NonNullable<Response["body"]>} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
      on.connected(true);
      for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
        const messages = (rest + chunk.value).split("\n\n");
        rest = messages.pop() ?? "";
        for (const message of messages) {
          const data = () => JSON.parse(message.slice(message.indexOf("\ndata: ") + 7));
          if (message.startsWith("event: progress\n")) on.progress(data());
          if (!message.startsWith("id: ")) continue;
          const event = data();
          [from, pause] = [event.id + 1, 500];
          on.event(event);
        }
      }
    } catch (error) {
      // The header shows that the connection is down. Waiting will not bring back a log that is gone or shorter.
      if (error instanceof Error && (error.cause === "not_found" || error.cause === "invalid_request")) notify(error.message);
    }
    if (!signal.aborted) on.connected(false);
    await sleep(pause);
  }
}
