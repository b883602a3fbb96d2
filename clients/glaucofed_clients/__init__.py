"""The hospital's side: store, import, nodes, devices and the clinic page."""

import glaucofed_common  # noqa: F401  (switches telemetry off before Flower is imported)
