// The page on which a dead letter is mended. The sidecar tries each edit, so the difference and the rule's verdict are of the bytes that it would store.

import {nameField, open} from './action.js';
import * as api from './api.js';
import {difference} from './diff.js';
import {box, button, card, element, fill, link, messageOf, notice, span} from './dom.js';
import {editor} from './editor.js';
import {brief, bytesOf, hexDump, prettyJSON} from './format.js';

/** More would freeze the page. */
const maxEditedHeaders = 1000;
/** Typing pauses for this long before the sidecar is asked. */
const pauseMillis = 300;

/** @type {import('./app.js').View} */
export async function mend({id, go}) {
  const address = `#/letters/${id}`, back = link(address, '← Record');
  let base = await api.mend(id, {}, {dry_run: 'true'});
  const key = editor('Key', base.key, {json: base.key_json}), value = editor('Value', base.value, {json: base.value_json});
  const headers = headerEditors(base.headers, () => check());
  const edits = element('fieldset', {className: 'card'}, element('h2', {}, 'Key'), key.node, element('h2', {}, 'Value'), value.node, element('h2', {}, 'Headers'), headers.node);
  const report = element('div', {className: 'stack', role: 'status'});
  const save = element('button', {}, 'Save'), replay = element('button', {className: 'primary'}, 'Save and replay…');
  const form = element('form', {className: 'columns top'}, edits, card('Difference', report, nameField(), box('row', box('grow'), save, replay)));
  /** The change whose difference is shown, which alone can be saved. @type {Partial<api.Parts> | null} */
  let checked = null, turns = 0;

  /** @returns {Partial<api.Parts>} */
  const change = () => ({
    ...key.edited() && (key.json() === undefined ? {key: key.data()} : {key_json: key.json()}),
    ...value.edited() && (value.json() === undefined ? {value: value.data()} : {value_json: value.json()}),
    ...headers.edited() && {headers: headers.data()},
  });

  /** @param {Partial<api.Parts> | null} tried @param {api.Mended} [result] */
  function allow(tried, result) {
    checked = tried;
    save.disabled = !tried;
    replay.disabled = !tried || result?.check === 'fails';
  }

  async function check() {
    const turn = ++turns;
    allow(null);
    await new Promise(resolve => setTimeout(resolve, pauseMillis));
    if (turn !== turns) return;
    try {
      const tried = change(), result = await api.mend(id, tried, {revision: base.revision, dry_run: 'true'});
      if (turn !== turns) return;
      fill(report, verdict(result), ...result.changed ? differences(base, result) : [span('dim', 'Nothing is changed.')],
        result.unversioned && notice('warn', 'This store keeps no earlier version of a record until "weir store upgrade" has run.'));
      allow(result.changed ? tried : null, result);
    } catch (error) {
      if (turn === turns) await refused(error);
    }
  }

  /** After a rival's mend the edits stay, and the operator sees what they would overwrite. @param {unknown} error */
  async function refused(error) {
    const turn = turns;
    fill(report, notice('bad', messageOf(error)));
    const theirs = error instanceof api.ApiError && error.status === 409 && await api.mend(id, {}, {dry_run: 'true'}).catch(() => null);
    if (!theirs || turn !== turns) return;
    const rebase = () => {
      base = theirs;
      void check();
    };
    fill(report, notice('bad', messageOf(error)), span('dim', 'Their change:'), ...differences(base, theirs),
      box('row', button('Start again from theirs', () => go(location.hash)), button('Apply my edits to theirs', rebase)));
  }

  edits.oninput = check;
  form.onsubmit = async event => {
    event.preventDefault();
    const saved = checked;
    if (!saved) return;
    allow(null);
    edits.disabled = true;
    try {
      const result = await api.mend(id, saved, {revision: base.revision});
      const chosen = {filter: new URLSearchParams({id, state: 'dead'}), records: [{id, topic: result.topic, key: result.key}]};
      if (!form.isConnected) return;
      history.replaceState(null, '', address);
      go(address);
      if (event.submitter === replay) open('replay', chosen, () => go(location.hash));
    } catch (error) {
      edits.disabled = false;
      await refused(error);
    }
  };
  allow(null);
  fill(report, verdict(base), span('dim', 'Nothing is changed.'));
  return box('stack', back, box('row', element('h1', {}, 'Mend ', id), span('dim', base.topic)), form);
}

