// Controls whose option is a list, or has parts.

import { commit, state } from "./address.js";
import { field, selectBox, textBox } from "./controls.js";
import { button, element } from "./dom.js";
import { LENGTHS, WHOLE_CATALOG, presetOf } from "./scenario.js";
import { catalog } from "./server.js";
import { uploader, withFileNames } from "./uploads.js";

const ATTENTION = [
  ["", "the model's own"],
  ["window", "sliding window"],
  ["topk", "top-k"],
  ["block-topk", "block top-k"],
  ["cascade", "cascade (shared prefix)"],
  ["unfused", "unfused"],
  ["ttt-e2e", "TTT-E2E"],
];
const FIRST_SPANS = { window: "4096", topk: "2048", "block-topk": "2048" };

function parted(entry) {
  const [kind, ...rest] = entry.split(":");
  return [kind, rest.join(":")];
}

const joined = (kind, parameters) => (parameters ? `${kind}:${parameters}` : kind);

// A menu that adds entries, and a row for each. Rows are remade only when their kinds change.
function list(name, label, invitation, choices, rowOf, { hint, file, partsOf = parted } = {}) {
  const rows = element("div");
  const edit = (place, ...entry) => commit({ [name]: state.getAll(name).toSpliced(place, 1, ...entry) });
  const add = (kind) => commit({ [name]: [...new Set([...state.getAll(name), kind])] });
  const adder = selectBox([["", invitation], ...choices], add, { name });
  let kinds, made;
  const row = (kind, place) => {
    const remove = () => {
      edit(place);
      adder.focus();
    };
    const { parts, hint, show } = rowOf(kind, (entry) => edit(place, entry));
    const cross = button("×", remove, { ariaLabel: `Remove ${withFileNames(kind)}`, title: "Remove" });
    return {
      node: element(
        "div.entry",
        {},
        element("div.row", {}, parts, cross),
        hint && element("small", {}, hint),
      ),
      show,
    };
  };
  const sync = () => {
    const entries = state.getAll(name).map(partsOf);
    if (kinds !== (kinds = entries.map(([kind]) => kind).join())) {
      made = entries.map(([kind], place) => row(kind, place));
      rows.replaceChildren(...made.map((each) => each.node));
    }
    entries.forEach(([, parameters], place) => made[place].show?.(parameters));
    adder.show("");
  };
  const node = field(label, adder, hint, ...(file ? uploader(file, add) : []));
  node.append(rows);
  return { names: [], owns: [name], node, sync };
}

export function technologies() {
  const choices = Object.entries(catalog.technology_summaries).map(([name, summary]) => [
    name,
    `${name}: ${summary}`,
  ]);
  return list("with", "Technologies", "Add one to the device…", choices, (kind, replace) => {
    const properties = { ariaLabel: `Parameters of ${kind}`, placeholder: "KEY=VALUE,…" };
    const box = textBox((parameters) => replace(joined(kind, parameters)), properties);
    const keys = catalog.technologies[kind]?.join(", ");
    return { parts: [element("b", {}, kind), box], hint: keys && `Keys: ${keys}.`, show: box.show };
  });
}

export function rivals(label, hint) {
  const choices = [[WHOLE_CATALOG, "the whole catalog"], ...catalog.hardware];
  const rowOf = (name) => ({
    parts: [element("b.wide", {}, name === WHOLE_CATALOG ? "the whole catalog" : withFileNames(name))],
  });
  const settings = { hint, file: "another device", partsOf: (name) => [name] };
  return list("also", label, "Add a device…", choices, rowOf, settings);
}

// A workload gives the lengths that are not stated. With a length of the user's own, it is no longer that
// workload, though it still gives the spread of the lengths and the burstiness.
export function workload() {
  const CUSTOMIZED = "customized";
  const lengths = (valueOf) => Object.fromEntries(LENGTHS.map((name) => [name, valueOf(name)]));
  const choose = (name) =>
    commit({ workload: name, ...lengths((length) => (name ? "" : (state.get(length) ?? presetOf(length, state) ?? ""))) });
  const box = selectBox([["", "custom"], ...Object.keys(catalog.workloads)], choose, { name: "workload" });
  const customized = box.appendChild(new Option("", CUSTOMIZED));
  const sync = () => {
    const name = state.get("workload") ?? "";
    const isOwn = (length) => state.has(length) && state.get(length) !== String(presetOf(length, state));
    customized.text = `custom, from ${name}`;
    customized.hidden = customized.disabled = !(name && LENGTHS.some(isOwn));
    box.show(customized.hidden ? name : CUSTOMIZED);
  };
  return { names: ["output_tokens"], owns: ["workload"], node: field("Workload", box), sync };
}

export function attention() {
  const choose = (kind) => commit({ attention: joined(kind, FIRST_SPANS[kind]) });
  const kinds = selectBox(ATTENTION, choose, { name: "attention" });
  const properties = { ariaLabel: "Tokens attended to", title: "Tokens attended to", placeholder: "tokens" };
  const span = textBox(
    (tokens) => commit({ attention: joined(kinds.value, tokens) }),
    properties,
    "input.short",
  );
  const sync = () => {
    const [kind, tokens] = parted(state.get("attention") ?? "");
    kinds.show(kind);
    span.show(tokens);
    span.hidden = !(tokens || kind in FIRST_SPANS || kind === "ttt-e2e");
  };
  return { names: ["attention"], node: field("Attention", kinds, "", span), sync };
}
