// Keeps what is typed in a form through a reload, Back or a new sign-in, and lets lists and previews change in place.
"use strict";

// A draft belongs to one person and one run's form, in one tab.
const draftKey = (id) => `waystate draft ${document.querySelector(".person")?.textContent} ${id}`;
const draftOf = (id) => JSON.parse(sessionStorage.getItem(draftKey(id)));
const isField = (name) => name.includes(".");

const valuesOf = (form) => [...new FormData(form)].filter(([name]) => isField(name));

// `earlier` has the texts that no form holds any longer. They stay until they are discarded, or a decision is taken.
function keep(id, draft, lost = []) {
  const earlier = [...new Set([...(draftOf(id)?.earlier ?? []), ...lost])];
  sessionStorage.setItem(draftKey(id), JSON.stringify({ ...draft, earlier }));
}

// What was typed for another version of this form, and is not in it now.
function stranded(form) {
  const draft = draftOf(form.id);
  if (!draft || draft.stand === form.dataset.stand) return [];
  const held = valuesOf(form).map(([, value]) => value);
  return draft.typed.filter((text) => !held.includes(text));
}

function save(form) {
  const texts = [...form.querySelectorAll("textarea, input:not([type=hidden], [type=checkbox])")];
  const typed = texts.filter((each) => each.value.trim() && (each.dataset.typed || each.value !== each.defaultValue));
  for (const each of typed) each.dataset.typed = "yes";
  const draft = { stand: form.dataset.stand, seq: Number(form.elements.seq.value), values: valuesOf(form) };
  keep(form.id, { ...draft, typed: typed.map((each) => each.value) }, stranded(form));
}

// The server draws the form for these values. Only what differs is changed, so typing goes on undisturbed.
async function redraw(form, change, values = []) {
  const body = new URLSearchParams(new FormData(form));
  for (const [name, value] of [...values, ["redraw", change]]) body.set(name, value);
  const answer = await fetch(form.getAttribute("action"), { method: "POST", body, redirect: "manual" }).catch(() => null);
  return answer?.ok ? parse(await answer.text()).getElementById(form.id) : null;
}

async function restore(form, draft) {
  const values = new Map(draft.values);
  const lists = [...form.querySelectorAll("[data-numbers]")];
  if (lists.some((each) => values.has(each.name) && values.get(each.name) !== each.value)) {
    const fresh = await redraw(form, "restore", draft.values);
    if (!fresh) {
      keep(form.id, draftOf(form.id) ?? draft, draft.typed);
      return showUnsent(form.id);
    }
    morph(form, fresh);
  }
  for (const each of form.elements) {
    if (!isField(each.name) || each.matches(":disabled")) continue;
    if (each.type === "checkbox") each.checked = values.has(each.name);
    else if (values.has(each.name) && each.value !== values.get(each.name)) {
      if (isZone(each)) setZone(each, values.get(each.name));
      else each.value = values.get(each.name);
      for (let outer = each; (outer = outer.parentElement.closest("details")); ) outer.open = true;
    }
  }
  preview(form);
}

// It was typed for a version that is gone, so it is only shown, and never put in the form of another.
function showUnsent(id) {
  const [card, draft] = [document.querySelector(`[data-draft="${id}"]`), draftOf(id)];
  if (!card || !draft) return;
  const isStale = draft.stand !== document.getElementById(id)?.dataset.stand;
  const texts = new Set([...(draft.earlier ?? []), ...(isStale ? draft.typed : [])]);
  for (const old of card.querySelectorAll("pre")) old.remove();
  for (const text of texts) card.append(Object.assign(document.createElement("pre"), { textContent: text }));
  card.hidden = !texts.size;
  card.querySelector("button").onclick = () => {
    const now = draftOf(id);
    if (isStale && now?.stand === draft.stand) sessionStorage.removeItem(draftKey(id));
    else if (now) sessionStorage.setItem(draftKey(id), JSON.stringify({ ...now, earlier: [] }));
    card.hidden = true;
  };
}

