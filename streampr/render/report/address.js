// The goal and the chosen row are kept in the address, so that a reload or a link shows them again.

const readAddress = () => new URLSearchParams(location.hash.slice(1));
let address = readAddress();
const remembered = (name) => address.get(name) ?? "";
let pause = null;

// Where the address has a fragment, a browser's own refresh only scrolls, and loads nothing.
const refreshTag = document.querySelector("meta[http-equiv=refresh]");
if (refreshTag) setTimeout(() => location.reload(), 1000 * refreshTag.content);

// A link that differs only in its fragment loads nothing in a tab that has the page open.
addEventListener("hashchange", () => (address = readAddress()));

// Calls `restore` now, and again whenever a link brings another address.
function followAddress(restore) {
  restore();
  addEventListener("hashchange", restore);
}

function remember(values) {
  for (const [name, value] of Object.entries(values)) {
    if (value) address.set(name, value);
    else address.delete(name);
  }
  // Browsers limit how often the address may change, so the moves of a drag are saved together.
  if (!document.querySelector("#slider:active")) saveAddress();
  else pause ??= setTimeout(saveAddress, 400);
}

function saveAddress() {
  pause = null;
  if (`${address}` === location.hash.slice(1)) return;
  try {
    history.replaceState(null, "", `#${address}`);
  } catch {
    // A page that is shown inside another may have no address of its own.
  }
}
