// Builds elements. Text reaches the page through text nodes only.

/** @typedef {Node | string | false | null | undefined} Child */

// Control characters, and those that reorder or hide the text around them.
const unseen = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;

/**
 * Spells out the characters that would make text read as something it is not.
 * @param {string} text
 * @returns {string}
 */
export function visible(text) {
  return text.replaceAll("\r\n", "\n").replace(unseen, (c) => `\\u{${c.codePointAt(0)?.toString(16)}}`);
}

/**
 * Replaces an element's children.
 * @param {Element} parent
 * @param {Child[]} children
 * @returns {void}
 */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flatMap((child) => (child ? [typeof child === "string" ? visible(child) : child] : [])));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function el(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  fill(element, ...children);
  return element;
}

/**
 * @param {string} className
 * @param {() => unknown} press
 * @param {Child[]} children
 * @returns {HTMLButtonElement}
 */
export function button(className, press, ...children) {
  const element = el("button", className, ...children);
  element.type = "button";
  // The second half of a double click must not approve whatever comes next.
  element.onclick = (click) => click.detail > 1 || attempt(press);
  return element;
}

/**
 * @param {[string, Child][]} pairs Those without a value are left out.
 * @returns {HTMLElement}
 */
export function fields(pairs) {
  return el("dl", "fields", ...pairs.flatMap(([name, value]) => (value ? [el("dt", "", name), el("dd", "", value)] : [])));
}

/** @type {(id: string) => HTMLElement} */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {(id: string) => HTMLInputElement} */
export const control = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** @type {(id: string) => HTMLDialogElement} */
export const dialog = (id) => /** @type {HTMLDialogElement} */ (byId(id));

/**
 * Shows a line above the session. No text hides it.
 * @param {string} text
 * @param {string} [tone]
 * @returns {void}
 */
export function notify(text, tone = "bad") {
  fill(byId("notice-text"), text);
  byId("notice").className = tone;
  byId("notice").hidden = !text;
}

/**
 * Runs work, and tells the user if it fails.
 * @param {() => unknown} work
 * @returns {Promise<void>}
 */
export async function attempt(work) {
  try {
    await work();
  } catch (error) {
    if (error instanceof Error && error.name !== "AbortError") notify(error.message);
  }
}

/** @type {(ms: number) => Promise<void>} */
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * Returns a function that asks for work to run. Runs never overlap, and the
 * requests that come during one, or in the pause after it, share the next.
 * @param {() => Promise<unknown>} work
 * @param {number} pause In milliseconds.
 * @returns {() => Promise<void>}
 */
export function coalesce(work, pause) {
  let running = false;
  let wanted = false;
  return async () => {
    wanted = true;
    if (running) return;
    for (running = true; wanted; await sleep(pause)) {
      wanted = false;
      await attempt(work);
    }
    running = false;
  };
}
