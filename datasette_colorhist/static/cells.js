// A grid of cells that are painted by dragging across them, or with the keyboard.

import { createElement, onDrag, enableRovingFocus } from "./dom.js";

export const parseGrid = (text) => text.split("x").map(Number);

/**
 * Fill `container` with a button for each cell. `stroke(index)` begins a stroke there and returns
 * the function that paints a cell; `finish()` ends it.
 */
export function createPaintableCells(container, [rows, columns], stroke, finish) {
  const cells = Array.from({ length: rows * columns }, (_, index) =>
    createElement("button", {
      ariaLabel: `Row ${Math.floor(index / columns) + 1}, column ${(index % columns) + 1}`,
      onclick: (event) => {
        // A pointer's click has been painted already, as a drag.
        if (event.detail) return;
        stroke(index)(index);
        finish();
      },
    }),
  );
  container.classList.add("ch-cells");
  container.style.setProperty("--columns", columns);
  container.replaceChildren(...cells);
  enableRovingFocus(container);

  const toIndex = (fraction, count) => Math.min(Math.floor(fraction * count), count - 1);
  const findCell = ({ x, y }) => toIndex(y, rows) * columns + toIndex(x, columns);
  const beginStroke = (last) => {
    const paint = stroke(findCell(last));
    paint(findCell(last));
    return (next) => {
      // A quick pointer jumps over cells, so paint along the line that it took.
      const samples = 2 * Math.max(rows, columns);
      for (let sample = 1; sample <= samples; sample++) {
        const interpolate = (axis) => last[axis] + ((next[axis] - last[axis]) * sample) / samples;
        paint(findCell({ x: interpolate("x"), y: interpolate("y") }));
      }
      last = next;
    };
  };
  onDrag(container, container, beginStroke, finish);
  return cells;
}
