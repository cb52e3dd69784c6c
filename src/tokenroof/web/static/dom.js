// The page is built from these alone. A string becomes a text node, so no user's text becomes markup.

export function element(tagAndClasses, properties = {}, ...children) {
  const [tag, ...classes] = tagAndClasses.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  Object.assign(node, properties);
  node.append(...children.flat().filter(Boolean));
  return node;
}

// Only for HTML from the server's renderer, which has escaped every user's text.
export const rendered = (html) => element("template", { innerHTML: html }).content;

// The second click of a double click is dropped, since the first may have put another button in this place.
export function button(text, act, properties = {}) {
  const onclick = (event) => void (event.detail < 2 && act());
  return element("button", { type: "button", onclick, ...properties }, text);
}

// A click is lost if its button is remade or moves between press and release. A press also ends any typing,
// which changes the result, so whatever redraws waits for the release.
let press = null;
export const released = () => press ?? Promise.resolve();
export const whenReleased = (act) => (press ? press.then(act) : act());

addEventListener("mousedown", ({ button, target }) => {
  if (press || button || !target.closest?.("button, summary, #glance")) return;
  const ended = new AbortController();
  press = new Promise((resolve) => {
    const end = () => {
      ended.abort();
      setTimeout(() => resolve((press = null))); // after the click
    };
    for (const type of ["mouseup", "dragend", "contextmenu", "blur"])
      addEventListener(type, end, { signal: ended.signal });
  });
});

// An empty message takes the last one away.
export function showError(message, ...fixes) {
  const box = document.getElementById("error");
  if (box.firstChild?.textContent !== message) box.replaceChildren(message, ...fixes.flat().filter(Boolean));
  box.hidden = !message;
  if (message) showGlance(message, true);
}

// On a narrow screen the result is below the form, so this stands in for it while a slider is dragged.
export function showGlance(content, isError = false) {
  const bar = document.getElementById("glance");
  bar.replaceChildren(...[content].flat());
  bar.classList.toggle("failed", isError);
  bar.hidden = !content.length;
}
