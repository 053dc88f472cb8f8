import {actionButtons, forOperators} from './action.js';
import * as api from './api.js';
import {box, button, card, element, empty, facts, fill, link, notice, span, table} from './dom.js';
import {age, brief, bytesOf, due, hexDump, moment, prettyJSON, size} from './format.js';
import {lastList, reasons, stateBadge} from './deadletters.js';

/** More would freeze the page. */
export const maxShownBytes = 256 * 1024;

const stateMeanings = {
  dead: 'waits to be replayed or purged', outbox: 'will be delivered by itself', replayed: 'was delivered, and is kept as history',
  delayed: 'goes to its retry topic by itself', delivered: 'only its receipt is kept',
};

/** @param {string} time */
const when = time => `${moment(time)} (${age(time)} ago)`;

/** @type {import('./app.js').View} */
export async function record({id, go}) {
  const back = link(lastList(), '← Dead letters');
  const r = await api.record(id).catch(error => {
    if (error instanceof api.ApiError && [400, 404].includes(error.status)) return null;
    throw error;
  });
  if (!r) return box('stack', back, element('h1', {}, 'No such record'), box('card', empty('It was delivered or purged, or another sidecar has it.')));
  const details = card('Details', facts([
    ['State', span('', stateBadge(r), ' ', stateMeanings[r.state])],
    ['Due', r.due && `${moment(r.due)} (${due(r.due)})${r.sent_to ? `, for ${r.sent_to}` : ''}`],
    ['Topic', `${r.topic}, partition ${r.partition}`], ['Reason', `${r.reason}: ${reasons[r.reason] ?? ''}`], ['Error', r.state !== 'dead' && r.error],
    ['Stored at', r.sidecar], ['Team', r.team], ['Client', r.client], ['Principal', r.principal],
    ['Consumer', r.offset !== undefined && `group ${r.group}, at offset ${r.offset}`],
    ['Attempts', r.state !== 'delivered' && String(r.attempts)], ['Stored', when(r.time)],
    ['Replays', !!r.replays && `${r.replays}, to ${r.sent_to ?? 'its own topic'}${r.sent_to_partition === undefined ? '' : `, partition ${r.sent_to_partition}`}`], ['Changed', r.changed && when(r.changed)],
  ]));
  const receipt = r.delivered && card('Receipt', facts([
    ['Delivered to', `${r.delivered.topic}, partition ${r.delivered.partition}`], ['Offset', r.delivered.offset < 0 ? 'unknown' : String(r.delivered.offset)],
    ['Cluster', r.delivered.cluster], ['Time', when(r.delivered.time)],
  ]));
  if (r.state === 'delivered') return box('stack', back, element('h1', {}, 'Record ', r.id), box('columns', details, receipt));
  const contents = r.undecodable ? card('Record', notice('bad', `The batch cannot be decoded: ${r.undecodable}`)) : card('Record', ...keyAndHeaders(r));
  const chosen = new URLSearchParams({id: r.id, state: r.state});
  return box('stack', back,
    box('row', element('h1', {}, 'Record ', r.id),
      r.state === 'dead' && !r.undecodable && forOperators(button('Mend', () => go(`#/letters/${r.id}/mend`))),
      ...actionButtons({filter: chosen, records: [r]}, '', () => go(location.hash))),
    r.state === 'dead' && r.error && notice('bad', r.error),
    r.in_doubt && r.state === 'dead' && notice('warn', 'This record may be in its topic already. Look there before you replay it.'),
    r.masked && notice('', 'The policy masks parts of this record. An operator sees all of it.'),
    r.superseded && notice('warn', 'The last replay found another value for this key in a compacted topic. Sending this record would overwrite it.'),
    box('columns', details, contents), receipt, valueCard(r),
    ...(r.earlier ?? []).map(earlierVersion).reverse());
}

/** @param {api.Contents} r */
function keyAndHeaders(r) {
  const headers = r.headers.slice(0, 1000).map(h => [span('mono wrap', brief(h.key)), span('mono wrap', brief(h.value))]);
  return [
    facts([['Key', span('mono', brief(decodedText(r.key, r.key_schema, r.decoded_key) ?? r.key))], ['Key schema', schemaName(r.key_schema)],
      ['Schema', schemaName(r.value_schema)], ['Timestamp', moment(r.timestamp)], ['Headers', headers.length === 0 && 'none']]),
    headers.length > 0 && table('Headers', ['Header', 'Value'], headers),
    r.headers.length > headers.length && span('dim', `and ${r.headers.length - headers.length} more`)];
}

/** @param {api.Version} v @param {number} index */
function earlierVersion(v, index) {
  return box('columns',
    card(`Earlier version ${index + 1}`, facts([['Replaced', when(v.replaced)], ['Topic', `${v.topic}, partition ${v.partition}`]]), ...v.batch ? [] : keyAndHeaders(v)),
    valueCard(v, `earlier-${index + 1}`));
}

/** @param {api.Schema} [schema] */
const schemaName = schema => schema && (schema.error ?? `${schema.guid ?? schema.id ?? 0}, ${schema.type} ${schema.name ?? ''}`);

/**
 * JSON behind a frame is taken from its bytes, since parsing the response has rounded its large numbers.
 * @param {api.Data} data @param {api.Schema | undefined} schema @param {unknown} decoded
 */
function decodedText(data, schema, decoded) {
  if (!data || decoded === undefined) return null;
  if (schema?.type !== 'json') return JSON.stringify(decoded);
  const bytes = bytesOf(data), frameSizes = [5, 17];
  return new TextDecoder().decode(bytes.subarray(frameSizes[bytes[0] ?? -1] ?? 0));
}

/** @param {api.Contents} r */
function valueCard(r, id = 'value') {
  const value = r.batch ? {base64: r.batch} : r.value, text = decodedText(value, r.value_schema, r.decoded_value) ?? value;
  if (!value) return card('Value', empty(value === null ? 'Null: this record is a tombstone.' : 'Empty.'));
  const bytes = bytesOf(value), shown = bytes.subarray(0, maxShownBytes), cut = shown.length < bytes.length;
  const pretty = typeof text === 'string' && !cut && text.length <= 4 * maxShownBytes ? prettyJSON(text) : null;
  const output = element('pre', {id});
  /** @param {string} name @param {() => string} spell */
  const format = (name, spell) => {
    const choice = button(name, () => {
      choices.forEach(other => { other.ariaPressed = String(other === choice); });
      fill(output, spell());
    });
    return choice;
  };
  const choices = [format('Text', () => new TextDecoder('utf-8', {ignoreBOM: true}).decode(shown)), format('Hex', () => hexDump(shown))];
  if (pretty !== null) choices.unshift(format('JSON', () => pretty));
  choices.at(typeof value === 'string' || pretty !== null ? 0 : -1)?.click();
  return element('section', {className: 'card'}, box('row', element('h2', {}, `Value, ${size(bytes.length)}`), ...choices),
    cut && notice('', `These are the first ${size(maxShownBytes)}. "weir dlq show" prints it all.`), output);
}
