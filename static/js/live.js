// Keeps #live true. The socket says that something changed, and the page then fetches itself again.
// The board asks through the socket instead, and the server answers when a new one is due.

import { anchor, heldSections } from "./holding.js";

const URGENT_GAP = 150; // ms from one refresh to the next, for a verdict or a command
const ROUTINE_GAP = 1500; // for totals that moved
const IDLE_GAP = 2500; // with no notice at all, since notices can be lost
const SILENCE = 6000; // The server beats every two seconds.
const PATIENCE = 7000; // for an answer
const RECONNECT = 1500;

const live = document.getElementById("live");
const only = Number(live.dataset.only);
const isSlow = "slow" in live.dataset; // A refresh may search every trace.
// The dialogs and menus around #live were made for these projects and this role.
const access = () => document.getElementById("sight")?.dataset.access;
const firstAccess = access();
let timer;
let gap = IDLE_GAP;
let refreshedAt = performance.now();
let refreshing = false;
let socketOpen = null; // Not known yet.
let reachable = true;
let leaving = false; // A reload would cut off the answer to a form.
let settle = () => {};
let feed = null; // The open socket, on the board.
let asked = null; // Takes the socket's answer.
let loseSocket = () => {};

function refreshWithin(wanted) {
  gap = Math.min(gap, wanted);
  clearTimeout(timer);
  if (!refreshing) timer = setTimeout(refresh, refreshedAt + gap - performance.now());
}

let held = "";
let folded = false; // The server was told that it may leave out the healthy traces.
const isFolded = () => !!document.querySelector("#healthy:not([open])");

// Stands in for `fetch`, and falls back on it if the socket is lost. One that beats but brings no board in time is lost.
async function askFeed(url, request) {
  const patience = setTimeout(loseSocket, PATIENCE);
  feed.send(JSON.stringify({ query: location.search.slice(1), held, folded }));
  const board = await new Promise((resolve) => (asked = resolve));
  asked = null;
  clearTimeout(patience);
  if (board) return new Response(board.stream().pipeThrough(new DecompressionStream("gzip")));
  return fetch(url, { ...request, signal: AbortSignal.timeout(PATIENCE) }); // The socket has used up htmx's own time.
}

async function refresh() {
  refreshing = true;
  gap = IDLE_GAP;
  held = heldSections();
  folded = !!feed && isFolded();
  try {
    const options = { target: live, swap: "innerMorph settle:0", headers: { "X-Held": held } };
    if (feed) options.fetch = askFeed;
    await htmx.ajax("GET", location.pathname + location.search, options);
  } finally {
    refreshing = false;
    refreshedAt = performance.now();
    refreshWithin(feed ? 0 : IDLE_GAP);
  }
}

function showConnection() {
  const state = !reachable ? "offline" : socketOpen === false ? "unlinked" : socketOpen ? "live" : "connecting";
  if (document.body.dataset.connection === state) return;
  const restore = anchor();
  document.body.dataset.connection = state;
  const labels = { offline: "Offline", unlinked: "Not live", live: "Live", connecting: "Connecting" };
  document.getElementById("connection").textContent = labels[state];
  document.getElementById("offline").hidden = state !== "offline";
  document.getElementById("unlinked").hidden = state !== "unlinked";
  restore();
}

function connect() {
  const socket = new WebSocket(`${location.origin.replace("http", "ws")}${live.dataset.socket}`);
  let watchdog;
  // A dead network closes nothing, so silence counts as a close.
  const lose = () => {
    clearTimeout(watchdog);
    socket.onopen = socket.onmessage = socket.onclose = null;
    socket.close();
    socketOpen = false;
    feed = null;
    asked?.(null);
    showConnection();
    refreshWithin(URGENT_GAP);
    setTimeout(connect, RECONNECT);
  };
  const heard = () => {
    clearTimeout(watchdog);
    watchdog = setTimeout(lose, SILENCE);
  };
  heard();
  socket.onclose = loseSocket = lose;
  socket.onopen = () => {
    heard();
    socketOpen = true;
    if (only) socket.send(JSON.stringify({ trace: only }));
    if ("fed" in live.dataset) feed = socket;
    showConnection();
    refreshWithin(URGENT_GAP);
  };
  socket.onmessage = ({ data }) => {
    heard();
    if (data instanceof Blob) return asked?.(data);
    const { beat, urgent } = JSON.parse(data);
    if (!beat) refreshWithin(urgent && !isSlow ? URGENT_GAP : ROUTINE_GAP);
  };
}

live.addEventListener("htmx:after:request", (event) => {
  if (event.target !== live || event.detail.ctx.hx?.redirect) return;
  // The pointer reached a row while this answer was on its way, and the answer would move that row.
  // Or the healthy traces were unfolded, which it lacks.
  const now = heldSections();
  if ((now && now !== held) || (folded && !isFolded())) {
    event.preventDefault();
    refreshWithin(0);
  }
  settle = anchor();
});
live.addEventListener("htmx:finally:request", ({ target, detail: { ctx } }) => {
  if (target !== live) return;
  settle();
  settle = () => {};
  const isRemoved = ctx.response?.status === 404;
  if ((isRemoved || access() !== firstAccess) && !leaving) location.reload();
  reachable = ctx.response?.status === 200;
  showConnection();
  document.dispatchEvent(new Event("loopwatch:refreshed"));
});
addEventListener("submit", (event) => (leaving = !event.defaultPrevented));
function refreshNow() {
  feed?.send("{}");
  refreshWithin(0);
}
document.addEventListener("loopwatch:changed", refreshNow);
live.addEventListener("toggle", () => folded && !isFolded() && refreshNow(), true);

connect();
refreshWithin(IDLE_GAP);
