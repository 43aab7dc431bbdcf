// Reads a document as an accessibility tree or as text. Chromium's own tree costs
// time for every node of a page; this one stops when the answer is full.

/**
 * @typedef {{ids: WeakMap<Element, number>, elements: WeakRef<Element>[], prefix: string}} State
 * @typedef {{id: string, line: number, depth: number}} FrameSlot
 * @typedef {{depth: number, element: Element | null, role: string, name: string, details: string}} Line
 */

/** What lasts between calls. A symbol, because an element's id can shadow a name. @type {State} */
const state = (/** @type {any} */ (globalThis)[Symbol.for("ohfw")] ??= { ids: new WeakMap(), elements: [], prefix: "" });

const MAX_TEXT = 8_000_000;
/** @type {(pairs: string) => Map<string, string>} */
const table = (pairs) => new Map(pairs.split(/\s+/).map((pair) => [pair.split(":")[0], pair.split(":").at(-1) ?? ""]));
const ROLES = table(`button summary:button textarea:textbox h1:heading h2:heading h3:heading h4:heading h5:heading h6:heading img svg:img
  canvas:img video audio ul:list ol:list li:listitem table tr:row td:cell th:columnheader nav:navigation main aside:complementary
  form dialog fieldset:group progress:progressbar meter output:status iframe frame:iframe`);
const INPUT_ROLES = table(`button submit:button reset:button image:button checkbox radio range:slider number:spinbutton search:searchbox file`);
const NAMED_BY_CONTENT = table(`button link heading cell gridcell columnheader rowheader option tab menuitem treeitem checkbox radio switch clickable`);
const OPAQUE = table(`input textarea select svg canvas video audio iframe frame`);

/** @type {(element: Element) => string} */
function idOf(element) {
  if (!state.ids.has(element)) state.ids.set(element, state.elements.push(new WeakRef(element)));
  return state.prefix + state.ids.get(element);
}

/** @type {(text: string | null | undefined) => string} */
const squeeze = (text) => (text ?? "").replace(/\s+/g, " ").trim();

/** Cuts at a space where it can, so that no part of a secret is left for masking to miss. @type {(text: string, limit: number) => string} */
const cut = (text, limit) => (text.length > limit ? text.slice(0, limit).replace(/[!-~]{1,200}$/, "") + "…" : text);

// A form's fields shadow its properties, and "matches" is a likely name for one.
/** @type {(element: Element, selector: string) => boolean} */
const is = (element, selector) => Element.prototype.matches.call(element, selector);

/** The children that are drawn. @type {(node: Element) => Iterable<Node>} */
function childrenOf(node) {
  if (node instanceof HTMLSlotElement && node.assignedNodes().length) return node.assignedNodes();
  if (node instanceof HTMLDetailsElement && !node.open) return node.querySelectorAll(":scope > summary");
  return node instanceof HTMLFormElement ? Reflect.get(Node.prototype, "childNodes", node) : (node.shadowRoot ?? node).childNodes;
}

/** @type {(element: Element, style: CSSStyleDeclaration) => boolean} */
const drawn = (element, style) => style.display === "contents" || element.checkVisibility();

/** @type {() => Element | null} */
function focused() {
  let element = document.activeElement;
  while (element?.shadowRoot?.activeElement) element = element.shadowRoot.activeElement;
  return element === document.body && !document.body?.isContentEditable ? null : element;
}

/** @type {(element: Element) => boolean} */
const disabled = (element) => is(element, ":disabled, [aria-disabled=true]");

