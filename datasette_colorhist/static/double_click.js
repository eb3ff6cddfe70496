// A click can replace whatever is under the pointer, so the second click of a double-click is
// dropped unless it is on the same control as the first. A link never takes a second click.

const DOUBLE_TAP_INTERVAL_MS = 500;
const DOUBLE_TAP_RADIUS_PX = 24;

const findControl = (target) => target.closest(".ch-cells, .ch-cropper") ?? target.closest("a, button, label, summary") ?? target;

export function dropSecondClicks() {
  /** The last click that was let through. */
  let first = null;

  function isSecondClick(event) {
    // `detail` counts a mouse's clicks. It is 0 for `pointerdown`, and not every browser counts taps.
    if (event.type !== "pointerdown" && event.pointerType !== "touch") return event.detail > 1;
    const distance = Math.hypot(event.clientX - first.clientX, event.clientY - first.clientY);
    return event.timeStamp - first.timeStamp < DOUBLE_TAP_INTERVAL_MS && distance < DOUBLE_TAP_RADIUS_PX;
  }

  function filterEvent(event) {
    const { type, detail, clientX, clientY, timeStamp } = event;
    const control = findControl(event.target);
    if (first && isSecondClick(event) && (control !== first.control || control.localName === "a")) {
      event.stopImmediatePropagation();
      // Cancelling `pointerdown` would suppress `mousedown`, whose default action moves the focus.
      if (type !== "pointerdown") event.preventDefault();
    } else if (type === "click" && detail) {
      first = { control, clientX, clientY, timeStamp };
    }
  }

  for (const type of ["pointerdown", "mousedown", "click"]) addEventListener(type, filterEvent, true);
}
