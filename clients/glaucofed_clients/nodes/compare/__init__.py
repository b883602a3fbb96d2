"""The node for studies that rank biomarker sets or sequence models, out of fold."""
