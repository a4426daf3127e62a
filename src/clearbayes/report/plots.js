// Line plots, drawn at the size that they have on the screen so that their labels stay legible.

function svg(name, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return element;
}

/** Round values from `low` to `high`, about `count` of them. */
function ticks(low, high, count) {
  const rough = (high - low) / count, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough), first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, at) => [(first + at) * step, written((first + at) * step, step)]);
}

/** Adds a figure of `lines`, each a name and its values at the places `xs`. The last is drawn strongest. */
function plot(parent, { title, xLabel, xs, lines, fromZero = false }) {
  const figure = parent.appendChild(document.createElement("figure"));
  figure.appendChild(document.createElement("figcaption")).textContent = title;
  return () => {
    const width = figure.clientWidth, height = 230, [left, right, top, bottom] = [62, width - 14, 26, height - 40];
    const range = (values) => {
      const known = values.filter(Number.isFinite), low = known.reduce((a, b) => Math.min(a, b), Infinity), high = known.reduce((a, b) => Math.max(a, b), -Infinity);
      return known.length ? [low, high > low ? high : low + (Math.abs(low) || 1)] : [0, 1];
    };
    const [x0, x1] = range(xs), [y0, y1] = range([...lines.flatMap(([, values]) => values), ...(fromZero ? [0] : [])]);
    const x = (value) => left + ((value - x0) / (x1 - x0)) * (right - left), y = (value) => bottom - ((value - y0) / (y1 - y0)) * (bottom - top);
    const chart = svg("svg", { width, height, role: "img", "aria-label": title });
    for (const [value, label] of ticks(y0, y1, 4)) {
      chart.append(svg("path", { d: `M${left} ${y(value)}H${right}`, stroke: "#e3e3e3" }), svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, label));
    }
    for (const [value, label] of ticks(x0, x1, width / 110)) chart.append(svg("text", { x: x(value), y: bottom + 17, "text-anchor": "middle" }, label));
    chart.append(svg("text", { x: (left + right) / 2, y: height - 4, "text-anchor": "middle" }, xLabel));
    lines.forEach(([name, values], index) => {
      const colour = index < lines.length - 1 ? "#767676" : "#c2410c";
      const d = values.map((value, at) => (Number.isFinite(value) ? `${Number.isFinite(values[at - 1]) ? "L" : "M"}${x(xs[at]).toFixed(1)} ${y(value).toFixed(1)}` : "")).join("");
      chart.append(svg("path", { d, fill: "none", stroke: colour, "stroke-width": 1 + index }), svg("text", { x: left + 130 * index, y: 14, fill: colour }, name));
    });
    figure.append(chart);
  };
}

/** Replaces what `parent` holds by these plots. Their widths are known only once all of them are there. */
function plots(parent, figures) {
  parent.replaceChildren();
  for (const draw of figures.map((figure) => plot(parent, figure))) draw();
}
