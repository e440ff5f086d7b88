// Builds the page from nodes. Strings only ever become text.

/** @typedef {Node | string} Child */

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function find(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no ${type.name} #${id}`);
  return found;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {Child[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** @param {Child[]} children */
export const cell = (...children) => element("td", "", ...children);

/** @param {Child[]} children */
export const numberCell = (...children) => element("td", "number", ...children);

/**
 * Leaves the same text alone, so that a selection stays and a screen reader does not repeat it.
 * @param {string} id
 * @param {string} text
 */
export function setText(id, text) {
  const target = find(id, HTMLElement);
  if (target.textContent !== text) target.textContent = text;
  return target;
}

/**
 * Keeps the rows and cells that have not changed, so that focus and clicks survive each refresh.
 * @param {string} id
 * @param {{key: string[], cells: HTMLTableCellElement[]}[]} rows
 */
export function setRows(id, rows) {
  const body = find(id, HTMLTableSectionElement);
  const focused = document.activeElement;
  const old = new Map([...body.rows].map((row) => [row.dataset.key, row]));
  rows.forEach(({ key, cells }, position) => {
    const name = JSON.stringify(key);
    const row = old.get(name) ?? element("tr", "", ...cells);
    old.delete(name);
    row.dataset.key = name;
    cells.forEach((fresh, column) => {
      if (!fresh.isEqualNode(row.cells.item(column))) row.cells.item(column)?.replaceWith(fresh);
    });
    if (body.rows.item(position) !== row) body.insertBefore(row, body.rows.item(position));
  });
  while (body.rows.length > rows.length) body.deleteRow(-1);
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
}
