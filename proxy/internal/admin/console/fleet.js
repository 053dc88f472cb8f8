// The fleet's overview, its policies, and the page of one service.

import {distinct, problemList} from './attention.js';
import {badge, box, card, clipped, element, empty, link, refresh, span, table} from './dom.js';
import {fleet, grouped, sidecarLink, total} from './fleetapi.js';
import {byUrgency, fleetAttention, fullIn, nearlyFull, ofPolicies, percentFull} from './fleetattention.js';
import {age, count, few, number, size} from './format.js';

/** @typedef {import('./fleetapi.js').Fleet} Fleet */
/** @typedef {import('./fleetapi.js').Sidecar} Sidecar */
/** @typedef {import('./fleetapi.js').Store} Store */
/** @typedef {import('./dom.js').Child} Child */

/** The overview shows the largest groups of dead letters only. */
const maxGroups = 8;

/** A page that follows the fleet. @param {(fleet: Fleet, id: string) => Child[]} children @returns {import('./app.js').View} */
const following = children => async ({id, onTick}) => {
  const page = box('stack');
  let shown = '';
  const draw = async () => {
    const now = await fleet();
    if (now.time !== shown) refresh(page, ...children(now, decodeURIComponent(id)));
    shown = now.time;
  };
  await draw();
  onTick(draw);
  return page;
};

/** @type {Map<string, import('./app.js').View>} */
export const fleetViews = new Map([['', following(overview)], ['services', following(service)], ['policy', following(policies)]]);

/** The gravest first. @type {[import('./dom.js').Tone, string, (sidecar: Sidecar, store?: Store) => unknown][]} */
const states = [
  ['bad', 'no store', s => s.store_error ?? s.custody_refused],
  ['bad', 'soon full', (_, store) => store && nearlyFull(store)],
  ['bad', 'spooling', (s, store) => store?.spooled && (s.obstacle ?? s.cluster_error)],
  ['bad', 'no cluster', s => s.cluster_error],
  ['bad', 'failing', s => s.obstacle],
  ['bad', 'no response', s => s.error && !s.refused],
  ['bad', 'broken policy', s => s.policy_error],
  ['warn', 'token refused', s => s.refused],
  ['accent', 'delivering a spool', (_, store) => store?.spooled],
  ['warn', 'dead letters', (_, store) => store?.dead_letters],
  ['warn', 'old policy', s => s.old_policy],
  ['warn', 'old release', s => s.old_release],
];

/** Some sidecars with their stores, and the states that any of them is in. @param {Sidecar[]} sidecars @param {Map<string, Store>} byID */
function summary(sidecars, byID) {
  const stores = distinct(sidecars.map(s => s.store)).flatMap(id => byID.get(id) ?? []).sort(byUrgency);
  const found = states.filter(([, , holds]) => sidecars.some(s => holds(s, byID.get(s.store ?? ''))));
  const badges = found.slice(0, 2).map(([tone, text]) => badge(tone, text));
  return {sidecars, stores, rank: found[0] ? states.indexOf(found[0]) : states.length, state: box('row', ...badges, found.length === 0 && badge('good', 'healthy'))};
}

/** @param {Store[]} stores */
const storesByID = stores => new Map(stores.map(store => [store.id, store]));

const storeHeadings = ['Spooled', 'Store', 'Full in', 'Dead letters'];

/** @param {Store[]} stores the most urgent first @param {string} name of their service @returns {Child[]} */
function storeCells(stores, name) {
  const [first] = stores, spooled = total(stores, store => store.spooled), dead = total(stores, store => store.dead_letters);
  if (!first) return storeHeadings.map(() => null);
  return [
    spooled > 0 && link(letters({service: name, state: 'outbox'}), number(spooled)), `${percentFull(first)}% of ${size(first.limit_bytes)}`, fullIn(first),
    dead > 0 && link(letters({service: name, state: 'dead'}), number(dead))];
}

/** @param {Record<string, string>} filter */
const letters = filter => `#/letters?${new URLSearchParams(Object.entries(filter).filter(([, value]) => value))}`;

/** @param {Fleet} all */
function overview(all) {
  const byID = storesByID(all.stores);
  const services = grouped(all.sidecars, s => s.service).map(([name, sidecars]) => ({name, ...summary(sidecars, byID)})).sort((a, b) => a.rank - b.rank);
  const rows = services.map(({name, state, sidecars, stores}) => {
    const responding = sidecars.filter(s => !s.error).length;
    return [link(`#/services/${encodeURIComponent(name)}`, clipped(name)), state, ...storeCells(stores, name),
      responding < sidecars.length ? `${number(responding)} of ${number(sidecars.length)}` : number(responding), few(distinct(sidecars.map(s => s.active ?? s.cluster)), 2)];
  });
  return [
    box('row', element('h1', {}, 'Fleet'), span('dim', `${count(all.sidecars.length, 'sidecar')} of ${count(services.length, 'service')}`)),
    fleetAttention(all, letters({state: 'dead'})),
    box('columns', card('Dead letters by team and topic', ...deadLetters(all)), card('Active cluster', clusters(all.sidecars))),
    card('Services', rows.length > 0 ? table('Services', ['Service', 'State', ...storeHeadings, 'Sidecars', 'Cluster?'], rows, 'stacked') : empty('No sidecar has been found.'),
      span('dim', 'Of a service’s stores, the one that needs room first is shown.'))];
}