/** @type {(element: Element, style: CSSStyleDeclaration, inPointer: boolean) => string} */
function roleOf(element, style, inPointer) {
  const stated = squeeze(element.getAttribute("role")).split(" ")[0];
  if (/^[a-z-]{1,30}$/.test(stated) && !["none", "presentation", "generic", "iframe", "text"].includes(stated)) return stated;
  if (element instanceof HTMLInputElement) return INPUT_ROLES.get(element.type) ?? "textbox";
  if (element instanceof HTMLSelectElement) return element.multiple ? "listbox" : "combobox";
  if (element.localName === "a" && element.hasAttribute("href")) return "link";
  if (is(element, "[contenteditable]:read-write")) return "textbox";
  if (element.localName === "svg" && element.querySelector("text, a, foreignObject")) return "figure";
  const role = ROLES.get(element.localName);
  if (role) return role;
  if (element.getAttribute("draggable") === "true") return "draggable";
  if ((style.cursor === "pointer" && !inPointer) || element.hasAttribute("onclick")) return "clickable";
  if (/auto|scroll/.test(style.overflowY) && element.scrollHeight > element.clientHeight + 1) return "scrollable";
  const empty = !element.hasChildNodes() && !element.shadowRoot && element.hasAttribute("id") && element.clientHeight >= 20;
  return empty || element.hasAttribute("aria-label") ? "generic" : "";
}

/** The name that an element has apart from its content. @type {(element: Element) => string} */
function nameOf(element) {
  const root = /** @type {Document | ShadowRoot} */ (element.getRootNode());
  const ids = squeeze(element.getAttribute("aria-labelledby"));
  const labels = [...(/** @type {HTMLInputElement} */ (element).labels ?? [])];
  const field = element instanceof HTMLInputElement && INPUT_ROLES.get(element.type) === "button" ? element : null;
  return (
    squeeze(ids && ids.split(" ").map((id) => root.getElementById(id)?.textContent).join(" ")) ||
    squeeze(element.getAttribute("aria-label")) ||
    squeeze(labels.flatMap((label) => [...label.childNodes].filter((node) => !node.contains(element))).map((node) => node.textContent).join("")) ||
    squeeze(element.getAttribute("alt")) ||
    squeeze(field && (field.value || field.type)) ||
    squeeze(element instanceof SVGElement ? element.querySelector(":scope > title")?.textContent : "") ||
    squeeze(element.getAttribute("placeholder")) ||
    squeeze(element.getAttribute("title"))
  );
}

/** @type {(element: Element, role: string) => string} */
function detailsOf(element, role) {
  /** @type {string[]} */
  const all = [];
  /** @type {(name: string, value: string) => void} */
  const add = (name, value) => void (value && all.push(`${name}=${JSON.stringify(cut(value, 1000))}`));
  if (/^h\d$/.test(element.localName)) all.push("level=" + element.localName[1]);
  if (role === "link") add("href", cut(element.getAttribute("href") ?? "", 200));
  if (element instanceof HTMLInputElement) {
    if (role === "textbox" && element.type !== "text") all.push("type=" + element.type);
    if (element.type === "password") add("value", "•".repeat(element.value.length));
    else if (element.files) add("value", [...element.files].map((file) => file.name).join(", "));
    else if (!["button", "checkbox", "radio"].includes(role)) add("value", element.value);
  } else if (element instanceof HTMLTextAreaElement || element instanceof HTMLProgressElement || element instanceof HTMLMeterElement) {
    add("value", String(element.value));
  } else if (element instanceof HTMLSelectElement) {
    add("value", [...element.selectedOptions].map((option) => option.label).join(", "));
    const labels = [...element.options].slice(0, 100).map((option) => cut(option.label, 80));
    all.push("options=" + JSON.stringify(element.length > 100 ? [...labels, "…"] : labels));
  } else if (role === "generic") {
    add("id", element.getAttribute("id") ?? "");
  }
  add("value", element.getAttribute("aria-valuetext") ?? element.getAttribute("aria-valuenow") ?? "");
  if (is(element, "input:checked, [aria-checked=true]")) all.push("checked");
  if (is(element, "details[open] > summary, [aria-expanded=true]")) all.push("expanded");
  if (is(element, "details:not([open]) > summary, [aria-expanded=false]")) all.push("collapsed");
  for (const flag of ["selected", "pressed"]) if (element.getAttribute("aria-" + flag) === "true") all.push(flag);
  if (is(element, ":required, [aria-required=true]")) all.push("required");
  if (is(element, "input:user-invalid, textarea:user-invalid, select:user-invalid")) {
    add("invalid", /** @type {HTMLInputElement} */ (element).validationMessage);
  }
  if (disabled(element)) all.push("disabled");
  if (element === focused()) all.push("focused");
  return all.map((detail) => " " + detail).join("");
}

