// Brings the status page up to date in place, so that scrolling and selection stay as they are.
"use strict";

const REFRESH_MS = 3000;
// The server ends a connection after 10 s.
const PATIENCE_MS = 12000;

// Makes `shown` like `fresh`, and leaves alone the nodes that already are.
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeName !== fresh.nodeName || shown.nodeType !== Node.ELEMENT_NODE) {
    shown.replaceWith(fresh);
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) shown.setAttribute(name, value);
  const [before, after] = [[...shown.childNodes], [...fresh.childNodes]];
  before.forEach((child, index) => (index < after.length ? patch(child, after[index]) : child.remove()));
  shown.append(...after.slice(before.length));
}

// A section in which something is selected is held as it is, and says so. The verdict never is.
function isHeld(section) {
  const selection = getSelection();
  return section.id !== "verdict" && !selection.isCollapsed && selection.containsNode(section, true);
}

function update(page) {
  const main = document.querySelector("main");
  for (const section of [...main.children]) {
    section.classList.toggle("held", isHeld(section));
    if (!isHeld(section) && !page.getElementById(section.id)) section.remove();
  }
  let previous = null;
  for (const fresh of [...page.querySelector("main").children]) {
    const shown = document.getElementById(fresh.id);
    if (!shown) previous.after(fresh);
    else if (!isHeld(shown)) patch(shown, fresh);
    previous = shown ?? fresh;
  }
  document.title = page.title;
}

async function refresh() {
  const stale = document.getElementById("stale");
  try {
    const answer = await fetch(location.pathname, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (!answer.ok) throw new Error(answer.statusText);
    update(new DOMParser().parseFromString(await answer.text(), "text/html"));
    stale.hidden = true;
  } catch {
    stale.hidden = false;
    document.title = "No answer. Cairn";
    const verdict = document.getElementById("verdict");
    verdict.className = "plain";
    verdict.textContent = "Not known.";
  }
  setTimeout(refresh, REFRESH_MS);
}

setTimeout(refresh, REFRESH_MS);
