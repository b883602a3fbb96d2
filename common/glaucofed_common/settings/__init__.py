"""Each model's keys in a run file. Nothing here imports torch."""