/** @param {Fleet} all */
function deadLetters({dead_letters: groups}) {
  if (groups.length === 0) return [empty('There are none.')];
  const rows = groups.slice(0, maxGroups).map(({team, topic, records, in_doubt: inDoubt}) =>
    [team && link(letters({team, state: 'dead'}), clipped(team)), link(letters({team, topic, state: 'dead'}), span('wrap', topic)), number(records), inDoubt > 0 && number(inDoubt)]);
  return [table('Dead letters', ['Team', 'Topic', 'Records', 'In doubt?'], rows),
    groups.length > maxGroups && link(letters({state: 'dead'}), `and ${count(groups.length - maxGroups, 'smaller group')}`)];
}

/** @param {Sidecar[]} sidecars */
function clusters(sidecars) {
  const rows = grouped(sidecars.filter(s => !s.error), s => `${s.cluster} ${s.active}`).map(([, users]) => {
    const cutOff = users.filter(s => s.cluster_error).length, {cluster, active} = users[0] ?? {};
    return [span('wrap', active && badge(active === 'primary' ? 'good' : 'warn', active), ' ', span('mono', cluster ?? 'not seen yet')), number(users.length),
      cutOff > 0 ? badge('bad', `${number(cutOff)} cut off`) : badge('good', 'reached')];
  });
  return rows.length > 0 ? table('Clusters', ['Cluster', 'Sidecars', 'State'], rows) : empty('No sidecar responds.');
}

/** @param {Fleet} all @param {string} name */
function service(all, name) {
  const byID = storesByID(all.stores), {sidecars, stores} = summary(all.sidecars.filter(s => s.service === name), byID);
  const back = link('#/', '← Fleet');
  if (sidecars.length === 0) return [back, element('h1', {}, 'No such service'), box('card', empty('None of its sidecars is in the fleet now.'))];
  const own = sidecars.map(s => ({s, ...summary([s], byID)})).sort((a, b) => a.rank - b.rank).map(({s, state}) => [
    sidecarLink(s, s.host ?? s.name), state, span('mono', s.address), s.active ?? s.cluster, s.release,
    s.silent_since && `for ${age(s.silent_since)}`]);
  const kept = stores.map(store => [span('wrap', few(sidecars.filter(s => s.store === store.id).map(s => s.host ?? s.name))), ...storeCells([store], name)]);
  return [back, element('h1', {}, `Service ${name}`), fleetAttention({sidecars, stores}, letters({service: name, state: 'dead'})),
    card('Sidecars', table('Sidecars', ['Sidecar', 'State', 'Address', 'Cluster?', 'Release', 'Silent'], own, 'stacked')),
    kept.length > 0 && card('Stores', table('Stores', ['Used by', ...storeHeadings], kept, 'stacked'))];
}

/** @param {Fleet} all */
function policies(all) {
  const sidecars = all.sidecars.filter(s => !s.error);
  /** @param {(sidecar: Sidecar) => string[]} cellsOf @param {(sidecar: Sidecar) => string | undefined} lagOf */
  const rows = (cellsOf, lagOf) => grouped(sidecars.toSorted((a, b) => Number(!!lagOf(b)) - Number(!!lagOf(a))), s => JSON.stringify([cellsOf(s), lagOf(s), s.compared]))
    .flatMap(([, users]) => users.slice(0, 1).map(first => [
      ...cellsOf(first).map(text => span('mono', text)), lag(first, lagOf(first)), number(users.length), whoRuns(users, !!lagOf(first))]));
  return [
    box('row', element('h1', {}, 'Policies and releases'), sidecars.length < all.sidecars.length && span('dim', `${count(all.sidecars.length - sidecars.length, 'sidecar')} cannot be asked`)),
    problemList(ofPolicies(sidecars)),
    card('Releases', table('Releases', ['Release', 'State', 'Sidecars', 'Who'], rows(s => [releaseOf(s)], s => s.old_release), 'stacked')),
    card('Policies', table('Policies', ['Team', 'Hash', 'State', 'Sidecars', 'Who'],
      rows(s => [s.policy_team ?? 'any', s.policy_hash ?? 'not told'], s => s.old_policy), 'stacked'))];
}

/** @param {Sidecar} sidecar @param {string | undefined} how */
function lag({compared}, how) {
  if (how) return span('wrap', badge('warn', 'old'), ' ', how);
  return span('', compared ? badge('good', 'newest') : badge('', 'being compared'));
}

/** @param {Sidecar} sidecar */
const releaseOf = ({release, commit}) => release ? `${release} ${commit === 'unknown' ? '' : commit?.slice(0, 8) ?? ''}` : 'not told';

/** Each link opens that sidecar's rules. All that are old are named. @param {Sidecar[]} users @param {boolean} old */
function whoRuns(users, old) {
  const named = old ? users : users.slice(0, 3);
  return box('row', ...named.map(s => sidecarLink(s, s.name, 'policy')), named.length < users.length && span('dim', `and ${number(users.length - named.length)} more`));
}
