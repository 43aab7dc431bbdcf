// Starts the page: the address, the list of sessions, dialogs and keys.

import { get, post, setToken } from "./api.js";
import { count, plural, span, stateName, stateTone, tickAges, timeOf } from "./describe.js";
import { attempt, button, byId, coalesce, control, dialog, el, fill, notify, sleep } from "./dom.js";
import { showPlugins } from "./plugins.js";
import { Session } from "./session.js";

/** @type {Session | undefined} */
let session;
/** @type {import("./api.js").Status | undefined} */
let status;
let current = "";
let leaving = new AbortController();
let listed = 100;

/** @type {(summary: import("./api.js").Summary) => HTMLElement} */
function sessionLink({ id, task, state, updated, problem, events }) {
  const since = updated && span(Date.now() - timeOf(updated)).split(" ", 2).join(" ");
  const link = el("a", problem ? "bad" : stateTone(state), el("i", ""), el("b", "", id), el("small", "", since), el("span", "", problem || task || `${count(events)} ${plural(events, "event")}`));
  link.href = `#${new URLSearchParams({ session: id })}`;
  link.title = state ? stateName(state) : "";
  if (id === current) link.ariaCurrent = "page";
  return el("li", "", link);
}

const listSessions = coalesce(async () => {
  /** @type {{sessions: import("./api.js").Summary[], total: number}} */
  const { sessions, total } = await get("sessions", { limit: listed, q: control("session-filter").value });
  const list = byId("sessions");
  // A link that is replaced while it is pressed gets no click.
  while (list.querySelector(":active")) await sleep(100);
  const focused = list.querySelector(":focus")?.getAttribute("href");
  const more = total > listed && listed < 1000 && el("li", "", button("quiet", () => ((listed = 1000), listSessions()), "Show more"));
  fill(list, ...sessions.map(sessionLink), more);
  for (const link of list.querySelectorAll("a")) if (link.hash === focused) link.focus();
  if (!current && sessions.length) location.replace(`#${new URLSearchParams({ session: sessions[0].id })}`);
}, 300);

const listPlugins = coalesce(async () => {
  if (byId("plugins").hidden) return;
  await showPlugins(status);
  // No event announces that a subscriber has caught up.
  if (status?.subscribers.some(({ lag }) => lag > 0)) void session?.refresh();
}, 1000);

/** @type {(name: string) => void} */
function showTab(name) {
  for (const tab of ["detail", "plugins"]) {
    byId(tab).hidden = tab !== name;
    byId(`tab-${tab}`).ariaPressed = String(tab === name);
  }
  void listPlugins();
}

/** @returns {Promise<void>} */
async function listKinds() {
  /** @type {{kinds: {kind: string}[]}} */
  const { kinds } = await get("kinds");
  const names = ["message", "error", "guard_verdict", "agent_state_changed", ...kinds.map(({ kind }) => kind)];
  fill(byId("kinds"), ...names.map((name) => el("option", "", name)));
}

/**
 * Shows what the address names. A token there moves to the tab's storage.
 * @returns {Promise<void>}
 */
async function route() {
  const place = new URLSearchParams(location.hash.slice(1));
  const token = place.get("token");
  if (token) {
    setToken(token);
    dialog("login").close();
    place.delete("token");
    history.replaceState(null, "", `#${place}`);
  }
  leaving.abort();
  leaving = new AbortController();
  [session, status, current] = [undefined, undefined, place.get("session") ?? ""];
  notify("");
  document.title = "ohfw";
  fill(byId("detail"), el("p", "empty", "Select an event to see it in full, with what led to it."));
  byId("session").hidden = true;
  byId("welcome").hidden = !!current;
  void listSessions();
  void attempt(listKinds);
  if (!current) return;

  session = await Session.open(current, leaving.signal, {
    status(next) {
      if (status && (next.agent.state !== status.agent.state || (next.task || next.events) !== (status.task || status.events))) void listSessions();
      status = next;
      void listPlugins();
    },
    select(id) {
      // Browsers limit how often the address may change.
      place.set("event", String(id));
      void remember();
      showTab("detail");
    },
  });
  const { signal } = leaving;
  const remember = coalesce(async () => signal.aborted || history.replaceState(null, "", `#${place}`), 400);
  byId("session").hidden = false;
  if (/^\d+$/.test(place.get("event") ?? "")) session.jump(Number(place.get("event")));
  // A field of a dialog that has just closed keeps the focus until the next frame.
  if (document.activeElement === document.body || !document.activeElement?.checkVisibility()) byId(session.log.length ? "timeline" : "message").focus();
}

