"""The operator's side: rounds, aggregation, enrolment and reports."""

import glaucofed_common  # noqa: F401  (switches telemetry off before Flower is imported)
