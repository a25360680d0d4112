// Draws the gateway's history. Callers choose the names of models, so nothing here parses HTML:
// every string goes in as a text node.

const [SENT, REFUSED, QUEUED] = [0, 1, 2];
const FEWEST_STEPS = 30;
const LONGEST_NAME = 120;

const CLOSED = {
  held: "The provider asked for a wait.",
  outage: "Nearly every call fails, so only probes go out.",
  quota_exhausted: "The allowance for the day, month or plan is spent.",
  billing: "The account needs credit or a higher spending limit.",
};

const number = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;
const count = new Intl.NumberFormat("en").format;
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const words = (name) => name.replaceAll("_", " ");
const queued = (lane) => lane.queued_interactive + lane.queued_background;
const title = (lane) => lane.member ?? lane.model ?? "no model";

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function span(seconds) {
  if (seconds < 90) return `${Math.ceil(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

/** A lane's state, and the reason for it. */
function laneState(lane) {
  if (lane.status !== "open") {
    const reopens = lane.reopens_in_s === null ? "" : ` It reopens in ${span(lane.reopens_in_s)}.`;
    return [lane.status, (CLOSED[lane.status] ?? "") + reopens];
  }
  if (queued(lane) === 0) return ["open", "Nothing waits."];
  const isFull = lane.ceiling !== null && lane.in_flight >= lane.ceiling;
  return ["pacing", isFull ? "Requests wait for a call to end." : "Requests wait for the quota."];
}

function poolState(members) {
  const open = members.filter((lane) => lane.status === "open").length;
  if (open === 0) return ["closed", "No member takes calls."];
  if (open < members.length) return ["degraded", `${open} of ${members.length} members take calls.`];
  return members.some(queued) ? ["pacing", "Requests wait for room."] : ["open", "Nothing waits."];
}

/** The tightest rate that is known for each unit, in a second. */
function rates(lane) {
  const known = lane.limits.map((limit) => [limit.unit, limit.per_second]);
  const tightest = new Map();
  for (const [unit, rate] of [...known, ["requests", lane.refused_rate]]) {
    if (rate) tightest.set(unit, Math.min(rate, tightest.get(unit) ?? Infinity));
  }
  return tightest;
}

function laneLimits(lane) {
  const lines = lane.limits.map(({ unit, limit, remaining, per_second }) => {
    const left = `${count(remaining)}${limit === null ? "" : ` of ${count(limit)}`}`;
    return per_second ? `${number(per_second * 60)} ${words(unit)} a minute, ${count(remaining)} left` : `${left} ${words(unit)} left`;
  });
  if (lane.refused_rate) lines.push(`${number(lane.refused_rate * 60)} requests a minute, from refusals`);
  return lines;
}

function poolLimits(members) {
  const open = members.filter((lane) => lane.status === "open").map(rates);
  const units = new Set(open.flatMap((known) => [...known.keys()]));
  return [...units].map((unit) => {
    const least = open.every((known) => known.has(unit)) ? "" : "At least ";
    return `${least}${number(60 * sum(open, (known) => known.get(unit) ?? 0))} ${words(unit)} a minute`;
  });
}

/** Adds up the lanes' samples, which all end now. */
function combine(lanes, steps) {
  return Array.from({ length: steps }, (_, at) =>
    [SENT, REFUSED, QUEUED].map((kind) => sum(lanes, (lane) => lane.samples.at(at - steps)?.[kind] ?? 0)));
}

/** Calls share one scale, and the queue has its own. */
function plot(lanes, { steps, step_s }) {
  const samples = combine(lanes, steps);
  const peak = (kind) => Math.max(...samples.map((sample) => sample[kind]));
  const [calls, waiting] = [Math.max(peak(SENT), peak(REFUSED)), peak(QUEUED)];
  const points = (kind, top) => samples.map((sample, at) => `${at},${100 - (100 * sample[kind]) / (top || 1)}`).join(" ");
  const [rate, queue] = [`up to ${number(calls / step_s)} sent a second`, `up to ${count(waiting)} queued`];
  const frame = { viewBox: `0 0 ${steps - 1} 100`, preserveAspectRatio: "none", role: "img", "aria-label": `${rate}, ${queue}` };
  const svg = shape("svg", frame,
    shape("polygon", { class: "queued", points: `0,100 ${points(QUEUED, waiting)} ${steps - 1},100` }),
    shape("polyline", { class: "sent", points: points(SENT, calls) }),
    shape("polyline", { class: "refused", points: peak(REFUSED) ? points(REFUSED, calls) : "" }));
  return element("figure", "", element("div", "", element("span", "sent", rate), element("span", "queued", queue)), svg);
}

function row(name, place, [state, why], limits, lanes, history) {
  const total = (value) => count(sum(lanes, value));
  const shown = name.length > LONGEST_NAME ? `${name.slice(0, LONGEST_NAME)}…` : name;
  return element("article", "",
    element("div", "",
      element("h2", "", element("bdi", "", shown), " ", element("span", "faint", place)),
      element("p", "", element("span", `state ${state}`, words(state)), " ", why)),
    element("div", "",
      ...(limits.length ? limits : ["No limit has shown yet"]).map((line) => element("p", "", line)),
      element("p", "faint", `${total((lane) => lane.in_flight)} in flight, ${total(queued)} queued`),
      element("p", "faint", `${total((lane) => lane.sent)} sent, ${total((lane) => lane.refused)} refused`)),
    plot(lanes, history));
}

function draw(history) {
  history.steps = Math.max(FEWEST_STEPS, ...history.lanes.map((lane) => lane.samples.length));
  const order = (lane) => [lane.pool ?? "", title(lane), lane.host, lane.id].join("\n");
  const lanes = history.lanes.toSorted((a, b) => order(a).localeCompare(order(b)));
  const laneRow = (lane) => row(title(lane), lane.host, laneState(lane), laneLimits(lane), [lane], history);
  const pools = [...Map.groupBy(lanes.filter((lane) => lane.pool !== null), (lane) => lane.pool)];
  document.querySelector("main").replaceChildren(
    ...pools.map(([name, members]) =>
      element("section", "", row(name, "pool", poolState(members), poolLimits(members), members, history), ...members.map(laneRow))),
    ...lanes.filter((lane) => lane.pool === null).map((lane) => element("section", "", laneRow(lane))));
  if (lanes.length === 0) return "No request has come yet. Each key and model gets a lane here.";
  const hidden = history.hidden ? ` ${count(history.hidden)} quieter lanes are not shown.` : "";
  return `The plots show the last ${span(history.steps * history.step_s)}.${hidden}`;
}

async function refresh() {
  const notice = document.querySelector("#notice");
  try {
    // The page's own address may hold a password, which `fetch` refuses.
    const response = await fetch(`${location.origin}${location.pathname}history`, { signal: AbortSignal.timeout(10_000) });
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    notice.textContent = draw(await response.json());
    document.body.className = "";
  } catch (error) {
    notice.textContent = `The gateway does not answer (${error.message}). These figures are old.`;
    document.body.className = "stale";
  }
  setTimeout(refresh, 2000);
}

refresh();
