// The admin key: asked for when the server wants one, and kept for the life of the tab.

const STORED = "velocheck.key";
const REFUSALS = { 401: "The server does not know that key.", 403: "That is not an analyst's or an admin's key." };
const dialog = document.getElementById("key-dialog");
const form = dialog.querySelector("form");
const forget = document.getElementById("forget-key");
let entered = null;

export const currentKey = () => sessionStorage.getItem(STORED);

/** Resolves once there is a key other than the one that was refused. */
export async function askForKey(refused, status) {
  if (refused !== currentKey()) return;
  if (!entered) {
    entered = Promise.withResolvers();
    document.getElementById("key-error").textContent = refused ? REFUSALS[status] : "";
    dialog.showModal();
  }
  await entered.promise;
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(STORED, form.elements.key.value.trim());
  form.reset();
  forget.hidden = false;
  entered.resolve();
  entered = null;
  dialog.close();
});

dialog.addEventListener("close", () => entered && !dialog.open && dialog.showModal());

forget.hidden = !currentKey();
forget.addEventListener("click", () => {
  sessionStorage.removeItem(STORED);
  location.reload();
});
