// Copying to the clipboard. A button with `data-copy` copies that, on any page that loads this.

/** Put text on the clipboard, and say so on a button. `navigator.clipboard` would need HTTPS. */
export function copy(text, button) {
  const field = Object.assign(document.createElement("textarea"), { className: "ch-unseen", value: text, readOnly: true });
  button.after(field);
  field.select();
  const outcome = document.execCommand("copy") ? "Copied" : "Not copied";
  field.remove();
  button.focus();
  button.dataset.outcome = outcome;
  document.getElementById("ch-announcer")?.replaceChildren(outcome);
  button.onanimationend = () => delete button.dataset.outcome;
}

document.addEventListener("click", ({ target }) => target.dataset.copy && copy(target.dataset.copy, target), true);
