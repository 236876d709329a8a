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

/** It keeps the filters that the address has by the time it is followed. */
function linkTo(at, title) {
  const onclick = () => link.setAttribute("href", addressOf({ ...view(), at }));
  const link = h("a", { href: addressOf({ at }), onclick }, title);
  return link;
}

function follow() {
  browse();
  const heading = document.getElementById(`${view().at}-title`);
  heading?.focus({ preventScroll: true });
  heading?.closest("section").scrollIntoView();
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
// At once, so that the page has its height before it is scrolled.
for (const box of document.querySelectorAll(".chart")) box.redraw();
follow();

addEventListener("hashchange", follow);
// A link to the address that the page already has changes nothing, and must still lead there.
addEventListener("click", ({ target }) => {
  if (target.closest("a")?.getAttribute("href") === location.hash) follow();
});
