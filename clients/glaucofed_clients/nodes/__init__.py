"""The site's half of each task. Nodes know no transport."""