/**
 * Lists the document in about budget characters. If windowed, it leaves out what
 * is above the window, and keeps room for what floats over it, such as a banner.
 * @type {(budget: number, windowed: boolean) => {lines: Line[], above: boolean, below: boolean}}
 */
function walk(budget, windowed) {
  /** @type {Line[]} */
  const lines = [];
  let used = 0, above = false, below = false, text = "";
  /** @type {Element | null} */
  let owner = null;
  /** @type {(line: Line) => void} */
  const push = (line) => {
    used += 2 * line.depth + state.prefix.length + line.role.length + line.name.length + line.details.length + 11;
    lines.push(line);
  };
  /** @type {(depth: number) => void} */
  const flush = (depth) => {
    const room = Math.max(budget - used, 200);
    const name = cut(text.trim(), room);
    below ||= text.length > room;
    if (name) push({ depth, element: owner, role: "text", name, details: "" });
    (text = ""), (owner = null);
  };

  /** @type {(element: Element, depth: number, block: Element, inPointer: boolean) => void} */
  function visit(element, depth, block, inPointer) {
    if (windowed) {
      const box = element.getBoundingClientRect();
      const past = box.bottom < 0, ahead = box.top > innerHeight && used > 0.8 * budget;
      // Content may overflow its box, or be fixed in the window.
      if ((past || ahead) && box.height > 0 && element.scrollHeight <= box.height + 20 && element !== document.body && element.parentNode !== document) {
        (above ||= past), (below ||= ahead);
        return;
      }
    }
    const style = getComputedStyle(element);
    if (!drawn(element, style) || is(element, "[aria-hidden=true], [inert]")) return;
    const visible = style.visibility === "visible";
    const role = visible ? roleOf(element, style, inPointer) : "";
    const breaks = role !== "" || element.localName === "br" || !/^(inline|contents)/.test(style.display);
    if (breaks) flush(depth), (block = element);
    const start = lines.length;
    if (role) {
      const line = { depth, element, role, name: cut(nameOf(element), 300), details: detailsOf(element, role) };
      if (role === "img" && !line.name && element.localName !== "canvas" && (inPointer || style.cursor !== "pointer")) return;
      push(line);
    }
    if (OPAQUE.has(element.localName) && role !== "figure") return;
    const inner = role ? depth + 1 : depth;
    for (const child of childrenOf(element)) {
      if (used + text.length > budget) {
        below = true;
        break;
      } else if (child instanceof Element) {
        visit(child, inner, block, style.cursor === "pointer");
      } else if (child instanceof Text && visible) {
        const data = child.data.slice(0, 4 * budget);
        if (/\S/.test(data)) owner = owner && owner !== element ? block : element;
        text += style.whiteSpaceCollapse === "collapse" ? data.replace(/\s+/g, " ").slice(text.endsWith(" ") && /^\s/.test(data) ? 1 : 0) : data;
      }
    }
    if (breaks) flush(inner);
    if (role) absorb(lines, start);
  }

  if (document.documentElement) visit(document.documentElement, 0, document.documentElement, false);
  flush(0);
  return { lines, above, below };
}

