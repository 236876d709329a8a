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
    { name: label.toLowerCase(), autocomplete: "off", onchange: () => onChoose(select.value) },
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
const view = (address = location.hash) => Object.fromEntries(new URLSearchParams(address.slice(1)));
const addressOf = (keys) =>
  `#${new URLSearchParams(Object.entries(keys).filter(([, value]) => value))}`;

/** Records a choice that is already on the page. Back undoes it, unless it `amends` the last. */
function remember(keys, amends = false) {
  history[amends ? "replaceState" : "pushState"](null, "", addressOf({ ...view(), ...keys }));
}

// By their keys in the address, what brings each chooser into line with it.
const choosers = new Map();

/** A choice that is kept in the address under `key`, above whatever it draws. */
function chooser(label, key, options, draw) {
  const box = h("div");
  const picker = choice(label, options, null, (value) => {
    remember({ at: box.closest("section").id, [key]: value });
    update();
  });
  let drawn;
  function update() {
    const [chosen] = options.find(([value]) => value === view()[key]) ?? options[0];
    picker.querySelector("select").value = chosen;
    if (chosen !== drawn) fill(box, draw((drawn = chosen)));
  }
  choosers.set(key, update);
  update();
  return [options.length > 1 && h("div.controls", null, picker), box];
}
