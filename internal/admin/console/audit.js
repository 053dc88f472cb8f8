import * as api from './api.js';
import {badge, box, element, empty, link, span, table} from './dom.js';
import {moment} from './format.js';

const pageSize = 100;

/** @type {import('./app.js').View} */
export async function audit({query}) {
  const {entries} = await api.audit(new URLSearchParams([...query, ['limit', String(pageSize)]]));
  const rows = entries.map(({time, action, actor, request, outcome, error}) => [
    moment(time), action, span('wrap', actor),
    span('mono wrap', Object.entries(request).map(([name, values]) => `${name}=${values.join(',')}`).join(' ') || (action === 'import' ? '' : 'all')),
    span('wrap', outcome || badge('warn', 'not finished'), error && `; ${error}`)]);
  const last = entries[pageSize - 1];
  return box('stack', element('h1', {}, 'Audit log'), box('card',
    rows.length > 0 ? table('Audit log', ['Time', 'Action', 'By', 'Request', 'Outcome'], rows) : empty('No replay, purge, export or import is on record.'),
    last && link(`#/audit?${new URLSearchParams({before: last.time})}`, 'Older →')));
}
