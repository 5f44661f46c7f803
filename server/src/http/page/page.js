// The status page. Whatever the server sends reaches the document only as text.

/**
 * @typedef {{ checks: number, adds: number, removes: number, commands: number }} Step
 * @typedef {{ version: string, uptime_seconds: number, connections: number,
 *   max_connections: number, memory_bytes: number, max_memory_bytes: number, log_bytes: number,
 *   writes_refused: boolean, snapshot_age_seconds: number | null, snapshot_failing: boolean,
 *   mirrors: number, mirrors_leased: number, mirror_checks: number, traffic: Step[], group?: Group,
 *   cluster?: { group: number, groups: number, slots: number } }} Status
 * @typedef {{ role: string, leader: string | null, in_step: boolean, term: number, voters: number,
 *   answering_voters: number | null, unapplied_bytes: number }} Group
 * @typedef {{ name: string, kind: string, state: string, in_memory: boolean, keys: number,
 *   capacity: number, grown_from: number | null, rate: number, prob: number, bytes: number,
 *   full: boolean, layers: number, fill: number, grow: number, sync: string | null,
 *   ttl_ms: number | null, lag_ms: number | null, being_rebuilt: boolean, checks: number,
 *   saved: number, new_adds: number, repeated_adds: number, page_ins: number,
 *   mirrors: { count: number, checks: number } | null }} Row
 * @typedef {{ filters: number, loading: number, damaged: number, full: number, matches: number,
 *   page: number, page_rows: number, rows: Row[] }} Listing
 */

const STATUS_INTERVAL_MS = 1000;
// The server looks at every filter for each listing.
const LISTING_INTERVAL_MS = 5000;
const TYPING_PAUSE_MS = 150;
const MIN_CHART_SECONDS = 60;

const whole = new Intl.NumberFormat("en").format;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const percent = new Intl.NumberFormat("en", { style: "percent", maximumFractionDigits: 1 }).format;

const details = /** @type {HTMLDialogElement} */ (byId("details"));
const search = /** @type {HTMLInputElement} */ (byId("search"));
const state = /** @type {HTMLSelectElement} */ (byId("state"));
const view = { sort: "name", page: 0, damaged: 0, full: 0, isListed: /** @type {boolean | undefined} */ (undefined), typingTimer: 0, listingRequest: new AbortController() };

search.addEventListener("input", () => {
  clearTimeout(view.typingTimer);
  view.typingTimer = setTimeout(() => turnTo(0), TYPING_PAUSE_MS);
});
state.addEventListener("change", () => turnTo(0));
byId("previous").addEventListener("click", () => turnTo(Math.max(view.page - 1, 0)));
byId("next").addEventListener("click", () => turnTo(view.page + 1));
for (const heading of document.querySelectorAll("th[data-sort]")) {
  heading.addEventListener("click", () => {
    view.sort = heading.getAttribute("data-sort") ?? "name";
    document.querySelector("th[aria-sort]")?.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", view.sort === "name" ? "ascending" : "descending");
    turnTo(0);
  });
}
// The button that opened it has been replaced by then.
details.addEventListener("close", () => nameButton(byId("details-name").textContent)?.focus());
repeat(refreshStatus, STATUS_INTERVAL_MS);
repeat(refreshListing, LISTING_INTERVAL_MS);

