// The tabs that follow the form as it changes: one estimate, or several side by side.

import { changed, commit, state } from "./address.js";
import { showComparison } from "./comparison.js";
import { button, released } from "./dom.js";
import { expectAnswer, showAnswer, showFailure } from "./answers.js";
import { optionsFor } from "./scenario.js";
import { run, uploadCount } from "./server.js";
import { numbered } from "./uploads.js";

const MOST_PINNED = 5;

// The outcomes last shown, so that dragging asks only about the scenario that moves.
let known = new Map();

async function estimates(queries) {
  const earlier = known;
  known = new Map();
  const outcomes = queries.map(async (query) => {
    const options = optionsFor("estimate", query);
    const key = JSON.stringify([options, uploadCount]);
    try {
      known.set(key, earlier.get(key) ?? (await run("estimate", options)));
      return { query, options, answer: known.get(key) };
    } catch (error) {
      return { query, options, error };
    }
  });
  return Promise.all(outcomes);
}

// One round of requests at a time. Changes that come meanwhile make one more round.
function following(queriesOf, draw) {
  let busy = false;
  let due = false;
  const follow = async (isOpen) => {
    busy = true;
    try {
      while (due && isOpen()) {
        due = false;
        const outcomes = await estimates(queriesOf());
        await released();
        if (isOpen()) draw(outcomes);
      }
    } finally {
      busy = false;
    }
  };
  return (isOpen) => {
    due = true;
    if (!busy) expectAnswer(follow(isOpen));
  };
}

const pinned = () =>
  state
    .getAll("pinned")
    .slice(0, MOST_PINNED)
    .map((each) => new URLSearchParams(each));

const scenarioIn = (query) => JSON.stringify(optionsFor("estimate", query));
const placeOfForm = () => pinned().findIndex((each) => scenarioIn(each) === scenarioIn(state));

function pin() {
  const scenario = String(changed({ view: "", pinned: "", kept: "" }));
  const isNew = placeOfForm() < 0 && pinned().length < MOST_PINNED;
  commit({ view: "compare", ...(isNew && { pinned: [...state.getAll("pinned"), scenario] }) });
}

// Never `disabled`, since a value that is still being typed makes a new scenario as the button is pressed.
function pinningTab(label, follow) {
  const node = button(label, pin, { className: "primary" });
  const sync = (isOpen) => {
    const isFull = pinned().length >= MOST_PINNED;
    node.ariaDisabled = String(state.get("view") === "compare" && (isFull || placeOfForm() >= 0));
    node.title = isFull ? `${MOST_PINNED} are pinned, which is the most. Unpin one first.` : "";
    follow(isOpen);
  };
  return { tools: [node], sync };
}

export function estimateTab() {
  const draw = ([{ answer, error }]) => (error ? showFailure(error) : showAnswer(answer));
  return pinningTab(
    "Pin to compare",
    following(() => [state], draw),
  );
}

export function compareTab() {
  let layout;
  const toldApart = (query) => new URLSearchParams([...query].map(([name, each]) => [name, numbered(each)]));
  const queries = () => {
    const place = placeOfForm();
    layout = { pins: pinned(), formPlace: place < 0 ? pinned().length : place };
    return [...pinned(), ...(place < 0 ? [state] : [])].map(toldApart);
  };
  return pinningTab(
    "Pin this one",
    following(queries, (outcomes) => showComparison(outcomes, layout)),
  );
}
