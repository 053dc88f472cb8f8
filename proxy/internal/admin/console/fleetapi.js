// What only the fleet's console serves, as docs/run/fleet.md describes it, and what the shared pages show of it.

import {get} from './api.js';
import {clipped, link, notice, span} from './dom.js';
import {few} from './format.js';
import {latest} from './monitor.js';

/**
 * @typedef {object} Sidecar
 * @property {string} name
 * @property {string} service
 * @property {string} [host]
 * @property {string} address
 * @property {string} [error]
 * @property {boolean} [refused]
 * @property {string} [silent_since]
 * @property {string} [store]
 * @property {string} [store_error]
 * @property {string} [custody_refused]
 * @property {string} [obstacle]
 * @property {number} [dropped]
 * @property {string} [cluster]
 * @property {string} [active]
 * @property {string} [cluster_error]
 * @property {string} [release]
 * @property {string} [commit]
 * @property {string} [policy_team]
 * @property {string} [policy_hash]
 * @property {string} [policy_error]
 * @property {boolean} [compared]
 * @property {string} [old_policy]
 * @property {string} [old_release]
 */
/** @typedef {{id: string, service: string, used_bytes: number, limit_bytes: number, full_in_seconds?: number, spooled: number, dead_letters: number}} Store */
/** @typedef {{team: string, topic: string, records: number, in_doubt: number}} DeadLetters */
/** @typedef {{sidecar: string, error: string}} Missing */
/** @typedef {{time: string, sidecars: Sidecar[], stores: Store[], dead_letters: DeadLetters[], lookups?: Missing[]}} Fleet */

/** @type {() => Promise<Fleet>} */
export const fleet = () => get('fleet');

export const isFleet = () => !!latest.status?.fleet;

/** One sidecar's own pages, through the fleet's console. @param {Sidecar} sidecar */
export const sidecarLink = (sidecar, text = sidecar.name, page = '') => link(`sidecars/${encodeURIComponent(sidecar.address)}/#/${page}`, clipped(text));

/** The way back from those pages. */
export const fleetLink = () => /\/sidecars\/[^/]+\/$/.test(location.pathname) && link('../../', '← Fleet');

/** A table's cell, or its heading, that only the fleet has. @param {string | undefined} name */
export const sidecarCell = name => isFleet() ? [span('wrap', name)] : [];
export const sidecarHeading = () => isFleet() ? ['Sidecar'] : [];

/** Names the sidecars whose part a page lacks. @param {(Missing[] | undefined)[]} lists */
export function missingNotices(...lists) {
  const missing = [...new Map(lists.flatMap(list => list ?? []).map(one => [one.sidecar, one])).values()];
  if (missing.length === 0) return [];
  return [notice('warn', `This page lacks what is stored at ${few(missing.map(one => one.sidecar), 5)}. `, link('#/', 'See the fleet'), '.\n',
    span('dim', few([...new Set(missing.map(one => one.error))], 1)))];
}

/** @template T @param {T[]} items @param {(item: T) => string} keyOf */
export function grouped(items, keyOf) {
  /** @type {Map<string, T[]>} */
  const groups = new Map();
  for (const item of items) {
    const group = groups.get(keyOf(item)) ?? [];
    group.push(item);
    groups.set(keyOf(item), group);
  }
  return [...groups];
}

/** @template T @param {T[]} items @param {(item: T) => number | undefined} valueOf */
export const total = (items, valueOf) => items.reduce((sum, item) => sum + (valueOf(item) ?? 0), 0);
