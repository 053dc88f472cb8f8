// Builds elements. Strings only ever become text nodes, so a record cannot become markup.

import {visible} from './format.js';

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {NoInfer<Partial<HTMLElementTagNameMap[Tag]>>} [properties] @param {Child[]} children
 * @returns {NoInfer<HTMLElementTagNameMap[Tag]>}
 */
export function element(tag, properties = {}, ...children) {
  return fill(Object.assign(document.createElement(tag), properties), ...children);
}

/** Replaces an element's children. @template {Element} T @param {T} parent @param {Child[]} children */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flatMap(child => !child ? [] : [typeof child === 'string' ? visible(child) : child]));
  return parent;
}

/** Like fill, but leaves what has not changed alone, so that focus, selection and scrolling survive. @param {Element} parent @param {Child[]} children */
export function refresh(parent, ...children) {
  const wanted = fill(/** @type {Element} */ (parent.cloneNode()), ...children);
  patch(parent, wanted);
}

/** @param {Node} have @param {Node} want */
function patch(have, want) {
  const old = [...have.childNodes], fresh = [...want.childNodes];
  fresh.forEach((node, i) => {
    const current = old[i];
    if (!current) have.appendChild(node);
    else if (current.cloneNode().isEqualNode(node.cloneNode())) patch(current, node);
    else current.replaceWith(node);
  });
  old.slice(fresh.length).forEach(node => node.remove());
}

/** @param {string} className @param {Child[]} children */
export const box = (className, ...children) => element('div', {className}, ...children);
/** @param {string} className @param {Child[]} children */
export const span = (className, ...children) => element('span', {className}, ...children);
/** @param {string} href @param {Child[]} children */
export const link = (href, ...children) => element('a', {href}, ...children);
/** @param {string} text @param {() => void} onclick */
export const button = (text, onclick, className = '') => element('button', {type: 'button', className, onclick}, text);
/** @param {string} title @param {Child[]} children */
export const card = (title, ...children) => element('section', {className: 'card'}, element('h2', {}, title), ...children);
/** @param {string} text @param {HTMLElement} control */
export const labelled = (text, control) => element('label', {}, text, control);
/** @param {Child[]} children */
export const empty = (...children) => element('p', {className: 'empty'}, ...children);
/** @param {string} text */
export const clipped = (text, className = '') => element('span', {className: `clip ${className}`, title: visible(text)}, text);

/** @typedef {'good' | 'warn' | 'bad' | 'accent' | 'other' | ''} Tone */
/** @param {Tone} tone @param {string} text */
export const badge = (tone, text) => span(`badge ${tone}`, text);
/** @param {Tone} tone @param {Child[]} children */
export const notice = (tone, ...children) => element('p', {className: `notice ${tone}`}, ...children);

/** @param {unknown} error */
export const messageOf = error => error instanceof Error ? error.message : String(error);

/**
 * A table that scrolls sideways on a narrow screen. A heading that ends in "?" is left out there.
 * In a stacked one, each row becomes a block there, with the headings beside its cells.
 * @param {string} name @param {Child[]} headings @param {Child[][]} rows @param {'stacked' | ''} [layout]
 */
export function table(name, headings, rows, layout = '') {
  const classes = headings.map(heading => typeof heading === 'string' && heading.endsWith('?') ? 'optional' : '');
  const head = headings.map((heading, i) => element('th', {scope: 'col', className: classes[i]}, typeof heading === 'string' ? heading.replace(/\?$/, '') : heading));
  const body = rows.map(row => element('tr', {}, ...row.map((content, i) => {
    const cell = element('td', {className: classes[i]}, content);
    cell.dataset.heading = head[i]?.textContent ?? '';
    return cell;
  })));
  return element('div', {className: `scroll ${layout}`, tabIndex: 0, role: 'region', ariaLabel: name},
    element('table', {}, element('thead', {}, element('tr', {}, ...head)), element('tbody', {}, ...body)));
}

/** Pairs of a name and a value. Those without a value are left out. @param {[string, Child][]} pairs */
export const facts = pairs =>
  element('dl', {}, ...pairs.flatMap(([name, value]) => value ? [element('dt', {}, name), element('dd', {}, value)] : []));
