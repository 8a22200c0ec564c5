// The checkboxes of rows, and the bar that takes them to a bulk halt. A refresh leaves the checkboxes alone.

const bar = document.getElementById("selection");

const boxes = (within) => [...within.querySelectorAll("li.row .pick input")];
// Not those of traces that have ended, or that a closed fold hides.
const offered = (within) => boxes(within).filter((box) => !box.closest(".pick.over, details:not([open])"));

function show() {
  const keys = new Set(boxes(document).filter((box) => box.checked).map((box) => box.value));
  const label = `${keys.size} selected`;
  const status = bar.querySelector("[role=status]");
  if (status.textContent !== label) status.textContent = label;
  bar.elements.traces.value = [...keys].join(",");
  bar.hidden = !keys.size;
  for (const all of document.querySelectorAll(".pick.all input")) {
    const rows = offered(all.closest(".rows"));
    all.checked = rows.length > 0 && rows.every((box) => box.checked);
    all.indeterminate = !all.checked && rows.some((box) => box.checked);
  }
}

function select(within, checked) {
  for (const box of checked ? offered(within) : boxes(within)) box.checked = checked;
  show();
}

document.addEventListener("change", ({ target }) => {
  if (target.matches(".pick.all input")) select(target.closest(".rows"), target.checked);
  else if (target.matches(".pick input")) show();
});
bar.addEventListener("click", ({ target }) => {
  if (target.dataset.select) select(document, target.dataset.select === "all");
});
document.addEventListener("loopwatch:refreshed", show);
addEventListener("pageshow", show); // Going back restores the checkboxes.