/** @param {api.Mended} result */
function verdict({check, why}) {
  switch (check) {
    case 'passes': return notice('good', 'It passes its rule.');
    case 'fails': return notice('bad', `It breaks its rule: ${why}`);
    case 'unknown': return notice('warn', `Its rule cannot be checked now: ${why}`);
    case 'none': return notice('', 'No rule checks the records of this topic.');
  }
}

/** @param {api.Header[]} original @param {() => void} changed is called when one is added or removed */
function headerEditors(original, changed) {
  if (original.length > maxEditedHeaders) return {node: span('dim', 'There are too many to edit here. They are kept.'), edited: () => false, data: () => original};
  /** @type {Set<{key: import('./editor.js').Editor, value: import('./editor.js').Editor}>} */
  const rows = new Set();
  const list = box('stack');
  let made = 0, reshaped = false;
  const reshape = () => {
    reshaped = true;
    changed();
  };
  /** @param {api.Header} header */
  function add(header) {
    const name = `header ${++made}`, row = {key: editor(`Header ${made}, name`, header.key, {required: true}), value: editor(`Header ${made}, value`, header.value)};
    const remove = button('Remove', () => {
      rows.delete(row);
      node.remove();
      reshape();
    });
    remove.ariaLabel = `Remove ${name}`;
    const node = box('header', row.key.node, row.value.node, box('', remove));
    rows.add(row);
    list.append(node);
    return node;
  }
  original.forEach(add);
  const adder = button('Add a header', () => {
    add({key: '', value: ''}).querySelector('textarea')?.focus();
    reshape();
  });
  return {
    node: box('', list, box('row', adder)),
    edited: () => reshaped || [...rows].some(row => row.key.edited() || row.value.edited()),
    data: () => [...rows].map(row => ({key: row.key.data(), value: row.value.data()})),
  };
}

/** Spellings of a part, the easiest to read first. The last tells any two apart. @type {((data: api.Data, json?: string) => string | null)[]} */
const readings = [
  (data, json) => data === null ? '(null)' : prettyJSON(json ?? (typeof data === 'string' ? data : '')) ?? (typeof data === 'string' ? data || '(empty)' : null),
  data => typeof data === 'string' ? data : null,
  data => data === null ? '(null)' : hexDump(bytesOf(data)),
];

/** @param {api.Parts} before @param {api.Parts} after */
function differences(before, after) {
  /** @param {string} title @param {string[]} old @param {string[]} fresh */
  const section = (title, old, fresh) => box('', element('strong', {}, title), difference(old, fresh));
  /** @param {string} title @param {'key' | 'value'} part */
  function ofPart(title, part) {
    if (JSON.stringify(before[part]) === JSON.stringify(after[part])) return null;
    const [old, fresh] = readings.map(read => [before, after].map(side => read(side[part], side[`${part}_json`])))
      .find(([a, b]) => a !== null && b !== null && a !== b) ?? [];
    return section(title, old?.split('\n') ?? [], fresh?.split('\n') ?? []);
  }
  /** @param {api.Data} data */
  const quoted = data => typeof data === 'string' ? JSON.stringify(data) : brief(data);
  /** @param {api.Parts} side */
  const headerLines = side => side.headers.map(h => `${quoted(h.key)}: ${quoted(h.value)}`);
  return [ofPart('Key', 'key'),
    JSON.stringify(before.headers) !== JSON.stringify(after.headers) && section('Headers', headerLines(before), headerLines(after)),
    ofPart('Value', 'value')];
}
