// The controls, and the three pictures, which move together. Points are (row, column) in pixels of the result.

const element = (id) => document.getElementById(id);
const ORIENTATIONS = [[1, 0, 0, 1], [-1, 0, 0, 1], [-1, 0, 0, -1], [1, 0, 0, -1], [0, 1, 1, 0], [0, 1, -1, 0], [0, -1, -1, 0], [0, -1, 1, 0]];
const turn = new DOMMatrix([...ORIENTATIONS[report.orientation - 1], 0, 0]);
const canvases = Object.fromEntries(["compare", "removed", "std"].filter(element).map((id) => [id, element(id).firstElementChild]));
const isSignal = report.extent.includes(1);
// `scale` is in the screen's own pixels to one of the result; null fits the view into each frame.
const state = { scale: null, centre: null, probe: null, split: 0.5, indices: report.axes.map(({ length }) => length >> 1) };
let channel, view, look, sheets;

const withUnit = (text) => `${text} ${channel.unit}`.trim();
const middleOf = ([top, bottom, left, right]) => [(top + bottom) / 2, (left + right) / 2];
const nearest = (values, wanted) => values.reduce((best, value, at) => (Math.abs(value - wanted) < Math.abs(values[best] - wanted) ? at : best), 0);
const steps = () => view.indices.map((values, axis) => nearest(values, state.indices[axis]));
const planeAt = (places) => places.reduce((plane, at, axis) => plane * view.indices[axis].length + at, 0);

/** The view's width and height as it is shown. */
function shownSize() {
  const [top, bottom, left, right] = view.box;
  return turn.a ? [right - left, bottom - top] : [bottom - top, right - left];
}

function scaleOf(canvas) {
  const [width, height] = shownSize(), fitting = Math.min(canvas.width / width, canvas.height / height);
  return state.scale ?? (fitting > 1 ? Math.floor(fitting) : fitting); // whole multiples keep pixels square
}

/** From the result's (column, row) to a canvas. Whole offsets keep each pixel on the screen's own. */
function mapping(canvas) {
  const [row, column] = state.scale ? state.centre : middleOf(view.box);
  const matrix = new DOMMatrix().translate(canvas.width / 2, canvas.height / 2).scale(scaleOf(canvas)).multiply(turn).translate(-column, -row);
  [matrix.e, matrix.f] = [Math.round(matrix.e), Math.round(matrix.f)];
  return matrix;
}

function pointAt(canvas, clientX, clientY) {
  const box = canvas.getBoundingClientRect(), ratio = canvas.width / box.width;
  const { x, y } = mapping(canvas).inverse().transformPoint({ x: (clientX - box.left) * ratio, y: (clientY - box.top) * ratio });
  return [y, x];
}

function draw() {
  const [top, bottom, left, right] = view.box;
  for (const [id, canvas] of Object.entries(canvases)) {
    const size = canvas.getBoundingClientRect(), context = canvas.getContext("2d");
    [canvas.width, canvas.height] = [size.width, size.height].map((side) => Math.max(Math.round(side * devicePixelRatio), 1));
    const show = (sheet) => {
      context.setTransform(mapping(canvas));
      context.imageSmoothingEnabled = (scaleOf(canvas) * (right - left)) / sheet.width < 1;
      context.imageSmoothingQuality = "high";
      context.drawImage(sheet, left, top, right - left, bottom - top);
    };
    show(sheets[id === "compare" ? "after" : id]);
    if (id === "compare") {
      context.resetTransform();
      context.rect(0, 0, state.split * canvas.width, canvas.height);
      context.clip();
      show(sheets.before);
    }
  }
  const scale = scaleOf(canvases.compare);
  element("zoom").value = `${written(100 * scale, 1)}%${view.stride > 1 && scale * view.stride > 1 ? ", beyond this view's detail" : ""}`;
  element("pictures").classList.toggle("zoomed", state.scale !== null);
  element("divider").style.left = `${100 * state.split}%`;
  element("divider").setAttribute("aria-valuenow", Math.round(100 * state.split));
}

function bar(id, colours, labels) {
  element(id).style.setProperty("--colours", `linear-gradient(to right, ${colours.map((colour) => `rgb(${colour})`)})`);
  element(id).replaceChildren(...labels.map((text) => Object.assign(document.createElement("span"), { textContent: text })));
}

