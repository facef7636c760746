"use strict";
// The page works without this. It adds the letter keys, and opens the packet that a link leads to.
const packets = [...document.querySelectorAll("summary")];
const isProblem = (packet) => packet.closest(".warning, .bad") !== null;
const moves = new Map([
  ["j", [1, () => true]],
  ["k", [-1, () => true]],
  ["n", [1, isProblem]],
  ["p", [-1, isProblem]],
]);

addEventListener("keydown", (event) => {
  if (!moves.has(event.key) || event.ctrlKey || event.altKey || event.metaKey) return;
  const [step, isWanted] = moves.get(event.key);
  const here = packets.indexOf(document.activeElement);
  const ahead = step > 0 ? packets.slice(here + 1) : packets.slice(0, Math.max(here, 0)).reverse();
  ahead.find(isWanted)?.focus();
  event.preventDefault();
});

function openTarget() {
  const packet = document.getElementById(location.hash.slice(1));
  if (!packet?.matches("summary")) return;
  packet.parentElement.open = true;
  packet.focus();
}
addEventListener("hashchange", openTarget);
openTarget();
