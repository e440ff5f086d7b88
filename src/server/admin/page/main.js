// Asks for the status every second, and for the token when the server wants one.

import { Unauthenticated, call, cause, hasToken, keepToken } from "./api.js";
import { find, setText } from "./dom.js";
import { listen } from "./lookup.js";
import { show } from "./traffic.js";

const INTERVAL_MS = 1000;

const page = find("status", HTMLElement);
const signIn = find("sign-in", HTMLFormElement);
const token = find("token", HTMLInputElement);
const pause = find("pause", HTMLButtonElement);
let paused = false;

/** @param {boolean} signedIn */
function setSignedIn(signedIn) {
  signIn.hidden = signedIn;
  page.hidden = pause.hidden = !signedIn;
}

async function refresh() {
  let trouble = "";
  try {
    show(await call("Status"));
    setSignedIn(true);
  } catch (error) {
    if (error instanceof Unauthenticated) {
      setText("sign-in-error", hasToken() ? `Refused: ${error.message}.` : "");
      keepToken(null);
      setSignedIn(false);
      token.focus();
    } else {
      trouble = `No status from the server: ${cause(error)}. Still trying.`;
    }
  }
  setText("offline", trouble);
  page.classList.toggle("stale", trouble !== "");
}

async function poll() {
  if (!paused && !document.hidden && signIn.hidden) await refresh();
  setTimeout(() => void poll(), INTERVAL_MS);
}

signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  keepToken(token.value.trim());
  token.value = "";
  void refresh();
});
pause.addEventListener("click", () => {
  paused = !paused;
  pause.textContent = paused ? "Resume" : "Pause";
});
listen();
void poll();
