// The two dialogs, each of which shows a part of another page: the viewer, and "why?".
// An open dialog has a history entry, `{dialog, key}`, so Back closes it and Forward reopens it.

import { applyLinkChange } from "./address.js";
import { ARROWS, byId, createElement, getCardKey, isPlainClick, createNotice } from "./dom.js";
import { fetchPage } from "./server.js";

/** Emits the bubbling event `partload` when its content has been replaced. */
class PartDialog {
  #pending = null;
  #key = null;
  #searcher;
  #options;

  /** `selector` matches the link of each card that opens the dialog. `fetchPart(link, signal)` loads its page. */
  constructor(searcher, options) {
    this.#searcher = searcher;
    this.#options = options;
    this.element = byId(options.id);
    this.element.addEventListener("click", (event) => event.target === this.element && this.element.close());
    this.element.addEventListener("close", () => {
      if (this.element.open) return;
      this.link?.focus();
      if (this.#isInHistory) history.back();
    });
    byId("ch-results").addEventListener("click", (event) => {
      const link = event.target.closest(options.selector);
      if (!link || !isPlainClick(event)) return;
      event.preventDefault();
      this.show(link);
    });
    searcher.on("traverse", () => (this.#isInHistory ? this.#restore() : this.element.close()));
    searcher.on("answer", () => this.#restore());
  }

  get links() {
    return [...document.querySelectorAll(this.#options.selector)];
  }

  /** The link of the card that is shown, if that card is still on the page. */
  get link() {
    return this.#findLink(this.#key);
  }

  get #isInHistory() {
    return history.state?.dialog === this.element.id;
  }

  #findLink(key) {
    return this.links.find((link) => getCardKey(link) === key);
  }

  #restore() {
    if (!this.#isInHistory || this.element.open || this.#searcher.isWaiting) return;
    const link = this.#findLink(history.state.key);
    if (link) this.show(link);
  }

  async show(link) {
    const { partId, fetchPart } = this.#options;
    this.#pending?.abort();
    const { signal } = (this.#pending = new AbortController());
    this.#key = getCardKey(link);
    this.#searcher.recordDialog({ dialog: this.element.id, key: this.#key });
    if (!this.element.open) {
      byId(partId).replaceChildren(createElement("p", { className: "ch-notice", textContent: "Loading…" }));
      this.element.showModal();
    }
    this.element.ariaBusy = "true";
    this.#options.onShow?.();
    const answer = await fetchPart(link, signal).catch((error) => error);
    if (signal.aborted) return;
    this.element.ariaBusy = null;
    const focusedId = document.activeElement.id;
    if (answer instanceof Error) byId(partId).replaceChildren(createNotice(answer.message, () => this.show(link)));
    else byId(partId).replaceWith(answer.getElementById(partId));
    this.element.dispatchEvent(new Event("partload", { bubbles: true }));
    if (this.element.open && !this.element.contains(document.activeElement)) {
      (byId(focusedId) ?? this.element.querySelector(".ch-close")).focus();
    }
  }
}

export function bindExplanations(searcher) {
  const dialog = new PartDialog(searcher, {
    id: "ch-dialog",
    partId: "ch-why",
    selector: ".ch-score",
    fetchPart: (link, signal) => fetchPage(link.dataset.url, "ch-why", { upload: searcher.upload, signal }),
  });
  searcher.on("answer", () => {
    if (!location.hash.startsWith("#why=")) return;
    const link = dialog.links.find(({ hash }) => hash === location.hash);
    history.replaceState(history.state, "", location.pathname + location.search);
    if (link) dialog.show(link);
  });
}

export function bindViewer(searcher) {
  const arrows = new Map([[-1, byId("ch-view-previous")], [1, byId("ch-view-next")]]);
  const dialog = new PartDialog(searcher, {
    id: "ch-viewer",
    partId: "ch-view",
    selector: ".ch-enlarge",
    fetchPart: (link, signal) => fetchPage(link.href, "ch-view", { signal }),
    onShow: () => arrows.forEach((arrow, step) => (arrow.ariaDisabled = !getAdjacentLink(step) && !getPageLink(step))),
  });
  const getPageLink = (step) => document.querySelector(`.ch-pages [rel=${step > 0 ? "next" : "prev"}]`);
  const getAdjacentLink = (step) => dialog.links[dialog.links.indexOf(dialog.link) + step];

  async function moveViewer(step) {
    if (getAdjacentLink(step)) return dialog.show(getAdjacentLink(step));
    if (!getPageLink(step)) return;
    const turned = applyLinkChange(searcher.answered, getPageLink(step));
    if ((await searcher.go(turned)) && dialog.element.open && dialog.links.length) dialog.show(dialog.links.at(step > 0 ? 0 : -1));
  }

  // The error would be behind the dialog.
  searcher.on("failure", () => dialog.element.close());
  for (const [step, arrow] of arrows) arrow.onclick = () => moveViewer(step);
  dialog.element.addEventListener("keydown", ({ key, altKey }) => ARROWS[key]?.[0] && !altKey && moveViewer(ARROWS[key][0]));
}
