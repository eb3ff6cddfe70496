// The search page's entry point: binds the components to the `Searcher`, and handles files.

import { setQuery } from "./address.js";
import { bindControls } from "./controls.js";
import { bindExplanations, bindViewer } from "./dialogs.js";
import { byId, createElement, followArrow, isPlainClick } from "./dom.js";
import { dropSecondClicks } from "./double_click.js";
import { Mixer } from "./mixer.js";
import { PictureEditor } from "./picture.js";
import { bindPreview, drawAnswers, showError } from "./results.js";
import { Searcher } from "./searcher.js";
import { bindSelection } from "./selection.js";
import { fetchFile } from "./server.js";
import { Sketchpad } from "./sketch.js";
import { createUpload } from "./uploads.js";
import "./viewer.js";

const root = byId("ch");
const searcher = new Searcher();

async function searchWithFile(file) {
  try {
    const { id } = await createUpload(file);
    searcher.go(setQuery(searcher.parameters, { _upload: id }));
  } catch (error) {
    showError(error.message);
  }
}

/** A link cannot send the upload along. */
async function download(url) {
  try {
    const file = await fetchFile(url, searcher.upload);
    createElement("a", { href: URL.createObjectURL(file), download: file.name }).click();
  } catch (error) {
    showError(error.message, () => download(url));
  }
}

root.addEventListener("click", (event) => {
  // On a click that reaches the body, Datasette 0.65 closes every <details>, not only its menu.
  event.stopPropagation();
  for (const menu of document.querySelectorAll(".nav-menu, .ch-menu")) {
    if (!menu.contains(event.target)) menu.removeAttribute("open");
  }
  if (searcher.upload && event.target.matches(".ch-csv") && isPlainClick(event)) {
    event.preventDefault();
    download(event.target.href);
  }
});

root.addEventListener("keydown", (event) => {
  if (event.target.matches(".ch-picture")) followArrow(event, [...root.querySelectorAll(".ch-picture")]);
  const menu = event.key === "Escape" && event.target.closest(".ch-menu[open]");
  if (!menu) return;
  menu.open = false;
  menu.firstElementChild.focus();
});

// A section at the end of the side panel would otherwise open below the visible part of it.
byId("ch-refine").addEventListener("toggle", ({ target }) => target.open && target.scrollIntoView({ block: "nearest" }), true);

byId("ch-file").addEventListener("change", async ({ target }) => {
  if (target.files.length) await searchWithFile(target.files[0]);
  target.value = "";
});

document.addEventListener("paste", (event) => {
  const [file] = event.clipboardData.files;
  // A cell that is copied from a spreadsheet comes as text, and as a picture of that text.
  const isTyping = event.composedPath()[0].matches(":read-write") && event.clipboardData.types.includes("text/plain");
  if (!file || isTyping) return;
  event.preventDefault();
  searchWithFile(file);
});

document.addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  byId("ch-drop-cover").hidden = false;
});

document.addEventListener("dragleave", (event) => {
  if (!event.relatedTarget) byId("ch-drop-cover").hidden = true;
});

document.addEventListener("drop", (event) => {
  byId("ch-drop-cover").hidden = true;
  const [file] = event.dataTransfer.files;
  if (!file) return;
  event.preventDefault();
  searchWithFile(file);
});

// `drawAnswers` must come first: the other listeners read the DOM that it updates.
for (const bind of [drawAnswers, bindPreview, bindControls, bindSelection, bindViewer, bindExplanations]) bind(searcher);
for (const Editor of [PictureEditor, Mixer, Sketchpad]) new Editor(searcher);
dropSecondClicks();
searcher.start();
root.dataset.ready = "";
