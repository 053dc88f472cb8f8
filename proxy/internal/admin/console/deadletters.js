import {actionButtons} from './action.js';
import * as api from './api.js';
import {badge, box, button, card, clipped, element, empty, fill, labelled, link, messageOf, notice, span, table} from './dom.js';
import {age, brief, count, number, size} from './format.js';

const pageSize = 50;

/** @type {Record<string, string>} */
export const reasons = {
  exhausted: 'retries ran out',
  in_doubt: 'retries ran out, and an attempt may have been written',
  spooled: 'its rule spools while the cluster is away',
  invalid: 'a rule or a broker refused it',
  denied: 'a permission is missing',
  split: 'its batch had invalid records',
  dedupe: 'it was stored with its message ID',
  poison: 'a consumer failed on it',
  copy: 'it is a copy for the rule’s dead-letter topic',
  imported: 'it came from a file',
  unchecked: 'it is checked once the schema registry can be asked',
};

/** @param {api.Details} details */
export function stateBadge({state, in_doubt: inDoubt, superseded}) {
  if (superseded) return badge('warn', 'superseded');
  if (state === 'dead') return inDoubt ? badge('warn', 'in doubt') : badge('bad', 'dead');
  return badge(state === 'outbox' ? 'accent' : 'good', state);
}

/** The address of this page with some parameters changed. @param {URLSearchParams} query @param {Record<string, string | undefined>} changes */
function address(query, changes) {
  const next = new URLSearchParams(query);
  for (const [name, value] of Object.entries(changes)) {
    if (value) next.set(name, value);
    else next.delete(name);
  }
  return `#/letters?${next}`;
}

/** @type {import('./app.js').View} */
export async function deadLetters({query, go}) {
  const filter = new URLSearchParams(query), listing = new URLSearchParams(query);
  filter.delete('after');
  listing.set('limit', String(pageSize));
  const page = box('stack', element('h1', {}, 'Dead letters'), filterForm(filter, go));
  try {
    const [stats, list] = await Promise.all([api.stats(filter), api.records(listing)]);
    if (stats.total.records > 0) page.append(groups(stats, filter), records(list, stats, query, filter, go));
    else if (filter.size > 0) page.append(box('card', empty('No record matches. ', link('#/letters', 'Show all'))));
    else page.append(box('card', empty('Nothing is pending: this store holds no record that waits to be delivered.')));
  } catch (error) {
    page.append(notice('bad', messageOf(error), ' ', button('Try again', () => go(location.hash))));
  }
  return page;
}

/** @param {URLSearchParams} filter @param {(hash: string) => void} go */
function filterForm(filter, go) {
  /** @param {string} name */
  const text = (name, placeholder = '') => element('input', {name, id: name, placeholder, value: filter.get(name) ?? '', spellcheck: false});
  /** @param {string} name @param {string} any @param {string[]} choices */
  const choice = (name, any, choices) => element('select', {name, id: name}, element('option', {value: ''}, any),
    ...choices.map(value => element('option', {value, selected: filter.get(name) === value}, value)));
  const form = element('form', {className: 'card filters', role: 'search'},
    labelled('Topic', text('topic', 'payments.*')), labelled('Team', text('team')), labelled('Principal', text('principal')),
    labelled('Reason', choice('reason', 'any', Object.keys(reasons))), labelled('State', choice('state', 'pending', ['dead', 'outbox', 'delayed', 'replayed'])),
    labelled('Key', text('key')), labelled('Field', text('where', 'customer.id=7')), labelled('Header', text('header', 'name=value')),
    labelled('Since', text('since', '2h, or a time')), labelled('Until', text('until', '15m, or a time')),
    box('row', element('button', {className: 'primary', id: 'apply'}, 'Filter'), button('Clear', () => go('#/letters'))));
  form.onsubmit = event => {
    event.preventDefault();
    const fields = [...new FormData(form)].map(([name, value]) => [name, typedValue(name, String(value))]);
    go(address(new URLSearchParams(), Object.fromEntries(fields)));
  };
  return form;
}

/** The page shows local times, so a time typed without a zone is local too. @param {string} name @param {string} value */
function typedValue(name, value) {
  if (name === 'key') return value;
  const [whole, date, clock] = value.trim().match(/^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d(?::\d\d)?))?$/) ?? [];
  const time = new Date(`${date}T${clock ?? '00:00'}`);
  return whole && ['since', 'until'].includes(name) && !isNaN(time.getTime()) ? time.toISOString() : value.trim();
}

/** @param {api.Stats} stats @param {URLSearchParams} filter */
function groups({rows}, filter) {
  const largest = rows.toSorted((a, b) => b.records - a.records).slice(0, 10);
  return card('By topic, team and reason',
    table('Groups', ['Topic', 'Team?', 'Reason', 'Records', 'In outbox?', 'In doubt?', 'Size?', 'Oldest'], largest.map(row => [
      link(address(filter, {topic: row.topic, team: row.team, reason: row.reason}), clipped(row.topic ?? '')), row.team, row.reason,
      number(row.records), number(row.in_outbox), number(row.in_doubt), size(row.bytes), row.oldest && age(row.oldest)])),
    rows.length > largest.length && span('dim', `and ${count(rows.length - largest.length, 'smaller group')}; filter to see them`));
}

/** @param {api.Page} list @param {api.Stats} stats @param {URLSearchParams} query @param {URLSearchParams} filter @param {(hash: string) => void} go */
function records(list, stats, query, filter, go) {
  const actions = box('row');
  const all = element('input', {type: 'checkbox', ariaLabel: 'Select this page'});
  const boxes = list.records.map(({id}) => element('input', {type: 'checkbox', value: id, ariaLabel: `Select ${id}`, onchange: showActions}));
  all.onchange = () => {
    boxes.forEach(one => { one.checked = all.checked; });
    showActions();
  };
  function showActions() {
    const ids = boxes.filter(one => one.checked).map(one => one.value);
    all.checked = ids.length > 0 && ids.length === boxes.length;
    all.indeterminate = ids.length > 0 && !all.checked;
    const chosen = new URLSearchParams(ids.length > 0 ? [...filter, ...ids.map(id => ['id', id])] : filter);
    const what = ids.length > 0 ? `${number(ids.length)} selected` : `all ${number(stats.total.records)}`;
    fill(actions, ...actionButtons(chosen, what, () => go(address(filter, {}))));
  }
  showActions();
  const decoded = list.records.some(r => r.decoded);
  const rows = list.records.map((r, i) => [
    boxes[i], element('a', {href: `#/letters/${r.id}`, className: 'mono'}, r.id), age(r.time), clipped(r.topic), String(r.partition), stateBadge(r),
    r.reason, clipped(brief(r.decoded_key ?? r.key), 'mono'), clipped(r.error), ...decoded ? [clipped(brief(r.preview), 'mono')] : []]);
  // Above the table too, so that a keyboard need not pass every row to reach it.
  const pager = () => (query.has('after') || list.next) && box('row',
    span('grow', query.has('after') && link(address(filter, {}), 'First page')), list.next && link(address(filter, {after: list.next}), 'Next page →'));
  return element('section', {className: 'card'},
    box('row', element('h2', {}, `${count(stats.total.records)}, oldest first`), actions), pager(),
    rows.length > 0 ? table('Records', [all, 'ID', 'Age?', 'Topic', 'Partition?', 'State', 'Reason', 'Key', 'Error', ...decoded ? ['Value?'] : []], rows) : empty('This page is past the last record.'),
    rows.length > 20 && pager());
}
