// The field in which a key, a value or half of a header is edited. What is not touched keeps its bytes.

import {box, element, messageOf, span} from './dom.js';
import {bytesOf, hexPairs, prettyJSON, size} from './format.js';
import {maxShownBytes} from './record.js';

/** @typedef {import('./api.js').Data} Data */
/** @typedef {{spell: (bytes: Uint8Array) => string, read: (text: string) => Data}} Spelling both throw if they would lose a byte */
/** @typedef {{node: HTMLElement, edited: () => boolean, data: () => Data, json: () => string | undefined}} Editor json is set if a schema is to encode it */

/** @param {Uint8Array} bytes */
function textOf(bytes) {
  try {
    return new TextDecoder('utf-8', {fatal: true, ignoreBOM: true}).decode(bytes);
  } catch {
    throw new Error('these bytes are not text');
  }
}

/** @type {Record<string, Spelling>} */
const spellings = {
  'text': {
    spell(bytes) {
      if (/[^\P{Cc}\n\t]/u.test(textOf(bytes))) throw new Error('a text field would lose or hide its control characters; choose quoted or hex');
      return textOf(bytes);
    },
    read: text => text,
  },
  'quoted': {
    spell: bytes => JSON.stringify(textOf(bytes)),
    read(text) {
      if (!text.trim().startsWith('"') || prettyJSON(text) === null) throw new Error('quoted text is one JSON string, such as "a\\r\\n"');
      return String(JSON.parse(text));
    },
  },
  'hex': {
    spell: bytes => hexPairs(bytes).join(' '),
    read(text) {
      const digits = text.replace(/^\s*0x|\s/g, '');
      if (digits.length % 2 > 0 || /[^\da-f]/i.test(digits)) throw new Error('hex has two of the digits 0 to f for each byte');
      return {base64: btoa(digits.replace(/../g, pair => String.fromCharCode(parseInt(pair, 16))))};
    },
  },
  'null': {spell: () => '', read: () => null},
};

const bySchema = 'by schema';

/** @param {string} name @param {Data} original @param {{json?: string, required?: boolean}} [options] json is what its schema decodes @returns {Editor} */
export function editor(name, original, {json, required} = {}) {
  const bytes = bytesOf(original ?? '');
  if (Math.max(bytes.length, json?.length ?? 0) > maxShownBytes) {
    const node = span('dim', `${name} has ${size(bytes.length)}, and is kept as it is. To change it, use "weir dlq export" and "import".`);
    return {node, edited: () => false, data: () => original, json: () => undefined};
  }
  const area = element('textarea', {ariaLabel: name, placeholder: name, spellcheck: false, autocapitalize: 'off', rows: name === 'Value' ? 8 : 1});
  const choices = [...json ? [bySchema] : [], ...Object.keys(spellings).filter(choice => !required || choice !== 'null')];
  const select = element('select', {ariaLabel: `Spelling of ${name}`}, ...choices.map(choice => element('option', {value: choice}, choice)));
  let spelling = '', typed = false;

  /** @returns {Data} */
  const read = () => typed ? spellings[spelling]?.read(area.value) ?? null : original;

  /** @param {string} next */
  function respell(next) {
    if (typed && next !== 'null' && [next, spelling].includes(bySchema) && spelling !== 'null') throw new Error('only the sidecar can apply a schema; save this change first');
    area.value = next === bySchema ? prettyJSON(json ?? '') ?? '' : spellings[next]?.spell(next === 'null' ? bytes : bytesOf(read() ?? original ?? '')) ?? '';
    typed ||= spelling !== '' && [next, spelling].includes('null');
    area.placeholder = next === 'null' ? '(null)' : '(empty)';
    select.value = spelling = next;
  }

  /** @param {string} choice */
  function tryRespell(choice) {
    try {
      respell(choice);
      return '';
    } catch (error) {
      return messageOf(error);
    }
  }

  const first = original === null ? ['null'] : json ? [bySchema] : typeof original === 'string' ? ['text', 'quoted'] : ['hex'];
  first.some(choice => !tryRespell(choice));
  const refusal = element('span', {className: 'notice warn', role: 'status', hidden: true});
  area.oninput = () => {
    typed = refusal.hidden = true;
    if (spelling === 'null') select.value = spelling = 'text';
    area.placeholder = '(empty)';
  };
  select.oninput = () => {
    const why = tryRespell(select.value);
    Object.assign(refusal, {textContent: `Not as ${select.value}: ${why}.`, hidden: !why});
    select.value = spelling;
  };
  return {
    node: box('part', area, select, refusal),
    edited: () => typed,
    json: () => spelling === bySchema ? area.value : undefined,
    data() {
      try {
        return read();
      } catch (error) {
        throw new Error(`${name}: ${messageOf(error)}.`);
      }
    },
  };
}
