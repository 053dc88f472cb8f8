import * as api from './api.js';
import {attention, deadOf} from './attention.js';
import {chart} from './chart.js';
import {badge, box, card, clipped, element, empty, facts, link, messageOf, notice, refresh, span, table} from './dom.js';
import {failover} from './failover.js';
import {age, count, number, size} from './format.js';
import {append, latest, series} from './monitor.js';

/** Tables on this page show the first rows only. */
const maxRows = 50;

/** @type {import('./app.js').View} */
export async function overview({onTick}) {
  const page = box('stack');
  const draw = async () => {
    const [store, stats, clients, fleet] = await Promise.allSettled([
      api.store(), api.stats(undefined, 5), api.clients(), latest.status?.has_standby && api.failover()]);
    const status = latest.status;
    if (!status) return;
    refresh(page,
      box('row', element('h1', {}, 'Overview'), health(status), span('dim', `running for ${age(status.started)}`)),
      attention(status, store, stats, fleet),
      box('columns',
        box('stack', card('Dead letters', ...valueOrNotice(stats, deadLetters)), status.dropped && card('Dropped by a rule', ...dropped(status.dropped))),
        card('Spool', ...valueOrNotice(store, spool))),
      box('columns small',
        rate('Delivered', 'delivered', 'good', status), rate('Retried', 'retried', 'warn', status),
        rate('Deduplicated', 'deduplicated', 'other', status), rate('Stored', 'stored', 'accent', status)),
      box('columns', card('Cluster', ...cluster(status)), card('Breakers', ...breakers(status))),
      status.has_standby && card('Failover', ...valueOrNotice(fleet, shown => shown ? failover(shown) : [])),
      card('Clients', ...valueOrNotice(clients, response => clientTable(response.clients ?? []))));
  };
  await draw();
  onTick(draw);
  return page;
}

/** One part that fails leaves the others standing. @template T @param {PromiseSettledResult<T>} result @param {(value: T) => import('./dom.js').Child[]} show */
const valueOrNotice = (result, show) => result.status === 'fulfilled' ? show(result.value) : [notice('bad', messageOf(result.reason))];

/** @param {number} value @param {string} unit */
const figure = (value, unit) => box('figure', number(value), ' ', element('small', {}, unit));

/** @param {unknown[]} rows */
const leftOut = rows => rows.length > maxRows && span('dim', `and ${number(rows.length - maxRows)} more`);

/** Partitions mostly fail alike. @param {string} title @param {(string | undefined)[]} errors */
const distinct = (title, errors) => [...new Set(errors)].filter(Boolean).slice(0, 3).map(error => notice('warn', `${title}: ${error}`));

/** @param {string} title @param {keyof api.Counts} name @param {import('./dom.js').Tone} tone @param {api.Status} status */
const rate = (title, name, tone, status) => card(title,
  figure(series[name].at(-1)?.value ?? 0, 'records a second'), chart(title, series[name], tone), span('dim', `${number(status.records[name])} since the start`));

/** @param {api.Store} store */
function spool(store) {
  const {outboxes} = store;
  const depth = outboxes.reduce((sum, outbox) => sum + outbox.records, 0);
  append(series.spooled, depth);
  const rows = outboxes.toSorted((a, b) => b.records - a.records).slice(0, maxRows)
    .map(o => [clipped(o.topic), String(o.partition), number(o.records), size(o.bytes)]);
  return [figure(depth, `${depth === 1 ? 'record waits' : 'records wait'} in the outbox`), chart('Spool depth', series.spooled, 'accent'),
    rows.length > 0 && table('Outboxes', ['Topic', 'Partition', 'Records', 'Size?'], rows), leftOut(outboxes), ...usage(store)];
}

/** @param {api.Store} store */
const usage = ({used_bytes: used, limit_bytes: limit}) => [
  element('meter', {max: limit, value: used, high: limit * 0.8, optimum: 0, ariaLabel: 'Use of the store'}),
  span('dim', `The store uses ${size(used)} of ${size(limit)}.`)];

