// Filters and pages the items. A thread's text only ever enters the page as text nodes.
"use strict";

const PAGE_SIZE = 50;
const STAND_IN = /(\[REDACTED:[^\]\s]+\])/;

const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");
const data = JSON.parse(byId("data").textContent);
const fates = data.fates.map(([treatment, name, label, explanation]) => ({ treatment, name, label, explanation }));
const items = data.rows.map(([position, fate, tokens, kind, text, more]) => {
  return { position, fateId: String(fate), fate: fates[fate], tokens, kind, text, more };
});
const filters = ["search", "fate", "kind", "order"].map(byId);
const [search, fate, kind, order] = filters;
let found = items;
let page = 0;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  for (const child of children) made.append(child);
  return made;
}

/** The line that stands for an item: its start, or the words around what is searched for. */
function excerpt(item) {
  const query = search.value.trim().toLowerCase();
  const at = query && item.lower ? item.lower.indexOf(query) : -1;
  if (at < 0) return [item.text.trimStart().slice(0, 200)];
  const [start, end] = [Math.max(0, at - 20), at + query.length];
  const match = element("mark", "", item.text.slice(at, end));
  return [(start ? "…" : "") + item.text.slice(start, at), match, item.text.slice(end, end + 200)];
}

function body(item) {
  const { name, label, explanation } = item.fate;
  const made = element("div", "", element("p", "", element("b", "", `${name}: ${label}. `), explanation));
  const text = element("pre", "");
  item.text.split(STAND_IN).forEach((piece, index) => text.append(index % 2 ? element("mark", "", piece) : piece));
  if (item.text) made.append(text);
  if (item.more) {
    const reader = `handoff read --item ${item.position}${data.redacted ? " --redact" : ""}`;
    const note = [`${number(item.more)} more characters. `, element("code", "", reader), " on this thread gives them."];
    made.append(element("p", "faint", ...note));
  }
  return made;
}

function row(item) {
  const summary = element(
    "summary",
    "row",
    element("span", "faint", `#${item.position}`),
    element("span", "", item.kind),
    element("bdi", "", ...excerpt(item)),
    element("span", "", element("i", ""), item.fate.name, element("span", "faint", ` · ${item.fate.label}`)),
    element("span", "", item.tokens ? number(item.tokens) : ""),
  );
  const made = element("details", item.fate.treatment, summary);
  made.addEventListener("toggle", () => made.append(body(item)), { once: true });
  return made;
}

function show(wanted) {
  const pages = Math.max(1, Math.ceil(found.length / PAGE_SIZE));
  page = Math.max(0, Math.min(wanted, pages - 1));
  byId("list").replaceChildren(...found.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE).map(row));
  byId("page").textContent = `Page ${number(page + 1)} of ${number(pages)}`;
  byId("previous").disabled = page === 0;
  byId("next").disabled = page === pages - 1;
}

function filter() {
  const query = search.value.trim().toLowerCase();
  const position = /^#\d+$/.test(query) && Number(query.slice(1));
  found = items.filter(
    (item) =>
      ["", item.fateId, item.fate.treatment].includes(fate.value) &&
      ["", item.kind].includes(kind.value) &&
      (position ? item.position === position : !query || (item.lower ??= item.text.toLowerCase()).includes(query)),
  );
  if (order.value) found.sort((a, b) => b.tokens - a.tokens);
  const tokens = found.reduce((sum, item) => sum + item.tokens, 0);
  byId("found").textContent = `${number(found.length)} of ${number(items.length)}, ${number(tokens)} tokens if whole`;
  show(0);
}

/** Sets the filters that are named in `values`, and clears the others. */
function filterBy(values) {
  for (const control of filters) control.value = values[control.id] ?? "";
  filter();
}

function enterList() {
  byId("items").scrollIntoView();
  byId("list").querySelector("summary")?.focus({ preventScroll: true });
}

function watchStrip(strip) {
  let current = 0;
  const move = (index) => {
    current = Math.max(0, Math.min(index, items.length - 1));
    const item = items[current];
    const label = `#${item.position} ${item.kind} · ${item.fate.name}: ${item.fate.label}`;
    byId("cursor").setAttribute("d", `M${current} 0v-10h1V0z`);
    byId("pointed").textContent = `${label} · ${item.text.slice(0, 70)}`;
    strip.setAttribute("aria-valuenow", current + 1);
    strip.setAttribute("aria-valuetext", label);
  };
  const follow = (event) => {
    const box = strip.getBoundingClientRect();
    move(Math.floor(((event.clientX - box.left) / box.width) * items.length));
  };
  const open = () => {
    filterBy({});
    show(Math.floor(current / PAGE_SIZE));
    const chosen = byId("list").children[current % PAGE_SIZE];
    chosen.open = true;
    chosen.scrollIntoView({ block: "center" });
    chosen.firstChild.focus();
  };
  const leap = Math.ceil(items.length / 20);
  const steps = { ArrowLeft: -1, ArrowRight: 1, PageUp: -leap, PageDown: leap, Home: -Infinity, End: Infinity };
  strip.addEventListener("pointermove", follow);
  strip.addEventListener("click", (event) => {
    follow(event);
    open();
  });
  strip.addEventListener("keydown", (event) => {
    if (event.key === "Enter") open();
    else if (event.key in steps) move(current + steps[event.key]);
    else return;
    event.preventDefault();
  });
}

for (const name of [...new Set(items.map((item) => item.kind))].sort()) kind.append(new Option(name));
for (const control of filters) control.addEventListener("input", filter);
for (const [id, step] of Object.entries({ previous: -1, next: 1 })) {
  byId(id).addEventListener("click", () => {
    show(page + step);
    enterList();
  });
}
for (const button of document.querySelectorAll("[data-fate], [data-search]")) {
  button.addEventListener("click", () => {
    filterBy(button.dataset);
    enterList();
  });
}
byId("list").addEventListener("keydown", (event) => {
  const sibling = { ArrowUp: "previousElementSibling", ArrowDown: "nextElementSibling" }[event.key];
  if (!sibling || !event.target.matches("summary")) return;
  event.target.parentElement[sibling]?.firstChild.focus();
  event.preventDefault();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input")) return;
  search.focus();
  event.preventDefault();
});
if (items.length) watchStrip(byId("strip"));
filter();
