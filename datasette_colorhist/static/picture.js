// The query's picture, with tools to search for a region of it or to mask out blocks.

import { setValues, without } from "./address.js";
import { createPaintableCells, parseGrid } from "./cells.js";
import { createCropper } from "./cropper.js";
import { byId, createElement } from "./dom.js";

const DEFAULT_METHOD = "auto";
const METHOD_OPTIONS = ["_method", "_hist", "_dh", "_ds", "_min_votes", "_min_score"];

const getSourceKey = (parameters) => String([parameters.getAll("_like"), parameters.get("_upload")]);
const getRegionKey = (parameters) => JSON.stringify([parameters.get("_crop"), parameters.get("_mask")]);

export class PictureEditor {
  #searcher;
  #stage = null;
  #tool = "whole";
  /** The region and mask that the stage shows. */
  #part = null;
  /** The ranking from before the first block was painted out, and the method that replaced it. */
  #unmasked = null;

  constructor(searcher) {
    this.#searcher = searcher;
    searcher.on("change", () => this.#draw());
    searcher.on("answer", () => this.#draw());
    byId("ch-pane-picture").addEventListener("click", ({ target }) => {
      if (target.dataset.tool) this.#selectTool(target.dataset.tool);
    });
  }

  #draw() {
    const { parameters, answered, upload } = this.#searcher;
    const [subject, stage] = [byId("ch-subject"), byId("ch-stage")];
    // Until the next picture comes, a region drawn on this one would be applied to that one.
    subject.inert = getSourceKey(parameters) !== getSourceKey(answered);
    if (!stage || subject.inert) return;
    const image = stage.firstElementChild;
    if (upload?.preview && !image.onload) {
      image.onload = () => stage.style.setProperty("--shape", image.naturalWidth / image.naturalHeight);
      image.src = upload.preview;
      subject.hidden = false;
    }
    if (stage === this.#stage && getRegionKey(parameters) === this.#part) return;
    if (stage !== this.#stage) this.#unmasked = null;
    this.#stage = stage;
    this.#part = getRegionKey(parameters);
    const [crop, mask] = JSON.parse(this.#part);
    this.#openTool(crop ? "crop" : mask ? "mask" : "whole", crop, mask);
  }

  #selectTool(tool) {
    if (tool === this.#tool) return;
    this.#openTool(tool);
    const { parameters } = this.#searcher;
    if (parameters.has("_crop") || parameters.has("_mask")) this.#search(this.#buildWholeSearch());
  }

  #openTool(tool, crop, mask) {
    this.#tool = this.#stage.dataset.using = tool;
    for (const button of document.querySelectorAll("[data-tool]")) button.ariaPressed = button.dataset.tool === tool;
    for (const hint of document.querySelectorAll("[data-hint]")) hint.hidden = hint.dataset.hint !== tool;
    const searchRegion = (region, gesture) => this.#search(setValues(this.#buildWholeSearch(), { _crop: region }), gesture);
    this.#stage.replaceChildren(this.#stage.firstElementChild);
    if (tool === "crop") this.#stage.append(createCropper(crop, searchRegion));
    if (tool === "mask") this.#stage.append(this.#createMasker(parseGrid(this.#stage.dataset.grid), mask ?? ""));
  }

  #createMasker(grid, mask) {
    const masker = createElement("div", { role: "group", ariaLabel: "Blocks that count" });
    const isIncluded = (cell) => cell.ariaPressed === "true";
    const stroke = (first) => {
      const willInclude = !isIncluded(cells[first]);
      return (index) => (cells[index].ariaPressed = willInclude);
    };
    const search = () => {
      const bits = cells.map((cell) => Number(isIncluded(cell))).join("");
      this.#search(cells.every(isIncluded) ? this.#buildWholeSearch() : this.#buildMaskedSearch(bits));
    };
    const cells = createPaintableCells(masker, grid, stroke, search);
    cells.forEach((cell, index) => (cell.ariaPressed = mask[index] !== "0"));
    return masker;
  }

  /** The search for the whole picture, ranked as it was before any mask. */
  #buildWholeSearch() {
    const { parameters } = this.#searcher;
    // A region has a method of its own unless one is chosen, and so scores on another scale.
    const whole = without(parameters, ["_crop", "_mask", ...(parameters.has("_crop") ? ["_min_score"] : [])]);
    const isMethodAutomatic = parameters.has("_mask") && this.#unmasked?.method === (parameters.get("_method") ?? "");
    return isMethodAutomatic ? setValues(whole, this.#unmasked.ranking) : whole;
  }

  #buildMaskedSearch(bits) {
    const { parameters } = this.#searcher;
    if (parameters.has("_mask")) return setValues(parameters, { _mask: bits });
    const maskingMethods = byId("ch-methods").dataset.masking.split(" ");
    if (maskingMethods.includes(byId("ch-method")?.value)) {
      this.#unmasked = null;
      return setValues(parameters, { _mask: bits });
    }
    // The current method cannot apply a mask. Leave `_method` blank if the default can.
    const method = maskingMethods[0] === DEFAULT_METHOD ? "" : maskingMethods[0];
    this.#unmasked = { method, ranking: METHOD_OPTIONS.map((name) => [name, parameters.get(name) ?? ""]) };
    return setValues(without(parameters, METHOD_OPTIONS), { _method: method, _mask: bits });
  }

  #search(parameters, gesture) {
    this.#part = getRegionKey(parameters);
    this.#searcher.go(parameters, gesture);
  }
}