/** @param {api.Stats} stats */
function deadLetters({rows, total}) {
  const topics = [...groupedBy(rows.filter(deadOf), row => row.topic ?? '')]
    .map(([topic, parts]) => ({topic, dead: parts.reduce((sum, row) => sum + deadOf(row), 0), reasons: [...new Set(parts.map(row => row.reason))]}))
    .sort((a, b) => b.dead - a.dead);
  const shown = topics.slice(0, maxRows).map(({topic, dead, reasons}) =>
    [link(`#/letters?${new URLSearchParams({state: 'dead', topic})}`, clipped(topic)), number(dead), reasons.join(', ')]);
  return [figure(deadOf(total), deadOf(total) === 1 ? 'dead letter' : 'dead letters'),
    shown.length > 0 && table('Dead letters by topic', ['Topic', 'Records', 'Reasons?'], shown), leftOut(topics),
    facts([['In doubt', total.in_doubt > 0 && number(total.in_doubt)], ['Oldest pending', total.oldest && age(total.oldest)],
      ['Delayed', !!total.delayed && link('#/letters?state=delayed', `${count(total.delayed)} for a later retry`)]])];
}

/** @template T @param {T[]} items @param {(item: T) => string} keyOf */
function groupedBy(items, keyOf) {
  /** @type {Map<string, T[]>} */
  const groups = new Map();
  for (const item of items) groups.set(keyOf(item), [...groups.get(keyOf(item)) ?? [], item]);
  return groups;
}

/** @param {NonNullable<api.Status['dropped']>} counts */
function dropped(counts) {
  const rows = counts.toSorted((a, b) => b.records - a.records).slice(0, maxRows).map(d => [clipped(d.topic), number(d.records), d.reason, d.team]);
  return [figure(counts.reduce((sum, d) => sum + d.records, 0), 'dropped since the start'),
    table('Dropped records by topic', ['Topic', 'Records', 'Reason', 'Team?'], rows), leftOut(counts)];
}

/** @param {api.Status} status */
function health({cluster: {error, brokers, leaderless_partitions: leaderless}, breakers: tripped}) {
  const lost = brokers.filter(broker => !broker.live).length;
  if (error) return badge('bad', 'cluster unreachable');
  if (brokers.length === 0) return badge('', 'cluster not seen yet');
  if (leaderless > 0) return badge('bad', `${count(leaderless, 'partition')} without a leader`);
  if (lost > 0) return badge('warn', `${count(lost, 'broker')} away`);
  return tripped.length > 0 ? badge('warn', 'writes are failing') : badge('good', 'cluster healthy');
}

/** @param {api.Status} status */
function cluster({cluster: {id, brokers, topics}}) {
  const rows = brokers.slice(0, maxRows).map(b => [String(b.id), span('mono', b.address), b.live ? badge('good', 'live') : badge('bad', 'away')]);
  return [span('dim', id ? `${count(topics, 'topic')} known, cluster ${id}` : 'not seen yet'),
    rows.length > 0 && table('Brokers', ['Broker', 'Address', 'State'], rows), leftOut(brokers)];
}

/** @param {api.Status} status */
function breakers({breakers: tripped, partitions}) {
  if (tripped.length === 0) return [box('row', badge('good', 'all closed'), span('dim', `${count(partitions, 'partition')} in use`))];
  const rows = tripped.slice(0, maxRows).map(b => [clipped(b.topic), String(b.partition), badge(b.state === 'open' ? 'bad' : 'warn', b.state)]);
  return [table('Breakers', ['Topic', 'Partition', 'State'], rows), leftOut(tripped), ...distinct('Last error', tripped.map(b => b.error))];
}

/** @param {api.Client[]} clients */
function clientTable(clients) {
  if (clients.length === 0) return [empty('No client has written through this sidecar yet.')];
  const rows = clients.toSorted((a, b) => b.records - a.records).slice(0, maxRows).map(c => [
    clipped(c.principal ? `${c.client_id} as ${c.principal}` : c.client_id || '(no ID)'), clipped(c.topic), c.acks_asked, acksGot(c), c.team || span('dim', 'no rule'),
    c.transactional ? 'transactional' : c.idempotent ? 'idempotent' : 'plain', number(c.records), `${age(c.last_seen)} ago`]);
  return [table('Clients', ['Client', 'Topic', 'Acks asked', 'Acks got', 'Team?', 'Producer?', 'Records?', 'Last seen?'], rows), leftOut(clients)];
}

/** @param {api.Client} client */
function acksGot({acks_asked: asked, acks_got: got}) {
  if (got === 'refused') return badge('bad', got);
  return got === asked ? got : badge('good', `raised to ${got}`);
}
