"""Seeded images, masks and parameter files. PyRadiomics' environment runs this too."""

import zlib

import numpy as np
import SimpleITK

PIXEL_TYPES = ("int16", "float32", "float64", "uint16", "uint8", "int32")
SPACINGS_MM = (0.5, 0.703125, 0.75, 0.976562, 1.0, 1.25, 1.40625, 1.5, 2.0, 2.5, 3.0, 5.0)
MASKS = ("ball", "ragged", "border", "one_slice", "two_parts", "one_row", "one_voxel", "ragged")
INTERPOLATORS = [
    "BSpline",
    "BSpline",
    "BSpline",
    "Linear",
    "NearestNeighbor",
    "Gaussian",
    "LanczosWindowedSinc",
]
SIMPLE_FILTERS = ("Square", "SquareRoot", "Logarithm", "Exponential", "Gradient")
FAMILIES = ("firstorder", "glcm", "gldm", "glrlm", "glszm", "ngtdm")
# Seeds, with the image's largest side. The larger images take the Laplacian's other route.
KEPT_STUDIES = [(seed, 22) for seed in range(90) if seed not in (18, 43)]
KEPT_STUDIES += [(seed, 64) for seed in range(1000, 1006)]
# Of the filtered images' features, each study keeps every so many, from a start of its own.
_KEPT_ONE_IN = 11


def kept_values(result, seed):
    """The checksum of an extractor's keys, and a share of its numbers."""
    checksum = zlib.crc32(" ".join(result).encode())
    texts = ("Versions", "Configuration", "Dimensionality")
    numbers = []
    for index, (name, value) in enumerate(result.items()):
        if name.startswith("diagnostics"):
            if seed % 4 == 0 and not any(text in name for text in texts):
                numbers += [int(value[:7], 16)] if "Hash" in name else np.ravel(value).tolist()
        elif "shape" in name or (index + seed) % (3 if "original" in name else _KEPT_ONE_IN) == 0:
            numbers.append(value)
    return [checksum, *(float(f"{float(number):.8g}") for number in numbers)]


def random_study(seed, largest=22):
    """An image, a mask and parameters. RandomState's streams are frozen across NumPy versions."""
    rng = np.random.RandomState(seed)

    def pick(options):
        return options[rng.randint(len(options))]

    dimensions = 2 if seed % 9 == 8 else 3
    shape = tuple(rng.randint(largest // 2, largest, dimensions))
    pixel_type, kind = PIXEL_TYPES[seed % len(PIXEL_TYPES)], pick(MASKS)
    values = _values(rng, shape, pixel_type)
    labels = _mask(rng, shape, kind) * pick([1, 1, 3])
    spacing = [pick(SPACINGS_MM[:9])] * 2 + [pick(SPACINGS_MM)]
    direction = np.diag(rng.choice([-1.0, 1.0], dimensions))
    if rng.rand() < 0.25:
        cosine, sine = pick([(0.6, 0.8), (0.96, -0.28)])
        direction[-2:, -2:] = [[cosine, -sine], [sine, cosine]]
    origin = np.round(rng.uniform(-200, 200, dimensions), 2)
    image, mask = (SimpleITK.GetImageFromArray(part) for part in (values, labels.astype(np.uint8)))
    for part in (image, mask):
        part.SetSpacing(spacing[:dimensions])
        part.SetOrigin(origin.tolist())
        part.SetDirection(direction.ravel().tolist())
    setting = {"label": int(labels.max())} | _setting(rng, pick, dimensions)
    if rng.rand() < 0.2 and kind != "border":
        mask = mask[(slice(1, -1),) * dimensions]
        setting["correctMask"] = True
    if kind == "one_row":
        setting["minimumROIDimensions"] = 1
    classes = dict.fromkeys(("shape", *FAMILIES))
    if dimensions == 2 or kind == "one_slice":
        classes["shape2D"] = None
        setting |= {"force2D": True, "force2Ddimension": 0} if dimensions == 3 else {}
    return (
        image,
        mask,
        {"setting": setting, "imageType": _types(rng, pick), "featureClass": classes},
    )


def _values(rng, shape, pixel_type):
    values = rng.normal(0, 1, shape)
    for axis in range(len(shape)):
        values = values + np.roll(values, 1, axis)
    centre, spread = {"uint8": (100, 20), "uint16": (400, 70)}.get(pixel_type, (-400, 90))
    values = centre + spread * values
    if pixel_type.startswith("uint"):
        values = values.clip(0, np.iinfo(pixel_type).max)
    return values.astype(pixel_type)


def _mask(rng, shape, kind):
    places = np.indices(shape)
    radii = sum(
        ((place - n / 2) / (n * rng.uniform(0.25, 0.4))) ** 2
        for place, n in zip(places, shape, strict=True)
    )
    mask = radii < 1
    if kind == "ragged":
        mask &= rng.rand(*shape) < 0.6
    elif kind == "border":
        mask = (radii > 1.2) & (rng.rand(*shape) < 0.9)
    elif kind == "two_parts":
        mask &= np.abs(places[-1] - shape[-1] // 2) > 1
    thin_axes = {"one_slice": len(shape) - 2, "one_row": len(shape) - 1, "one_voxel": len(shape)}
    for axis in range(thin_axes.get(kind, 0)):
        mask &= places[axis] == shape[axis] // 2
    return mask


def _setting(rng, pick, dimensions):
    spacing = [pick([1, 1.15, 1.5, 2, 0.8])] * 2 + [pick([1, 1.15, 2, 3, 0])]
    resampling = {"resampledPixelSpacing": spacing[:dimensions]}
    normalising = {"normalize": True, "normalizeScale": 100, "voxelArrayShift": 300}
    choices = [
        (0.5, {"binWidth": pick([5, 10, 12.5, 33.3])}),
        (0.25, {"binCount": pick([8, 32, 100])}),
        (0.6, resampling | {"interpolator": f"sitk{pick(INTERPOLATORS)}"}),
        (0.3, {"padDistance": pick([0, 2, 10])}),
        (0.3, {"preCrop": True}),
        (0.2, normalising | pick([{}, {"removeOutliers": 1.5}])),
        (0.2, {"force2D": True, "force2Ddimension": int(rng.randint(dimensions))}),
        (0.25, {"distances": pick([[2], [1, 2], [1, 3]])}),
        (0.25, {"weightingNorm": pick(["euclidean", "manhattan", "infinity", "no_weighting"])}),
        (0.15, {"symmetricalGLCM": False}),
        (0.2, {"gldm_a": pick([1, 3])}),
        (0.15, {"resegmentRange": [-1.2, 1.5], "resegmentMode": "sigma"}),
        (0.1, {"resegmentRange": [-3.5, 0.8], "resegmentMode": "relative"}),
        (0.1, {"resegmentRange": pick([[-500], [-600, 450.5]]), "resegmentMode": "absolute"}),
        (0.3, {"resegmentShape": True}),
    ]
    return {
        key: value
        for chance, group in choices
        if rng.rand() < chance
        for key, value in group.items()
    }


def _types(rng, pick):
    types = {"Original": {}, pick(SIMPLE_FILTERS): pick([{}, {"binCount": 16}])}
    if rng.rand() < 0.5:
        types["LoG"] = {"sigma": [pick([1, 1.5, 2.0, 3.0])]}
    if rng.rand() < 0.4:
        types["Wavelet"] = pick(
            [
                {},
                {"wavelet": "haar"},
                {"wavelet": "db2", "level": 2},
                {"wavelet": "bior1.3", "start_level": 1},
            ]
        )
    return types
