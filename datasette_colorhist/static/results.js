// Renders each response: swaps in its parts, and preserves focus, open menus and scroll position.

import { byId, createNotice, enableRovingFocus } from "./dom.js";
import { fetchPage } from "./server.js";

const MIN_VISIBLE_RESULTS_PX = 120;

const results = byId("ch-results");
const isWide = matchMedia("(width >= 760px)");

export function drawAnswers(searcher) {
  // A link loses the focus if it is hidden during the wait, as "Next" and those of a menu are.
  let focusedAtChange;
  searcher.on("change", () => {
    focusedAtChange = document.activeElement;
    results.ariaBusy = "true";
  });
  searcher.on("failure", (error) => {
    results.ariaBusy = null;
    results.classList.add("ch-failed");
    byId("ch-title").textContent = "That search did not work";
    showError(error.message, () => searcher.retry());
  });
  searcher.on("answer", ({ page, scrolled }) => {
    results.ariaBusy = null;
    results.classList.remove("ch-failed");
    if (page !== document) {
      const focused = document.activeElement === document.body ? focusedAtChange : document.activeElement;
      swap([...document.querySelectorAll("[data-part]")], page, focused);
      document.title = page.title;
      if (scrolled === undefined) showTopOfResults();
      else scrollTo(0, scrolled);
      const count = results.querySelectorAll(".ch-card").length;
      byId("ch-announcer").textContent = `${byId("ch-title").innerText}: ${count} pictures`;
    }
    document.querySelectorAll("[data-roving]").forEach(enableRovingFocus);
    results.querySelector("[data-retry]")?.addEventListener("click", () => searcher.retry());
    fetchCounts();
  });
}

/** On a narrow screen, show the first results at its bottom edge while the grid is below it. */
export function bindPreview(searcher) {
  const draw = () => {
    const isBelowViewport = byId("ch-found").getBoundingClientRect().top > innerHeight - MIN_VISIBLE_RESULTS_PX;
    byId("ch").classList.toggle("ch-previewing", isBelowViewport && byId("ch-preview").hasChildNodes());
  };
  for (const type of ["answer", "failure"]) searcher.on(type, draw);
  addEventListener("scroll", draw);
  addEventListener("resize", draw);
  new ResizeObserver(draw).observe(byId("ch-layout"));
  results.addEventListener("click", ({ target }) => {
    if (!target.closest("#ch-preview")) return;
    byId("ch-heading").scrollIntoView();
    byId("ch-title").focus({ preventScroll: true });
  });
}

/** Show an error message where it is always visible. */
export function showError(message, retry) {
  byId("ch-status").querySelector(".ch-error")?.remove();
  byId("ch-status").prepend(createNotice(message, retry));
}

function swap(parts, page, focused = document.activeElement) {
  for (const { id } of document.querySelectorAll("[data-part] details[open]")) {
    page.getElementById(id)?.toggleAttribute("open", true);
  }
  for (const old of parts) {
    const fresh = page.getElementById(old.id);
    if (!old.dataset.part || old.dataset.part !== fresh.dataset.part) old.replaceWith(fresh);
  }
  if (!focused.isConnected) (byId(focused.id) ?? byId("ch-title")).focus({ preventScroll: true });
}

function showTopOfResults() {
  // Beside the results, the editors stay where they are, under the pointer.
  const top = byId(isWide.matches ? "ch-layout" : "ch-heading");
  if (top.getBoundingClientRect().top < 0) top.scrollIntoView();
}

/** A large table's counts come after its results. If they fail, their link is left to press. */
async function fetchCounts() {
  const [facets, link] = [byId("ch-facets"), byId("ch-count-link")];
  if (!link || link.ariaBusy) return;
  link.ariaBusy = "true";
  const page = await fetchPage(link.dataset.url, "ch-count").catch(() => null);
  link.ariaBusy = null;
  if (!page || !facets.isConnected) return;
  swap([facets], page);
  // The counts stay valid for later searches with the same filters.
  byId("ch-facets").dataset.part = facets.dataset.part;
  byId("ch-facets").querySelectorAll("[data-roving]").forEach(enableRovingFocus);
}
