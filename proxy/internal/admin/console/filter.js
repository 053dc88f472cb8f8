// The form that filters the dead letters, and the reading of what is typed there.

import {box, button, element, labelled} from './dom.js';
import {isFleet} from './fleetapi.js';
import {moment} from './format.js';

/** Matches every time that the API would read as UTC. */
const zoneless = /^(?:(\d{4})-(\d\d?)-(\d\d?))?[ T]*(?:(\d\d?):(\d\d)(?::(\d\d)([.,]\d+)?)?)?$/i;

/** @param {string} name @param {string} value */
const matchZoneless = (name, value) => ['since', 'until'].includes(name) && value.trim() !== '' ? value.trim().match(zoneless) : null;

/** Adds the local zone to a time that has none. One that does not exist there is left as it is. @param {string} name @param {string} value */
function withZone(name, value) {
  const match = matchZoneless(name, value);
  if (!match) return value;
  const [, year, month, day, hour = 0, minute = 0, second = 0, fraction = ''] = match, clock = [hour, minute, second].map(Number);
  const date = year ? [year, month, day].map(Number) : lastDateAt(clock);
  const [y = 0, m = 0, d, ...rest] = [...date, ...clock], time = new Date(y, m - 1, d, ...rest);
  const shown = moment(time.getTime()), exists = String(shown.slice(0, 19).split(/\D/).map(Number)) === String([...date, ...clock]);
  return exists ? shown.slice(0, 19) + fraction.replace(',', '.') + shown.slice(19) : value;
}

/** The last day on which a clock showed this time. @param {number[]} clock */
function lastDateAt([hour = 0, minute = 0, second = 0]) {
  const day = new Date();
  if (new Date().setHours(hour, minute, second, 0) > day.getTime()) day.setDate(day.getDate() - 1);
  return [day.getFullYear(), day.getMonth() + 1, day.getDate()];
}

/** @param {Iterable<[string, string]>} query */
export const withZones = query => new URLSearchParams([...query].map(([name, value]) => [name, withZone(name, value)]));

const localZone = () => Intl.DateTimeFormat().resolvedOptions().timeZone;

/** Throws for a time that withZones has left. @param {URLSearchParams} query */
export function checkTimes(query) {
  for (const [name, value] of query) {
    if (matchZoneless(name, value)) throw new Error(`There is no such time as ${value.trim()} in ${localZone()}.`);
  }
}

/** @param {URLSearchParams} filter @param {string[]} reasons @param {(hash: string) => void} go */
export function filterForm(filter, reasons, go) {
  /** @param {string} name @param {string} value @param {string} placeholder */
  const input = (name, value, placeholder, id = name) => element('input', {name, id, placeholder, value, spellcheck: false});
  /** @param {string} label @param {string} name */
  const list = (label, name, placeholder = '') => labelled(label, input(name, filter.getAll(name).join(','), placeholder));
  /** These may have commas, so each value has a field. @param {string} label @param {string} name */
  const each = (label, name, placeholder = '') =>
    (filter.has(name) ? filter.getAll(name) : ['']).map((value, i) => labelled(label, input(name, value, placeholder, name + (i || ''))));
  /** @param {string} label @param {string} name @param {string} any @param {string[]} choices */
  function choice(label, name, any, choices) {
    const chosen = filter.getAll(name).join(',');
    return labelled(label, element('select', {name, id: name},
      ...[...new Set(['', ...choices, chosen])].map(value => element('option', {value, selected: value === chosen}, value || any))));
  }
  /** @param {string} label @param {string} name */
  const time = (label, name) => Object.assign(list(`${label} (${localZone()})`, name, '2 h, 23:16 or 2026-03-01 9:05'), {className: 'time'});
  const form = element('form', {className: 'filters', role: 'search'},
    isFleet() && list('Service', 'service'), list('Topic', 'topic', 'a, payments.*'), list('Team', 'team'), ...each('Principal', 'principal'),
    choice('Reason', 'reason', 'any', reasons), choice('State', 'state', 'pending', ['dead', 'outbox', 'delayed', 'replayed']),
    ...each('Key', 'key'), ...each('Field', 'where', 'customer.id=7'), ...each('Header', 'header', 'name=value'), list('ID', 'id'),
    time('Since', 'since'), time('Until', 'until'),
    box('row', element('button', {className: 'primary', id: 'apply'}, 'Filter'), button('Clear', () => go('#/letters'))));
  form.onsubmit = event => {
    event.preventDefault();
    const typed = [...new FormData(form)].map(([name, value]) => /** @type {[string, string]} */ ([name, name === 'key' ? String(value) : String(value).trim()]));
    go(`#/letters?${withZones(typed.filter(([, value]) => value))}`);
  };
  // On a phone the form would push the records off the screen.
  const narrow = matchMedia('(max-width: 40rem)'), terms = [...filter].map(([name, value]) => `${name}=${value}`).join(', ');
  const folder = element('details', {open: !narrow.matches}, element('summary', {className: 'dim'}, terms ? `Filtered by ${terms}` : 'Filter…'), form);
  narrow.onchange = () => { folder.open = !narrow.matches || form.contains(document.activeElement); };
  return box('card', folder);
}
