// The sketchpad: a grid painted with colours, which becomes the `_sketch` parameter.

import { setQuery } from "./address.js";
import { createPaintableCells, parseGrid } from "./cells.js";
import { byId } from "./dom.js";

const CELL_SEPARATOR = /,(?![^()]*\))/;
const MOST_CELLS_A_SIDE = 32;

/** Return the indexes of the cells, of `oldCount`, that cell `index` of `newCount` overlaps. */
function listOverlappedIndexes(index, newCount, oldCount) {
  const start = Math.floor((index * oldCount) / newCount);
  return Array.from({ length: Math.ceil(((index + 1) * oldCount) / newCount) - start }, (_, offset) => start + offset);
}

/** Give each cell of a new grid the most frequent paint that it overlaps, so that no painted area becomes blank. */
function resampleColors(colors, [oldRows, oldColumns], [rows, columns]) {
  return Array.from({ length: rows * columns }, (_, index) => {
    const overlapped = listOverlappedIndexes(Math.floor(index / columns), rows, oldRows).flatMap((row) =>
      listOverlappedIndexes(index % columns, columns, oldColumns).map((column) => colors[row * oldColumns + column]),
    );
    const groups = [...Map.groupBy(overlapped.filter(Boolean), String).values()];
    return groups.sort((left, right) => right.length - left.length)[0]?.[0] ?? "";
  });
}

export class Sketchpad {
  #grid = [4, 4];
  /** Each cell's colour as it is written in a sketch; empty where unpainted. */
  #colors = [];
  #cells = [];
  /** Maps a cell's text, such as `dark red`, to the hex that the server parsed it as. */
  #hexes = new Map();
  /** `[colors, grid]` from before the grid was resized, until the next stroke. Resizing back restores it. */
  #original = null;
  /** The `_sketch` that the cells show. */
  #text;
  #searcher;
  #brush = byId("ch-brush");
  #eraser = byId("ch-eraser");
  #size = byId("ch-sketch-grid");

  constructor(searcher) {
    this.#searcher = searcher;
    byId("ch-brushes").onclick = ({ target }) => {
      if (!target.dataset.hex) return;
      this.#brush.value = `#${target.dataset.hex}`;
      this.#setErasing(false);
    };
    this.#brush.oninput = () => this.#setErasing(false);
    this.#eraser.onclick = () => this.#setErasing(!this.#isErasing);
    byId("ch-clear").onclick = () => {
      this.#replace(this.#grid, []);
      this.#search();
    };
    this.#size.onchange = () => this.#resize(parseGrid(this.#size.value));
    searcher.on("change", () => this.#draw());
    searcher.on("answer", () => this.#readHexes());
    this.#draw();
  }

  #draw() {
    const text = this.#searcher.parameters.get("_sketch") ?? "";
    if (text === this.#text) return;
    this.#text = text;
    const [, size, cells] = /^\s*(\d+x\d+)\s*:(.*)$/is.exec(text) ?? [];
    const grid = size && parseGrid(size.toLowerCase());
    if (grid?.every((side) => side > 0 && side <= MOST_CELLS_A_SIDE)) {
      this.#replace(grid, cells.split(CELL_SEPARATOR).map((cell) => cell.trim()));
    } else {
      this.#replace(this.#grid, []);
    }
  }

  #readHexes() {
    const { text, hexes } = byId("ch-parsed-sketch").dataset;
    if (text !== this.#text) return;
    JSON.parse(hexes).forEach((hex, index) => hex && this.#hexes.set(this.#colors[index], hex));
    this.#colors.forEach((color, index) => this.#paint(index, color));
  }

  /** Start on another sketch, with the brush. */
  #replace(grid, colors) {
    this.#original = null;
    this.#setErasing(false);
    this.#load(grid, colors);
  }

  get #isErasing() {
    return this.#eraser.ariaPressed === "true";
  }

  #setErasing(isErasing) {
    this.#eraser.ariaPressed = isErasing;
    for (const swatch of byId("ch-brushes").children) {
      swatch.ariaCurrent = !isErasing && `#${swatch.dataset.hex}` === this.#brush.value;
    }
  }

  #load(grid, colors) {
    this.#grid = grid;
    this.#colors = [];
    const stroke = () => {
      this.#original = null;
      return (index) => this.#paint(index, this.#isErasing ? "" : this.#brush.value.slice(1));
    };
    this.#cells = createPaintableCells(byId("ch-canvas"), grid, stroke, () => this.#search());
    this.#cells.forEach((_, index) => this.#paint(index, colors[index] ?? ""));
    const size = grid.join("x");
    if (![...this.#size.options].some((option) => option.value === size)) {
      this.#size.add(new Option(grid.join(" × "), size));
    }
    this.#size.value = size;
  }

  #resize(grid) {
    this.#original ??= [this.#colors, this.#grid];
    this.#load(grid, resampleColors(...this.#original, grid));
    this.#search();
  }

  #paint(index, color) {
    this.#colors[index] = color;
    const hex = this.#hexes.get(color) ?? (/^[0-9a-f]{6}$/i.test(color) && color);
    this.#cells[index].style.backgroundColor = hex ? `#${hex}` : "";
    this.#cells[index].ariaDescription = hex === color ? `#${hex}` : color || "unpainted";
  }

  #search() {
    const sketch = this.#colors.some(Boolean) ? `${this.#grid.join("x")}:${this.#colors.join(",")}` : "";
    if (sketch === this.#text) return;
    this.#text = sketch;
    this.#searcher.go(setQuery(this.#searcher.parameters, { _sketch: sketch }));
  }
}
