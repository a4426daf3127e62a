for (const section of document.querySelectorAll("section")) {
  // The pictures of a section move together. x and y are the corner, as shares of the frame.
  let zoom = 1, x = 0, y = 0;
  const show = () => {
    [x, y] = [x, y].map((corner) => Math.min(0, Math.max(1 - zoom, corner)));
    section.style.setProperty("--view", `translate(${100 * x}%, ${100 * y}%) scale(${zoom})`);
  };
  const magnify = (factor, across = 0.5, down = 0.5) => {
    factor = Math.min(64, Math.max(1, zoom * factor)) / zoom;
    [zoom, x, y] = [zoom * factor, across + (x - across) * factor, down + (y - down) * factor];
    show();
  };
  section.querySelector("input").oninput = (event) => section.style.setProperty("--split", `${event.target.value}%`);
  for (const button of section.querySelectorAll("button")) button.onclick = () => magnify(Number(button.dataset.zoom));
  for (const frame of section.querySelectorAll(".frame")) {
    frame.ondblclick = (event) => {
      const box = frame.getBoundingClientRect();
      magnify(2, (event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height);
    };
    frame.onpointermove = (event) => {
      if (!event.buttons) return;
      x += event.movementX / frame.clientWidth;
      y += event.movementY / frame.clientHeight;
      show();
    };
  }
}
