// Spells numbers, times and records' bytes.

/** @typedef {import('./api.js').Data} Data */

/** Spells out control characters and direction overrides, which would hide or reorder text. @param {string} text */
export const visible = text => text.replace(/[^\P{Cc}\n\t]|[\p{Cf}\p{Zl}\p{Zp}]/gu, character => {
  const code = character.codePointAt(0) ?? 0;
  return code < 0x100 ? `\\x${code.toString(16).padStart(2, '0')}` : `\\u${code.toString(16).padStart(4, '0')}`;
});

/** @param {number} n */
export const number = n => n.toLocaleString('en', {maximumFractionDigits: n < 10 ? 1 : 0});
/** @param {number} n @param {string} noun */
export const count = (n, noun = 'record') => `${number(n)} ${noun}${n === 1 ? '' : 's'}`;
/** A local time with its zone, as a filter takes it. @param {string | number} time */
export function moment(time) {
  const date = new Date(time), east = -date.getTimezoneOffset();
  const zone = [Math.floor(Math.abs(east) / 60), Math.abs(east) % 60].map(n => String(Math.round(n)).padStart(2, '0')).join(':');
  return `${date.toLocaleString('sv')}${east < 0 ? '-' : '+'}${zone}`;
}

/** The first few of a list. @param {string[]} items */
export const few = (items, most = 3) => items.slice(0, most).join(', ') + (items.length > most ? ` and ${number(items.length - most)} more` : '');

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return `${number(bytes / 1024 ** power)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

/** @param {string} time */
export const age = time => duration(Date.now() - Date.parse(time));
/** @param {string} time */
export const due = time => Date.parse(time) > Date.now() ? `in ${duration(Date.parse(time) - Date.now())}` : 'now';

/** @param {number} millis */
export function duration(millis) {
  const seconds = Math.max(0, Math.floor(millis / 1000));
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} days`;
}

/** @param {NonNullable<Data>} data */
export const bytesOf = data =>
  typeof data === 'string' ? new TextEncoder().encode(data) : Uint8Array.from(atob(data.base64), character => character.charCodeAt(0));

/** @param {Uint8Array} bytes */
export const hexPairs = bytes => [...bytes].map(byte => byte.toString(16).padStart(2, '0'));

/** A key or a header, on one line. @param {Data} data */
export function brief(data) {
  if (data === null) return '(null)';
  return typeof data === 'string' ? data || '(empty)' : `0x${hexPairs(bytesOf(data)).join('')}`;
}

/** @param {Uint8Array} bytes */
export function hexDump(bytes) {
  const lines = [];
  for (let at = 0; at < bytes.length; at += 16) {
    const row = bytes.subarray(at, at + 16);
    const text = [...row].map(byte => byte >= 32 && byte < 127 ? String.fromCharCode(byte) : '.').join('');
    lines.push(`${at.toString(16).padStart(8, '0')}  ${hexPairs(row).join(' ').padEnd(47)}  ${text}`);
  }
  return lines.join('\n');
}

/**
 * Indents JSON, or returns null for other text. It moves tokens and changes none: parsing
 * and printing would round a long number and drop a repeated key.
 * @param {string} text
 */
export function prettyJSON(text) {
  try {
    JSON.parse(text);
  } catch {
    return null;
  }
  let depth = 0;
  const lineBreak = () => '\n' + '  '.repeat(Math.min(depth, 32));
  return text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, token => {
    switch (token) {
      case '{': case '[': depth++; return token + lineBreak();
      case '}': case ']': depth--; return lineBreak() + token;
      case ',': return token + lineBreak();
      case ':': return ': ';
      default: return token.trim();
    }
  });
}
