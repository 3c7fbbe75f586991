// The server renders every page. This keeps one current, and sends its forms to the API as JSON.
"use strict";

const POLL_MS = 3000;
const REST_MS = 300; // between refreshes, however fast events come
const $ = (selector, within = document) => within.querySelector(selector);

if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;

// Keeping a page current

function parsePage(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  localiseTimes(page);
  return page;
}

function localiseTimes(page) {
  for (const time of page.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    time.title = moment.toLocaleString();
    if ("clock" in time.dataset) time.textContent = moment.toLocaleTimeString([], { hourCycle: "h23" });
  }
}

// Change `old` to match `next` in place, so that focus, typed text, scrolling and open folds survive.
// An element with an id is only ever matched with itself: a reason typed for one approval can't reach another.
function morph(old, next) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== next.nodeValue) old.nodeValue = next.nodeValue;
    return;
  }
  if (old.matches("[data-keep], dialog[open]") || old.isEqualNode(next)) return;
  for (const name of new Set([...old.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    if (name === "open" || name === "disabled" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const kind = (node) => `${node.nodeName}#${node.id ?? ""}`;
  const spare = Map.groupBy(old.childNodes, kind);
  const pairs = [...next.childNodes].map((child) => [spare.get(kind(child))?.shift(), child]);
  for (const gone of [...spare.values()].flat()) gone.remove();
  pairs.forEach(([kept, child], index) => {
    if (kept) morph(kept, child);
    const [node, place] = [kept ?? child, old.childNodes[index] ?? null];
    if (node !== place) old.insertBefore(node, place);
  });
}

let refreshing = false;
let stale = false;
let stream = null;

async function refresh() {
  stale = true;
  if (refreshing) return;
  refreshing = true;
  while (stale) {
    stale = false;
    try {
      const response = await fetch(location.href);
      if (response.status >= 500) throw new Error(response.statusText);
      const page = parsePage(await response.text());
      morph($("main"), $("main", page));
      morph($(".top"), $(".top", page));
      document.title = page.title;
      $("#offline").hidden = true;
    } catch {
      $("#offline").hidden = false;
    }
    listen();
    include();
    await new Promise((resolve) => setTimeout(resolve, REST_MS));
  }
  refreshing = false;
}

// Browsers allow six connections to a host, so a hidden tab gives up its stream.
function listen() {
  const address = !document.hidden && $("main").dataset.events;
  if (!address) {
    stream?.close();
    stream = null;
  } else if (!stream || stream.readyState === EventSource.CLOSED) {
    const source = (stream = new EventSource(address));
    source.onmessage = refresh;
    source.addEventListener("end", () => {
      source.close();
      refresh();
    });
  }
}

// Totals over many runs come after the page, and only once, so that they never hold it up.
function include() {
  for (const place of document.querySelectorAll("[data-include]:not([data-asked])")) {
    place.dataset.asked = "";
    fetch(place.dataset.include)
      .then((response) => (response.ok ? response.text() : Promise.reject()))
      .then((html) => place.replaceChildren(...parsePage(html).body.childNodes))
      .catch(() => (place.textContent = "This couldn't be loaded. Reload the page to try again."));
  }
}

// Not every change is an event: spend rises silently, and lists have no stream.
function poll() {
  if (!document.hidden && "live" in $("main").dataset) refresh();
}

// Forms

const READERS = {
  text: (value) => value,
  list: (value) => value.split(/[\s,]+/).filter(Boolean),
  lines: (value) => value.split("\n").filter((line) => line.trim()),
  secret: (value) => value.replace(/\n$/, ""),
  command: (cmd) => ({ kind: "command", cmd }),
};

function bodyOf(form) {
  const body = {};
  for (const field of form.elements) {
    if (!field.name) continue;
    if (field.type === "checkbox") body[field.name] = field.checked;
    else if (field.value.trim()) body[field.name] = READERS[field.dataset.as ?? "text"](field.value);
  }
  if ("titled" in form.dataset) {
    const letters = [...(body.description ?? "").trim().split("\n")[0]];
    body.title = letters.length > 100 ? `${letters.slice(0, 99).join("")}…` : letters.join("");
  }
  return body;
}

function ask(dialog, text) {
  $("[data-text]", dialog).textContent = text;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true }));
}

let toastTimer;

function toast(text) {
  $("#toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => $("#toast").replaceChildren(), 3000 + 50 * text.length);
}

function showProblem(form, text) {
  const place = $(".problem", form);
  if (place) Object.assign(place, { textContent: text, hidden: !text });
  else if (text) toast(text);
}

async function send(form, button) {
  const { method = "POST", confirm, goto, reveal, done } = form.dataset;
  const address = form.getAttribute("action");
  if (confirm) {
    $("#confirm .danger").textContent = form.dataset.verb;
    if ((await ask($("#confirm"), confirm)) !== "yes") return;
  }
  let response, result;
  button.disabled = true;
  try {
    const body = method === "DELETE" ? null : JSON.stringify(bodyOf(form));
    response = await fetch(address, { method, body, headers: { "Content-Type": "application/json" } });
    result = await response.json();
  } catch {
    return showProblem(form, "The server didn't answer. Check whether this took effect before you try again.");
  } finally {
    button.disabled = false;
  }
  showProblem(form, response.ok ? "" : result.detail);
  if (!response.ok) return;
  if (goto) return location.assign(goto + result.id);
  form.reset();
  form.closest("dialog")?.close();
  if (done) toast(done);
  refresh();
  if (reveal) ask($("#reveal"), result[reveal]).then(() => $("#reveal [data-text]").replaceChildren());
}

document.addEventListener("submit", (event) => {
  if (!event.target.getAttribute("action")?.startsWith("/api/")) return;
  event.preventDefault();
  const button = $("button:not([type=button])", event.target);
  if (!button.disabled) send(event.target, button);
});

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  // After a decision the next card slides into its place, and must not take the second half of a double click.
  if (event.detail > 1 && button.form) return event.preventDefault();
  const { opens, at } = button.dataset;
  if (opens) {
    const dialog = document.getElementById(opens);
    if (at) $("[name=at]", dialog).value = at;
    dialog.showModal();
  } else if ("closes" in button.dataset) {
    button.closest("dialog").close();
  } else if (button.id === "copy") {
    const text = $("#reveal [data-text]");
    getSelection().selectAllChildren(text);
    navigator.clipboard?.writeText(text.textContent);
  } else if (button.id === "theme") {
    const root = document.documentElement;
    const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.theme = localStorage.theme = dark ? "light" : "dark";
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.metaKey || event.ctrlKey)) event.target.closest("textarea")?.form.requestSubmit();
});

document.addEventListener("visibilitychange", () => {
  listen();
  poll();
});

document.addEventListener("DOMContentLoaded", () => {
  localiseTimes(document);
  listen();
  setInterval(poll, POLL_MS);
  include();
});
