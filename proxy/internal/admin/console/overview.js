import * as api from './api.js';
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
    const [store, stats, clients, fleet] = await Promise.allSettled([api.store(), api.stats(), api.clients(), latest.status?.has_standby && api.failover()]);
    const status = latest.status;
    if (!status) return;
    refresh(page,
      box('row', element('h1', {}, 'Overview'), span('dim', `running for ${age(status.started)}`)),
      box('columns small',
        rate('Delivered', 'delivered', 'good', status), rate('Retried', 'retried', 'warn', status),
        rate('Deduplicated', 'deduplicated', 'other', status), rate('Stored', 'stored', 'accent', status)),
      box('columns',
        card('Spool', ...valueOrNotice(store, spool)),
        card('Store', status.custody_refused && notice('bad', status.custody_refused), ...valueOrNotice(store, usage), ...valueOrNotice(stats, deadLetters)),
        card('Cluster', ...cluster(status)),
        card('Breakers', ...breakers(status))),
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
function spool({outboxes}) {
  const depth = outboxes.reduce((sum, outbox) => sum + outbox.records, 0);
  append(series.spooled, depth);
  const rows = outboxes.toSorted((a, b) => b.records - a.records).slice(0, maxRows)
    .map(o => [clipped(o.topic), String(o.partition), number(o.records), size(o.bytes)]);
  return [figure(depth, `${depth === 1 ? 'record waits' : 'records wait'} in the outbox`), chart('Spool depth', series.spooled, 'accent'),
    rows.length > 0 && table('Outboxes', ['Topic', 'Partition', 'Records', 'Size?'], rows), leftOut(outboxes),
    ...distinct('Held up by', outboxes.map(o => o.obstacle))];
}

/** @param {api.Store} store */
const usage = ({used_bytes: used, limit_bytes: limit}) => [
  element('meter', {max: limit, value: used, high: limit * 0.8, optimum: 0, ariaLabel: 'Use of the store'}),
  span('dim', `${size(used)} of ${size(limit)} used`)];

/** @param {api.Stats} stats */
function deadLetters({total}) {
  const dead = total.records - total.in_outbox;
  return [figure(dead, dead === 1 ? 'dead letter' : 'dead letters'),
    facts([['In doubt', total.in_doubt > 0 && number(total.in_doubt)], ['Oldest pending', total.oldest && age(total.oldest)]]),
    dead > 0 && link('#/letters?state=dead', 'Browse the dead letters')];
}

/** @param {api.Status} status */
function cluster({cluster: {id, error, brokers, topics, leaderless_partitions: leaderless}, breakers: tripped}) {
  const lost = brokers.filter(broker => !broker.live).length;
  let health = badge('good', 'healthy');
  if (error) health = badge('bad', 'unreachable');
  else if (brokers.length === 0) health = badge('', 'not seen yet');
  else if (leaderless > 0) health = badge('bad', `${count(leaderless, 'partition')} without a leader`);
  else if (lost > 0) health = badge('warn', `${count(lost, 'broker')} away`);
  else if (tripped.length > 0) health = badge('warn', 'writes are failing');
  const rows = brokers.slice(0, maxRows).map(b => [String(b.id), span('mono', b.address), b.live ? badge('good', 'live') : badge('bad', 'away')]);
  return [box('row', health, span('dim', id && `${count(topics, 'topic')} known, cluster ${id}`)), error && notice('bad', error),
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
