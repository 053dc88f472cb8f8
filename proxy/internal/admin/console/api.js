// The admin API, as docs/look-up/admin-api.md describes it.

/** @typedef {null | string | {base64: string}} Data */
/**
 * @typedef {object} Details
 * @property {string} id
 * @property {'dead' | 'outbox' | 'delayed' | 'replayed' | 'delivered'} state
 * @property {string} topic
 * @property {number} partition
 * @property {string} team
 * @property {string} [principal]
 * @property {string} client
 * @property {string} reason
 * @property {string} error
 * @property {number} attempts
 * @property {string} time
 * @property {boolean} in_doubt
 * @property {boolean} [superseded]
 * @property {number} [sent_to_partition]
 * @property {number} [replays]
 * @property {string} [changed]
 * @property {string} [due]
 * @property {string} [sent_to]
 * @property {string} [group]
 * @property {number} [offset]
 * @property {string} [undecodable]
 * @property {boolean} [masked]
 * @property {string} [sidecar]
 * @property {{cluster: string, topic: string, partition: number, offset: number, time: string}} [delivered]
 */
/** @typedef {Details & {bytes: number, key: Data, preview: Data, decoded?: boolean, decoded_key?: string}} Summary */
/** @typedef {{id?: number, guid?: string, type?: string, name?: string, error?: string}} Schema */
/** @typedef {{key_schema?: Schema, decoded_key?: unknown, value_schema?: Schema, decoded_value?: unknown}} Decoded */
/** @typedef {{key: Data, value: Data}} Header */
/** @typedef {Decoded & {timestamp: number, key: Data, value: Data, headers: Header[], batch?: string}} Contents */
/** @typedef {Contents & {replaced: string, topic: string, partition: number}} Version */
/** @typedef {Details & Contents & {earlier?: Version[]}} StoredRecord */
/** @typedef {{key: Data, value: Data, headers: Header[], key_json?: string, value_json?: string}} Parts */
/** @typedef {Parts & {revision: string, changed: boolean, topic: string, check: 'passes' | 'fails' | 'unknown' | 'none', why?: string, unversioned?: boolean}} Mended */
/** @typedef {import('./fleetapi.js').Missing} Missing */
/** @typedef {{records: Summary[], next?: string, missing?: Missing[]}} Page */
/** @typedef {{topic?: string, team?: string, reason?: string, records: number, in_outbox: number, in_doubt: number, delayed?: number, bytes: number, oldest?: string}} StatsRow */
/** @typedef {{rows: StatsRow[], total: StatsRow, through?: string, warnings?: string[], missing?: Missing[]}} Stats */
/** @typedef {{topic: string, partition: number, records: number, bytes: number, obstacle?: string}} Outbox */
/** @typedef {{used_bytes: number, limit_bytes: number, full_in_seconds?: number, outboxes: Outbox[]}} Store */
/** @typedef {{topic: string, why: string, records: number}} Cause */
/** @typedef {{total: number, done: number, left: number, purged?: number, causes?: Cause[], remaining?: string[], warnings?: string[], job?: string, finished: boolean, stopped?: boolean, error?: string}} Progress */
/** @typedef {{id?: string, time: string, actor: string, action: string, request: Record<string, string[]>, outcome: string, error?: string, topics?: string[], records?: string[], more_records?: boolean, sidecar?: string}} AuditEntry */
/** @typedef {{delivered: number, retried: number, deduplicated: number, stored: number}} Counts */
/**
 * @typedef {object} Status
 * @property {string} started
 * @property {'reader' | 'operator'} role
 * @property {string} [user]
 * @property {string} [service]
 * @property {string} [host]
 * @property {boolean} [fleet] the fleet's console has only this, role and user
 * @property {Counts} records
 * @property {{topic: string, team: string, reason: string, records: number}[]} [dropped]
 * @property {{generation: number, errors?: string[]}} [policy]
 * @property {{id: string, error?: string, brokers: {id: number, address: string, live: boolean}[], topics: number, leaderless_partitions: number, other_clusters?: {address: string, cluster_id: string}[]}} cluster
 * @property {{topic: string, partition: number, state: string, error: string}[]} breakers
 * @property {number} partitions
 * @property {string} [custody_refused]
 * @property {boolean} [has_standby]
 */
/** @typedef {{client_id: string, principal?: string, topic: string, team?: string, acks_asked: string, acks_got: string, idempotent: boolean, transactional: boolean, last_seen: string, records: number}} Client */
/** @typedef {{source: string, settings: {key: string, value: string, origin: string, overrides?: string}[]}} Rule */
/** @typedef {{name: string, rules: Rule[]}} Team */
/** @typedef {{applies: Team | null, observed?: Team, state?: string, spools_upgraded?: boolean, records_skipped?: string[]}} Explanation */
/** @typedef {{path: string, hash?: string, baseline_hash?: string, baselines?: Rule[] | null, loaded_at: string, warnings: string[] | null, errors: string[] | null, teams: {name: string, file: string, clients: string, rules: Rule[]}[]}} Policy */

