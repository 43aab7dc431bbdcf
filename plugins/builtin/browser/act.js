// Prepares elements for input. It follows read.js, in the same scope.

/** @typedef {{x: number, y: number, download?: boolean, draggable?: boolean}} Point */

/** @type {(id: string) => Element} */
function find(id) {
  const number = id.slice(state.prefix.length);
  const element = /^\d+$/.test(number) ? state.elements[Number(number) - 1]?.deref() : undefined;
  if (!element?.isConnected) throw new Error(`the page has no element ${JSON.stringify(id)}; use an id from the latest tree`);
  return element;
}

/** @type {(id: string) => void} */
const exists = (id) => void find(id);

/** Returns an element, or the field of a label, unless it is disabled. @type {(id: string) => Element} */
function control(id) {
  const found = find(id);
  const element = (found instanceof HTMLLabelElement && found.control) || found;
  if (disabled(element)) throw new Error(`element ${id} is disabled`);
  return element;
}

/** The element that an element is drawn in. @type {(element: Element) => Element | null} */
const around = (element) => element.assignedSlot ?? element.parentElement ?? /** @type {ShadowRoot} */ (element.parentNode)?.host ?? null;

/** @type {(x: number, y: number) => Element | null} */
function elementAt(x, y) {
  let element = document.elementFromPoint(x, y);
  for (let inner; (inner = element?.shadowRoot?.elementFromPoint(x, y)) && inner !== element; ) element = inner;
  return element;
}

/** @type {(hit: Element | null, element: Element) => boolean} */
function reaches(hit, element) {
  for (; hit; hit = around(hit)) {
    if (hit === element || (hit instanceof HTMLLabelElement && hit.control === element)) return true;
  }
  return false;
}

/** @type {(id: string, cover: Element | null) => Error} */
function unreachable(id, cover) {
  if (!cover) return new Error(`element ${id} is not visible`);
  return new Error(`element ${id} is covered by [${idOf(cover)}] <${cover.localName}> ${JSON.stringify(cut(squeeze(cover.textContent), 80))}`);
}

/** Returns a point that hits an element, scrolling if it must. @type {(id: string, purpose: "click" | "hover" | "drop") => Point} */
function aim(id, purpose) {
  const element = find(id);
  if (purpose === "click" && disabled(element)) throw new Error(`element ${id} is disabled`);
  const labels = /** @type {HTMLInputElement} */ (element).labels ?? [];
  let cover = null;
  for (const block of /** @type {const} */ ([null, "center", "end", "start"])) {
    if (block) element.scrollIntoView({ block, inline: "center", behavior: "instant" });
    const contents = document.createRange();
    contents.selectNodeContents(element);
    const boxes = [element, ...labels, ...(element.getClientRects().length ? [] : [contents])].flatMap((part) => [...part.getClientRects()]);
    for (const box of boxes) {
      const left = Math.max(box.left, 0), right = Math.min(box.right, innerWidth);
      const top = Math.max(box.top, 0), bottom = Math.min(box.bottom, innerHeight);
      if (right <= left || bottom <= top) continue;
      const x = (left + right) / 2, y = (top + bottom) / 2, hit = elementAt(x, y);
      // What is being dragged may lie over its target.
      if (reaches(hit, element) || (purpose === "drop" && block)) {
        return { x, y, download: !!hit?.closest("a[download]"), draggable: !!hit?.closest("[draggable=true], a[href], img") };
      }
      cover = hit;
    }
  }
  throw unreachable(id, cover);
}

/** Turns a point in a frame into one in this document, and brings it into view. @type {(id: string, point: Point) => Point} */
function outward(id, point) {
  const frame = find(id), style = getComputedStyle(frame);
  let hit = null;
  for (let attempt = 0; attempt < 3; attempt++) {
    const box = frame.getBoundingClientRect(), scale = box.width / /** @type {HTMLElement} */ (frame).offsetWidth;
    const x = box.left + (frame.clientLeft + parseFloat(style.paddingLeft) + point.x) * scale;
    const y = box.top + (frame.clientTop + parseFloat(style.paddingTop) + point.y) * scale;
    if ((hit = elementAt(x || 0, y || 0)) === frame) return { ...point, x, y };
    if (attempt === 0) frame.scrollIntoView({ block: "center", inline: "center", behavior: "instant" });
    else if (attempt === 1) scrollBy({ left: x - innerWidth / 2, top: y - innerHeight / 2, behavior: "instant" });
  }
  throw unreachable(id, hit);
}

