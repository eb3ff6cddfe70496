// The viewer, in its dialog or on its own page. An original that fails to load reveals the thumbnail.

import "./copy.js";

document.addEventListener("error", ({ target }) => target.matches(".ch-original") && target.remove(), true);

// On the viewer's own page, the request can fail before this module runs.
const original = document.querySelector(".ch-original");
if (original?.complete && !original.naturalWidth) original.remove();
