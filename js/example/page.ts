/** Marks the typed words that are in words.json. */

import { Filter } from "maybed";

/** The capture group makes `split` keep the words, at the odd indexes. */
const WORD = /([\p{L}\p{M}]+(?:['’][\p{L}\p{M}]+)*)/u;

function element<T extends Element>(selector: string): T {
  const found = document.querySelector<T>(selector);
  if (!found) throw new Error(`the page has no ${selector}`);
  return found;
}

async function fetchFilter(): Promise<Filter> {
  const response = await fetch("words.json");
  if (!response.ok) throw new Error("words.json is missing; js/README.md says how to build it");
  return Filter.load(await response.text());
}

function marked(word: string, filter: Filter): HTMLElement {
  const key = word.normalize().replaceAll("’", "'");
  const span = document.createElement("span");
  span.className = filter.has(key) || filter.has(key.toLowerCase()) ? "present" : "absent";
  span.textContent = word;
  return span;
}

const input = element<HTMLTextAreaElement>("textarea");
const status = element("[role=status]");
try {
  const filter = await fetchFilter();
  const show = (): void => {
    const parts = document.createDocumentFragment();
    input.value.split(WORD).forEach((part, place) => {
      parts.append(place % 2 ? marked(part, filter) : part);
    });
    element("output").replaceChildren(parts);
  };
  input.addEventListener("input", show);
  show();
  const odds = Math.floor(1 / filter.prob).toLocaleString("en");
  status.textContent =
    `The filter holds ${filter.size.toLocaleString("en")} words. ` +
    `Of other words, at most 1 in ${odds} passes for one of them.`;
} catch (error) {
  status.textContent = `The filter did not load: ${String(error)}`;
}
