"use strict";
// The values of a view, and their colours.

const report = JSON.parse(document.getElementById("data").textContent);
const MISSING = -(2 ** 31);
const VIRIDIS = [[68, 1, 84], [71, 45, 123], [59, 82, 139], [44, 114, 142], [33, 145, 140], [40, 174, 128], [94, 201, 98], [173, 220, 48], [253, 231, 37]];
const GREYS = [[0, 0, 0], [255, 255, 255]];
const CURVES = { linear: (x) => x, sqrt: Math.sqrt, asinh: (x) => Math.asinh(30 * x) / Math.asinh(30) };

/** Undoes display._packed: a layer gets its values, as (planes, colours, rows, columns). */
async function unpack(layer) {
  if (layer.values) return;
  const text = atob(layer.data), packed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const size = bytes.length / 4, values = new Float64Array(size);
  for (let at = 0, count = 0; at < size; at++) {
    const folded = bytes[at] | (bytes[at + size] << 8) | (bytes[at + 2 * size] << 16) | (bytes[at + 3 * size] << 24);
    count = (count + ((folded >>> 1) ^ -(folded & 1))) | 0;
    values[at] = count === MISSING ? NaN : layer.zero + layer.step * count;
  }
  layer.values = values;
}

/** The mean over the colours at one place of a layer's array. */
function greyAt(layer, plane, at) {
  const [, colours, rows, columns] = layer.shape;
  let sum = 0;
  for (let colour = 0; colour < colours; colour++) sum += layer.values[(plane * colours + colour) * rows * columns + at];
  return sum / colours;
}

/** Unpacks a view. Where the result is on the input's grid, what was removed is their difference. */
async function load(view) {
  const { before, after } = view.layers;
  await Promise.all(Object.values(view.layers).map(unpack));
  if (view.layers.removed) return;
  const values = before.values.map((value, at) => value - after.values[at]);
  view.layers.removed = { shape: before.shape, step: Math.max(before.step, after.step), values };
}

/** Where a point of the result lies in a layer's plane; -1 outside the view. */
function placeIn(view, layer, row, column) {
  const [top, bottom, left, right] = view.box, [, , rows, columns] = layer.shape;
  if (row < top || row >= bottom || column < left || column >= right) return -1;
  return Math.floor(((row - top) * rows) / (bottom - top)) * columns + Math.floor(((column - left) * columns) / (right - left));
}

/** The smooth background at a point of the result. Its grid has one more cell on every side. */
function backgroundAt({ grid }, row, column) {
  const y = (row / report.extent[0]) * (grid.length - 2) + 0.5, x = (column / report.extent[1]) * (grid[0].length - 2) + 0.5;
  const i = Math.floor(y), j = Math.floor(x), along = (line) => line[j] + (x - j) * (line[j + 1] - line[j]);
  return along(grid[i]) + (y - i) * (along(grid[i + 1]) - along(grid[i]));
}

/** One plane as a canvas. `look` has low, high and curve, and may have colours, gains and a background to subtract. */
function painted(view, layer, plane, look) {
  const [, colours, rows, columns] = layer.shape, area = rows * columns, [top, bottom, left, right] = view.box;
  const picture = new ImageData(columns, rows), pixels = picture.data, table = look.colours ?? GREYS;
  const curve = CURVES[look.curve], span = look.high - look.low || 1, first = plane * colours * area;
  for (let at = 0; at < area; at++) {
    const row = top + ((Math.floor(at / columns) + 0.5) * (bottom - top)) / rows, column = left + (((at % columns) + 0.5) * (right - left)) / columns;
    const black = look.low + (look.background ? backgroundAt(look.background, row, column) : 0);
    let isMissing = false;
    for (let colour = 0; colour < 3; colour++) {
      const share = (((layer.values[first + (colour % colours) * area + at] - black) / span) * (look.gains?.[colour] ?? 1));
      const place = curve(Math.min(Math.max(share, 0), 1)) * (table.length - 1), lower = Math.min(Math.floor(place), table.length - 2);
      if (Number.isNaN(share)) isMissing = true;
      else pixels[4 * at + colour] = table[lower][colour] + (place - lower) * (table[lower + 1][colour] - table[lower][colour]);
    }
    if (isMissing) pixels.set([255, 0, 200], 4 * at);
    pixels[4 * at + 3] = 255;
  }
  const canvas = Object.assign(document.createElement("canvas"), { width: columns, height: rows });
  canvas.getContext("2d").putImageData(picture, 0, 0);
  return canvas;
}

/** A number with no more digits than a `step` of its values justifies. */
function written(value, step = Math.abs(value) / 300) {
  if (Number.isNaN(value)) return "missing";
  const digits = value && step ? Math.floor(Math.log10(Math.abs(value))) - Math.floor(Math.log10(Math.abs(step))) + 1 : 1;
  return String(Number(value.toPrecision(Math.min(Math.max(digits, 1), 15))));
}
