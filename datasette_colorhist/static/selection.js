// The selection of images and its actions. It lasts as long as the tab, and only the user clears it.

import { setQuery, buildUrl } from "./address.js";
import { copy } from "./copy.js";
import { byId, getCardKey, settings } from "./dom.js";

const STORAGE_KEY = `colorhist-selection:${location.pathname}`;
const CHECKBOXES = "input[data-source]";

// Accessing `sessionStorage` throws in a frame whose storage is blocked.
function loadSelection() {
  try {
    return new Map(JSON.parse(sessionStorage.getItem(STORAGE_KEY)));
  } catch {
    return new Map();
  }
}

function storeSelection(selected) {
  try {
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify([...selected]));
  } catch {}
}

export function bindSelection(searcher) {
  /** Maps a URL key to the key in JSON and the image's path or URL. */
  const selected = loadSelection();
  const getExamples = () => [...searcher.parameters].filter(([name]) => ["_like", "_unlike"].includes(name));
  const getNewKeys = () => [...selected.keys()].filter((key) => !getExamples().some(([, example]) => example === key));

  function draw() {
    for (const box of document.querySelectorAll(CHECKBOXES)) box.checked = selected.has(getCardKey(box));
    byId("ch-selection").hidden = !selected.size;
    const newCount = getNewKeys().length;
    const usedCount = selected.size - newCount;
    byId("ch-selected-count").textContent = `${selected.size} selected${usedCount ? `, ${usedCount} already in this search` : ""}`;
    const exampleCount = getExamples().length + newCount;
    const isOverLimit = newCount > 0 && exampleCount > settings.maxExamples;
    byId("ch-selection-limit").textContent = isOverLimit
      ? `A search takes at most ${settings.maxExamples} pictures, and this one would have ${exampleCount}. Untick some to search.`
      : "";
    // A search needs at least one positive example.
    byId("ch-less-like").hidden = !newCount || !searcher.parameters.has("_like");
    byId("ch-more-like").hidden = !newCount;
    byId("ch-more-like").disabled = byId("ch-less-like").disabled = isOverLimit;
    const keys = `[${[...selected.values()].map(({ json }) => json)}]`;
    byId("ch-selected-csv").href = buildUrl(new URLSearchParams({ _keys: keys, _size: "max" }), `${location.pathname}.csv`);
  }

  function commit() {
    storeSelection(selected);
    draw();
  }

  /** Call `action` on a click, and move the focus off the button, which `action` hides. */
  function bindButton(id, action) {
    byId(id).onclick = () => {
      action();
      byId("ch-title").focus({ preventScroll: true });
    };
  }

  const addExamples = (name) => searcher.go(setQuery(searcher.parameters, [...getExamples(), ...getNewKeys().map((key) => [name, key])]));

  byId("ch").addEventListener("change", ({ target: box }) => {
    if (!box.matches(CHECKBOXES)) return;
    if (box.checked) selected.set(getCardKey(box), { json: box.value, source: box.dataset.source });
    else selected.delete(getCardKey(box));
    commit();
  });
  bindButton("ch-more-like", () => addExamples("_like"));
  bindButton("ch-less-like", () => addExamples("_unlike"));
  bindButton("ch-unselect", () => {
    selected.clear();
    commit();
  });
  byId("ch-copy-paths")?.addEventListener("click", ({ target }) => {
    copy([...selected.values()].map(({ source }) => source).join("\n"), target);
  });
  byId("ch").addEventListener("partload", draw);
  searcher.on("change", draw);
  searcher.on("answer", draw);
}