/** @returns {Promise<void>} */
async function refreshStatus() {
  /** @type {Status | undefined} */
  const status = await load("status.json", AbortSignal.timeout(10_000));
  document.body.classList.toggle("unreachable", !status);
  if (!status) return showHealth(["unreachable"]);
  showHealth([
    status.writes_refused && "writes are refused",
    status.snapshot_failing && "snapshots are failing",
    view.damaged > 0 && `${whole(view.damaged)} damaged`,
    view.full > 0 && `${whole(view.full)} ${view.full === 1 ? "filter refuses" : "filters refuse"} adds`,
    status.group ? groupTrouble(status.group) : false,
    status.cluster !== undefined && view.isListed === false && "a group does not answer",
  ]);
  byId("cluster-figure").toggleAttribute("hidden", !status.cluster);
  if (status.cluster) {
    const { group, groups, slots } = status.cluster;
    showFigure("cluster", `${groups} groups`, `this node is in group ${group}, with ${whole(slots)} slots`);
  }
  byId("group-figure").toggleAttribute("hidden", !status.group);
  if (status.group) showGroup(status.group);
  byId("mirrors-figure").toggleAttribute("hidden", status.mirrors + status.mirror_checks === 0);
  showFigure("mirrors", whole(status.mirrors), `${whole(status.mirrors_leased)} with a lease · ${compact(status.mirror_checks)} checks`);
  const last = status.traffic.at(-1) ?? { checks: 0, adds: 0, removes: 0, commands: 0 };
  const age = status.snapshot_age_seconds;
  byId("about").textContent = `${status.version} · up ${duration(status.uptime_seconds)}`;
  showFigure("keys", compact(last.checks + last.adds + last.removes), `in ${compact(last.commands)} commands`);
  showFigure("memory", bytes(status.memory_bytes), `of ${bytes(status.max_memory_bytes)}`);
  showFigure("connections", whole(status.connections), `of ${whole(status.max_connections)}`);
  showFigure("snapshot", age === null ? "none yet" : `${duration(age)} ago`, `${bytes(status.log_bytes)} of log`);
  drawTraffic(status.traffic);
}

/** @returns {Promise<void>} */
async function refreshListing() {
  // A slow answer to an earlier search must not replace the answer to this one.
  view.listingRequest.abort();
  view.listingRequest = new AbortController();
  const query = new URLSearchParams({ search: search.value, state: state.value, sort: view.sort, page: `${view.page}` });
  const { signal } = view.listingRequest;
  /** @type {Listing | undefined} */
  const listing = await load(`filters.json?${query}`, signal);
  if (!signal.aborted) view.isListed = listing !== undefined;
  if (!listing) return;
  const { filters, loading, damaged, full, matches, page, rows } = listing;
  const before = page * listing.page_rows;
  Object.assign(view, { page, damaged, full });
  showFigure("filters", whole(filters), `${whole(loading)} loading, ${whole(damaged)} damaged${full ? `, ${whole(full)} full` : ""}`);
  const focused = byId("rows").querySelector(":focus")?.textContent;
  byId("rows").replaceChildren(...rows.map(tableRow));
  nameButton(focused)?.focus({ preventScroll: true });
  const opened = details.open && rows.find((row) => row.name === byId("details-name").textContent);
  if (opened) showDetails(opened);
  const none = filters ? "No filter matches" : "There are no filters yet";
  const range = `${whole(before + 1)}–${whole(before + rows.length)} of ${whole(matches)}`;
  byId("range").textContent = matches ? range : none;
  byId("previous").toggleAttribute("disabled", page === 0);
  byId("next").toggleAttribute("disabled", before + rows.length >= matches);
}

/** @param {number} page @returns {void} */
function turnTo(page) {
  view.page = page;
  refreshListing();
}

/** @param {(string | false)[]} troubles @returns {void} */
function showHealth(troubles) {
  const text = troubles.filter(Boolean).join(" · ");
  // It is not known to be healthy before the filters have been listed.
  if (!text && !view.isListed) return;
  const badge = byId("health");
  badge.className = `badge ${text ? "damaged" : "ready"}`;
  // A screen reader announces every assignment.
  if (badge.textContent !== (text || "healthy")) badge.textContent = text || "healthy";
}

/** @param {Group} group @returns {string | false} */
function groupTrouble({ role, leader, in_step, voters, answering_voters }) {
  if (role === "none") return "not in a group yet";
  if (leader === null) return "no leader";
  if (!in_step) return "catching up";
  const silent = voters - (answering_voters ?? voters);
  return silent > 0 && `${silent} of ${voters} voters silent`;
}

