"""What is wrong with a site's data: single values, whole columns, and what would flatter a model."""