function paint() {
  const plane = planeAt(steps()), reach = channel.removedReach / view.stride, most = channel.stdReach;
  const background = element("flat").checked ? channel.background : null;
  const looks = { before: { ...look, background, gains: channel.gains }, removed: { low: -reach, high: reach || 1, curve: "linear" } };
  Object.assign(looks, { after: looks.before, std: { low: 0, high: most, curve: "linear", colours: VIRIDIS } });
  sheets = Object.fromEntries(Object.entries(view.layers).map(([name, layer]) => [name, painted(view, layer, plane, looks[name])]));
  const step = (look.high - look.low) / 1000;
  [element("low").value, element("high").value, element("curve").value] = [written(look.low, step), written(look.high, step), look.curve];
  bar("removed-bar", GREYS, [written(-reach), "0", withUnit(written(reach))]);
  if (canvases.std) {
    bar("std-bar", VIRIDIS, ["0", written(most / 2), withUnit(`${channel.stdMost > 1.01 * most ? "\u2265 " : ""}${written(most)}`)]);
    element("std-most").textContent = withUnit(written(channel.stdMost));
  }
  draw();
}

function valueAt(name, plane, point) {
  const layer = view.layers[name], at = placeIn(view, layer, ...point);
  return at < 0 ? NaN : greyAt(layer, plane, at);
}

function read(point) {
  if (placeIn(view, view.layers.after, ...point) < 0) return;
  const names = { before: "before", after: "after", removed: "removed", std: "error" }, plane = planeAt(steps());
  const values = Object.entries(names).filter(([name]) => view.layers[name]).map(([name, word]) => {
    const layer = view.layers[name], [, colours, rows, columns] = layer.shape, at = placeIn(view, layer, ...point);
    const numbers = Array.from({ length: colours }, (_, colour) => written(layer.values[(plane * colours + colour) * rows * columns + at], layer.step));
    return `${word} ${numbers.join(" / ")}`;
  });
  element("readout").textContent = withUnit(`Row ${Math.floor(point[0])}, column ${Math.floor(point[1])}${view.stride > 1 ? ` (means of ${view.stride} x ${view.stride})` : ""}: ${values.join(", ")}`);
}

/** The probe's values along each axis of a series, or a signal's along itself. */
function trace() {
  const [top, bottom, left, right] = view.box, here = steps(), [row, column] = state.probe.map(Math.floor);
  const lines = (values) => [["Before", values("before")], ["After", values("after")]];
  const figures = report.axes.flatMap(({ name, size, unit }, axis) => view.indices[axis].length < 2 ? [] : {
    title: `Row ${row}, column ${column} through the series. Click the picture to choose another pixel.`,
    xLabel: size ? unit : name,
    xs: view.indices[axis].map((index) => (size ? index * size : index + 1)),
    lines: lines((layer) => view.indices[axis].map((_, at) => valueAt(layer, planeAt(here.with(axis, at)), state.probe))),
  });
  if (isSignal) {
    const points = Array.from({ length: (bottom - top) * (right - left) }, (_, at) => (bottom - top > 1 ? [top + at, left] : [top, left + at]));
    const along = (layer) => points.map((point) => valueAt(layer, planeAt(here), point)), xs = points.map(([y, x]) => y + x);
    const errors = view.layers.std ? [["Error", along("std")]] : [];
    figures.splice(0, figures.length, { title: "The signal", xLabel: "Sample", xs, lines: lines(along) });
    figures.push({ title: "What was removed", xLabel: "Sample", xs, lines: [["Removed", along("removed")], ...errors] });
  }
  plots(element("traces"), figures);
}

function chart() {
  const number = report.channels.indexOf(channel), curves = report.curves[number];
  document.querySelectorAll(".verdict").forEach((verdict, at) => (verdict.hidden = at !== number));
  const lines = ([law, removed]) => [["The noise law", law], ["What was removed", removed]];
  plots(element("charts"), curves ? [
    { title: "Sigma at each level", xLabel: "Stored value", xs: curves.levels, lines: lines(curves.sigmas), fromZero: true },
    { title: "Relative power at each frequency", xLabel: "Cycles per pixel", xs: curves.frequencies, lines: lines(curves.powers), fromZero: true },
  ] : []);
}

