// The top of the fleet's pages: what is wrong, the gravest first, where, and what to do about it.

import {command, distinct, problem, problemList} from './attention.js';
import {link} from './dom.js';
import {grouped, total} from './fleetapi.js';
import {count, duration, few, number} from './format.js';

/** @typedef {import('./fleetapi.js').Sidecar} Sidecar */
/** @typedef {import('./fleetapi.js').Store} Store */
/** @typedef {import('./attention.js').MaybeProblem} MaybeProblem */

/** @param {Store} store */
export const percentFull = store => Math.floor(100 * store.used_bytes / Math.max(store.limit_bytes, 1));
/** @param {Store} store */
export const secondsLeft = store => store.full_in_seconds ?? Infinity;
/** @param {Store} store */
export const fullIn = store => secondsLeft(store) < 365 * 86400 && duration(secondsLeft(store) * 1000);
/** @param {Store} store */
export const nearlyFull = store => percentFull(store) >= 80 || secondsLeft(store) < 3600;
/** The store that needs room first comes first. @param {Store} a @param {Store} b */
export const byUrgency = (a, b) => Number(nearlyFull(b)) - Number(nearlyFull(a)) || secondsLeft(a) - secondsLeft(b) || percentFull(b) - percentFull(a);

/** @param {{service: string}[]} items */
const services = items => few(distinct(items.map(item => item.service)), 4);
/** @param {Sidecar[]} sidecars @param {(sidecar: Sidecar) => string | undefined} causeOf */
const causes = (sidecars, causeOf) => few(distinct(sidecars.map(causeOf)), 1);
/** @param {Sidecar[]} sidecars */
const names = sidecars => few(sidecars.map(sidecar => sidecar.name), 5);

/** @param {Pick<import('./fleetapi.js').Fleet, 'sidecars' | 'stores' | 'lookups'>} fleet @param {string} letters the address of its dead letters */
export function fleetAttention({sidecars, stores, lookups = []}, letters) {
  const dead = stores.filter(store => store.dead_letters > 0).sort((a, b) => b.dead_letters - a.dead_letters);
  return problemList([
    ...ofClusters(sidecars), ...ofStores(sidecars, stores), ...ofAbsent(sidecars),
    ...lookups.map(({sidecar, error}) => problem('bad', `Sidecars of ${sidecar} may be missing`, error, 'Check the name that ', command('--admin'), ' gives.')),
    ofSpools(sidecars, stores),
    dead.length > 0 && problem('warn', `${count(total(dead, store => store.dead_letters), 'dead letter')} at ${services(dead)}`, undefined,
      'Dead letters wait for an operator. ', link(letters, 'Mend, replay or purge them'), '.'),
    ...ofPolicies(sidecars)]);
}

/** @param {Sidecar[]} sidecars @returns {MaybeProblem[]} */
function ofClusters(sidecars) {
  const cutOff = sidecars.filter(s => s.cluster_error), failing = sidecars.filter(s => s.obstacle && !s.cluster_error);
  const [most, fewer] = grouped(sidecars.filter(s => s.active), s => s.active ?? '').sort((a, b) => b[1].length - a[1].length);
  return [
    cutOff.length > 0 && problem('bad', `The cluster is unreachable for ${services(cutOff)}`, causes(cutOff, s => s.cluster_error),
      `That is ${number(cutOff.length)} of ${count(sidecars.length, 'sidecar')}. Bring it back`,
      ...cutOff.some(s => s.active) ? [', or switch with ', command('weir failover to')] : [], '. ', command('weir doctor'), ' says what is in the way.'),
    failing.length > 0 && problem('bad', `Writes are failing at ${services(failing)}`, causes(failing, s => s.obstacle), 'Mend that cause. The sidecars keep trying.'),
    most && fewer && problem('bad', `The ${most[0]} is active for ${count(most[1].length, 'sidecar')}, and the ${fewer[0]} for ${number(fewer[1].length)}`,
      `On the ${fewer[0]}: ${names(fewer[1])}`, 'If they share their clusters, some have missed a switch. See ', command('weir failover status'), '.')];
}

