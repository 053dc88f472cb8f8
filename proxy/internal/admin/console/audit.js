import * as api from './api.js';
import {badge, box, element, empty, link, span, table} from './dom.js';
import {missingNotices, sidecarCell, sidecarHeading} from './fleetapi.js';
import {count, few, moment} from './format.js';

const pageSize = 100;

/** @param {Record<string, string[]>} request */
function describeRequest(request) {
  const parts = Object.entries(request).map(([name, values]) => values.length <= (name === 'id' ? 1 : 3) ? box('', `${name}=${values.join(',')}`)
    : element('details', {}, element('summary', {}, `${name}=${values[0]},…`), ...values.map(value => box('', value))));
  return box('mono', ...parts, parts.length === 0 && 'all');
}

/** @param {Pick<api.AuditEntry, 'id' | 'records' | 'more_records'>} entry */
function describeRecords({id, records = [], more_records: more}) {
  const links = () => records.map(record => box('mono', link(`#/letters/${record}`, record)));
  if (records.length <= 3) return box('', ...links());
  const details = element('details', {}, element('summary', {}, `${more ? 'over ' : ''}${count(records.length)}`));
  details.addEventListener('toggle', () => details.append(...links(), more ? `"weir dlq audit ${id}" prints all.` : ''), {once: true});
  return details;
}

/** @type {import('./app.js').View} */
export async function audit({query}) {
  const {entries, missing} = await api.audit(new URLSearchParams([...query, ['limit', String(pageSize)]]));
  const rows = entries.map(({time, action, actor, request, outcome, error, topics = [], ...entry}) => [
    moment(time), ...sidecarCell(entry.sidecar), action, span('wrap', outcome || badge('warn', 'not finished'), error && `; ${error}`), span('wrap', actor),
    element('span', {className: 'wrap', title: topics.join(', ')}, few(topics)),
    !['import', 'show', 'upgrade'].includes(action) && describeRequest(request), describeRecords(entry)]);
  const last = entries[pageSize - 1];
  return box('stack', element('h1', {}, 'Audit log'), ...missingNotices(missing), box('card',
    rows.length > 0 ? table('Audit log', ['Time', ...sidecarHeading(), 'Action', 'Outcome', 'By', 'Topics', 'Request', 'Records'], rows, 'stacked') : empty('Nobody has seen or changed a record.'),
    last && link(`#/audit?${new URLSearchParams({before: last.time})}`, 'Older →')));
}