function sliders() {
  element("axes").replaceChildren(...report.axes.map(({ name, length, size, unit }, axis) => {
    const label = document.createElement("label"), { indices } = channel.views.at(-1), values = indices[axis];
    const input = Object.assign(document.createElement("input"), { type: "range", max: values.length - 1, value: nearest(values, state.indices[axis]), disabled: values.length < 2 });
    const output = document.createElement("output"), shown = values.length < length ? `; the page has ${values.length}` : "";
    const describe = (index = values[input.value]) => (output.value = `${index + 1} of ${length}${size ? `, at ${written(index * size, size)} ${unit}` : ""}${shown}`);
    input.oninput = () => {
      state.indices[axis] = values[input.value];
      describe();
      if (view !== channel.views.at(-1)) return open(channel.views.length - 1); // only the last view has other planes
      for (const update of [paint, trace]) update();
      read(state.probe);
    };
    describe(view.indices[axis][steps()[axis]]);
    input.setAttribute("aria-label", name);
    label.append(name, input, output);
    return label;
  }));
}

/** Shows a view, around a `point` at full size if there is one. */
async function open(number, point) {
  const chosen = channel.views[number];
  document.body.setAttribute("aria-busy", true);
  await load(chosen);
  if (!channel.views.includes(chosen)) return; // another channel was chosen meanwhile
  const isElsewhere = String(chosen.box) !== String(view?.box), [width, height] = ((view = chosen), shownSize());
  if (point) Object.assign(state, { scale: Math.max(state.scale ?? 1, 1), centre: point, probe: point });
  else if (isElsewhere) state.scale = null;
  if (!state.probe || placeIn(view, view.layers.after, ...state.probe) < 0) state.probe = middleOf(view.box);
  element("view").value = number;
  element("pictures").style.setProperty("--aspect", width / height);
  if (!element("axes").contains(document.activeElement)) sliders();
  for (const update of [paint, trace]) update();
  if (point && state.scale < fittingScale()) zoomTo(fittingScale(), point);
  read(state.probe);
  document.body.removeAttribute("aria-busy");
}

function fittingScale() {
  const kept = state.scale, scale = ((state.scale = null), scaleOf(canvases.compare));
  state.scale = kept;
  return scale;
}

function resetLook() {
  look = { ...(element("flat").checked ? channel.background.look : channel.look) };
}

function choose(number) {
  const label = view?.label;
  channel = report.channels[number];
  element("view").replaceChildren(...channel.views.map((each, at) => new Option(each.label, at)));
  element("view-label").hidden = channel.views.length < 2;
  element("places").replaceChildren(...channel.places.map((place) =>
    Object.assign(document.createElement("button"), { textContent: place.label, onclick: () => open(place.view, [place.row, place.column]) })));
  [element("flat-label").hidden, element("flat").checked] = [!channel.background, channel.background?.subtracted];
  const brightest = channel.places.find((place) => place.label === "Brightest");
  state.probe ??= brightest && [brightest.row, brightest.column];
  resetLook();
  chart();
  return open(Math.max(channel.views.findIndex((each) => each.label === label), 0));
}

/** Sets the scale, and keeps the point `fixed` where it is on the screen. */
function zoomTo(scale, fixed, canvas = canvases.compare) {
  const before = scaleOf(canvas), centre = state.scale ? state.centre : middleOf(view.box);
  state.scale = Math.min(Math.max(scale, Math.min(fittingScale(), 1)), 64);
  moveTo(centre.map((at, axis) => (fixed ? fixed[axis] + ((at - fixed[axis]) * before) / state.scale : at)));
}

function moveTo([row, column]) {
  const [top, bottom, left, right] = view.box;
  state.centre = [Math.min(Math.max(row, top), bottom), Math.min(Math.max(column, left), right)];
  draw();
}

/** Moves the picture by so many of the screen's pixels. */
function pan(right, down) {
  if (!state.scale) return;
  const { x, y } = turn.inverse().transformPoint({ x: right / state.scale, y: down / state.scale });
  moveTo([state.centre[0] - y, state.centre[1] - x]);
}

const zoomBy = (factor) => zoomTo(2 ** Math.round(Math.log2(scaleOf(canvases.compare) * factor)));
const fit = () => ((state.scale = null), draw());