/** @param {Group} group @returns {void} */
function showGroup({ role, leader, term, voters, answering_voters, unapplied_bytes }) {
  if (role === "none") return showFigure("group", "waiting", "its log says what for");
  const others = answering_voters === null ? `led by ${leader ?? "nobody"}` : `${answering_voters} of ${voters} voters answer`;
  showFigure("group", role, `${others} · term ${term} · ${bytes(unapplied_bytes)} unapplied`);
}

/** @param {string} id @param {string} figure @param {string} note @returns {void} */
function showFigure(id, figure, note) {
  byId(id).textContent = figure;
  byId(`${id}-note`).textContent = note;
}

/** @param {Step[]} steps one a second, oldest first @returns {void} */
function drawTraffic(steps) {
  const series = /** @type {const} */ (["checks", "adds", "removes"]);
  const peak = Math.max(10, ...steps.flatMap((step) => series.map((name) => step[name])));
  const unit = 10 ** Math.floor(Math.log10(peak));
  const top = Math.ceil(peak / unit) * unit;
  const seconds = Math.max(MIN_CHART_SECONDS, steps.length);
  /** @param {number} index @returns {number} */
  const x = (index) => 1000 * (1 - (steps.length - 1 - index) / (seconds - 1));
  for (const name of series) {
    const points = steps.map((step, index) => `${x(index)} ${100 * (1 - step[name] / top)}`);
    const line = steps.some((step) => step[name] > 0) ? `M${points.join("L")}` : "";
    byId(`${name}-line`).setAttribute("d", line);
    byId(`${name}-area`).setAttribute("d", line && `${line}V100H${x(0)}Z`);
  }
  byId("y-axis").replaceChildren(...[top, top / 2, 0].map((value) => element("span", "", compact(value))));
  const times = [`${duration(seconds)} ago`, `${duration(Math.round(seconds / 2))} ago`, "now"];
  byId("x-axis").replaceChildren(...times.map((time) => element("span", "", time)));
}

/** @param {Row} row @returns {HTMLElement} */
function tableRow(row) {
  const open = element("button", "", row.name);
  open.title = row.name;
  open.addEventListener("click", () => {
    showDetails(row);
    details.showModal();
  });
  const notes = [growth(row), mirrors(row)].filter(Boolean).join(" · ");
  const state = row.full && row.state === "ready" ? "full" : row.state;
  return element(
    "tr",
    "",
    element("td", "", open, element("span", "note under", notes)),
    element("td", "", row.kind),
    element("td", "", element("span", `badge ${state}`, state)),
    share(row.keys, row.capacity, compact, "checks"),
    share(row.rate, row.prob, probability, "adds"),
    row.checks ? share(row.saved, row.checks, compact, "checks", percent(row.saved / row.checks)) : element("td", "note", "no checks"),
    element("td", "", bytes(row.bytes), element("span", "note under", row.in_memory ? "" : "paged out")),
  );
}

/** @param {string | null | undefined} name @returns {HTMLElement | undefined} */
function nameButton(name) {
  return [...byId("rows").querySelectorAll("button")].find((button) => button.textContent === name);
}

