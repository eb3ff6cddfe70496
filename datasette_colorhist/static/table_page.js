// Additions to Datasette's table page. If its filter form is missing, the page is left unchanged.

export function extendTablePage({ toolbarHtml, negatedFilters }) {
  const form = document.querySelector("form.filters");
  if (!form) return;
  if (toolbarHtml) form.insertAdjacentHTML("afterend", toolbarHtml);
  document.querySelector("form.colorhist-filter")?.addEventListener("submit", validateColor);
  for (const [name, value] of negatedFilters) preserveFilter(form, name, value);
}

// The table's JSON checks the colour, so that an error appears beside the field, over the same rows.
async function validateColor(event) {
  event.preventDefault();
  const form = event.target;
  const query = new URLSearchParams({ _has_color: form.querySelector("[type=text]").value, _size: 0, _nocount: 1, _nofacet: 1 });
  // A hidden field that is named `action` or `submit` hides that property of its form.
  const response = await fetch(`${form.getAttribute("action")}.json?${query}`).catch(() => null);
  if (response?.status !== 400) return HTMLFormElement.prototype.submit.call(form);
  const { error } = await response.json();
  Object.assign(form.querySelector(".colorhist-error"), { textContent: error.replace("_has_color: ", ""), hidden: false });
}

// Datasette shows `_has_color__not` as a filter on an unknown column, which its form would drop.
function preserveFilter(form, name, value) {
  form.append(Object.assign(document.createElement("input"), { type: "hidden", name, value }));
  const row = [...form.querySelectorAll(".filter-row")].find(
    (row) =>
      row.querySelector("[name^=_filter_column_]")?.value === "" &&
      row.querySelector("[name^=_filter_value_]")?.value === value,
  );
  row?.remove();
}
