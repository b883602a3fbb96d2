"""The networks. They know nothing of federation."""
