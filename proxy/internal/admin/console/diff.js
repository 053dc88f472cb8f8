// Shows the difference between two texts, line by line.

import {element, span} from './dom.js';

/** Past this many pairs of lines, what lies between the common start and end is shown as replaced whole. */
const maxPairs = 1_000_000;
/** Unchanged lines that are shown beside a change. */
const context = 3;

/** @typedef {{sign: ' ' | '-' | '+', text: string}} Line */

/** @param {Line['sign']} sign @param {string[]} texts @returns {Line[]} */
const signed = (sign, texts) => texts.map(text => ({sign, text}));

/** @param {string[]} before @param {string[]} after */
function compare(before, after) {
  const shorter = Math.min(before.length, after.length);
  let start = 0, end = 0;
  while (start < shorter && before[start] === after[start]) start++;
  while (start + end < shorter && before.at(-1 - end) === after.at(-1 - end)) end++;
  const old = before.slice(start, before.length - end), fresh = after.slice(start, after.length - end);
  const middle = old.length * fresh.length > maxPairs ? [...signed('-', old), ...signed('+', fresh)] : align(old, fresh);
  return [...signed(' ', before.slice(0, start)), ...middle, ...signed(' ', before.slice(before.length - end))];
}

/** Keeps the longest common subsequence. @param {string[]} old @param {string[]} fresh */
function align(old, fresh) {
  const width = fresh.length + 1, lengths = new Uint16Array((old.length + 1) * width);
  /** Of the lines from these on. @param {number} i @param {number} j */
  const common = (i, j) => lengths[i * width + j] ?? 0;
  for (let i = old.length - 1; i >= 0; i--) {
    for (let j = fresh.length - 1; j >= 0; j--) {
      lengths[i * width + j] = old[i] === fresh[j] ? common(i + 1, j + 1) + 1 : Math.max(common(i + 1, j), common(i, j + 1));
    }
  }
  /** @type {Line[]} */
  const lines = [];
  for (let i = 0, j = 0; i < old.length || j < fresh.length;) {
    if (old[i] === fresh[j]) {
      lines.push({sign: ' ', text: old[i++] ?? ''});
      j++;
    } else if (j === fresh.length || i < old.length && common(i + 1, j) >= common(i, j + 1)) {
      lines.push({sign: '-', text: old[i++] ?? ''});
    } else {
      lines.push({sign: '+', text: fresh[j++] ?? ''});
    }
  }
  return lines;
}

/** @param {string[]} before @param {string[]} after */
export function difference(before, after) {
  const lines = compare(before, after), shown = element('pre', {className: 'diff'});
  /** @param {number} i */
  const nearChange = i => lines.slice(Math.max(i - context, 0), i + context + 1).some(line => line.sign !== ' ');
  lines.forEach(({sign, text}, i) => {
    if (sign === '-') shown.append(element('del', {className: 'bad'}, `- ${text}`));
    else if (sign === '+') shown.append(element('ins', {className: 'good'}, `+ ${text}`));
    else if (nearChange(i)) shown.append(span('', `  ${text}`));
    else if (i === 0 || nearChange(i - 1)) shown.append(span('dim', '  …'));
  });
  return shown;
}
