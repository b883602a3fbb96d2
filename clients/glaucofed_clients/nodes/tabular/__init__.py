"""The tabular node: any network over a table of biomarkers."""