/** @param {Row} row @returns {void} */
function showDetails(row) {
  const advice = { loading: ": every check gets Yes", damaged: ": it may have lost keys, so rebuild it" }[row.state];
  const saving = { disk: "once the disk has them", os: "once the kernel has them" }[row.sync ?? ""];
  /** @type {[string, string | false][]} */
  const fields = [
    ["Kind", row.kind],
    ["State", `${row.state}${advice ?? ""}${row.being_rebuilt ? ", and being rebuilt" : ""}`],
    ["Full", row.full && `it refuses new keys, so ${row.grow ? "give it more memory" : "rebuild it with a larger capacity"}`],
    ["Keys", `${whole(row.keys)} of ${whole(row.capacity)}`],
    ["Growth", row.grow ? growth(row) || "within its first capacity" : "none: it is fixed"],
    ["False positives", `${probability(row.rate)} now, and at most ${row.prob}`],
    ["Lookups saved", row.checks ? `${whole(row.saved)} of ${whole(row.checks)} checks, or ${percent(row.saved / row.checks)}` : "no checks yet"],
    ["Adds", `${whole(row.new_adds)} new, ${whole(row.repeated_adds)} repeated`],
    ["Memory", `${bytes(row.bytes)} in ${counted(row.layers, "layer")}, ${percent(row.fill)} in use`],
    ["Paging", `${row.in_memory ? "in memory" : "paged out"}, after ${counted(row.page_ins, "page-in")}`],
    ["Writes", saving ? `answered ${saving}` : "never saved"],
    ["Expiry", row.ttl_ms !== null && `in ${duration(Math.ceil(row.ttl_ms / 1000))}`],
    ["Change feed", row.lag_ms !== null && `vouched for it ${duration(Math.round(row.lag_ms / 1000))} ago`],
    ["Mirrors", mirrors(row)],
  ];
  byId("details-name").textContent = row.name;
  byId("details-fields").replaceChildren(
    ...fields.flatMap(([term, text]) => (text ? [element("dt", "", term), element("dd", "", text)] : [])),
  );
}

/** @param {Row} row @returns {string | false} */
function growth({ grown_from, bytes, keys }) {
  return grown_from !== null && `grown from ${compact(grown_from)}, ${((8 * bytes) / keys).toFixed(1)} bits a key`;
}

/** @param {Row} row @returns {string | false} */
function mirrors({ mirrors }) {
  return mirrors !== null && `${counted(mirrors.count, "mirror")}, ${compact(mirrors.checks)} checks`;
}

/** @param {number} count @param {string} noun @returns {string} */
function counted(count, noun) {
  return `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * A cell with a value, its limit and a bar.
 * @param {number} value @param {number} limit @param {(value: number) => string} format
 * @param {string} colour @param {string} [text] in place of the value @returns {HTMLElement}
 */
function share(value, limit, format, colour, text = format(value)) {
  const filled = element("div", colour);
  filled.style.width = `${limit ? Math.min(100, (100 * value) / limit) : 0}%`;
  const cell = element("td", "", text, element("span", "note", ` of ${format(limit)}`), element("div", "bar", filled));
  cell.title = `${value} of ${limit}`;
  return cell;
}

/** @param {number} value @returns {string} */
function probability(value) {
  const rounded = Number(value.toPrecision(2));
  return rounded === 0 || rounded >= 1e-4 ? `${rounded}` : rounded.toExponential();
}

/** @param {number} count @returns {string} */
function bytes(count) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  const power = Math.floor(Math.log2(Math.max(count, 1)) / 10);
  return `${(count / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

/** @param {number} seconds @returns {string} */
function duration(seconds) {
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 6) / 10} min`;
  return seconds < 172_800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86_400)} days`;
}

/**
 * Gives nothing if the server does not answer.
 * @template T @param {string} path @param {AbortSignal} signal @returns {Promise<T | undefined>}
 */
async function load(path, signal) {
  try {
    // Unlike the document's own address, this one holds no password, which fetch would refuse.
    const response = await fetch(new URL(path, location.origin + location.pathname), { signal });
    return response.ok ? await response.json() : undefined;
  } catch {
    return undefined;
  }
}

/** @param {() => Promise<void>} refresh @param {number} intervalMs @returns {Promise<void>} */
async function repeat(refresh, intervalMs) {
  await refresh();
  // A hidden tab gets no frames, so it asks nothing of the server.
  setTimeout(() => requestAnimationFrame(() => repeat(refresh, intervalMs)), intervalMs);
}

/** @param {string} tag @param {string} className @param {...(Node | string)} children @returns {HTMLElement} */
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/** @param {string} id @returns {Element} */
function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no element ${id}`);
  return found;
}
