// One sample as a card: its question, and two cells' replies side by side.

const MARKED = /\*\*(.+?)\*\*/s;

/** `texts` resolves the numbers that stand for texts in an outcome. */
function card({ id, texts, outcome }, beside, besideCell, flip) {
  const cell = report.cells[outcome.cell];
  const text = (name) => texts[outcome[name]];
  const hasSpans = cell.answers === "spans";
  const gold = hasSpans ? spanSummary(cell, text("question"), text("gold")) : text("gold");
  const listed = (name) => (outcome[name] ?? []).map((it) => texts[it]);
  const letter = (index) => String.fromCharCode(65 + index);
  // Where the options are in the question, the choices are only their letters.
  const options = listed("options").flatMap((it, index) =>
    it.trim() === letter(index) ? [] : [`\n(${letter(index)}) ${it}`],
  );
  const link = samplesOf(cell, { id, beside: view().beside });
  return h(
    cell.answers === "code" ? "article.card.code" : "article.card",
    null,
    h(
      "h3",
      null,
      flip && chip(flip),
      h("span", null, columnOf(cell), text("subset") && ` [${text("subset")}]`),
      h("a", { href: link }, `id ${id}`),
    ),
    outcome.documents && h("div.documents", null, passage(listed("documents").join("\n\n"))),
    h(
      "p.text",
      { dir: "auto" },
      hasSpans ? spans(text("question"), text("gold")) : text("question"),
      options,
    ),
    outcome.segments && segments(listed("segments"), listOf(gold) ?? []),
    // A judge and a program's tests can do without a reference.
    (gold || !["judge", "code"].includes(cell.answers)) &&
      h("p.text", null, h("b", null, "Gold "), plainOption(gold)),
    h(
      "div.pair",
      null,
      besideCell &&
        (beside ? reply(beside, texts, cell) : note(`${besideCell.model} has no such sample.`)),
      reply(outcome, texts, besideCell),
    ),
  );
}

/** An option that is only its letter is stored as "(B) B". */
const plainOption = (text) => text?.replace(/^\(([A-Z])\) \1$/, "($1)");

/** Those that the gold calls wrong are marked. */
const segments = (texts, wrong) =>
  h(
    "ol.segments",
    null,
    texts.map((it, at) => h("li", null, wrong.includes(at + 1) ? h("mark", null, it) : it)),
  );

function reply(outcome, texts, other) {
  const cell = report.cells[outcome.cell];
  const text = (name) => texts[outcome[name]];
  const differing = ["method", "context"].filter((name) => other && other[name] !== cell[name]);
  const labelled = (label, content) =>
    content && h("p.text", null, h("b", null, label, " "), content);
  const count = outcome.calls.length + (outcome.callsLeftOut ?? 0);
  return h(
    "div.reply",
    null,
    h(
      "h4",
      null,
      [cell.model, ...differing.map((name) => cell[name] || NONE)].join(" · "),
      outcome.status !== "ok" && chip("mark", spoken(outcome.status)),
    ),
    labelled("Answer", answer(cell, ...["question", "gold", "prediction"].map(text))),
    labelled("Error", text("error")),
    labelled("Judge", text("verdict")),
    text("reply") && passage(text("reply")),
    note(
      [text("scores"), outcome.tokens != null && counted(outcome.tokens, "token")]
        .filter(Boolean)
        .join(", "),
    ),
    count > 0 &&
      fold(count === 1 ? "The prompt" : `All ${count} calls`, () => [
        outcome.calls.map((it, index) => {
          const isLast = index === outcome.calls.length - 1;
          return call(it, count > 1 && (isLast ? count : index + 1), texts, cell);
        }),
        outcome.callsLeftOut && note(`${outcome.callsLeftOut} calls before the last are left out.`),
      ]),
  );
}

/** The length in UTF-16 is asked first, since it costs nothing. */
const isClipped = (text) =>
  text.length > report.limits.characters && [...text].length > report.limits.characters;
/** Null for a list that is missing, or was too long to keep whole. */
const listOf = (text) => (text?.startsWith("[") && !isClipped(text) ? JSON.parse(text) : null);
/** The same for a list of places in a question, which are lost with the question's middle. */
const placesIn = (question, text) => (isClipped(question) ? null : listOf(text));

function answer(cell, question, gold, prediction) {
  if (prediction && cell.answers === "spans")
    return placesIn(question, prediction)?.length
      ? spans(question, prediction)
      : spanSummary(cell, question, prediction);
  if (cell.answers !== "tags") return plainOption(prediction);
  const [golds, tags] = [gold, prediction].map((it) => placesIn(question, it));
  if (!golds || !tags) return prediction;
  const words = question.split("\n");
  return golds.map((tag, at) => {
    const word = `${words[at]?.replace(/^\d+\. /, "")}/${tags[at] ?? "–"}`;
    return [tags[at] === tag ? word : h("mark", null, `${word} (${tag})`), " "];
  });
}

const passage = (...content) => h("div.text.passage", { tabindex: 0, dir: "auto" }, ...content);

function call([prompt, reasoning, said, finish], position, texts, cell) {
  const turn = (role, content) => [h("div.role", null, role), passage(content)];
  const shown = (text) => (cell.context.includes("highlight=") ? marked(text) : text);
  return h(
    "div.call",
    null,
    position && h("h5", null, `Call ${position}`),
    d3
      .range(0, prompt.length, 2)
      .map((at) => turn(texts[prompt[at]], shown(texts[prompt[at + 1]]))),
    reasoning != null && turn("reasoning", texts[reasoning]),
    turn(
      cell.isWeighed && texts[finish] === "stop" ? "log-likelihood" : `reply (${texts[finish]})`,
      texts[said],
    ),
  );
}

/** With COFT's marks in place of its asterisks. */
function marked(text) {
  // By line, since the instruction speaks of the asterisks, and would pair with the next.
  return text
    .split(/(?<=\n)/)
    .map((line) =>
      line.split(MARKED).map((piece, index) => (index % 2 ? h("mark", null, piece) : piece)),
    );
}

function spanSummary(cell, question, list) {
  if (list === "[]") return plainName(cell.benchmark) === "vihos" ? "no offensive span" : "no span";
  return placesIn(question, list) ? "as marked above" : "too long to be marked here";
}

/** Offsets count code points, as Python does. */
function spans(text, list) {
  const [offsets, runs] = [new Set(placesIn(text, list)), []];
  [...text].forEach((character, at) => {
    if (runs.at(-1)?.isMarked === offsets.has(at)) runs.at(-1).text += character;
    else runs.push({ text: character, isMarked: offsets.has(at) });
  });
  return runs.map((run) => (run.isMarked ? h("mark", null, run.text) : run.text));
}
