// The surfaces of masks, shaded without WebGL, which hospital desktops and printing often lack.
// report/surfaces.py draws the same picture for Python, and holds the table of styles.
//
// Places are in millimetres: to the patient's left, the head and the front.

/**
 * @typedef {object} Style
 * @property {number} cell_mm The size of the cells in which voxels are counted.
 * @property {number} level The share of a cell that is filled at the surface.
 * @property {number} opacity Where the surface faces the viewer.
 *
 * @typedef {object} Mesh
 * @property {Float32Array} places Three numbers for each vertex.
 * @property {Float32Array} normals
 * @property {Uint32Array} quads Four vertices each, anticlockwise from outside.
 * @property {number[]} colour
 * @property {number} opacity
 */

const LIGHT = [-0.28, 0.36, 0.89];
const AMBIENT = 0.36;
// Opacities reach the pleura, where the lobes' smoother surface must still lie over them.
const SKIN_MM = 5;

/** A mesh for each of a layer's labels. @param {Style} style @returns {Mesh[]} */
export function meshesOf(labels, { shape, spacing }, parts, style) {
  const strides = spacing.map((mm) => Math.max(1, Math.round(style.cell_mm / mm)));
  // An empty cell on each side closes the surfaces.
  const grid = shape.map((size, n) => Math.ceil(size / strides[n]) + 2);
  const level = style.level * strides[0] * strides[1] * strides[2] - 0.01;
  return [...countedInCells(labels, shape, strides, grid)].map(([label, counts]) => {
    const { cells, quads } = surfaceNet(counts, grid, level);
    const places = new Float32Array(cells.length);
    const mm = (i, n) => ((cells[i + n] - 0.5) * strides[n] - 0.5) * spacing[n];
    for (let i = 0; i < cells.length; i += 3) {
      places[i] = mm(i, 2);
      places[i + 1] = mm(i, 0);
      places[i + 2] = -mm(i, 1);
    }
    // Taubin's smoothing takes out the steps of slices, and does not shrink a thin branch.
    const passes = Math.round(style.cell_mm ** 2 / 2) + 1;
    for (let pass = 0; pass < passes; pass++) for (const pull of [0.65, -0.55]) relax(places, quads, pull);
    const normals = normalsOf(places, quads, 3);
    return { places, normals, quads, colour: parts[label].colour, opacity: style.opacity };
  });
}

function countedInCells(labels, [slices, rows, columns], strides, grid) {
  const fields = [];
  const cellOfColumn = Int32Array.from({ length: columns }, (_, x) => Math.floor(x / strides[2]) + 1);
  for (let z = 0, i = 0; z < slices; z++) {
    for (let y = 0; y < rows; y++) {
      const first = ((Math.floor(z / strides[0]) + 1) * grid[1] + Math.floor(y / strides[1]) + 1) * grid[2];
      for (let x = 0; x < columns; x++, i++) {
        const label = labels[i];
        if (!label) continue;
        fields[label] ??= new Uint16Array(grid[0] * grid[1] * grid[2]);
        fields[label][first + cellOfColumn[x]]++;
      }
    }
  }
  return new Map(Object.entries(fields));
}

