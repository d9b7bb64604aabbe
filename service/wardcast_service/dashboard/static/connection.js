// Whether the server is there, what its clock says, and whether it is a demo.

import { get } from "./api.js";
import { h, redraw } from "./dom.js";
import * as format from "./format.js";

export const POLL_INTERVAL = 5000;

/** It fires "change" when a demo starts, fills or ends. */
export const server = Object.assign(new EventTarget(), { demo: null, staleAfter: 0 });
let skew = 0;
let heardAt = null;

/** By the server's clock: a tablet whose own is slow would take an old score for a new one. */
export const now = () => Date.now() + skew;

async function ask() {
  const status = await get("/dashboard/status");
  const changed = status.demo !== server.demo && heardAt !== null;
  heardAt = Date.parse(status.now);
  skew = heardAt - Date.now();
  Object.assign(server, { demo: status.demo, staleAfter: status.stale_after_hours * format.HOUR });
  document.getElementById("synthetic").hidden = status.demo === null;
  document.getElementById("filling").hidden = status.demo !== "filling";
  if (changed) server.dispatchEvent(new Event("change"));
}

function show(lost) {
  document.body.classList.toggle("lost", lost);
  document.getElementById("link").textContent = lost ? "✕ Not connected" : "● Connected";
  const since = heardAt === null ? "" : ` It last answered on ${format.moment(heardAt)}.`;
  const message = `${since} Nothing on this page is being updated. Trying again.`;
  redraw(document.getElementById("lost"), lost && h("p", h("strong", "The server is lost."), message));
}

/** Resolves at the first answer, and goes on asking. */
export function connect() {
  return new Promise((connected) => {
    const again = async () => {
      const answered = await ask().then(
        () => true,
        () => false,
      );
      show(!answered);
      if (answered) connected();
      setTimeout(again, POLL_INTERVAL);
    };
    again();
  });
}
