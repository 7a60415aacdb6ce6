// Keeps what is typed in a form through a reload, Back or a new sign-in, and lets lists and previews change in place.
"use strict";

// A draft belongs to one person and one run's form, in one tab.
const draftKey = (id) => `waystate draft ${document.querySelector(".person")?.textContent} ${id}`;
const draftOf = (id) => JSON.parse(sessionStorage.getItem(draftKey(id)));
const isField = (name) => name.includes(".");

function save(form) {
  const values = [...new FormData(form)].filter(([name]) => isField(name));
  const texts = [...form.querySelectorAll("textarea, input:not([type=hidden], [type=checkbox])")];
  const typed = texts.filter((each) => each.value.trim() && (each.dataset.typed || each.value !== each.defaultValue));
  for (const each of typed) each.dataset.typed = "yes";
  const draft = { stand: form.dataset.stand, seq: Number(form.elements.seq.value), values, typed: typed.map((each) => each.value) };
  sessionStorage.setItem(draftKey(form.id), JSON.stringify(draft));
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
    if (!fresh) return showUnsent(form.id, draft);
    morph(form, fresh);
  }
  for (const each of form.elements) {
    if (!isField(each.name) || each.matches(":disabled")) continue;
    if (each.type === "checkbox") each.checked = values.has(each.name);
    else if (values.has(each.name) && each.value !== values.get(each.name)) {
      each.value = values.get(each.name);
      for (let outer = each; (outer = outer.parentElement.closest("details")); ) outer.open = true;
    }
  }
  preview(form);
}

// It was typed for a version that is gone, so it is only shown, and never put in the form of another.
function showUnsent(id, draft) {
  const card = document.querySelector(`[data-draft="${id}"]`);
  if (!card || !draft.typed.length) return;
  for (const text of draft.typed) card.append(Object.assign(document.createElement("pre"), { textContent: text }));
  card.hidden = false;
  card.querySelector("button").onclick = () => {
    if (draftOf(id)?.stand === draft.stand) sessionStorage.removeItem(draftKey(id));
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
      if (draft) sessionStorage.setItem(draftKey(form.id), JSON.stringify({ ...draft, ...postedDraft(form) }));
    } else if (draft?.stand === form.dataset.stand) restore(form, draft);
  }
}

const postedDraft = (form) => ({ stand: form.dataset.stand, values: [...new FormData(form)].filter(([name]) => isField(name)) });

// A time that is typed anew is in the reader's own zone, as that is on the chosen day.
function chooseZone(input) {
  const zone = input.parentElement.querySelector("select[data-local]");
  if (!zone || !input.value) return;
  const ahead = -new Date(input.value).getTimezoneOffset();
  const two = (number) => String(Math.floor(number)).padStart(2, "0");
  const offset = `${ahead < 0 ? "-" : "+"}${two(Math.abs(ahead) / 60)}:${two(Math.abs(ahead) % 60)}`;
  if (![...zone.options].some((each) => each.value === offset)) zone.add(new Option(`UTC${offset}`, offset));
  zone.value = offset;
}

addEventListener("input", ({ target }) => {
  if (!target.form?.dataset.stand) return;
  if (target.type === "datetime-local") chooseZone(target);
  delete target.dataset.local;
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
    const broken = [...fields].find((each) => each.validity.badInput);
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
const left = unsent && draftOf(unsent);
if (left && left.stand !== document.getElementById(unsent)?.dataset.stand) showUnsent(unsent, left);

// The next item appears where the last one was, and a second click must not decide it unread.
if (document.querySelector("[data-taken]")) {
  const buttons = [...document.querySelectorAll(".ask button[name=transition]")];
  for (const button of buttons) button.disabled = true;
  setTimeout(() => buttons.forEach((button) => (button.disabled = !!button.closest(".outdated"))), 700);
}