/** @returns {Promise<void>} */
async function create() {
  try {
    /** @type {{id: string}} */
    const made = await post("sessions", { id: control("create-id").value.trim(), workspace: control("create-workspace").value.trim() });
    dialog("create").close();
    byId("new").blur();
    control("create-id").value = "";
    if (made.id === current) void attempt(route);
    else location.hash = String(new URLSearchParams({ session: made.id }));
  } catch (error) {
    fill(byId("create-error"), error instanceof Error && error.message);
  }
}

/** @type {(selector: string) => void} */
const focus = (selector) => /** @type {HTMLElement | null} */ (document.querySelector(selector))?.focus();

/** @type {Record<string, () => unknown>} Keys that work wherever no text is being typed. */
const keys = {
  j: () => session?.timeline.move(1),
  k: () => session?.timeline.move(-1),
  c: () => session?.jumpToCause(),
  "/": () => focus("#search"),
  m: () => focus("#message"),
  a: () => focus(".ask input"),
  s: () => focus(byId("sessions").querySelector("[aria-current]") ? "#sessions [aria-current]" : "#session-filter"),
  n: () => byId("new").click(),
  p: () => (showTab("plugins"), focus("#plugins")),
  "?": () => dialog("help").showModal(),
};

/** @type {Record<string, () => unknown>} */
const timelineKeys = {
  ArrowDown: keys.j,
  ArrowUp: keys.k,
  PageDown: () => session?.timeline.move(0, 1),
  PageUp: () => session?.timeline.move(0, -1),
  Home: () => session?.timeline.select(0),
  End: () => session?.latest(),
  Enter: () => (showTab("detail"), focus("#detail")),
};

/** @type {(key: KeyboardEvent) => void} */
function press(key) {
  const target = /** @type {HTMLElement} */ (key.target);
  if (key.ctrlKey || key.metaKey || key.altKey || document.querySelector("dialog[open]")) return;
  if (key.key === "Escape") return focus("#timeline");
  const act = (target.id === "timeline" && timelineKeys[key.key]) || (!target.matches("input, textarea, select") && keys[key.key]);
  if (!act) return;
  key.preventDefault();
  act();
}

/** @type {(id: string, work: () => unknown) => void} */
function onSubmit(id, work) {
  byId(id).onsubmit = (submit) => {
    submit.preventDefault();
    void attempt(work);
  };
}

onSubmit("filters", () => {});
onSubmit("create-form", create);
onSubmit("login-form", () => {
  setToken(control("token").value.trim());
  control("token").value = "";
  dialog("login").close();
  return route();
});
byId("new").onclick = () => (fill(byId("create-error")), dialog("create").showModal());
byId("create-cancel").onclick = () => dialog("create").close();
byId("help-open").onclick = keys["?"];
byId("notice-close").onclick = () => notify("");
byId("tab-detail").onclick = () => showTab("detail");
byId("tab-plugins").onclick = () => showTab("plugins");
byId("session-filter").oninput = listSessions;
byId("theme").onclick = () => {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("ohfw theme", (dataset.theme = dark ? "light" : "dark"));
};
document.documentElement.dataset.theme = localStorage.getItem("ohfw theme") ?? "";
addEventListener("keydown", press);
addEventListener("hashchange", () => attempt(route));
addEventListener("focus", listSessions);
setInterval(tickAges, 1000);
void attempt(route);
