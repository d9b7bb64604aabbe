// Chooses the page from the address. All of it is after the #, so none of it reaches a log.

import { auditsPage } from "./audits.js";
import { connect, server } from "./connection.js";
import { h } from "./dom.js";
import { driftPage } from "./drift.js";
import { modelsPage } from "./models.js";
import { empty } from "./parts.js";
import { patientPage } from "./patient.js";
import { trialPage } from "./trial.js";
import { wardPage } from "./ward.js";

const missingPage = ({ root }) => root.append(empty("There is no such page", h("a", { href: "#/" }, "Go to the ward")));

// A title goes into the browser's history, so it never names a patient.
const PAGES = [
  [/^\/?$/, "Ward", wardPage],
  [/^\/encounters\/(\w+)$/, "Patient", patientPage],
  [/^\/audits$/, "Audits", auditsPage],
  [/^\/drift$/, "Drift", driftPage],
  [/^\/models$/, "Models", modelsPage],
  [/^\/try$/, "Try it", trialPage],
  [/(?:)/, "Not found", missingPage],
];

const main = document.querySelector("main");
let leaving = new AbortController();

function route() {
  leaving.abort();
  leaving = new AbortController();
  const [path, search] = location.hash.slice(1).split("?");
  const [pattern, title, page] = PAGES.find(([each]) => each.test(path));
  const query = Object.fromEntries(new URLSearchParams(search));

  /** Keeps a page's choices in the address, for a bookmark or the Back button. Null removes one. */
  function remember(changes) {
    Object.assign(query, changes);
    const kept = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null)).toString();
    history.replaceState(null, "", `#${path || "/"}${kept && `?${kept}`}`);
  }

  document.title = `${title} · wardcast`;
  for (const link of document.querySelectorAll("#top nav a")) {
    link.setAttribute("aria-current", link.textContent === title ? "page" : "false");
  }
  const root = h("div");
  main.replaceChildren(root);
  page({ root, key: pattern.exec(path)[1], query, remember, signal: leaving.signal });
}

document.getElementById("skip").addEventListener("click", () => main.focus());
await connect();
addEventListener("hashchange", () => {
  route();
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
});
server.addEventListener("change", () => location.hash.startsWith("#/try") || route());
route();
