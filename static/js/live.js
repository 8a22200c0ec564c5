// Keeps #live true. The socket only says that something changed; the page then fetches itself again.

const URGENT_GAP = 150; // ms from one refresh to the next, for a verdict or a command
const ROUTINE_GAP = 1500; // for totals that moved
const IDLE_GAP = 4000; // with no notice at all, since notices can be lost
const RECONNECT = 2000;

const live = document.getElementById("live");
const only = Number(live.dataset.only);
let timer;
let gap = IDLE_GAP;
let refreshedAt = performance.now();
let refreshing = false;
let socketOpen = false;
let reachable = true;

function refreshWithin(wanted) {
  gap = Math.min(gap, wanted);
  clearTimeout(timer);
  if (!refreshing) timer = setTimeout(refresh, refreshedAt + gap - performance.now());
}

async function refresh() {
  refreshing = true;
  gap = IDLE_GAP;
  try {
    await htmx.ajax("GET", location.pathname + location.search, { target: live, swap: "innerMorph" });
  } finally {
    refreshing = false;
    refreshedAt = performance.now();
    refreshWithin(IDLE_GAP);
  }
}

function showConnection() {
  const badge = document.getElementById("connection");
  const label = !reachable ? "Offline" : socketOpen ? "Live" : "Not live: reconnecting";
  if (badge.textContent !== label) badge.textContent = label;
  badge.className = `connection ${reachable && socketOpen ? "up" : "down"}`;
  document.getElementById("offline").hidden = reachable;
  live.classList.toggle("stale", !reachable);
}

function connect() {
  const socket = new WebSocket(`${location.origin.replace("http", "ws")}/live`);
  socket.onopen = () => {
    socketOpen = true;
    showConnection();
    refreshWithin(URGENT_GAP);
  };
  socket.onmessage = ({ data }) => {
    const { traces, urgent } = JSON.parse(data);
    if (!only || !traces || traces.includes(only)) refreshWithin(urgent ? URGENT_GAP : ROUTINE_GAP);
  };
  socket.onclose = () => {
    socketOpen = false;
    showConnection();
    setTimeout(connect, RECONNECT);
  };
}

live.addEventListener("htmx:finally:request", ({ target, detail: { ctx } }) => {
  if (target !== live) return;
  if (ctx.response?.status === 404) location.reload(); // The trace was removed.
  reachable = ctx.response?.status === 200;
  showConnection();
});
document.addEventListener("loopwatch:changed", () => refreshWithin(0));

connect();
refreshWithin(IDLE_GAP);