/** @param {Sidecar[]} sidecars @param {Store[]} stores @returns {MaybeProblem[]} */
function ofStores(sidecars, stores) {
  const short = stores.filter(nearlyFull).sort(byUrgency), unread = sidecars.filter(s => s.store_error), refusing = sidecars.filter(s => s.custody_refused);
  /** @param {Store} store */
  const describe = store => `${store.service} is ${percentFull(store)}% full${fullIn(store) ? ` with ${fullIn(store)} left` : ''}`;
  return [
    short.length > 0 && problem('bad', `${count(short.length, 'store')} will soon be full`, few(short.map(describe)),
      'A full store takes no more records. End the outage, replay or purge dead letters, or raise ', command('store.max_bytes'), ' and the room on its disk.'),
    unread.length > 0 && problem('bad', `The store cannot be read at ${services(unread)}`, causes(unread, s => s.store_error),
      'Its records may be missing from these figures. Look at Redis, or at the disk of the data folder.'),
    refusing.length > 0 && problem('bad', `The store takes no new records at ${services(refusing)}`, causes(refusing, s => s.custody_refused))];
}

/** @param {Sidecar[]} sidecars @returns {MaybeProblem[]} */
function ofAbsent(sidecars) {
  const silent = sidecars.filter(s => s.error && !s.refused), refusing = sidecars.filter(s => s.refused);
  return [
    silent.length > 0 && problem('bad', `No response from ${names(silent)}`, causes(silent, s => s.error),
      `What only ${silent.length === 1 ? 'this sidecar stores' : `these ${number(silent.length)} sidecars store`} is missing from every figure. Look at the pod, and at the network to its admin port.`),
    refusing.length > 0 && problem('warn', `The token is refused by ${names(refusing)}`, undefined,
      'Their records are missing from every figure. Add it to their ', command('admin.users_file'), '.')];
}

/** @param {Sidecar[]} sidecars @param {Store[]} stores @returns {MaybeProblem} */
function ofSpools(sidecars, stores) {
  const heldUp = new Set(sidecars.filter(s => s.obstacle || s.cluster_error).map(s => s.store));
  const spooling = stores.filter(store => store.spooled > 0 && heldUp.has(store.id)).sort((a, b) => b.spooled - a.spooled);
  return spooling.length > 0 && problem('warn', `Spooling at ${services(spooling)}: ${count(total(spooling, store => store.spooled))}`, undefined,
    'They are delivered by themselves, in order, once the cause is mended. Keep those sidecars’ stores until then.');
}

/** @param {Sidecar[]} sidecars @returns {MaybeProblem[]} */
export function ofPolicies(sidecars) {
  const broken = sidecars.filter(s => s.policy_error), dropping = sidecars.filter(s => s.dropped);
  const oldPolicy = sidecars.filter(s => s.old_policy), oldRelease = sidecars.filter(s => s.old_release);
  return [
    broken.length > 0 && problem('bad', `The policy’s files do not load at ${services(broken)}`, causes(broken, s => s.policy_error), 'The last good rules stay in force. Mend the files.'),
    dropping.length > 0 && problem('warn', `Rules have dropped ${count(total(dropping, s => s.dropped))} at ${services(dropping)}`, undefined, 'They are gone. Each sidecar’s page names the topics.'),
    oldPolicy.length > 0 && problem('warn', `An old policy runs at ${names(oldPolicy)}`, undefined, 'Give them the present files: ', link('#/policy', 'see who runs which'), '.'),
    oldRelease.length > 0 && problem('warn', `An old release runs at ${names(oldRelease)}`, undefined, 'Restart them with the new one: ', link('#/policy', 'see who runs which'), '.')];
}
