import * as api from './api.js';
import {badge, box, card, element, empty, facts, labelled, notice, refresh, span, table} from './dom.js';
import {moment} from './format.js';
import {latest} from './monitor.js';

/** @type {import('./app.js').View} */
export async function policy({query, go, onTick}) {
  const head = box('stack'), rules = box('stack');
  let drawn = '';
  const draw = async () => {
    const current = JSON.stringify([latest.status?.started, latest.status?.policy]);
    if (current === drawn) return;
    const [inForce, explanation] = await Promise.all([api.policy(), query.get('topic') ? api.explain(query) : null]);
    refresh(head, ...summary(inForce));
    refresh(rules, explanation && explained(explanation), ...asWritten(inForce));
    drawn = current;
  };
  await draw();
  onTick(draw);
  return box('stack', head, explainForm(query, go), rules);
}

/** @param {api.Policy} inForce */
function summary({path, hash, baseline_hash: baselineHash, loaded_at: loaded, errors, warnings}) {
  return [
    element('h1', {}, 'Policy in force'),
    !!errors?.length && notice('bad', 'The files have changed and do not load, so the rules below stay in force.\n', errors.join('\n')),
    box('card', facts([['Files', path || 'built in'], ['Loaded', moment(loaded)],
      ['Hash', hash && span('mono', hash)], ['Baseline’s hash', baselineHash && span('mono', baselineHash)]])),
    ...(warnings ?? []).map(warning => notice('warn', warning))];
}

/** @param {api.Policy} inForce */
function asWritten({baselines, teams}) {
  return [
    ...baselines?.length ? [
      box('row', element('h2', {}, 'Baseline'), span('dim', 'every client; where a team asks for less, these values win')),
      box('columns', ...baselines.map(rule => ruleCard(rule)))] : [],
    teams.length === 0 && !baselines?.length && box('card', empty('There are no rules, so every write passes through unchanged. Set "policies" in proxy.yaml.')),
    ...teams.flatMap(team => [
      box('row', element('h2', {}, `Team ${team.name}`), span('dim', team.clients)),
      box('columns', ...team.rules.map(rule => ruleCard(rule))),
    ])];
}

/** Asks what one client's writes to one topic get, which a team's rule and the baselines decide together.
 * @param {URLSearchParams} query @param {(hash: string) => void} go */
function explainForm(query, go) {
  /** @param {string} label @param {string} name */
  const field = (label, name) => labelled(label, element('input', {name, id: name, value: query.get(name) ?? '', required: name === 'topic', spellcheck: false}));
  const form = element('form', {className: 'card filters'},
    field('Topic', 'topic'), field('Client ID', 'client_id'), field('Principal', 'principal'), element('button', {id: 'explain'}, 'What applies?'));
  form.onsubmit = event => {
    event.preventDefault();
    go(`#/policy?${new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value).trim()]))}`);
  };
  return form;
}

/** @param {api.Explanation} explanation */
function explained({applies, observed, state, spools_upgraded, records_skipped = []}) {
  /** @param {api.Team | undefined} team @param {string} title */
  const cards = (team, title) => team?.rules.map(rule => ruleCard(rule, `${title}: ${team.name ? `team ${team.name}` : 'the baseline alone'}`)) ?? [];
  if (!applies) return notice('', 'No rule applies, so these writes pass through unchanged.');
  return box('stack', state && notice('', `These writes are state (${state}), and are not taken into custody.`),
    !!spools_upgraded && notice('', 'A client that asks for less than acks=all gets on_exhausted: spool, if the store is durable and the topic is not compacted.'),
    ...records_skipped.map(source => notice('warn', `The baseline at ${withoutFolders(source)} does not check these records, since the topic is named as a framework’s own.`)),
    box('columns top', ...cards(applies, 'In force'), ...cards(observed, 'Observed')));
}

/** @param {string} text */
const withoutFolders = text => text.replace(/[^(]*\//, '');

/** @param {api.Rule['settings'][number]} setting */
function settingRow({key, value, origin, overrides}) {
  const fromBaseline = origin.startsWith('baseline ');
  return [span('mono wrap', key),
    span(value.length > 30 || overrides ? 'wrap' : '', value, fromBaseline && ' ', fromBaseline && badge('other', 'baseline'),
      overrides && box('dim', `The team asks for ${withoutFolders(overrides)}.`)),
    span('dim', withoutFolders(origin.replace(/^baseline /, '')))];
}

/** What somebody has chosen comes first, and the defaults are folded. @param {api.Rule} rule @param {string} [title] */
function ruleCard({source, settings}, title) {
  const topics = settings.find(setting => setting.key === 'topics')?.value ?? source;
  const others = settings.filter(setting => setting.key !== 'topics'), on = others.filter(({value}) => value !== 'off');
  const chosen = on.filter(({origin}) => origin !== 'default'), defaults = on.filter(({origin}) => origin === 'default');
  const off = others.filter(({value}) => value === 'off').map(({key}) => key);
  return card(title ?? `Topics: ${topics}`,
    chosen.length > 0 && table(`Rule for ${topics}`, ['Key', 'Value', 'From?'], chosen.map(settingRow)),
    defaults.length + off.length > 0 && element('details', {}, element('summary', {}, 'Defaults'),
      table(`Defaults for ${topics}`, ['Key', 'Value'], defaults.map(setting => settingRow(setting).slice(0, 2))),
      off.length > 0 && span('dim', `Off: ${off.join(', ')}`)));
}
