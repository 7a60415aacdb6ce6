// Keeps a page live by asking for it again and changing only what differs. Every page also works without this.
"use strict";

const CLOCK = new Intl.DateTimeFormat([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });

function localise(page) {
  for (const time of page.querySelectorAll("time")) {
    const at = new Date(time.dateTime);
    time.title = at.toLocaleString();
    if ("clock" in time.dataset) time.textContent = CLOCK.format(at);
  }
}

// A question is never swapped or taken away under its reader, whose next click would answer another one.
// It may come back, if the action of somebody else's decision fails.
function outdate(card, is = true) {
  if (card.classList.contains("outdated") === is) return;
  card.classList.toggle("outdated", is);
  for (const button of card.querySelectorAll("button:not([hidden])")) button.disabled = is;
}

// Where a run that worked comes to ask something, a click that was meant for its Stop must not answer that.
function pause(card) {
  card.inert = true;
  setTimeout(() => (card.inert = false), 1000);
}

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  } else if ("held" in old.dataset) {
    outdate(old, old.dataset.held !== fresh.dataset.held);
  } else if (!("draft" in old.dataset) && !old.isEqualNode(fresh)) {
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (name === "open" || value === old.getAttribute(name)) continue;
      if (value === null) old.removeAttribute(name);
      else old.setAttribute(name, value);
    }
    morphChildren(old, fresh);
    if ("held" in old.dataset) pause(old);
  }
}

// Children are matched by id, or else in order by their kind. One that stays is never moved, so it keeps the focus.
function morphChildren(old, fresh) {
  const key = (node) => `${node.nodeName}#${node.getAttribute?.("id") ?? ""}`;
  const unmatched = new Map();
  for (const node of old.childNodes) {
    if (!unmatched.has(key(node))) unmatched.set(key(node), []);
    unmatched.get(key(node)).push(node);
  }
  const pairs = [...fresh.childNodes].map((node) => [unmatched.get(key(node))?.shift(), node]);
  const kept = new Set();
  for (const node of [...unmatched.values()].flat()) {
    if (node.dataset && "held" in node.dataset) {
      outdate(node);
      kept.add(node);
    } else node.remove();
  }
  let next = old.firstChild;
  for (const [match, node] of pairs) {
    while (match && kept.has(next)) next = next.nextSibling;
    if (match && match === next) next = next.nextSibling;
    else old.insertBefore(match ?? node, next);
    if (match) morph(match, node);
  }
}

// Space between elements would be matched out of order, and move them.
function tidy(page) {
  for (const parent of page.querySelectorAll("main, header, section, article, form, fieldset, table, tbody, ol, li.work, .field, .item, .preview, .drawing, .reading, .narrow, .columns, .stack")) {
    for (const node of [...parent.childNodes]) if (node.nodeType === Node.TEXT_NODE && !node.data.trim()) node.remove();
  }
  localise(page);
}

function parse(text) {
  const page = new DOMParser().parseFromString(text, "text/html");
  for (const fallback of page.querySelectorAll("noscript")) fallback.remove();
  tidy(page);
  return page;
}

// On loopback a session's cookie only goes to its secret folder, so a link from elsewhere arrives without it.
// Unlike a cookie, what is stored here is kept from the pages of other ports.
function findDoor() {
  const [, base, door, page] = location.pathname.match(/^(.*?\/)(~[0-9a-f]{24}\/)?([^/]*)$/);
  const key = `waystate door ${base}`;
  const known = localStorage.getItem(key);
  if (document.querySelector(".person")) door && localStorage.setItem(key, door);
  else if (known === door) localStorage.removeItem(key);
  else if (known && document.querySelector("#enter[data-linked]")) location.replace(base + known + page + location.search);
}

async function follow() {
  let tag = "";
  while (Number(document.body.dataset.live)) {
    await new Promise((wake) => setTimeout(wake, Number(document.body.dataset.live)));
    if (document.hidden || sending) continue;
    try {
      const address = new URL(location.href);
      const held = document.querySelector("[data-held]");
      if (held) address.searchParams.set("seen", `${held.dataset.held}-${held.dataset.seq}`);
      const answer = await fetch(address, { headers: { "If-None-Match": tag }, redirect: "manual" });
      if (answer.type === "opaqueredirect" && document.querySelector("[data-onward]")) return location.reload();
      if (answer.ok) {
        const page = parse(await answer.text());
        const wasAtEnd = scrollY > 0 && scrollY + innerHeight >= document.documentElement.scrollHeight - 8;
        document.body.dataset.live = page.body.dataset.live;
        for (const part of ["header.top", "main"]) morph(document.querySelector(part), page.querySelector(part));
        if (wasAtEnd && !held) scrollTo(scrollX, document.documentElement.scrollHeight);
        dispatchEvent(new Event("morphed"));
        tag = answer.headers.get("ETag") ?? "";
      }
      document.body.classList.toggle("lost", !answer.ok && answer.status !== 304);
    } catch {
      document.body.classList.add("lost");
    }
  }
}

// A double click sends one decision.
let sending = false;
addEventListener("pageshow", () => (sending = false));
addEventListener("submit", (event) => {
  if (event.defaultPrevented) return;
  if (sending) event.preventDefault();
  sending = true;
  setTimeout(() => (sending = false), 10000);
});

tidy(document);
follow();
findDoor();
