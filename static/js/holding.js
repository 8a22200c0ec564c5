// Keeps rows still under the pointer, the focus and a selection, while what they say stays live.

const ROW = "li:is(.row, .incident)";
const main = document.querySelector("main");

const pointedRow = () => document.querySelector(`#live ${ROW}:hover`);
const focusedRow = () => document.activeElement?.closest(`#live ${ROW}`);

// The sections whose order the server must keep, as the value of the header `X-Held`.
export function heldSections() {
  const rows = [pointedRow(), focusedRow(), ...document.querySelectorAll("#live li.row :checked, #live [data-opened]")];
  const sections = new Set(rows.map((row) => row?.closest("[data-holds]")).filter(Boolean));
  const keys = (section) => [...section.querySelectorAll(ROW)].map((row) => row.id.replace(/^\D+/, ""));
  return [...sections].map((section) => `${section.id}=${keys(section)}`).join(";");
}

// Call before a swap, and call what it returns afterwards. What grows or shrinks above the row then does not move it.
export function anchor() {
  const row = pointedRow() ?? focusedRow() ?? document.querySelector("#live li.row :checked")?.closest("li.row");
  const top = row?.getBoundingClientRect().top;
  return () => {
    if (!row?.isConnected) {
      main.style.marginTop = main.style.marginBottom = "";
      return;
    }
    const drift = () => row.getBoundingClientRect().top - top;
    scrollBy(0, drift());
    // Where the page cannot scroll far enough, it is given the room.
    const left = drift();
    if (Math.abs(left) < 1) return;
    const margin = parseFloat(main.style.marginTop) || 0;
    main.style.marginTop = `${Math.max(margin - left, 0)}px`;
    if (left > margin) {
      main.style.marginBottom = `${innerHeight}px`;
      scrollBy(0, drift());
    }
  };
}
