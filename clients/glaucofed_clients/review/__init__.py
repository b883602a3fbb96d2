"""The page for a hospital's security reviewer, from the site's real configuration."""
