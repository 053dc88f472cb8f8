// The dialog of a replay or a purge: what it would do, then its progress, then its outcome.

import * as api from './api.js';
import {box, button, element, fill, labelled, messageOf, notice} from './dom.js';
import {brief, count, few, number} from './format.js';
import {latest, mayChange} from './monitor.js';

/** @typedef {{filter: URLSearchParams, records?: {id: string, topic: string, key: api.Data}[]}} Choice records are given if they were picked one by one */

/** @param {HTMLButtonElement} control */
export const forOperators = control => Object.assign(control, mayChange() ? {} : {disabled: true, title: 'This token only reads.'});

/** @param {Choice} chosen @param {string} what @param {() => void} changed is called when a dialog closes after acting */
export function actionButtons(chosen, what, changed) {
  const replay = button(`Replay ${what}`.trim(), () => open('replay', chosen, changed), 'primary');
  const purge = button(`Purge ${what}`.trim(), () => open('purge', chosen, changed), 'danger');
  return (['replayed', 'delayed'].includes(chosen.filter.get('state') ?? '') ? [purge] : [replay, purge]).map(forOperators);
}

/** Asks who is acting, unless their token or certificate says so. */
export function nameField() {
  const name = element('input', {required: true, pattern: '.*\\S.*', maxLength: 100, autocomplete: 'username', value: api.claimedName()});
  name.oninput = () => api.claimName(name.value);
  return !latest.status?.user && labelled('Your name, for the audit log', name);
}

/** @param {string} name @param {string} text */
const check = (name, text) => element('label', {className: 'check'}, element('input', {type: 'checkbox', name, value: 'true'}), text);

const purgeOptions = () => [check('include_outbox', 'Include records in the outbox, which are then never delivered')];

const partitioners = {
  '': 'as the topic’s records show', murmur2: 'murmur2 (Java, franz-go)', crc32: 'crc32 (librdkafka)', fnv1a: 'fnv1a (Sarama)',
  'fnv1a-reference': 'fnv1a-reference (Sarama’s reference hash)', stored: 'stored (the partition’s own number)',
};

function replayOptions() {
  return [
    box('columns small',
      labelled('To topic', element('input', {name: 'to_topic', placeholder: 'each record’s own', spellcheck: false})),
      labelled('Records a second', element('input', {name: 'rate', type: 'number', min: '0', step: 'any', placeholder: 'no limit'})),
      labelled('Partitioner', element('select', {name: 'partitioner'},
        ...Object.entries(partitioners).map(([value, text]) => element('option', {value}, text))))),
    check('include_in_doubt', 'Include records in doubt, which may be in the topic already'),
    check('to_source', 'Send poison records to their own topic, for every group to see again'),
    check('skip_checks', 'Skip checks: send records that still break their rule'),
    check('overwrite_newer', 'Overwrite newer values in a compacted topic'),
    check('new_timestamp', 'Give a new timestamp to records that are too old or too new for their topic'),
    check('keep_timestamp', 'Keep the timestamp of such records, although the broker may delete them unread'),
  ];
}

/** @param {Pick<api.Progress, 'warnings' | 'causes' | 'remaining' | 'purged'>} progress */
const remarks = ({warnings = [], causes = [], remaining = [], purged = 0}) => [
  ...purged > 0 ? [notice('warn', `Purged meanwhile: ${count(purged)}.`)] : [],
  ...warnings.map(warning => notice('warn', `Warning: ${warning}.`)),
  ...causes.map(({records, topic, why}) => notice('bad', `Left pending: ${count(records)}${topic && ` of ${topic}`}, ${why}`)),
  ...remaining.length > 0 ? [element('p', {}, `Left: ${remaining.join(', ')}`)] : [],
];

/** @param {Choice} chosen @param {api.Stats} stats */
function describeChoice({filter, records}, stats) {
  if (records) return element('ul', {className: 'chosen mono', tabIndex: 0, ariaLabel: 'Chosen records'},
    ...records.map(({id, topic, key}) => element('li', {}, `${id} of ${topic}, key ${brief(key).slice(0, 60)}`)));
  const terms = [...filter].map(([name, value]) => `${name}=${value}`), topics = [...new Set(stats.rows.map(row => row.topic ?? ''))];
  return element('p', {className: 'dim'},
    terms.length > 0 ? `Everything that matches ${few(terms, 12)}` : 'Everything that is pending', topics.length > 0 && `, in ${few(topics, 5)}`, '.');
}

/**
 * The dialog plans, runs, and has ended. Its two buttons keep their places throughout, and the focus leaves them when it
 * starts, so that a second click or a second Enter does nothing.
 * @param {'replay' | 'purge'} action @param {Choice} chosen @param {() => void} changed
 */
