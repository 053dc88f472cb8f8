// The card of a sidecar that has a standby cluster.

import {badge, box, clipped, facts, notice, span, table} from './dom.js';
import {age, count, moment, number} from './format.js';

/** The card shows the first rows only. */
const maxRows = 50;

/**
 * @typedef {object} Failover
 * @property {{number: number, active: string, by?: string, time?: string, planned: boolean}} decision
 * @property {{name: string, id: string, error?: string}[]} clusters
 * @property {string} [absent]
 * @property {{by: string, began: string}} [pause]
 * @property {{to: string, by: string, step: string}} [switching]
 * @property {{name: string, state: string, active: string, reported: string, in_doubt: number, on_both: number, held: number}[]} sidecars
 * @property {string} [sidecars_error]
 * @property {{group?: string, client: string, topic?: string, partition: number, since: string, reason: string, mend: string}[]} held
 */

/** @type {Record<string, import('./dom.js').Tone>} */
const tones = {'followed': 'good', 'not followed': 'bad', 'silent': 'warn'};

/** @param {Failover} status */
export function failover({decision, clusters, absent, pause, switching, sidecars, sidecars_error: unread, held}) {
  const behind = sidecars.filter(s => s.state === 'not followed'), inDoubt = sidecars.some(s => s.in_doubt > 0);
  const onBoth = sidecars.reduce((sum, s) => sum + s.on_both, 0);
  const rows = [...behind, ...sidecars.filter(s => s.state !== 'not followed')].slice(0, maxRows)
    .map(s => [clipped(s.name), badge(tones[s.state] ?? '', s.state), s.active, number(s.in_doubt), number(s.held), `${age(s.reported)} ago`]);
  const heldRows = held.slice(0, maxRows)
    .map(h => [clipped(h.group || h.client), clipped(h.topic ? `${h.topic}/${h.partition}` : 'all'), age(h.since), span('wrap', `${h.reason}: ${h.mend}`)]);
  return [
    box('row', badge(decision.active === 'primary' ? 'good' : 'warn', `the ${decision.active} is active`),
      behind.length > 0 && badge('bad', `${count(behind.length, 'sidecar')} behind`)),
    facts([
      ['Decision', decision.time && `${decision.number}, ${decision.planned ? 'planned' : 'unplanned'}, ${moment(decision.time)}`], ['By', decision.by]]),
    inDoubt && notice('warn', 'Records are in doubt, and are looked for when the other cluster returns. Sidecars that share a store count the same ones.'),
    onBoth > 0 && notice('warn', `${count(onBoth, 'record')} could not wait in doubt, and may be on both clusters.`),
    switching && notice('warn', `${switching.by} is moving the fleet to the ${switching.to}: ${switching.step}`),
    pause && notice('warn', `The sidecars have spooled for ${age(pause.began)}, for a planned switch by ${pause.by}.`),
    absent && notice('warn', `The switch did not wait for the mirror: ${absent}.`),
    ...clusters.map(c => c.error && notice(c.name === decision.active ? 'bad' : 'warn', `The ${c.name} cannot be read: ${c.error}`)),
    unread && notice('bad', `The other sidecars' reports cannot be read: ${unread}`),
    table('Sidecars', ['Sidecar', 'State', 'Cluster', 'In doubt', 'Held', 'Heard?'], rows),
    sidecars.length > maxRows && span('dim', `and ${number(sidecars.length - maxRows)} more`),
    heldRows.length > 0 && table('Held consumers', ['Consumer', 'Partition', 'For?', 'Why'], heldRows)];
}
