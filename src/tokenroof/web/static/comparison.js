// Estimates side by side: what differs between them, their figures, and which ones win.

import { changed, go, state } from "./address.js";
import { button, element, showError } from "./dom.js";
import { commandLine, glanceAt, section, show, showErrorOf } from "./answers.js";
import { chosen } from "./owners.js";
import { catalog, factsOf } from "./server.js";
import { isUpload, supplierFor, withFileNames } from "./uploads.js";

const CHARTS = [
  ["ttft_ms", "Time to first token", "TTFT (ms)"],
  ["tpot_ms", "Time per output token", "TPOT (ms)"],
  ["output_tok_s", "Throughput of a replica", "Output tok/s"],
  ["usd_per_million_output_tokens", "Price", "$/1M output tokens"],
];
// Lower is better. Speed counts the wait for the first token, or a long queue could win.
const AWARDS = {
  cheapest: (result) => result.usd_per_million_output_tokens,
  fastest: (result) => result.e2e_ms / result.output_tokens,
};
const AWARDS_NOTE = "Cheapest and fastest are per output token, and include the prompt and any queue.";
const ALWAYS_SHOWN = ["model", "hardware"];
// These follow from the model, the device or the workload, so they may differ though nobody gave them.
const SHOWN_IF_UNLIKE = ["weight_dtype", "kv_dtype", "tp", "pp", "input_tokens", "cached_tokens", "output_tokens"];
const LONGEST_LABEL = 22;

// `pins` are the pinned queries, which come first, and `formPlace` is that of the scenario in the form.
export function showComparison(outcomes, { pins, formPlace }) {
  const columns = outcomes.map((outcome, place) => ({
    ...outcome,
    pin: pins[place],
    name: pins[place] ? String.fromCharCode(65 + place) : "Now",
    isInForm: place === formPlace,
    result: outcome.answer?.result.fits ? outcome.answer.result : null,
  }));
  const form = columns[formPlace];
  if (form.error) showErrorOf(form.error);
  else (showError(""), glanceAt(form.answer));

  const winners = Object.entries(AWARDS).map(([award, scoreOf]) => [award, best(columns, scoreOf)]);
  const verdicts = winners
    .filter(([, some]) => some.length)
    .map(([award, some]) => `${some.map((each) => each.name).join(" and ")} ${some[1] ? "are" : "is"} ${award}`);
  const several = columns.length > 1;
  const title = several ? `${columns.length} scenarios` : pins.length ? "A is pinned" : "Nothing is pinned yet";
  const advice = !pins.length
    ? "Pin this scenario, and then change the form."
    : form.pin
      ? "Change the form to add a scenario."
      : "“Now” follows the form.";
  const rows = optionRows(columns);
  const charts = CHARTS.filter(([key]) => several && columns.some((each) => each.result?.[key]));
  show(
    element("h1", {}, title + (verdicts.length ? `: ${verdicts.join(", and ")}` : "")),
    element("p.note", {}, advice, verdicts.length && ` ${AWARDS_NOTE}`),
    element("div.table", {}, table(columns, rows, winners)),
    charts.length &&
      section({ heading: "At a glance", parts: charts.map((each) => bars(columns, rows, ...each)) }),
    element("section", {}, element("h2", {}, "Warnings and commands"), columns.flatMap(notesOn)),
  );
}

// None, if there is nothing to beat.
function best(columns, scoreOf) {
  const scored = columns.filter(({ result }) => result && scoreOf(result));
  const least = Math.min(...scored.map(({ result }) => scoreOf(result)));
  const winners = scored.filter(({ result }) => scoreOf(result) <= least * (1 + 1e-9));
  return winners.length < scored.length ? winners : [];
}

