"""What the server, the sites and the devices share."""

import os

__version__ = "0.1.0"
PROTOCOL = 1  # raised whenever a server and a site of different releases could misunderstand each other

# Flower reads these when it is imported, and child processes inherit them.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
os.environ["FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
