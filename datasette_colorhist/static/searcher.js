// The page's one state: the parameters of the latest search, whether or not it has been answered.
// Every change is made to them, and every control is drawn from them.

import { buildUrl } from "./address.js";
import { fetchPage } from "./server.js";
import { storeUpload, loadUpload } from "./uploads.js";

const readParameters = (page) => new URLSearchParams(page.getElementById("ch-heading").dataset.query);

/**
 * Its events: `change` when the parameters change; then `answer` with the server's page, or
 * `failure` with an error. A superseded search emits neither. `traverse` follows Back or Forward.
 */
export class Searcher extends EventTarget {
  parameters = readParameters(document);
  /** The parameters of the displayed results. */
  answered = this.parameters;
  /** The picture that `answered` names, if this browser has it. */
  upload = null;
  #pending = null;
  #gesture = null;
  #isInHistory = true;

  on(type, listener) {
    this.addEventListener(type, (event) => listener(event.detail));
  }

  get isWaiting() {
    return Boolean(this.#pending);
  }

  start() {
    addEventListener("popstate", () => {
      const parameters = new URLSearchParams(location.search);
      this.#gesture = null;
      this.#isInHistory = true;
      // A dialog's entry has the parameters of the entry before it.
      if (String(parameters) !== String(this.parameters)) this.#change(parameters, history.state?.scrolled ?? 0);
      this.#emit("traverse");
    });
    if (this.parameters.has("_upload")) this.retry();
    else this.#emit("answer", { page: document });
  }

  /**
   * Search, as a new step of the history. Searches in a row with the same `gesture` share a step.
   * Resolves to whether its answer was drawn.
   */
  go(parameters, gesture = null) {
    const url = buildUrl(parameters);
    const isRepeat = String(parameters) === String(new URLSearchParams(location.search));
    if (isRepeat || (gesture && gesture === this.#gesture)) {
      history.replaceState(history.state, "", url);
    } else {
      this.#pushEntry(null, url);
      this.#gesture = gesture;
    }
    this.#isInHistory = true;
    return this.#change(parameters);
  }

  /** Record an open dialog in the history. `state` is `{dialog, key}`. */
  recordDialog(state) {
    const url = buildUrl(this.parameters);
    history.replaceState(history.state, "", url);
    this.#pushEntry({ ...state, scrolled: scrollY }, url);
    this.#gesture = null;
  }

  /** Add a history entry, which replaces the current one if that is a dialog's. */
  #pushEntry(state, url) {
    if (history.state?.dialog) return history.replaceState(state, "", url);
    history.replaceState({ scrolled: scrollY }, "");
    history.pushState(state, "", url);
  }

  /** Show results in the middle of a drag, and leave the history alone. */
  previewSearch(parameters) {
    this.#isInHistory = false;
    this.#change(parameters);
  }

  retry() {
    return this.#change(this.parameters);
  }

  async #change(parameters, scrolled) {
    this.#pending?.abort();
    const { signal } = (this.#pending = new AbortController());
    this.parameters = parameters;
    this.#emit("change");
    const upload = await loadUpload(parameters.get("_upload"));
    const answer = await fetchPage(buildUrl(parameters), "ch-results", { upload, signal }).catch((error) => error);
    if (signal.aborted) return false;
    this.#pending = null;
    if (answer instanceof Error) {
      this.#emit("failure", answer);
      return false;
    }
    this.#accept(answer, upload);
    this.#emit("answer", { page: answer, scrolled });
    return true;
  }

  #accept(page, upload) {
    // The server normalizes parameters, as when a new filter replaces an old one.
    this.parameters = this.answered = readParameters(page);
    this.upload = upload;
    if (this.#isInHistory) history.replaceState(history.state, "", buildUrl(this.parameters) + location.hash);
    // An answer shows only the region that was asked for, so the whole picture's preview is kept.
    const preview = page.querySelector("#ch-stage img[src]")?.getAttribute("src");
    if (upload && preview && !upload.preview && !this.parameters.has("_crop")) storeUpload(Object.assign(upload, { preview }));
  }

  #emit(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }
}