function notesOn({ name, answer, options }) {
  if (!answer) return [];
  const renamed = Object.values(options)
    .filter((each) => /^upload-\w+-\d+\//.test(each))
    .map((id) => `${withFileNames(id)} is a later upload named ${id.split("/")[1]}; save it under the new name.`);
  const warnings = [...renamed, ...answer.result.warnings].map((each) => element("li", {}, each));
  return [commandLine(answer, `${name} from a terminal`), element("ul.note", {}, warnings)];
}

// The options that were given, with each path of `set` as an option of its own.
function givenIn({ options: { set = [], ...others }, answer }) {
  const paths = set
    .map((entry) => entry.split(/=(.*)/, 2))
    .map(([path, value]) => [answer?.comparable.names[path] ?? path, value]);
  return new Map([...Object.entries(others), ...paths]);
}

function valueOf(column, name) {
  const given = givenIn(column).get(name);
  const typed = given && withFileNames([given].flat().join("\n"));
  const inEffect = column.answer?.comparable.options[name];
  // A result calls an upload by whatever name the file states, which two files may share.
  if (ALWAYS_SHOWN.includes(name) || isUpload(String(given))) return typed ?? "none";
  // A result holds only the lengths that its workload gave.
  if (name === "workload") return typed ?? "custom";
  return inEffect ?? typed ?? (column.answer ? "unchanged" : "-");
}

function optionRows(columns) {
  const given = columns.flatMap((each) => [...givenIn(each).keys()]);
  const rows = [...new Set([...ALWAYS_SHOWN, ...given, ...SHOWN_IF_UNLIKE])].map((name) => {
    const values = columns.map((each) => valueOf(each, name));
    return { name, values, differs: new Set(values.filter((each) => each !== "-")).size > 1 };
  });
  return rows.filter(({ name, differs }) => differs || ALWAYS_SHOWN.includes(name));
}

// Most configs have one name, so their size helps to tell which is which.
function sizeOf(model) {
  const note = element("small");
  const billions = (count) => `${Number((count / 1e9).toPrecision(3))}B parameters`;
  factsOf("models", { model }).then((facts) => facts && note.append(billions(facts.parameters)));
  return note;
}

function table(columns, rows, winners) {
  const row = (kind, label, cellOf) =>
    element(
      `tr.${kind}`,
      {},
      element("th", { scope: "row" }, label),
      columns.map((each, place) => element(each.pin ? "td" : "td.now", {}, cellOf(each, place))),
    );
  const options = rows.map(({ name, values, differs }) =>
    row(differs ? "differs" : "same", name.replaceAll("_", "-").replaceAll(".", " "), ({ options }, place) => [
      values[place],
      name === "model" && isUpload(options.model ?? "") && sizeOf(options.model),
    ]),
  );
  const figuresOf = ({ result, answer }) => (result ? answer.view.figures : []);
  // A scenario leaves out a figure that is unknown, so the longest list gives the order.
  const lists = columns.map(figuresOf).toSorted((one, other) => other.length - one.length);
  const figures = [...new Set(lists.flat().map((figure) => figure.label))].map((label) =>
    row("figure", label, (each) => {
      const figure = figuresOf(each).find((figure) => figure.label === label);
      if (!figure) return each.result ? "unknown" : "-";
      return [element("b", {}, figure.value), element("small.detail", {}, figure.note)];
    }),
  );
  const limit = ({ result, answer, error, isInForm }) =>
    result
      ? answer.comparable.limited_by
      : [
          element("span.refused", {}, error?.message ?? "memory capacity: it does not fit"),
          ...(error && !isInForm ? supplierFor(error) : []),
        ];
  const headings = columns.map((column) => {
    const awards = winners.filter(([, some]) => some.includes(column)).map(([award]) => award);
    return heading(column, awards);
  });
  return element(
    "table.comparison",
    {},
    element("tr", {}, element("td"), headings),
    options,
    row("figure", "Limited by", limit),
    figures,
  );
}

function heading({ name, pin, isInForm }, awards) {
  const others = () => state.getAll("pinned").filter((each) => String(new URLSearchParams(each)) !== String(pin));
  const unpin = () => go(changed({ pinned: others() }));
  const load = () => {
    const kept = chosen({ hardware: pin.get("hardware"), model: pin.get("model") }, state).getAll("kept");
    go(changed({ view: "compare", pinned: state.getAll("pinned"), kept }, pin));
  };
  const tools = pin && [
    button("Load", load, { ariaLabel: `Load ${name} into the form`, name: `load ${pin}`, title: "Load into the form" }),
    button("×", unpin, { ariaLabel: `Unpin ${name}`, name: `unpin ${pin}`, title: "Unpin" }),
  ];
  return element(
    pin ? "th" : "th.now",
    { scope: "col" },
    element("div.row", {}, element("b", {}, name), tools),
    pin && isInForm && element("small", {}, "in the form"),
    awards.map((award) => element("span.award", {}, award)),
  );
}

// Plotly reads tags in its labels.
const asText = (text) => text.replaceAll(/[&<>$]/g, (each) => `&#${each.charCodeAt(0)};`);

function bars(columns, rows, key, title, unit) {
  const values = columns.map(({ result }) => result?.[key] ?? null);
  const digits = { maximumSignificantDigits: 3, roundingPriority: "morePrecision", maximumFractionDigits: 0 };
  const lacking = ({ result, error }) => (result ? "unknown" : error ? "no answer" : "does not fit");
  const labels = columns.map(({ name }, place) => {
    const words = rows.filter((row) => row.differs).map((row) => row.values[place]);
    const label = [name, words.join(", ")].filter(Boolean).join(": ");
    return `${asText(label.length > LONGEST_LABEL ? `${label.slice(0, LONGEST_LABEL - 1)}…` : label)} `;
  });
  const trace = {
    type: "bar",
    orientation: "h",
    x: values.map((value) => value ?? 0),
    y: labels,
    text: values.map((value, place) => value?.toLocaleString("en", digits) ?? lacking(columns[place])),
    textposition: values.map((value) => (value === null ? "outside" : "auto")),
    cliponaxis: false,
    marker: { color: catalog.chart_layout.colorway },
    hoverinfo: "skip",
  };
  const { xaxis, yaxis } = catalog.chart_layout;
  const axes = {
    xaxis: { ...xaxis, title: { ...xaxis.title, text: unit } },
    yaxis: { ...yaxis, type: "category", autorange: "reversed", showgrid: false },
  };
  return { title, traces: [trace], layout: { ...catalog.chart_layout, ...axes, height: 80 + 30 * labels.length } };
}
