// Small helpers for the page's elements, the keyboard and the pointer.

export const byId = (id) => document.getElementById(id);

/** The server's parameter names and limits. */
export const settings = JSON.parse(byId("ch").dataset.settings);

/** Return the URL key of the card or viewer that contains `element`. */
export const getCardKey = (element) => element.closest("[data-key]").dataset.key;

export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

export function createElement(tag, properties = {}) {
  return Object.assign(document.createElement(tag), properties);
}

/** Create an error notice, with a button if `retry` is given. */
export function createNotice(message, retry) {
  const words = createElement("p", { className: "ch-notice ch-error", role: "alert", textContent: `${message} ` });
  if (retry) words.append(createElement("button", { className: "ch-button", textContent: "Try again", onclick: retry }));
  return words;
}

export const isPlainClick = (event) =>
  !(event.button || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);

export const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** Move the focus to whichever of `items` lies in the direction of an arrow key. */
export function followArrow(event, items) {
  if (!ARROWS[event.key] || event.altKey || event.metaKey) return null;
  const [across, down] = ARROWS[event.key];
  const next = across
    ? items[items.indexOf(event.target) + across]
    : findNearestInNextRow(event.target, items, down);
  if (next) {
    event.preventDefault();
    next.focus();
  }
  return next;
}

function findNearestInNextRow(from, items, down) {
  const origin = from.getBoundingClientRect();
  const gaps = items.map((item) => {
    const box = item.getBoundingClientRect();
    const beyond = down > 0 ? box.top - origin.bottom : origin.top - box.bottom;
    const aside = Math.abs(box.left + box.right - origin.left - origin.right);
    return beyond > -origin.height / 3 ? 10 * beyond + aside : Infinity;
  });
  const min = Math.min(...gaps);
  return min < Infinity ? items[gaps.indexOf(min)] : null;
}

/** Make a group's children one stop for the Tab key, with the arrow keys moving among them. */
export function enableRovingFocus(group) {
  const items = [...group.children];
  const setTabStop = (stop) => items.forEach((item) => (item.tabIndex = item === stop ? 0 : -1));
  setTabStop(items.find((item) => item === document.activeElement) ?? items[0]);
  group.onkeydown = (event) => setTabStop(followArrow(event, items) ?? event.target);
}

/**
 * Follow drags that start on `target`. `start` is given the pointer's position in `frame`, as
 * fractions, and returns the function to call with each later position.
 */
export function onDrag(target, frame, start, finish) {
  const getPointerPosition = (event) => {
    const box = frame.getBoundingClientRect();
    return {
      x: clamp((event.clientX - box.left) / box.width, 0, 1),
      y: clamp((event.clientY - box.top) / box.height, 0, 1),
    };
  };
  target.onpointerdown = (event) => {
    if (event.button) return;
    const move = start(getPointerPosition(event), event);
    target.setPointerCapture(event.pointerId);
    target.onpointermove = (moved) => move(getPointerPosition(moved));
    target.onlostpointercapture = () => {
      target.onpointermove = target.onlostpointercapture = null;
      finish();
    };
  };
}
