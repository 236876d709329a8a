// Elements and links. Text only ever enters the page as text nodes and attribute values.

const LINES_SHOWN = 5;

/** `h("a.quiet", {href}, "text")`. Children that are null or false are left out. */
function h(spec, attributes, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  return fill(element, ...children);
}

function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((it) => it != null && it !== false));
  return element;
}

const note = (...children) => h("p.note", null, ...children);
const chip = (kind, text = kind.replaceAll("_", " ")) => h(`span.chip.${kind}`, null, text);
const bullets = (lines) =>
  lines.length > 0 &&
  h(
    "ul",
    null,
    lines.map((it) => h("li", null, it)),
  );

/** Its content is made when it is first opened. */
function fold(summary, make) {
  const details = h("details", null, h("summary", null, summary));
  details.addEventListener("toggle", () => details.append(h("div", null, make())), { once: true });
  return details;
}

/** `options` are pairs of a value and its text. */
function choice(label, options, chosen, onChoose) {
  const select = h(
    "select",
    { name: label.toLowerCase(), onchange: () => onChoose(select.value) },
    options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );
  return h("label", null, h("span", null, label), select);
}

/** The first `count` items, with a button for the rest. */
function firstOf(items, most, draw) {
  // A button takes as much room as the few that it would hide.
  const count = items.length <= most + 2 ? items.length : most;
  const box = h("div", { tabindex: -1 });
  const more = h(
    "button",
    { onclick: () => fill(box, draw(items)).focus({ preventScroll: true }) },
    `Show all ${whole(items.length)}`,
  );
  return fill(box, draw(items.slice(0, count)), items.length > count && more);
}

// The view is in the address, so that it can be shared.
const view = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const addressOf = (keys) =>
  `#${new URLSearchParams(Object.entries(keys).filter(([, value]) => value))}`;

/** Records a choice that is already on the page. */
const remember = (keys) => history.replaceState(null, "", addressOf({ ...view(), ...keys }));

/** A choice that is kept in the address under `key`, above whatever it draws. */
function chooser(label, key, options, draw) {
  const box = h("div");
  const chosen = (options.find(([value]) => value === view()[key]) ?? options[0])[0];
  const picker = choice(label, options, chosen, (value) => {
    remember({ at: box.closest("section").id, [key]: value });
    fill(box, draw(value));
  });
  return [options.length > 1 && h("div.controls", null, picker), fill(box, draw(chosen))];
}
