import {actionButtons} from './action.js';
import * as api from './api.js';
import {badge, box, button, card, clipped, element, empty, fill, link, messageOf, notice, span, table} from './dom.js';
import {checkTimes, filterForm, withZones} from './filter.js';
import {isFleet, missingNotices, sidecarCell, sidecarHeading} from './fleetapi.js';
import {age, brief, count, due, moment, number, size} from './format.js';

const pageSize = 50;
/** The IDs of more would not fit a request's address. */
const maxTicked = 1000;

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
  return badge(state === 'outbox' ? 'accent' : state === 'delayed' ? 'other' : 'good', state);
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

const lastListKey = 'weir-list';
/** The address of the list that was open last, with its filter and page. */
export const lastList = () => sessionStorage.getItem(lastListKey) ?? '#/letters';

/** The ticked records of all pages. They are forgotten when the filter changes. */
const ticked = {filter: '', records: /** @type {Map<string, api.Summary>} */ (new Map())};

/** @type {import('./app.js').View} */
export async function deadLetters({query: given, go}) {
  sessionStorage.setItem(lastListKey, location.hash);
  const query = withZones(given), filter = new URLSearchParams(query), listing = new URLSearchParams(query);
  filter.delete('after');
  listing.set('limit', String(pageSize));
  if (ticked.filter !== String(filter)) Object.assign(ticked, {filter: String(filter), records: new Map()});
  const page = box('stack', element('h1', {}, 'Dead letters'), filterForm(filter, Object.keys(reasons), go));
  try {
    checkTimes(query);
    const [stats, list] = await Promise.all([api.stats(filter), api.records(listing)]);
    page.append(...missingNotices(stats.missing, list.missing), ...(stats.warnings ?? []).map(warning => notice('warn', `Warning: ${warning}.`)));
    if (stats.total.records > 0) page.append(groups(stats, filter), records(list, stats, query, filter, go));
    else if (filter.size > 0) page.append(box('card', empty('No record matches. ', link('#/letters', 'Show all'))));
    else page.append(box('card', empty(`Nothing is pending: ${isFleet() ? 'these stores hold' : 'this store holds'} no record that waits to be delivered.`)));
  } catch (error) {
    page.append(notice('bad', messageOf(error), ' ', button('Try again', () => go(location.hash))));
  }
  return page;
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
  const all = element('input', {type: 'checkbox', ariaLabel: 'Select this page', onchange: () => tick(list.records, all.checked)});
  const boxes = list.records.map(r => {
    const one = element('input', {type: 'checkbox', value: r.id, ariaLabel: `Select ${r.id}`, onchange: () => tick([r], one.checked)});
    return one;
  });
  /** @param {api.Summary[]} these @param {boolean} checked */
  function tick(these, checked) {
    for (const r of these) {
      if (!checked) ticked.records.delete(r.id);
      else if (ticked.records.size < maxTicked) ticked.records.set(r.id, r);
    }
    boxes.forEach(one => { one.checked = ticked.records.has(one.value); });
    const chosen = [...ticked.records.values()], here = boxes.filter(one => one.checked).length;
    all.checked = here > 0 && here === boxes.length;
    all.indeterminate = here > 0 && !all.checked;
    const acted = () => {
      ticked.records.clear();
      go(address(filter, {}));
    };
    if (chosen.length === 0) fill(actions, ...actionButtons({filter}, `all ${number(stats.total.records)}`, acted));
    else fill(actions, chosen.length === maxTicked && badge('warn', 'no more can be ticked'),
      chosen.length > here && span('dim', `${number(chosen.length - here)} on other pages`), button('Untick all', () => tick(chosen, false)),
      ...actionButtons({filter: exactly(chosen, filter), records: chosen}, `${number(chosen.length)} selected`, acted));
  }
  tick([], false);
  const decoded = list.records.some(r => r.decoded);
  const rows = list.records.map((r, i) => [
    boxes[i], element('a', {href: `#/letters/${r.id}`, className: 'mono'}, r.id), age(r.time), ...sidecarCell(r.sidecar), clipped(r.topic), String(r.partition),
    span('', stateBadge(r), r.due && element('span', {className: 'dim', title: moment(r.due)}, ` due ${due(r.due)}`)),
    r.reason, clipped(brief(r.decoded_key ?? r.key), 'mono'), clipped(r.error, 'lines'), ...decoded ? [clipped(brief(r.preview), 'mono')] : []]);
  // Above the table too, so that a keyboard need not pass every row to reach it.
  const pager = () => (query.has('after') || list.next) && box('row',
    span('grow', query.has('after') && link(address(filter, {}), 'First page')), list.next && link(address(filter, {after: list.next}), 'Next page →'));
  return element('section', {className: 'card'},
    box('row', element('h2', {}, `${count(stats.total.records)}, oldest first`), actions), pager(),
    rows.length > 0 ? table('Records', [all, 'ID', 'Age?', ...sidecarHeading(), 'Topic', 'Partition?', 'State', 'Reason?', 'Key', 'Error', ...decoded ? ['Value?'] : []], rows, 'stacked') : empty('This page is past the last record.'),
    rows.length > 20 && pager());
}

/** A filter that chooses these records and no other. The list's own IDs would widen it, and an age narrows it as time goes by.
 * @param {api.Summary[]} chosen @param {URLSearchParams} filter */
function exactly(chosen, filter) {
  const kept = [...filter].filter(([name]) => !['id', 'since', 'until', 'key', 'header', 'where'].includes(name));
  return new URLSearchParams([...kept, ...chosen.map(({id}) => ['id', id])]);
}
