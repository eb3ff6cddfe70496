// The page's links and forms. Each changes the latest search, and is drawn from it.

import { setQuery, applyLinkChange, hasPair, getQueryKind, setValues, buildUrl, without } from "./address.js";
import { byId, isPlainClick, settings } from "./dom.js";

const root = byId("ch");

export function bindControls(searcher) {
  let kind = getQueryKind(searcher.parameters);
  const draw = () => {
    const { parameters } = searcher;
    // Hidden fields are for browsers without scripts. One that is named `id` would hide its form's.
    for (const field of root.querySelectorAll("input[type=hidden]")) field.remove();
    if (getQueryKind(parameters) !== kind) {
      kind = getQueryKind(parameters);
      drawTabs(kind);
    }
    // Null removes the attribute, whereas "false" would match the selector `[aria-current]`.
    for (const link of root.querySelectorAll("[data-toggle]")) link.ariaCurrent = hasPair(parameters, link.dataset.toggle) || null;
    for (const field of root.querySelectorAll("[data-bound]")) drawField(field, parameters);
  };
  searcher.on("change", draw);
  searcher.on("answer", draw);
  searcher.on("answer", clearAcceptedFilter);

  // A link that is copied, or opened in a new tab, leads where a click would.
  const updateHref = ({ target }) => {
    const link = target.closest("a[href]");
    const changed = link && applyLinkChange(searcher.parameters, link);
    if (changed) link.href = buildUrl(changed);
  };
  for (const type of ["pointerover", "focusin"]) root.addEventListener(type, updateHref);

  root.addEventListener("click", async (event) => {
    const link = event.target.closest("a[href]");
    if (!link || link.target || event.defaultPrevented || !isPlainClick(event)) return;
    const isToThisPage = link.origin === location.origin && link.pathname === location.pathname;
    const changed = applyLinkChange(searcher.parameters, link) ?? (isToThisPage && new URLSearchParams(link.search));
    if (!changed) return;
    event.preventDefault();
    link.closest("dialog")?.close();
    link.closest(".ch-menu")?.removeAttribute("open");
    if ((await searcher.go(changed)) && link.dataset.opens) byId(link.dataset.opens)?.toggleAttribute("open", true);
  });

  root.addEventListener("submit", (event) => {
    if (event.target.method === "dialog") return;
    event.preventDefault();
    if (event.target.id === "ch-filter-form") addFilter(searcher, event.target);
    else searcher.go(applyForm(searcher.parameters, event.target));
  });

  root.addEventListener("change", ({ target }) => {
    if (target.form?.matches("[data-live]")) target.form.requestSubmit();
  });

  const box = byId("ch-text");
  box.addEventListener("input", () => !box.value && searcher.parameters.has("_text") && box.form.requestSubmit());
  // An on-screen keyboard would cover the results.
  box.form.addEventListener("submit", () => box.value && matchMedia("(hover: none)").matches && box.blur());
}

/** Select the tab of the query's `kind`. A text has none, and no query keeps the current one. */
function drawTabs(kind) {
  const current = root.querySelector(".ch-tabs :checked");
  if (kind === "text") {
    if (current) current.checked = false;
  } else if (kind || !current) {
    byId(`ch-tab-${kind ?? "picture"}`).checked = true;
  }
}

/** Submit the filter form. Its value stays in the field until the server accepts it. */
function addFilter(searcher, form) {
  const pairs = [...new FormData(form)];
  const field = byId("ch-filter-value");
  // A second tap that comes after the answer finds the field empty.
  if (!field.value.trim() && !/null|blank/.test(byId("ch-filter-op").value)) return field.focus();
  // The server converts these fields to a filter. The suffix separates them from pending ones.
  const suffix = `_${Date.now()}`;
  form.dataset.submitted = field.value;
  searcher.go(setValues(searcher.parameters, pairs.map(([name, value]) => [name + suffix, value])), String(pairs));
}

function clearAcceptedFilter() {
  const [{ dataset }, field] = [byId("ch-filter-form"), byId("ch-filter-value")];
  if (field.value === dataset.submitted && !byId("ch-filter-error").firstChild) field.value = "";
  delete dataset.submitted;
}

function drawField(field, parameters) {
  const value = parameters.get(field.name) ?? field.dataset.default ?? "";
  // Keep unsubmitted input until the parameter's value changes.
  if (field.matches("select") || value !== (field.dataset.drawn ?? field.defaultValue)) field.value = value;
  field.dataset.drawn = value;
}

function applyForm(parameters, form) {
  const pairs = [...new FormData(form)];
  const [name, value] = pairs[0] ?? [];
  if (settings.names.query.includes(name)) return value.trim() || parameters.has(name) ? setQuery(parameters, pairs) : parameters;
  return setValues(without(parameters, form.dataset.drops?.split(" ") ?? []), pairs);
}
