// Polls the sidecar's status and keeps two minutes of it, whichever page is open.

import * as api from './api.js';

export const historyMillis = 120_000;

/** @typedef {{time: number, value: number}} Point */

/** Records a second, and records in the outbox. @type {Record<keyof api.Counts | 'spooled', Point[]>} */
export const series = {delivered: [], retried: [], deduplicated: [], stored: [], spooled: []};

/** @type {{status?: api.Status, time: number}} */
export const latest = {time: 0};

/** @param {Point[]} points @param {number} value */
export function append(points, value) {
  const time = performance.now();
  points.push({time, value});
  points.splice(0, points.findIndex(point => point.time >= time - historyMillis));
}

export async function poll() {
  const status = await api.status(), time = performance.now(), before = latest.status;
  if (!status.fleet && before?.started === status.started) { // a restart begins the counts again
    for (const name of /** @type {const} */ (['delivered', 'retried', 'deduplicated', 'stored'])) {
      append(series[name], Math.max(0, status.records[name] - before.records[name]) * 1000 / Math.max(time - latest.time, 1));
    }
  }
  Object.assign(latest, {status, time});
}

export const mayChange = () => latest.status?.role === 'operator';
