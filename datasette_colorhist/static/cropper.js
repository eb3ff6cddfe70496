// A box on a picture: drawn by dragging, then moved, or resized by its corners.

import { ARROWS, clamp, createElement, onDrag } from "./dom.js";

const SMALLEST = 0.04;
const KEY_STEP = 0.05;
const FIRST_BY_KEYBOARD = [0.25, 0.25, 0.5, 0.5];
const CORNERS = [[0, 0], [1, 0], [0, 1], [1, 1]];

/** `crop` is `x,y,w,h` in fractions, or empty. `search` gets each new one, and its gesture. */
export function createCropper(crop, search) {
  const area = createElement("div", {
    className: "ch-cropper",
    role: "application",
    tabIndex: 0,
    ariaLabel: "Region. Arrow keys move it; with Shift, they resize it",
  });
  const box = createElement("div", { className: "ch-region", hidden: true });
  const handles = CORNERS.map(([x, y]) => createElement("i", { style: `left: ${100 * x}%; top: ${100 * y}%` }));
  box.append(...handles);
  area.append(box);
  let region = null;
  let isChanged = false;

  function setRegion(x, y, width, height) {
    [width, height] = [clamp(width, SMALLEST, 1), clamp(height, SMALLEST, 1)];
    region = [clamp(x, 0, 1 - width), clamp(y, 0, 1 - height), width, height];
    ["left", "top", "width", "height"].forEach((side, at) => (box.style[side] = `${100 * region[at]}%`));
    box.hidden = false;
  }

  const formatRegion = () => region.map((fraction) => Math.floor(1000 * fraction + 1e-6) / 1000).join(",");

  function beginDrag(start, { target }) {
    const [left, top, width, height] = region ?? [];
    const corner = CORNERS[handles.indexOf(target)];
    const fixed = corner ? { x: left + (1 - corner[0]) * width, y: top + (1 - corner[1]) * height } : start;
    isChanged = false;
    return ({ x, y }) => {
      // A click with little movement changes nothing.
      isChanged ||= Math.hypot(x - start.x, y - start.y) > SMALLEST / 2;
      if (!isChanged) return;
      if (target === box) setRegion(left + x - start.x, top + y - start.y, width, height);
      else setRegion(Math.min(x, fixed.x), Math.min(y, fixed.y), Math.abs(x - fixed.x), Math.abs(y - fixed.y));
    };
  }

  onDrag(area, area, beginDrag, () => isChanged && search(formatRegion()));
  area.onkeydown = (event) => {
    if (!ARROWS[event.key] || event.altKey) return;
    event.preventDefault();
    const [across, down] = ARROWS[event.key].map((sign) => sign * KEY_STEP);
    const [x, y, width, height] = region ?? [];
    if (!region) setRegion(...FIRST_BY_KEYBOARD);
    else if (event.shiftKey) setRegion(x, y, width + across, height + down);
    else setRegion(x + across, y + down, width, height);
    search(formatRegion(), area);
  };
  if (crop) setRegion(...crop.split(",").map(Number));
  return area;
}