// Gibson's surface nets: a quad across each edge of the grid that the level crosses, and a vertex
// in each cube, at the mean of the crossings on its edges. `cells` has their places on the grid.
function surfaceNet(field, grid, level) {
  const steps = [grid[1] * grid[2], grid[2], 1];
  const vertexOfCube = new Int32Array(field.length);
  const [sums, crossings, quads] = [[], [], []];
  const addQuad = (i, axis) => {
    const [u, v] = [steps[(axis + 1) % 3], steps[(axis + 2) % 3]];
    const place = [Math.floor(i / steps[0]), Math.floor(i / steps[1]) % grid[1], i % grid[2]];
    place[axis] += (level - field[i]) / (field[i + steps[axis]] - field[i]);
    for (const cube of field[i] > level ? [i, i - v, i - u - v, i - u] : [i, i - u, i - u - v, i - v]) {
      if (!vertexOfCube[cube]) {
        vertexOfCube[cube] = crossings.push(0);
        sums.push(0, 0, 0);
      }
      const vertex = vertexOfCube[cube] - 1;
      crossings[vertex]++;
      for (let n = 0; n < 3; n++) sums[3 * vertex + n] += place[n];
      quads.push(vertex);
    }
  };
  for (let axis = 0; axis < 3; axis++) {
    for (let i = 0, step = steps[axis]; i < field.length - step; i++) {
      if (field[i] > level !== field[i + step] > level) addQuad(i, axis);
    }
  }
  return { cells: sums.map((sum, i) => sum / crossings[Math.floor(i / 3)]), quads: Uint32Array.from(quads) };
}

// Moves each vertex's three values by a share of the way to its neighbours' mean.
function relax(values, quads, share) {
  const [sums, counts] = [new Float32Array(values.length), new Uint8Array(values.length / 3)];
  for (let corner = 0; corner < quads.length; corner++) {
    const vertex = quads[corner];
    const next = quads[corner % 4 === 3 ? corner - 3 : corner + 1];
    counts[vertex]++;
    for (let n = 0; n < 3; n++) sums[3 * vertex + n] += values[3 * next + n];
  }
  for (let i = 0; i < values.length; i++) values[i] += share * (sums[i] / counts[(i / 3) | 0] - values[i]);
}

function normalsOf(places, quads, passes) {
  const normals = new Float32Array(places.length);
  for (let q = 0; q < quads.length; q += 4) {
    const diagonal = (from, n) => places[3 * quads[q + from + 2] + (n % 3)] - places[3 * quads[q + from] + (n % 3)];
    for (let n = 0; n < 3; n++) {
      const across = diagonal(0, n + 1) * diagonal(1, n + 2) - diagonal(0, n + 2) * diagonal(1, n + 1);
      for (let corner = q; corner < q + 4; corner++) normals[3 * quads[corner] + n] += across;
    }
  }
  for (let pass = 0; pass < passes; pass++) relax(normals, quads, 0.6);
  for (let i = 0; i < normals.length; i += 3) {
    const length = Math.sqrt(normals[i] ** 2 + normals[i + 1] ** 2 + normals[i + 2] ** 2) || 1;
    for (let n = i; n < i + 3; n++) normals[n] /= length;
  }
  return normals;
}

export const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];

// The screen's right, its top and the way to the viewer, who has gone `azimuth` degrees from the
// front towards the patient's left, and `elevation` degrees towards the head.
export function viewAxes(azimuth, elevation) {
  const [a, e] = [azimuth, elevation].map((degrees) => (degrees * Math.PI) / 180);
  return [
    [Math.cos(a), 0, -Math.sin(a)],
    [-Math.sin(a) * Math.sin(e), Math.cos(e), -Math.cos(a) * Math.sin(e)],
    [Math.sin(a) * Math.cos(e), Math.sin(e), Math.cos(a) * Math.cos(e)],
  ];
}

