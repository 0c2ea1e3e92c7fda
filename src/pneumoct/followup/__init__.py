"""What changed between two scans of one patient. `compare` takes the steps in this order:

| Module | Step |
|---|---|
| `chest` | Each scan is resampled to an upright working grid |
| `registration` | The earlier chest is laid over the later one |
| `qc` | Two patients are refused, and a failed registration withholds the map |
| `change_map` | New, resolved and persistent opacity |
| `foci` | Each focus is matched: new, grown, shrunk, gone or unchanged |
| `protocol` | Densitometry, airways and vessels, where the protocols allow |
| `regions`, `verdict` | Each lobe's figures, whether it is worse, and the sentence |
| `document` | change.json |
"""
