// Keeps the goal and the chosen row in the fragment of the page's address, so that a reload or a
// link shows them again.

// Browsers limit how often the address may change, so the moves of a drag are saved together.
const SAVE_DELAY_MS = 400;

const readAddress = () => new URLSearchParams(location.hash.slice(1));
let address = readAddress();
let saveTimer = null;

// A link that differs only in its fragment loads nothing in a tab that has the page open.
addEventListener("hashchange", () => {
  address = readAddress();
});

// A monitor's page refreshes itself. Where the address has a fragment, the browser's own refresh
// only scrolls and loads nothing, so the page is reloaded from here.
const refreshTag = document.querySelector("meta[http-equiv=refresh]");
if (refreshTag) setTimeout(() => location.reload(), 1000 * refreshTag.content);

// Returns the text that the address holds under a name, or "".
const remembered = (name) => address.get(name) ?? "";

// Calls `restore` now, and again whenever a link brings another address.
function followAddress(restore) {
  restore();
  addEventListener("hashchange", restore);
}

// Puts some texts in the address under their names. An empty text removes its name.
function remember(textsByName) {
  for (const [name, text] of Object.entries(textsByName)) {
    if (text) address.set(name, text);
    else address.delete(name);
  }
  const isDragging = document.querySelector("#slider:active");
  if (isDragging) saveTimer ??= setTimeout(saveAddress, SAVE_DELAY_MS);
  else saveAddress();
}

function saveAddress() {
  saveTimer = null;
  const fragment = address.toString();
  if (fragment === location.hash.slice(1)) return;
  try {
    history.replaceState(null, "", `#${fragment}`);
  } catch {
    // A page that is shown inside another may have no address of its own.
  }
}
