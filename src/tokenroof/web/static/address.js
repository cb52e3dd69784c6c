// The page's whole state is the query of its address: the options, under their own names, and a few more.

import { whenReleased } from "./dom.js";
import { catalog } from "./server.js";

export const PAGE_KEYS = ["view", "pinned", "also", "kept", "origin"];

const ONE_GESTURE_MS = 1000;
const listeners = [];
let last = { names: "", time: 0 };

export let state = fromAddress();

function fromAddress() {
  const query = new URLSearchParams(location.search);
  if ([...query.keys()].every((name) => name === "view")) assign(query, catalog.opening);
  // As on the command line.
  if (query.has("draft_model") && !query.has("speculation")) query.set("speculation", "draft");
  return query;
}

// An empty value takes a name away, and a list repeats it.
function assign(query, changes) {
  for (const [name, value] of Object.entries(changes)) {
    query.delete(name);
    for (const each of [value].flat()) if (each !== "" && each !== null) query.append(name, each);
  }
  return query;
}

export const changed = (changes, query = state) => assign(new URLSearchParams(query), changes);
export const linkTo = (query) => `?${query}`;
export const onChange = (listener) => listeners.push(listener);

// While a slider is held, the result follows it and the address waits.
export function preview(changes) {
  adopt(changed(changes));
}

// A run of key presses on one slider is one step of the history.
export function commit(changes, isGesture = false) {
  const now = { names: isGesture ? Object.keys(changes).join() : "", time: performance.now() };
  go(changed(changes), isGesture && now.names === last.names && now.time - last.time < ONE_GESTURE_MS);
  last = now;
}

export function go(query, replace = false) {
  last = { names: "", time: 0 };
  if (linkTo(query) !== location.search)
    history[replace ? "replaceState" : "pushState"](null, "", linkTo(query));
  adopt(query);
}

function adopt(query) {
  state = query;
  refresh();
}

export function refresh() {
  whenReleased(() => listeners.forEach((listener) => listener()));
}

addEventListener("popstate", () => adopt(fromAddress()));
