// Finds and makes the elements of a page.
//
// page.py joins all the scripts into one module, so each script sees the others' top-level names.
// Text from a log only ever becomes a text node or an attribute's value, and never markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

const byId = (id) => document.getElementById(id);

// Appends a new element to a parent, and returns the new element.
function add(parent, tag, attributes = {}, text = undefined) {
  const isSvg = tag === "svg" || parent instanceof SVGElement;
  const element = isSvg
    ? document.createElementNS(SVG_NAMESPACE, tag)
    : document.createElement(tag);
  setAttributes(element, attributes);
  if (text !== undefined) element.textContent = text;
  return parent.appendChild(element);
}

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
}
