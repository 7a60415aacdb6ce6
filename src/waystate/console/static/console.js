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
function outdate(card) {
  card.classList.add("outdated");
  for (const button of card.querySelectorAll("button")) button.disabled = true;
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
    if (old.dataset.held !== fresh.dataset.held) outdate(old);
  } else if (!old.isEqualNode(fresh)) {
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
    while (kept.has(next)) next = next.nextSibling;
    if (old.id === "asks") match || old.append(node); // No card slides under a finger that aims at another.
    else if (match && match === next) next = next.nextSibling;
    else old.insertBefore(match ?? node, next);
    if (match) morph(match, node);
  }
}

// Space between elements would be matched out of order, and move them.
function tidy(page) {
  for (const parent of page.querySelectorAll("main, header, section, article, form, table, tbody, ol, .drawing, .narrow, .columns, .stack")) {
    for (const node of [...parent.childNodes]) if (node.nodeType === Node.TEXT_NODE && !node.data.trim()) node.remove();
  }
  localise(page);
}

async function follow() {
  let tag = "";
  while (Number(document.body.dataset.live)) {
    await new Promise((wake) => setTimeout(wake, Number(document.body.dataset.live)));
    if (document.hidden || sending) continue;
    try {
      const answer = await fetch(location.href, { headers: { "If-None-Match": tag }, redirect: "error" });
      if (answer.ok) {
        const page = new DOMParser().parseFromString(await answer.text(), "text/html");
        tidy(page);
        document.body.dataset.live = page.body.dataset.live;
        for (const part of ["header.top", "main"]) morph(document.querySelector(part), page.querySelector(part));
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
  if (sending) event.preventDefault();
  sending = true;
  setTimeout(() => (sending = false), 10000);
});

tidy(document);
follow();
