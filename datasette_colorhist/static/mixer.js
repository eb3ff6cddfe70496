// The colour mixer: a bar of the chosen colours, whose dividers are dragged to set their shares.

import { setQuery } from "./address.js";
import { ARROWS, byId, clamp, createElement, isPlainClick, onDrag, settings } from "./dom.js";
import { showError } from "./results.js";

const STEP = 5;

const sumPercents = (colors) => colors.reduce((total, color) => total + color.percent, 0);
const getColorName = (color) => color.name ?? `#${color.shades[0]}`;
const isShade = (color, hex) => !color.name && color.shades[0] === hex;

/** Stripes, for a colour such as `red or pink`. */
function buildBackground({ shades }) {
  const stops = shades.map((hex, at) => `#${hex} ${(100 * at) / shades.length}% ${(100 * (at + 1)) / shades.length}%`);
  return `linear-gradient(${stops})`;
}

export class Mixer {
  /** Items are `{name, shades, percent}`. The remainder of 100% matches any colour. */
  #colors = [];
  /** The excluded colours, which follow `not`. */
  #excluded = [];
  /** The `_color` value that the bar shows. Only the server can parse a typed one. */
  #shown = null;
  #searcher;
  #bar = byId("ch-mix");
  #list = byId("ch-mixed");
  #chart = byId("ch-color-chart");

  constructor(searcher) {
    this.#searcher = searcher;
    searcher.on("change", () => this.#draw());
    searcher.on("answer", () => this.#draw());
    this.#chart.addEventListener("click", (event) => {
      if (!event.target.dataset.hex || !isPlainClick(event)) return;
      event.preventDefault();
      this.#toggle(event.target.dataset.hex);
    });
  }

  get #requestedText() {
    return this.#searcher.parameters.get("_color") ?? "";
  }

  #draw() {
    const parsed = byId("ch-parsed-colors").dataset;
    if (this.#requestedText !== this.#shown && [parsed.text, ""].includes(this.#requestedText)) {
      const colors = this.#requestedText ? JSON.parse(parsed.colors) : [];
      this.#colors = colors.filter((color) => color.percent);
      this.#excluded = colors.filter((color) => !color.percent);
      this.#shown = this.#requestedText;
      this.#build();
    }
    this.#bar.inert = this.#list.inert = this.#requestedText !== this.#shown;
  }

  #toggle(hex) {
    const chosen = this.#colors.find((color) => isShade(color, hex));
    const count = this.#colors.length;
    if (this.#requestedText !== this.#shown) {
      // Weights may leave nothing for a colour that has none.
      const weight = /[:%=]/.test(this.#requestedText) ? `:${3 * STEP}` : "";
      this.#searcher.go(setQuery(this.#searcher.parameters, { _color: `${this.#requestedText},${hex}${weight}` }));
    } else if (chosen) {
      this.#remove(chosen);
    } else if ([...this.#colors, ...this.#excluded].flatMap((color) => color.shades).length >= settings.maxColors) {
      showError(`A search takes at most ${settings.maxColors} colours. Remove one to add another.`);
    } else {
      this.#setColors([...this.#colors, { name: null, shades: [hex], percent: count ? sumPercents(this.#colors) / count : 100 }]);
    }
  }

  #remove(color) {
    this.#excluded = this.#excluded.filter((item) => item !== color);
    this.#setColors(this.#colors.filter((item) => item !== color));
  }

  /** Search for `colors`, scaled to the total percentage of the previous ones. */
  #setColors(colors) {
    const scale = (sumPercents(this.#colors) || 100) / sumPercents(colors);
    for (const color of colors) color.percent *= scale;
    this.#colors = colors;
    this.#build();
    this.#search();
  }

  /** Put the divider after a colour at a percentage of the bar. Only its neighbours change. */
  #moveDivider(index, at) {
    const [left, right] = this.#colors.slice(index);
    const start = sumPercents(this.#colors.slice(0, index));
    const room = right ? left.percent + right.percent : 100 - start;
    const min = Math.min(STEP, room / 2);
    left.percent = clamp(Math.round(at - start), min, right ? room - min : room);
    if (right) right.percent = room - left.percent;
    this.#update();
  }

  #build() {
    const segments = this.#colors.map(() => createElement("span", { className: "ch-share" }));
    this.#bar.replaceChildren(...segments, ...this.#colors.map((_, index) => this.#createDivider(index)));
    this.#list.replaceChildren(...[...this.#colors, ...this.#excluded].map((color) => this.#createItem(color)));
    this.#update();
  }

  #createDivider(index) {
    const divider = createElement("span", { className: "ch-divider", role: "slider", tabIndex: 0 });
    const move = ({ x }) => {
      this.#moveDivider(index, 100 * x);
      this.#previewSearch();
    };
    onDrag(divider, this.#bar, () => move, () => this.#search());
    divider.onkeydown = (event) => {
      if (!ARROWS[event.key] || event.altKey) return;
      event.preventDefault();
      const [across, down] = ARROWS[event.key];
      this.#moveDivider(index, sumPercents(this.#colors.slice(0, index + 1)) + STEP * (across - down));
      this.#search(this.#bar);
    };
    return divider;
  }

  #createItem(color) {
    const item = byId("ch-mixed-color").content.firstElementChild.cloneNode(true);
    const picker = item.querySelector("input");
    picker.value = `#${color.shades[0]}`;
    picker.oninput = () => {
      Object.assign(color, { name: null, shades: [picker.value.slice(1)] });
      this.#update();
      this.#previewSearch();
    };
    picker.onchange = () => this.#search();
    item.querySelector("button").onclick = () => {
      this.#remove(color);
      (this.#list.querySelector("button") ?? this.#chart.firstElementChild).focus();
    };
    return item;
  }

  #update() {
    this.#colors.forEach((color, index) => {
      const segment = this.#bar.children[index];
      Object.assign(segment.style, { width: `${color.percent}%`, background: buildBackground(color) });
      const divider = this.#bar.children[this.#colors.length + index];
      divider.style.left = `${sumPercents(this.#colors.slice(0, index + 1))}%`;
      Object.assign(divider, { ariaLabel: `Share of ${getColorName(color)}`, ariaValueNow: Math.round(color.percent) });
    });
    [...this.#colors, ...this.#excluded].forEach((color, index) => {
      const name = color.percent ? getColorName(color) : `not ${getColorName(color)}`;
      const [picker, label, output, remove] = this.#list.children[index].children;
      picker.ariaLabel = `Change ${name}`;
      label.textContent = name;
      output.textContent = color.percent ? `${Math.round(color.percent)}%` : "";
      remove.ariaLabel = `Remove ${name}`;
    });
    for (const swatch of this.#chart.children) {
      swatch.ariaCurrent = this.#colors.some((color) => isShade(color, swatch.dataset.hex));
    }
  }

  #formatText() {
    const isEven = this.#colors.every((color) => Math.abs(color.percent * this.#colors.length - 100) < 0.1);
    const formatColor = (color) => color.name ?? color.shades[0];
    const formatWeightedColor = (color) => formatColor(color) + (isEven ? "" : `:${Math.round(color.percent) || 1}`);
    return [...this.#colors.map(formatWeightedColor), ...this.#excluded.map((color) => `not ${formatColor(color)}`)].join(",");
  }

  #buildParameters() {
    this.#shown = this.#formatText();
    return setQuery(this.#searcher.parameters, { _color: this.#shown });
  }

  #previewSearch() {
    if (!this.#searcher.isWaiting) this.#searcher.previewSearch(this.#buildParameters());
  }

  #search(gesture) {
    this.#searcher.go(this.#buildParameters(), gesture);
  }
}
