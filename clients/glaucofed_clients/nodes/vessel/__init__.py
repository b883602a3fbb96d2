"""The vessel node: a federated segmenter for fundus photos and angiograms, and the measures of its masks."""