export class ApiError extends Error {
  /** @param {number} status 0 if there was no response @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// The token lives as long as the tab. It is no cookie, so no other site can make the browser send it.
const tokenKey = 'weir-token';
export const hasToken = () => sessionStorage.getItem(tokenKey) !== null;

/** @param {string | null} token */
export function setToken(token) {
  if (token === null) sessionStorage.removeItem(tokenKey);
  else sessionStorage.setItem(tokenKey, token);
}

// The name that the user gives for the audit log is no secret, and outlives the tab.
const nameKey = 'weir-name';
export const claimedName = () => localStorage.getItem(nameKey) ?? '';
/** @param {string} name */
export const claimName = name => localStorage.setItem(nameKey, name.replace(/\p{Cc}/gu, ' ').trim());

/** @param {'GET' | 'POST'} method @param {string} path @param {URLSearchParams | undefined} query @param {AbortSignal} signal @param {string} [json] */
async function call(method, path, query, signal, json) {
  const headers = new Headers(json ? {'Content-Type': 'application/json'} : {});
  if (claimedName()) headers.set('Weir-User', String.fromCharCode(...new TextEncoder().encode(claimedName()))); // a header holds bytes
  if (hasToken()) headers.set('Authorization', `Bearer ${sessionStorage.getItem(tokenKey)}`);
  const response = await fetch(`api/v1/${path}?${query ?? ''}`, {method, headers, signal, body: json}).catch(() => {
    throw new ApiError(0, 'The sidecar does not respond.');
  });
  if (response.ok) return response;
  /** @type {{error?: string}} */
  const body = await response.json().catch(() => ({}));
  throw new ApiError(response.status, body.error ?? `The sidecar responded with ${response.status}.`);
}

/** @param {string} path @param {URLSearchParams} [query] */
export const get = async (path, query, seconds = 60) => (await call('GET', path, query, AbortSignal.timeout(seconds * 1000))).json();

/** @type {() => Promise<Status>} */
export const status = () => get('status', undefined, 5);
/** @type {() => Promise<Store>} */
export const store = () => get('dlq/store', undefined, 5);
/** @type {(filter?: URLSearchParams, seconds?: number) => Promise<Stats>} */
export const stats = (filter, seconds) => get('dlq/stats', filter, seconds);
/** @type {(query: URLSearchParams) => Promise<Page>} */
export const records = query => get('dlq/records', query);
/** @type {(id: string) => Promise<StoredRecord>} */
export const record = id => get(`dlq/records/${encodeURIComponent(id)}`);
/** @type {(query: URLSearchParams) => Promise<{entries: AuditEntry[], missing?: Missing[]}>} */
export const audit = query => get('dlq/audit', query);
/** @type {() => Promise<import('./failover.js').Failover>} */
export const failover = () => get('failover', undefined, 5);
/** @type {() => Promise<Policy>} */
export const policy = () => get('policy');
/** @type {(query: URLSearchParams) => Promise<Explanation>} */
export const explain = query => get('policy/explain', query);
/** @type {() => Promise<{clients: Client[] | null}>} */
export const clients = () => get('policy/clients', undefined, 5);

/** @param {string} id @param {Partial<Parts>} change @param {Record<string, string>} options @returns {Promise<Mended>} */
export async function mend(id, change, options) {
  const path = `dlq/records/${encodeURIComponent(id)}/mend`;
  return (await call('POST', path, new URLSearchParams(options), AbortSignal.timeout(60_000), JSON.stringify(change))).json();
}

/** Stops a replay or a purge, whose last line then follows. @param {string} job */
export const stop = job => call('POST', 'dlq/stop', new URLSearchParams({job}), AbortSignal.timeout(5000));

/**
 * Runs a replay or a purge, and returns its last line.
 * @param {'replay' | 'purge'} action @param {URLSearchParams} query @param {AbortSignal} signal @param {(progress: Progress) => void} [watch]
 * @returns {Promise<Progress>}
 */
export async function run(action, query, signal, watch) {
  const lines = (await call('POST', `dlq/${action}`, query, signal)).body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ''; ;) {
    const chunk = await lines?.read().catch(() => undefined);
    if (!chunk || chunk.done) throw new ApiError(0, 'The connection ended midway. Nothing is lost, and this can be run again. The audit log says how far it came.');
    const whole = (rest + chunk.value).split('\n');
    rest = whole.pop() ?? '';
    for (const line of whole) {
      /** @type {Progress} */
      const progress = JSON.parse(line);
      if (progress.finished) return progress;
      watch?.(progress);
    }
  }
}