export function open(action, chosen, changed) {
  const verb = action === 'replay' ? 'Replay' : 'Purge', closed = new AbortController(), hangUp = new AbortController();
  const options = element('fieldset', {className: 'stack'}, ...action === 'replay' ? replayOptions() : purgeOptions());
  const subject = box(''), name = element('fieldset', {}, nameField());
  const report = element('div', {className: 'stack', role: 'status', tabIndex: -1}, 'Looking…');
  const bar = element('progress', {hidden: true, ariaLabel: 'Progress'});
  const confirm = element('button', {className: action === 'replay' ? 'primary' : 'danger', id: 'confirm', disabled: true}, verb);
  const cancel = button('Cancel', () => state === 'running' ? stop() : dialog.close());
  const form = element('form', {className: 'stack'},
    element('h2', {id: 'action'}, verb), subject, options, name, box('stack outcome', bar, report, box('row', box('grow'), cancel, confirm)));
  const dialog = element('dialog', {}, form);
  let state = /** @type {'planning' | 'running' | 'ended'} */ ('planning'), planning = new AbortController(), through = '', job = '';

  /** @param {string} newest */
  const request = newest => new URLSearchParams([
    ...chosen.filter, ['all', 'true'], ...newest ? [['through', newest]] : [],
    ...[...new FormData(form)].map(([name, value]) => [name, String(value).trim()]).filter(([, value]) => value),
  ]);

  /** Nothing can be confirmed until the count is that of the options as they stand. @param {number} pause lets typing end */
  async function plan(pause) {
    planning.abort();
    const {signal} = planning = new AbortController();
    confirm.disabled = true;
    await new Promise(resolve => setTimeout(resolve, pause));
    try {
      signal.throwIfAborted();
      const stats = await api.stats(chosen.filter), newest = stats.through ?? '';
      const planned = await api.run(action, new URLSearchParams([...request(newest), ['dry_run', 'true']]), signal);
      signal.throwIfAborted();
      through = newest; // only now, with its count: what is stored after the operator has looked is left alone
      confirm.disabled = planned.done === 0 && !(action === 'purge' && chosen.filter.has('key')); // a key's delivered records are erased too
      fill(confirm, `${verb} ${count(planned.done)}`);
      fill(subject, describeChoice(chosen, stats));
      const gone = (chosen.records?.length ?? 0) - stats.total.records;
      fill(report, element('p', {}, `${count(planned.done)} will be ${action === 'purge' ? 'deleted for good. This cannot be undone.' : 'sent.'}`),
        gone > 0 && notice('warn', `Replayed or purged meanwhile: ${count(gone)}.`), planned.error && notice('bad', planned.error), ...remarks(planned));
    } catch (error) {
      if (!signal.aborted) fill(report, notice('bad', messageOf(error)));
    }
  }

  /** @param {api.Progress} progress */
  function show(progress) {
    const {total, done, left, finished, stopped, error} = progress;
    job = progress.job ?? job;
    Object.assign(bar, {max: Math.max(total, 1), value: error ? done : finished ? Math.max(total, 1) : done + left});
    const outcome = finished
      ? notice(left > 0 || error ? 'warn' : 'good', stopped && 'Stopped. ', `${action === 'replay' ? 'Replayed' : 'Purged'} ${count(done)}.`)
      : element('p', {}, `${number(done)} of ${count(total)}`);
    fill(report, outcome, error && !stopped && notice('bad', error), ...remarks(progress));
  }

  function stop() {
    fill(cancel, 'Stopping…');
    if (job) api.stop(job).catch(() => hangUp.abort());
    else hangUp.abort();
  }

  options.oninput = () => plan(200);
  form.onsubmit = async event => {
    event.preventDefault();
    if (state !== 'planning') return;
    const query = request(through);
    state = 'running';
    options.disabled = name.disabled = confirm.disabled = true;
    bar.hidden = false;
    fill(cancel, 'Stop');
    report.focus();
    await api.run(action, query, hangUp.signal, show).then(show, error => report.append(notice('bad', messageOf(error))));
    state = 'ended';
    fill(cancel, 'Close');
  };
  // The second click of a double one may land on whatever the first has brought under the pointer.
  dialog.addEventListener('click', event => {
    if (event.detail < 2) return;
    event.preventDefault();
    event.stopPropagation();
  }, {capture: true});
  dialog.oncancel = event => {
    if (state !== 'running') return;
    event.preventDefault();
    stop();
  };
  addEventListener('hashchange', () => dialog.close(), {signal: closed.signal});
  addEventListener('beforeunload', event => state === 'running' && event.preventDefault(), {signal: closed.signal});
  dialog.onclose = () => {
    [closed, planning, hangUp].forEach(controller => controller.abort());
    dialog.remove();
    if (state !== 'planning') changed();
  };
  dialog.setAttribute('aria-labelledby', 'action');
  document.body.append(dialog);
  dialog.showModal();
  cancel.focus();
  void plan(0);
}
