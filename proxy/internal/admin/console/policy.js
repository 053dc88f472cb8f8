import * as api from './api.js';
import {box, card, element, empty, facts, notice, refresh, span, table} from './dom.js';
import {moment} from './format.js';
import {latest} from './monitor.js';

/** @type {import('./app.js').View} */
export async function policy({onTick}) {
  const page = box('stack');
  let drawn = '';
  const draw = async () => {
    const current = JSON.stringify([latest.status?.started, latest.status?.policy]);
    if (current === drawn) return;
    refresh(page, ...describe(await api.policy()));
    drawn = current;
  };
  await draw();
  onTick(draw);
  return page;
}

/** @param {api.Policy} inForce */
function describe({path, hash, baseline_hash: baselineHash, baselines, loaded_at: loaded, errors, warnings, teams}) {
  return [
    element('h1', {}, 'Policy in force'),
    !!errors?.length && notice('bad', 'The files have changed and do not load, so the rules below stay in force.\n', errors.join('\n')),
    box('card', facts([['Files', path || 'built in'], ['Loaded', moment(loaded)],
      ['Hash', hash && span('mono', hash)], ['Baseline’s hash', baselineHash && span('mono', baselineHash)]])),
    ...(warnings ?? []).map(warning => notice('warn', warning)),
    ...baselines?.length ? [
      box('row', element('h2', {}, 'Baseline'), span('dim', 'every client; where a team asks for less, these values win')),
      box('columns', ...baselines.map(ruleCard))] : [],
    teams.length === 0 && !baselines?.length && box('card', empty('There are no rules, so every write passes through unchanged. Set "policies" in proxy.yaml.')),
    ...teams.flatMap(team => [
      box('row', element('h2', {}, `Team ${team.name}`), span('dim', team.clients)),
      box('columns', ...team.rules.map(ruleCard)),
    ])];
}

/** @param {api.Rule} rule */
function ruleCard({source, settings}) {
  const topics = settings.find(setting => setting.key === 'topics')?.value ?? source;
  const others = settings.filter(setting => setting.key !== 'topics');
  const rows = others.filter(({value}) => value !== 'off').map(({key, value, origin}) =>
    [span('mono', key), span(value.length > 30 ? 'wrap' : '', value), span('dim', origin.replace(/^.*\//, ''))]);
  const off = others.filter(({value}) => value === 'off').map(({key}) => key);
  return card(`Topics: ${topics}`, table(`Rule for ${topics}`, ['Key', 'Value', 'From?'], rows), off.length > 0 && span('dim', `Off: ${off.join(', ')}`));
}