/** Makes the plain content of the element at start its name. @type {(lines: Line[], start: number) => void} */
function absorb(lines, start) {
  const line = lines[start], count = lines.length - start - 1;
  if (count === 0 || count > (NAMED_BY_CONTENT.has(line.role) ? 10 : 1)) return;
  const content = lines.slice(start + 1);
  if (!content.every((inner) => inner.role === "text" || (inner.role === "img" && ["link", "button"].includes(line.role)))) return;
  const name = content.map((inner) => inner.name).join(" ");
  if (line.role === "textbox") line.details = ` value=${JSON.stringify(name)}${line.details}`;
  else if (line.name && line.name !== name) return;
  else line.name = name;
  lines.length = start + 1;
}

/** @type {(budget: number) => object} */
function readTree(budget) {
  let tree = walk(budget, false);
  if (tree.below) tree = walk(budget, true);
  const lines = tree.above ? ["[There is more above; scroll to see it.]"] : [];
  /** @type {FrameSlot[]} */
  const frames = [];
  for (const { depth, element, role, name, details } of tree.lines) {
    const id = element ? idOf(element) : "";
    lines.push(`${"  ".repeat(Math.min(depth, 30))}[${id}] ${role}${name && " " + JSON.stringify(name)}${details}`);
    if (role === "iframe") frames.push({ id, line: lines.length, depth: depth + 1 });
  }
  if (tree.below) lines.push("[There is more below; scroll to see it, or read the whole text with browse.]");
  const navigation = /** @type {PerformanceNavigationTiming | undefined} */ (performance.getEntriesByType("navigation")[0]);
  const active = focused();
  return {
    lines, frames,
    url: (location.protocol === "chrome-error:" ? (navigation?.name ?? "") : location.href).slice(0, 10_000),
    title: document.title.slice(0, 10_000),
    status: navigation?.responseStatus ?? 0,
    pdf: document.contentType === "application/pdf",
    loading: document.readyState !== "complete",
    focused: active ? idOf(active) : "",
    top: Math.round(scrollY),
    height: document.scrollingElement?.scrollHeight ?? 0,
  };
}

/** @type {() => object} */
function readText() {
  // innerText is fast, but sees into neither shadow trees nor frames.
  /** @type {Set<Node>} */
  const special = new Set();
  /** @type {(root: Document | ShadowRoot) => void} */
  const scan = (root) => {
    for (const element of root.querySelectorAll("*")) {
      if (element.shadowRoot) scan(element.shadowRoot);
      else if (!["slot", "iframe", "frame"].includes(element.localName)) continue;
      for (let node = /** @type {Node | null} */ (element); node && !special.has(node); node = node.parentNode) special.add(node);
    }
  };
  scan(document);
  /** @type {string[]} */
  const lines = [];
  /** @type {FrameSlot[]} */
  const frames = [];
  let text = "", room = MAX_TEXT;
  const flush = () => {
    const part = text.slice(0, room).replace(/\n[ \n]*\n/g, "\n\n").trim();
    if (part) lines.push(part);
    if (room > 0 && text.length > room) lines.push(`[The text is cut at ${MAX_TEXT} characters.]`);
    (room = Math.max(room - text.length, 0)), (text = "");
  };
  /** @type {(node: Node) => void} */
  const visit = (node) => {
    if (node instanceof Text) text += node.data.replace(/\s+/g, " ");
    if (!(node instanceof Element)) return;
    const style = getComputedStyle(node);
    if (!drawn(node, style)) return;
    const edge = /^(inline|contents)/.test(style.display) && node.localName !== "br" ? "" : "\n";
    text += edge;
    if (ROLES.get(node.localName) === "iframe") {
      flush();
      frames.push({ id: idOf(node), line: lines.length, depth: 0 });
    } else if (node instanceof HTMLElement && !special.has(node) && style.display !== "contents") {
      text += node.innerText;
    } else {
      for (const child of childrenOf(node)) visit(child);
    }
    text += edge;
  };
  if (document.documentElement) visit(document.documentElement);
  flush();
  return { lines, frames };
}
