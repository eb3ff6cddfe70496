// A search is its URL's parameters. These functions return modified copies.

import { settings } from "./dom.js";

const { query: QUERY, kinds: KINDS, region: REGION, ranking: RANKING } = settings.names;
const METHOD_PARAMETERS = Object.values(settings.methodParameters).flat();

/** Return the kind of the query: `picture`, `text`, `colors` or `sketch`. */
export const getQueryKind = (parameters) => KINDS[Object.keys(KINDS).find((name) => parameters.has(name))];

/** Return the URL of a search, with commas and colons unescaped. */
export function buildUrl(parameters, path = location.pathname) {
  const query = String(parameters).replaceAll("%2C", ",").replaceAll("%3A", ":");
  return query ? `${path}?${query}` : path;
}

/** Remove `names`, and return to the first page. */
export const without = (parameters, names) =>
  new URLSearchParams([...parameters].filter(([name]) => name !== "_next" && !names.includes(name)));

/** Drop what the search would refuse. A control can be older than the search that it changes. */
function dropUnusedOptions(parameters) {
  const method = parameters.get("_method");
  const exampleCount = parameters.getAll("_like").length + parameters.getAll("_unlike").length;
  if (method === "copy" && exampleCount > 1) parameters.delete("_method");
  // `_hist` alone implies a method that cannot apply a mask.
  if (!method && parameters.has("_mask")) parameters.delete("_hist");
  // For colours or a sketch, `auto` stands for whichever method the options imply.
  const used = (method !== "auto" || getQueryKind(parameters) === "picture") && settings.methodParameters[method];
  for (const name of METHOD_PARAMETERS) if (used && !used.includes(name)) parameters.delete(name);
  return parameters;
}

/** Replace the parameters named in `values`. A blank value removes its name. */
export function setValues(parameters, values) {
  const pairs = [...new URLSearchParams(values)];
  const kept = without(parameters, pairs.map(([name]) => name));
  // A new method keeps the histogram if it offers that one.
  const method = new URLSearchParams(pairs).get("_method");
  if (method && !settings.methodHistograms[method]?.includes(kept.get("_hist"))) kept.delete("_hist");
  return dropUnusedOptions(new URLSearchParams([...kept, ...pairs.filter(([, value]) => value.trim())]));
}

/** Replace the query with `values`. Filters remain, as do the ranking options for the same kind of query. */
export function setQuery(parameters, values) {
  const query = setValues(new URLSearchParams(), values);
  // The scores of a part of a picture are on another scale.
  const isPart = REGION.some((name) => parameters.has(name));
  const kind = getQueryKind(query);
  // The options that a text can take depend on its words.
  const stale = kind !== getQueryKind(parameters) || kind === "text" ? RANKING : isPart ? [...REGION, "_min_score"] : [];
  return dropUnusedOptions(new URLSearchParams([...query, ...without(parameters, [...QUERY, "_order", ...stale])]));
}

export function hasPair(parameters, pair) {
  const [[name, value]] = new URLSearchParams(pair);
  return parameters.getAll(name).includes(value);
}

function removePair(parameters, pair) {
  const [[name, value]] = new URLSearchParams(pair);
  return new URLSearchParams([...without(parameters, [])].filter((item) => item[0] !== name || item[1] !== value));
}

function togglePair(parameters, pair) {
  if (hasPair(parameters, pair)) return removePair(parameters, pair);
  return new URLSearchParams([...without(parameters, []), ...new URLSearchParams(pair)]);
}

/** Apply the change in the `data-` attribute of `link`, or return null if it has none. */
export function applyLinkChange(parameters, link) {
  const changes = { ask: setQuery, set: setValues, remove: removePair, toggle: togglePair };
  const [name, change] = Object.entries(changes).find(([name]) => name in link.dataset) ?? [];
  return change ? change(parameters, link.dataset[name]) : null;
}