let previews = 0;
async function preview(form) {
  if (![...form.querySelectorAll("[data-previewed]")].some((each) => each.closest(".long") || each.value.length > 200)) return;
  const mine = ++previews;
  await new Promise((wake) => setTimeout(wake, 400));
  const fresh = mine === previews ? await redraw(form, "preview") : null;
  if (!fresh || mine !== previews || pointing) return void (pointing && mine === previews && preview(form));
  for (const old of form.querySelectorAll(".preview")) morph(old, fresh.querySelector(`#${old.id}`) ?? old);
}

// A preview that grows would move the button from under a press.
let pointing = false;
addEventListener("pointerdown", () => (pointing = true));
for (const name of ["pointerup", "pointercancel"]) addEventListener(name, () => (pointing = false));

function takeUp() {
  const done = document.querySelector("[data-taken]");
  if (done && draftOf(done.dataset.taken)?.seq < Number(done.dataset.seq)) sessionStorage.removeItem(draftKey(done.dataset.taken));
  for (const form of document.querySelectorAll("form[data-stand]")) {
    if (form.isTakenUp) continue;
    form.isTakenUp = true;
    const draft = draftOf(form.id);
    if ("posted" in form.dataset) {
      history.replaceState(null, "", location.href); // So that a reload or Back reads the page, and does not post again.
      if (draft) keep(form.id, { ...draft, stand: form.dataset.stand, values: valuesOf(form) }, stranded(form));
    } else if (draft?.stand === form.dataset.stand) restore(form, draft);
  }
}

const isZone = (field) => field.name.endsWith("~zone");
// Whether nobody has chosen the zone is a field of the form, so that it lasts as long as the time itself.
const followsReader = (field) => field.parentElement.querySelector("[name$='~local']");

function setZone(zone, offset) {
  if (![...zone.options].some((each) => each.value === offset)) zone.add(new Option(`UTC${offset}`, offset), zone.length - 1);
  zone.value = offset;
}

// A time that is typed anew is in the reader's own zone, as that is on the chosen day.
function chooseZone(input) {
  if (!followsReader(input).value || !input.value) return;
  const ahead = -new Date(input.value).getTimezoneOffset();
  const two = (number) => String(Math.floor(number)).padStart(2, "0");
  const offset = `${ahead < 0 ? "-" : "+"}${two(Math.abs(ahead) / 60)}:${two(Math.abs(ahead) % 60)}`;
  setZone(input.parentElement.querySelector("select"), offset);
}

addEventListener("input", ({ target }) => {
  if (!target.form?.dataset.stand) return;
  if (target.type === "datetime-local") chooseZone(target);
  if (isZone(target)) followsReader(target).value = "";
  if ("previewed" in target.dataset) preview(target.form);
  save(target.form);
});

// Enter in a field presses the button of that field's own transition.
addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing || !event.target.matches("form[data-stand] input")) return;
  event.preventDefault();
  event.target.closest(".choice").querySelector(".go button").click();
});

document.addEventListener("submit", async (event) => {
  const { target: form, submitter: button } = event;
  if (!form.dataset.stand || !button || button.isPlain) return;
  if (button.name !== "redraw") {
    // A date that is half typed would be sent as empty.
    const fields = (button.closest(".choice") ?? form).querySelectorAll("input");
    const broken = [...fields].find((each) => each.validity.badInput && each.offsetParent);
    if (broken && !broken.reportValidity()) event.preventDefault();
    return;
  }
  event.preventDefault();
  const fresh = await redraw(form, button.value);
  if (!fresh) return form.requestSubmit(Object.assign(button, { isPlain: true }));
  const list = button.closest("fieldset");
  morph(form, fresh);
  if (button.isConnected) list.querySelector(":scope > .item:last-of-type :is(input:not([type=hidden]), select, textarea)")?.focus();
  save(form);
});

addEventListener("morphed", takeUp);
takeUp();

const unsent = document.querySelector("[data-draft]")?.dataset.draft;
if (unsent) showUnsent(unsent);

// The next item appears where the last one was, and a second click must not decide it unread.
if (document.querySelector("[data-taken]")) {
  const buttons = [...document.querySelectorAll(".ask button[name=transition]")];
  for (const button of buttons) button.disabled = true;
  setTimeout(() => buttons.forEach((button) => (button.disabled = !!button.closest(".outdated"))), 700);
}