// The nearest of some surfaces at each pixel: how near it is, how lit, and of which mesh.
class DepthMap {
  constructor(width, height, meshes, { axes, centre, pixelsPerMm }) {
    this.width = width;
    this.height = height;
    this.meshes = meshes;
    this.nearness = new Float32Array(width * height).fill(-Infinity);
    this.light = new Float32Array(width * height);
    this.mesh = new Uint8Array(width * height);
    const [right, up, out] = axes;
    const lamp = [0, 1, 2].map((n) => dot(LIGHT, [right[n], up[n], out[n]]));
    for (const [number, { places, normals, quads }] of meshes.entries()) {
      const seen = new Float32Array((places.length / 3) * 4);
      const place = [0, 0, 0];
      for (let i = 0, j = 0; i < places.length; i += 3) {
        for (let n = 0; n < 3; n++) place[n] = places[i + n] - centre[n];
        seen[j++] = width / 2 + pixelsPerMm * dot(place, right) - 0.5;
        seen[j++] = height / 2 - pixelsPerMm * dot(place, up) - 0.5;
        seen[j++] = dot(place, out);
        seen[j++] = Math.max(0, normals[i] * lamp[0] + normals[i + 1] * lamp[1] + normals[i + 2] * lamp[2]);
      }
      for (let q = 0; q < quads.length; q += 4) {
        this.#addTriangle(seen, 4 * quads[q], 4 * quads[q + 1], 4 * quads[q + 2], number);
        this.#addTriangle(seen, 4 * quads[q], 4 * quads[q + 2], 4 * quads[q + 3], number);
      }
    }
  }

  #addTriangle(seen, a, b, c, mesh) {
    const ax = seen[a];
    const ay = seen[a + 1];
    const bx = seen[b] - ax;
    const by = seen[b + 1] - ay;
    const cx = seen[c] - ax;
    const cy = seen[c + 1] - ay;
    const area = bx * cy - by * cx;
    // It faces away.
    if (area >= 0) return;
    const { width, height, nearness, light } = this;
    const left = Math.max(0, Math.ceil(ax + Math.min(0, bx, cx)));
    const right = Math.min(width - 1, ax + Math.max(0, bx, cx));
    const bottom = Math.min(height - 1, ay + Math.max(0, by, cy));
    for (let y = Math.max(0, Math.ceil(ay + Math.min(0, by, cy))); y <= bottom; y++) {
      for (let x = left; x <= right; x++) {
        const ofB = ((x - ax) * cy - (y - ay) * cx) / area;
        const ofC = (bx * (y - ay) - by * (x - ax)) / area;
        const ofA = 1 - ofB - ofC;
        if (ofA < -1e-4 || ofB < -1e-4 || ofC < -1e-4) continue;
        const near = ofA * seen[a + 2] + ofB * seen[b + 2] + ofC * seen[c + 2];
        const pixel = y * width + x;
        if (near <= nearness[pixel]) continue;
        nearness[pixel] = near;
        light[pixel] = ofA * seen[a + 3] + ofB * seen[b + 3] + ofC * seen[c + 3];
        this.mesh[pixel] = mesh;
      }
    }
  }
}

/**
 * Paints the meshes on white, the most opaque first.
 * @param {ImageData} image @param {Mesh[]} meshes
 * @returns {Float32Array} How near the most opaque surface at each pixel lies to the viewer.
 */
export function paintSurfaces({ data, width, height }, meshes, camera) {
  const firmest = new Float32Array(width * height).fill(-Infinity);
  data.fill(255);
  for (const opacity of [...new Set(meshes.map((mesh) => mesh.opacity))].sort((a, b) => b - a)) {
    const map = new DepthMap(width, height, meshes.filter((mesh) => mesh.opacity === opacity), camera);
    for (let pixel = 0; pixel < firmest.length; pixel++) {
      if (!(map.nearness[pixel] + SKIN_MM > firmest[pixel])) continue;
      const alone = firmest[pixel] === -Infinity;
      if (alone) firmest[pixel] = map.nearness[pixel];
      const { colour } = map.meshes[map.mesh[pixel]];
      const shade = 1 - map.light[pixel];
      // Glass shows most at its rim. Over another surface it tints less, or ground glass would pass for consolidation.
      const cover = (opacity + (1 - opacity) * 0.6 * shade * shade) * (alone ? 1 : opacity);
      const brightness = 1 - (1 - AMBIENT) * shade * Math.max(opacity, 0.5);
      for (let n = 0; n < 3; n++) data[4 * pixel + n] += cover * (colour[n] * brightness - data[4 * pixel + n]);
    }
  }
  return firmest;
}
