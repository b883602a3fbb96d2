"""What every page shares: the layout, the charts, and a server that asks for a token."""