/** @type {(id: string, mouse: Point) => boolean} */
const underMouse = (id, mouse) => (window === top ? reaches(elementAt(mouse.x, mouse.y), find(id)) : find(id).matches(":hover"));

/** @type {(id: string) => void} */
function focusOn(id) {
  const element = /** @type {HTMLElement} */ (control(id));
  if (!element.checkVisibility({ visibilityProperty: true })) throw unreachable(id, null);
  if (window !== top) focus();
  element.focus();
  // Keys must not go to whichever field had the focus before.
  if (!reaches(focused(), element)) /** @type {HTMLElement | null} */ (focused())?.blur();
}

/** @type {(element: Element) => void} */
function announce(element) {
  element.dispatchEvent(new Event("input", { bubbles: true, composed: true }));
  element.dispatchEvent(new Event("change", { bubbles: true }));
}

/** Selects a field's text, to be typed over. It returns true if it has set the value itself. @type {(id: string, value: string) => boolean} */
function prepareFill(id, value) {
  const element = control(id);
  const field = element instanceof HTMLInputElement || element instanceof HTMLTextAreaElement ? element : null;
  if (field?.readOnly) throw new Error(`element ${id} is read-only`);
  if (field && /^(date|time|datetime-local|month|week|color|range|number)$/.test(field.type)) {
    const before = field.value;
    field.value = value.trim();
    const same = /range|number/.test(field.type) && field.value !== "" && Number(field.value) === Number(value);
    if (!same && field.value.toLowerCase() !== value.trim().toLowerCase()) {
      field.value = before;
      throw new Error(`element ${id} is a field of type ${field.type}, and does not take that value (dates are written 2030-12-31, times 23:59)`);
    }
    focusOn(id);
    announce(field);
    return true;
  }
  if (!is(element, ":read-write")) throw new Error(`element ${id} is not a text field; try click, select_option or upload_file`);
  focusOn(id);
  if (field) field.select();
  else getSelection()?.selectAllChildren(element);
  if (!focused()?.matches(":read-write")) throw new Error(`element ${id} does not take the focus; a dialog may be in the way`);
  return false;
}

/** @type {(id: string, wanted: string[]) => void} */
function select(id, wanted) {
  const element = control(id);
  if (!(element instanceof HTMLSelectElement)) throw new Error(`element ${id} is not a <select>; click it, then click the option`);
  if (wanted.length > 1 && !element.multiple) throw new Error(`element ${id} takes only one option`);
  const options = [...element.options];
  const chosen = wanted.map((text) => {
    // Labels come first, because they are what the tree shows.
    const option = options.find((o) => o.label === squeeze(text)) ?? options.find((o) => o.value === text);
    if (!option) throw new Error(`element ${id} has no option ${JSON.stringify(text)}; it has ${JSON.stringify(options.slice(0, 50).map((o) => o.label))}`);
    if (disabled(option)) throw new Error(`the option ${JSON.stringify(text)} is disabled`);
    return option;
  });
  for (const option of options) option.selected = chosen.includes(option);
  announce(element);
}

/** Returns the element if it is a file field. @type {(id: string, count: number) => Element | null} */
function fileField(id, count) {
  const element = control(id);
  if (!(element instanceof HTMLInputElement && element.type === "file")) return null;
  if (count > 1 && !element.multiple) throw new Error(`element ${id} takes only one file`);
  return element;
}

/** Scrolls the first thing that can move: under the mouse, the page, or in its middle. @type {(left: number, top: number) => boolean} */
function scrollNear(left, top) {
  for (const start of [[...document.querySelectorAll(":hover")].at(-1), document.scrollingElement, elementAt(innerWidth / 2, innerHeight / 2)]) {
    for (let element = start; element; element = around(element)) {
      if (element !== document.scrollingElement && !/auto|scroll/.test(getComputedStyle(element).overflow)) continue;
      const { scrollLeft, scrollTop } = element;
      element.scrollBy({ left, top, behavior: "instant" });
      if (element.scrollLeft !== scrollLeft || element.scrollTop !== scrollTop) return true;
    }
  }
  return false;
}
