"use strict";
(async () => {
  const data = JSON.parse(document.getElementById("volume").textContent);
  const [slices, rows, columns] = data.shape;
  const viewer = document.getElementById("viewer");
  const canvas = viewer.querySelector("canvas");
  const slider = viewer.querySelector("input");
  const counts = { axial: slices, coronal: rows };
  const index = { ...data.start };
  const shown = { lobes: true, lesions: true };
  let plane = "axial";
  let drawnLabels;

  async function unpack(sheets, divisor) {
    const voxels = new Uint8Array(slices * rows * columns);
    const context = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
    let next = 0;
    for (const url of sheets) {
      const sheet = new Image();
      await new Promise((loaded) => Object.assign(sheet, { onload: loaded, src: url }));
      Object.assign(context.canvas, { width: sheet.width, height: sheet.height });
      context.drawImage(sheet, 0, 0);
      const pixels = context.getImageData(0, 0, sheet.width, sheet.height).data;
      for (let i = 0; i < pixels.length; i += 4) voxels[next++] = Math.round(pixels[i] / divisor);
    }
    return voxels;
  }
  const [grey, labels] = await Promise.all([unpack(data.grey, 1), unpack(data.labels, data.labelGrey)]);

  function currentPlane() {
    const area = rows * columns;
    if (plane === "axial") {
      const start = index.axial * area;
      return [grey.subarray(start, start + area), labels.subarray(start, start + area)];
    }
    const height = Math.max(1, Math.round(slices * data.slicePixels));
    const planeGrey = new Uint8Array(height * columns);
    const planeLabels = new Uint8Array(height * columns);
    const rowOf = (slice) => slice * area + index.coronal * columns;
    for (let y = 0; y < height; y++) {
      const position = Math.min(Math.max((y + 0.5) / data.slicePixels - 0.5, 0), slices - 1);
      const [above, below, nearest] = [Math.floor, Math.ceil, Math.round].map((f) => rowOf(f(position)));
      const share = position % 1;
      for (let x = 0; x < columns; x++) {
        planeGrey[y * columns + x] = grey[above + x] * (1 - share) + grey[below + x] * share;
        planeLabels[y * columns + x] = labels[nearest + x];
      }
    }
    return [planeGrey, planeLabels];
  }

  const lobeAt = (i) => Math.floor(drawnLabels[i] / data.kinds);

  function draw() {
    let planeGrey;
    [planeGrey, drawnLabels] = currentPlane();
    const image = new ImageData(columns, planeGrey.length / columns);
    for (let i = 0; i < planeGrey.length; i++) {
      const lobe = lobeAt(i);
      let colour = null;
      let opacity = 1;
      if (shown.lobes && lobe && [-1, 1, -columns, columns].some((step) => lobeAt(i + step) !== lobe)) {
        colour = data.lobeColours[lobe];
      } else if (shown.lesions) {
        colour = data.lesionColours[drawnLabels[i] % data.kinds];
        opacity = data.lesionOpacity;
      }
      for (let c = 0; c < 3; c++) {
        image.data[4 * i + c] = colour ? planeGrey[i] * (1 - opacity) + colour[c] * opacity : planeGrey[i];
      }
      image.data[4 * i + 3] = 255;
    }
    Object.assign(canvas, { width: image.width, height: image.height });
    canvas.getContext("2d").putImageData(image, 0, 0);
    slider.max = counts[plane] - 1;
    slider.value = index[plane];
    document.getElementById("position").value =
      plane === "axial" ? `Axial ${data.sliceNumbers[index.axial]}` : `Coronal ${index.coronal + 1}`;
    document.getElementById("pointed").value = "";
    for (const button of viewer.querySelectorAll("button")) {
      button.setAttribute("aria-pressed", button.dataset.plane === plane || shown[button.dataset.overlay] === true);
    }
  }

  function goTo(wanted) {
    index[plane] = Math.min(Math.max(wanted, 0), counts[plane] - 1);
    draw();
  }
  const move = (steps) => goTo(index[plane] + steps);
  const turn = (wanted) => { plane = wanted; draw(); };
  const toggle = (overlay) => { shown[overlay] = !shown[overlay]; draw(); };

  // The picture is centred in the canvas's box, with bars where their shapes differ.
  function pixelUnder(event) {
    const scale = Math.min(canvas.clientWidth / canvas.width, canvas.clientHeight / canvas.height);
    const x = Math.floor((event.offsetX - canvas.clientWidth / 2) / scale + canvas.width / 2);
    const y = Math.floor((event.offsetY - canvas.clientHeight / 2) / scale + canvas.height / 2);
    return x >= 0 && x < canvas.width && y >= 0 && y < canvas.height ? { x, y } : null;
  }

  const keys = {
    ArrowUp: () => move(-1), ArrowLeft: () => move(-1), ArrowDown: () => move(1), ArrowRight: () => move(1),
    PageUp: () => move(-10), PageDown: () => move(10), Home: () => goTo(0), End: () => goTo(Infinity),
    a: () => turn("axial"), c: () => turn("coronal"), l: () => toggle("lobes"), o: () => toggle("lesions"),
  };
  document.addEventListener("keydown", (event) => {
    const action = keys[event.key] ?? keys[event.key.toLowerCase()];
    const inViewer = viewer.contains(document.activeElement) || viewer.matches(":hover");
    const scrollsPage = /Up|Down|Home|End/.test(event.key);
    if (action && (inViewer || !scrollsPage) && !(event.ctrlKey || event.metaKey || event.altKey)) {
      event.preventDefault();
      action();
    }
  });
  // A mouse notch is one slice; a trackpad's many small steps add up to one.
  let scrolled = 0;
  canvas.addEventListener("wheel", (event) => {
    if (event.ctrlKey) return;
    event.preventDefault();
    scrolled += event.deltaY * (event.deltaMode ? 40 : 1);
    if (Math.abs(scrolled) >= 30) {
      move(Math.sign(scrolled));
      scrolled = 0;
    }
  }, { passive: false });
  canvas.addEventListener("mousemove", (event) => {
    const pixel = pixelUnder(event);
    const label = pixel ? drawnLabels[pixel.y * columns + pixel.x] : 0;
    const names = [data.lobeNames[Math.floor(label / data.kinds)], data.lesionNames[label % data.kinds]];
    document.getElementById("pointed").value = names.filter(Boolean).join(", ");
  });
  canvas.addEventListener("dblclick", (event) => {
    const pixel = pixelUnder(event);
    if (!pixel) return;
    plane = plane === "axial" ? "coronal" : "axial";
    goTo(plane === "coronal" ? pixel.y : Math.floor(pixel.y / data.slicePixels));
  });
  slider.addEventListener("input", () => goTo(Number(slider.value)));
  for (const button of viewer.querySelectorAll("button")) {
    button.addEventListener("click", () => (button.dataset.plane ? turn(button.dataset.plane) : toggle(button.dataset.overlay)));
  }
  draw();
  viewer.hidden = false;
})();
