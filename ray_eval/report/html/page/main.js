// Puts the page together, and follows its address.

const SECTIONS = {
  changes: ["Changes", changesSection],
  leaderboard: ["Leaderboard", leaderboardSection],
  statuses: ["Statuses", statusesSection],
  cost: ["Cost", costSection],
  time: ["Time", timeSection],
  history: ["History", historySection],
  comat: ["CoMAT", comatSection],
  coft: ["COFT", coftSection],
  vlue: ["VLUE", vlueSection],
  confusion: ["Confusion", confusionSection],
  samples: ["Samples", samplesSection],
  provenance: ["Provenance", provenanceSection],
};

const linkTo = (at, title) => h("a", { href: addressOf({ at }) }, title);

function follow() {
  for (const update of choosers.values()) update();
  browse();
  drawCharts();
  const heading = document.getElementById(`${view().at}-title`);
  heading?.focus({ preventScroll: true });
  heading?.closest("section").scrollIntoView();
}

/** At once, so that the page has its height before it is scrolled. */
function drawCharts() {
  for (const box of document.querySelectorAll(".chart")) box.redraw();
}

/** A link keeps the choices that have been made since it was drawn. One in the menu keeps all. */
function onClick(event) {
  const link = event.target.closest("a");
  const address = link?.href.baseVal ?? link?.getAttribute("href");
  if (!address?.startsWith("#")) return;
  const kept = Object.entries(view()).filter(([key]) => nav.contains(link) || choosers.has(key));
  const wanted = addressOf({ ...Object.fromEntries(kept), ...view(address) });
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (wanted !== location.hash) history.pushState(null, "", wanted);
  follow();
}

const [main, nav] = [document.querySelector("main"), document.querySelector("nav")];
document.getElementById("verdict").append(h("div", null, verdictSection()));
nav.append(linkTo("verdict", "Verdict"));
for (const [id, [title, draw]] of Object.entries(SECTIONS)) {
  const content = draw();
  if (!content) continue;
  const heading = h("h2", { id: `${id}-title`, tabindex: -1 }, title);
  main.append(h("section", { id, "aria-labelledby": heading.id }, heading, content));
  nav.append(linkTo(id, title));
}
follow();

addEventListener("hashchange", follow);
addEventListener("click", onClick);
