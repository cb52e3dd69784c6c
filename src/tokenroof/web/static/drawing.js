// An answer's view as nodes.

import { drawFigures, figureOf } from "./charts.js";
import { button, element, released, showError, showGlance } from "./dom.js";
import { supplierFor } from "./uploads.js";

const NUMBER = /^([-+<$]*\d[\d,.e+-]*[%xKMB]?( \S+)?|-|unknown|)$/;
const LONG_CELL = 24;

let nextAnswer, perform;

// `drawn` resolves once the answer to the latest change is on the page.
export const expectAnswer = (drawn) => (nextAnswer = drawn);
export const onAction = (handler) => (perform = handler);

const buttonsNamed = (name) =>
  [...document.querySelectorAll("#answer button")].filter((each) => name && each.name === name);

export function show(...nodes) {
  const answer = document.getElementById("answer");
  const focused = answer.contains(document.activeElement) && document.activeElement;
  answer.replaceChildren(...nodes.flat().filter(Boolean));
  if (focused) (buttonsNamed(focused.name)[0] ?? answer.parentNode).focus({ preventScroll: true });
  drawFigures();
}

export const showErrorOf = (error, ...remedies) => showError(error.message, supplierFor(error), ...remedies);

export function showFailure(error, ...remedies) {
  show();
  showErrorOf(error, ...remedies);
}

export function showAnswer(answer) {
  const { headline, findings, figures, sections, assumptions } = answer.view;
  const refused = answer.result.fits === false;
  const cards = figures.map(({ label, value, note }) =>
    element(
      "div",
      {},
      element("dt", {}, label),
      element("dd.value", {}, value),
      element("dd.note", {}, note),
    ),
  );
  const notes = element(
    "ul",
    {},
    assumptions.map((each) => element("li", {}, each)),
  );
  const parts = sections.map(section);
  if (assumptions.length) {
    // Their number changes under a dragged slider, which must not push the first charts or buttons about.
    const place = sections[0]?.parts.some((part) => part.traces || part.actions?.length) ? 1 : 0;
    parts.splice(
      place,
      0,
      element("section.assumptions", {}, element("h2", {}, "Assumptions and warnings"), notes),
    );
  }
  showError("");
  show(
    element(refused ? "h1.refused" : "h1", {}, headline),
    findings.map((each) => element("p.notice.finding", {}, each)),
    element("dl.figures", {}, cards),
    commandLine(answer),
    parts,
  );
  glanceAt(answer);
}

export function glanceAt({ view, result }) {
  const pair = ({ label, value }) =>
    element("span", {}, element("small", {}, label), element("b", {}, value));
  const refused = result.fits === false;
  showGlance(refused ? view.headline : view.summary.map(pair), refused);
}

// The click may have ended some typing, so this waits for the command that follows from it.
async function copyCommand(name) {
  await released();
  await nextAnswer;
  const [copy] = buttonsNamed(name);
  if (!copy) return;
  const copied = await navigator.clipboard.writeText(copy.previousSibling.textContent).then(
    () => true,
    () => false,
  );
  copy.textContent = copied ? "Copied" : "Select it";
}

function download([name, text]) {
  const href = `data:text/plain;charset=utf-8,${encodeURIComponent(text)}`;
  return element("a", { href, download: name }, `Download ${name}`);
}

export function commandLine({ command_line, files = [], made_files = {} }, label = "The same from a terminal") {
  const copy = button("Copy", () => copyCommand(label), { name: label });
  // Lines break between words, and not at a flag's hyphens.
  const words = command_line.split(/( )/).map((word) => (word === " " ? word : element("span", {}, word)));
  const where = files.length ? `, in a folder that holds ${files.join(" and ")}` : "";
  const line = element("div.row", {}, element("code", {}, words), copy);
  const downloads = Object.entries(made_files).map(download);
  return element("div.command", {}, element("small", {}, label + where, downloads), line);
}

export function section({ heading, parts }) {
  const node = element("section", {}, element("h2", {}, heading));
  for (const part of parts) {
    if (typeof part === "string") node.append(element("p", {}, part));
    else if (part.rows) node.append(table(part));
    else if (part.line) node.append(commandLine({ command_line: part.line }, part.title));
    else if (node.lastChild.matches(".charts")) node.lastChild.append(figureOf(part));
    else node.append(element("div.charts", {}, figureOf(part)));
  }
  return node;
}

function table({ rows: [header, ...rows], actions }) {
  const numeric = header.map((_, column) => rows.every((row) => NUMBER.test(row[column])));
  const kind = (text, column) => (numeric[column] ? ".number" : text.length > LONG_CELL ? ".long" : "");
  const line = (cells, place) => {
    const nodes = cells.map((text, column) => element((place ? "td" : "th") + kind(text, column), {}, text));
    const action = actions[place];
    if (action) {
      const ariaLabel = `${action.label}: ${cells[0]}`;
      const control = button(action.label, () => perform(action), { ariaLabel, name: ariaLabel });
      nodes.at(-1).replaceChildren(element("div.action", {}, element("span", {}, cells.at(-1)), control));
    }
    return element("tr", {}, nodes);
  };
  return scrolling(element("table", {}, [header, ...rows].map(line)));
}

export const scrolling = (table) => element("div.table", {}, table);