/** Black and white from the part of the result that is in the frame. */
function fitContrast() {
  const box = canvases.compare.getBoundingClientRect(), plane = planeAt(steps()), values = [];
  for (let at = 0; at < 40000; at++) {
    const point = pointAt(canvases.compare, box.left + (((at % 200) + 0.5) * box.width) / 200, box.top + ((Math.floor(at / 200) + 0.5) * box.height) / 200);
    const value = valueAt("after", plane, point);
    if (!Number.isNaN(value)) values.push(value - (element("flat").checked ? backgroundAt(channel.background, ...point) : 0));
  }
  values.sort((a, b) => a - b);
  if (values.length) [look.low, look.high] = [0.002, 0.998].map((share) => values[Math.floor(share * values.length)]);
  paint();
}

for (const canvas of Object.values(canvases)) {
  const fingers = new Map();
  const spreadOf = () => {
    const [[x0, y0], [x1, y1]] = fingers.values();
    return [Math.hypot(x1 - x0, y1 - y0), (x0 + x1) / 2, (y0 + y1) / 2];
  };
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    fingers.set(event.pointerId, [event.clientX, event.clientY]);
    read((state.probe = pointAt(canvas, event.clientX, event.clientY)));
    trace();
  };
  canvas.onpointerup = canvas.onpointercancel = (event) => fingers.delete(event.pointerId);
  canvas.onpointermove = (event) => {
    const from = fingers.get(event.pointerId), before = fingers.size === 2 && spreadOf();
    if (!from) return read(pointAt(canvas, event.clientX, event.clientY));
    fingers.set(event.pointerId, [event.clientX, event.clientY]);
    if (before) zoomTo((scaleOf(canvas) * spreadOf()[0]) / before[0], pointAt(canvas, before[1], before[2]), canvas);
    pan(...[event.clientX - from[0], event.clientY - from[1]].map((step) => (step * devicePixelRatio) / fingers.size));
  };
  canvas.ondblclick = (event) => zoomTo(2 * scaleOf(canvas), pointAt(canvas, event.clientX, event.clientY), canvas);
  canvas.onkeydown = (event) => {
    const step = Math.max(64 * devicePixelRatio, state.scale), arrows = { ArrowLeft: [step, 0], ArrowRight: [-step, 0], ArrowUp: [0, step], ArrowDown: [0, -step] };
    const keys = { "+": () => zoomBy(2), "=": () => zoomBy(2), "-": () => zoomBy(0.5), 1: () => zoomTo(1), 0: fit };
    const act = state.scale && arrows[event.key] ? () => pan(...arrows[event.key]) : keys[event.key];
    if (!act || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    act();
    read((state.probe = state.scale ? state.centre : state.probe));
    trace();
  };
}

const divide = (share) => ((state.split = Math.min(Math.max(share, 0), 1)), draw());
element("divider").onpointerdown = (event) => event.target.setPointerCapture(event.pointerId);
element("divider").onpointermove = (event) => {
  const box = element("compare").getBoundingClientRect();
  if (event.target.hasPointerCapture(event.pointerId)) divide((event.clientX - box.left) / box.width);
};
element("divider").onkeydown = (event) => {
  const share = { ArrowLeft: state.split - 0.05, ArrowRight: state.split + 0.05, Home: 0, End: 1 }[event.key];
  if (share === undefined) return;
  event.preventDefault();
  divide(share);
};
Object.entries({ in: () => zoomBy(2), out: () => zoomBy(0.5), actual: () => zoomTo(1), fit, contrast: fitContrast }).forEach(([id, act]) => (element(id).onclick = act));
for (const id of ["low", "high", "curve"]) {
  element(id).onchange = ({ target }) => ((look[id] = id === "curve" ? target.value : Number(target.value)), paint());
}
element("flat").onchange = () => (resetLook(), paint());
element("view").onchange = ({ target }) => open(Number(target.value));
element("channel").onchange = ({ target }) => choose(target.selectedIndex);
element("channel").append(...report.channels.map(({ name }) => new Option(name)));
element("channel-label").hidden = report.channels.length < 2;
element("pictures").hidden = isSignal;
choose(0).then(() => addEventListener("resize", () => [draw, trace, chart].forEach((update) => update())));
