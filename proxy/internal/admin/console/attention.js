// The top of the overview: what is wrong, the gravest first, and what to do about it.

import * as api from './api.js';
import {box, element, link, messageOf, notice, span} from './dom.js';
import {count, few, number} from './format.js';

/** @typedef {{tone: 'bad' | 'warn', what: string, cause?: string, remedy: import('./dom.js').Child[]}} Problem */
/** @typedef {Problem | false | undefined} MaybeProblem */

/** @param {api.StatsRow} row */
export const deadOf = row => row.records - row.in_outbox - (row.delayed ?? 0);

/** @param {Problem['tone']} tone @param {string} what @param {string | undefined} cause @param {import('./dom.js').Child[]} remedy @returns {Problem} */
export const problem = (tone, what, cause, ...remedy) => ({tone, what, cause, remedy});
/** @param {string} text */
export const command = text => element('code', {}, text);
/** @param {(string | undefined)[]} items */
export const distinct = items => [...new Set(items)].flatMap(item => item ? [item] : []);

/**
 * @param {api.Status} status @param {PromiseSettledResult<api.Store>} store @param {PromiseSettledResult<api.Stats>} stats
 * @param {PromiseSettledResult<import('./failover.js').Failover | false | undefined>} fleet
 */
export function attention(status, store, stats, fleet) {
  const unread = [store, stats].find(result => result.status === 'rejected');
  return problemList([
    ...ofCluster(status),
    unread?.status === 'rejected' && problem('bad', 'The store cannot be read', messageOf(unread.reason),
      'Nothing that needs it is acknowledged meanwhile. Look at Redis, or at the disk of the data folder.'),
    !!status.custody_refused && problem('bad', 'The store takes no new records', status.custody_refused),
    ...store.status === 'fulfilled' ? ofStore(store.value, status) : [],
    ...fleet.status === 'fulfilled' && fleet.value ? ofFailover(fleet.value) : [],
    ...ofPolicy(status),
    stats.status === 'fulfilled' && ofDeadLetters(stats.value),
  ]);
}

/** @param {MaybeProblem[]} candidates */
export function problemList(candidates) {
  const problems = candidates.flatMap(found => found ? [found] : []);
  const shown = [...problems.filter(p => p.tone === 'bad'), ...problems.filter(p => p.tone === 'warn')].map(({tone, what, cause, remedy}) =>
    box(`notice problem ${tone}`, element('strong', {}, what), cause && span('dim', cause), remedy.length > 0 && span('', ...remedy)));
  return element('section', {className: 'stack', id: 'attention', ariaLabel: 'What needs attention'},
    ...shown.length > 0 ? shown : [notice('good', 'Nothing needs attention.')]);
}

/** @param {api.Status} status @returns {MaybeProblem[]} */
function ofCluster({cluster: {error, brokers, leaderless_partitions: leaderless, other_clusters: others}, breakers, has_standby: hasStandby}) {
  const away = brokers.filter(broker => !broker.live).map(broker => broker.address);
  const wrongAddress = others && problem('warn', 'An address belongs to another cluster, and is not used', few(others.map(other => other.address)),
    'Correct ', command('upstream.brokers'), '.');
  if (error) { // the rest follows from it
    return [problem('bad', 'The cluster is unreachable', error, 'Bring it back', ...hasStandby ? [', or switch with ', command('weir failover to')] : [], '. ',
      command('weir doctor'), ' says what is in the way.'), wrongAddress];
  }
  return [
    leaderless > 0 && problem('bad', `No leader for ${count(leaderless, 'partition')}`, undefined, 'Bring back the brokers that hold their replicas.'),
    breakers.length > 0 && problem('bad', `Writes to ${few(distinct(breakers.map(b => b.topic)))} are failing`, few(distinct(breakers.map(b => b.error)), 1),
      'Mend the cause on the cluster. The sidecar keeps trying, and meanwhile does what each rule’s ', command('on_exhausted'), ' says.'),
    away.length > 0 && problem('warn', `${count(away.length, 'broker')} away`, few(away), 'Bring them back before another fails.'),
    wrongAddress];
}

/** @param {api.Store} store @param {api.Status} status @returns {MaybeProblem[]} */
function ofStore({outboxes, used_bytes: used, limit_bytes: limit, full_in_seconds: left = Infinity}, status) {
  const held = outboxes.filter(outbox => outbox.obstacle || status.cluster.error), records = held.reduce((sum, outbox) => sum + outbox.records, 0);
  const obstacles = distinct(held.map(outbox => outbox.obstacle));
  return [
    limit > 0 && (used >= 0.8 * limit || left === 0) && problem('bad', `The store is ${number(Math.floor(100 * used / limit))}% full`,
      left === 0 ? 'It already refuses some records: its disk is short of room, or a topic or the invalid records have used up their share.' : undefined,
      'A full store takes no more records. Replay or purge dead letters, or raise ', command('store.max_bytes'), '.'),
    records > 0 && problem('warn', `The outbox holds ${count(records)} of ${few(distinct(held.map(outbox => outbox.topic)))}`,
      obstacles.length > 0 ? `Held up by: ${few(obstacles, 2)}` : undefined, 'They are delivered by themselves, in order, once that is mended. Keep this sidecar’s store until then.')];
}

/** @param {import('./failover.js').Failover} fleet @returns {MaybeProblem[]} */
function ofFailover({sidecars, held}) {
  const behind = sidecars.filter(sidecar => sidecar.state === 'not followed').map(sidecar => sidecar.name);
  return [
    behind.length > 0 && problem('bad', `The switch was not followed by ${count(behind.length, 'sidecar')}`, few(behind), 'See ', command('weir failover status'), '.'),
    held.length > 0 && problem('bad', 'Consumers are held since the switch', few(distinct(held.map(h => h.group || h.client))),
      'The card Failover says why, and what lets each go on.')];
}

/** @param {api.Status} status @returns {MaybeProblem[]} */
function ofPolicy({policy, dropped}) {
  return [
    policy?.errors && problem('bad', 'The policy’s files do not load', few(policy.errors, 1), 'The last good rules stay in force. Mend the files: ', link('#/policy', 'see all errors'), '.'),
    dropped && problem('warn', `Rules have dropped ${count(dropped.reduce((sum, d) => sum + d.records, 0))} of ${few(distinct(dropped.map(d => d.topic)))} since the start`,
      undefined, 'They are gone. To keep such records, change ', command('on_exhausted'), ' or ', command('on_invalid'), ' in the ', link('#/policy', 'policy'), '.')];
}

/** @param {api.Stats} stats @returns {MaybeProblem} */
function ofDeadLetters({rows, total}) {
  const topics = distinct(rows.filter(deadOf).sort((a, b) => deadOf(b) - deadOf(a)).map(row => row.topic));
  return deadOf(total) > 0 && problem('warn', `${count(deadOf(total), 'dead letter')} of ${few(topics)}`, undefined,
    'Dead letters wait for an operator. ', link('#/letters?state=dead', 'Mend, replay or purge them'), '.');
}
