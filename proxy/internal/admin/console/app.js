// Chooses the page by the address, asks for a token, and keeps the status fresh.

import {ApiError, claimName, hasToken, setToken} from './api.js';
import {audit} from './audit.js';
import {badge, box, button, element, empty, fill, labelled, messageOf, notice, refresh, span} from './dom.js';
import {deadLetters} from './deadletters.js';
import {fleetViews} from './fleet.js';
import {fleetLink, isFleet} from './fleetapi.js';
import {mend} from './mend.js';
import {latest, mayChange, poll} from './monitor.js';
import {overview} from './overview.js';
import {policy} from './policy.js';
import {record} from './record.js';

/**
 * @typedef {object} Visit
 * @property {string} id the part of the path after the page's name
 * @property {URLSearchParams} query
 * @property {(hash: string) => void} go opens an address, or loads it again
 * @property {(draw: () => Promise<void>) => void} onTick calls draw each second while the page is open
 */
/** @typedef {(visit: Visit) => Promise<HTMLElement>} View */

/** @type {Map<string, View>} */
const views = new Map([['', overview], ['letters', deadLetters], ['policy', policy], ['audit', audit]]);

/** @param {string} selector */
const find = selector => /** @type {HTMLElement} */ (document.querySelector(selector));
const main = find('main');

/** @type {{draw?: () => Promise<void>, signIn?: boolean}} */
let current = {};

/** @param {unknown} error */
const needsToken = error => error instanceof ApiError && error.status === 401;

/** @param {string} hash */
function go(hash) {
  if (hash === location.hash) void show();
  else location.hash = hash;
}

async function show() {
  const visit = current = /** @type {typeof current} */ ({});
  const [path = '', search] = location.hash.replace(/^#\/?/, '').split(/\?(.*)/);
  const [name = '', id = '', part] = path.split('/');
  for (const tab of document.querySelectorAll('nav a')) tab.ariaCurrent = tab.getAttribute('href') === `#/${name}` ? 'page' : null;
  const slow = setTimeout(() => current === visit && fill(main, empty('Loading…')), 1000);
  let page;
  try {
    if (!latest.status) await poll();
    const view = name === 'letters' && id ? (part === 'mend' ? mend : record) : (isFleet() && fleetViews.get(name)) || views.get(name);
    page = await view?.({id, query: new URLSearchParams(search), go, onTick: draw => { visit.draw = draw; }})
      ?? box('stack', element('h1', {}, 'No such page'));
  } catch (error) {
    visit.signIn = needsToken(error);
    page = visit.signIn ? signIn() : box('stack', element('h1', {}, 'This page cannot be shown'), notice('bad', messageOf(error), ' ', button('Try again', show)));
  }
  clearTimeout(slow);
  if (current !== visit) return;
  const focused = document.activeElement?.id;
  fill(main, page);
  (document.getElementById(visit.signIn ? 'token' : focused ?? '') ?? main).focus({preventScroll: true});
  scrollTo(0, 0);
  document.title = `${page.querySelector('h1')?.textContent} · Weir`;
  const {user, service, host = location.host} = latest.status ?? {}, place = service ? `${service}/${host}` : host;
  fill(find('#session'), fleetLink(), span('', user && !fleetLink() ? `${user} at ${place}` : place), !!latest.status && !mayChange() && badge('', 'read only'),
    hasToken() && !visit.signIn && button('Sign out', () => changeToken(null)));
}

/** @param {string | null} token */
function changeToken(token) {
  if (token === null) claimName('');
  setToken(token);
  delete latest.status;
  void show();
}

function signIn() {
  const token = element('input', {id: 'token', type: 'password', required: true, pattern: '[ -~]+', autocomplete: 'off'});
  const form = element('form', {className: 'card narrow'}, element('h1', {}, 'Sign in'),
    hasToken() && notice('bad', 'The sidecar does not accept that token.'),
    labelled('Read-only or operator token', token), element('button', {className: 'primary'}, 'Sign in'));
  form.onsubmit = event => {
    event.preventDefault();
    changeToken(token.value.trim());
  };
  return form;
}

async function tick() {
  const visit = current;
  if (!document.hidden && !visit.signIn) {
    try {
      await poll();
      refresh(find('#trouble'));
      await current.draw?.();
    } catch (error) {
      if (!needsToken(error)) {
        refresh(find('#trouble'), `${messageOf(error)} What is shown may be out of date. Trying again…`);
      } else if (current === visit && !visit.signIn) { // drawing the form again would wipe what is being typed
        delete latest.status;
        await show();
      }
    }
  }
  setTimeout(tick, 1000);
}

addEventListener('hashchange', show);
await show();
setTimeout(tick, 1000);
