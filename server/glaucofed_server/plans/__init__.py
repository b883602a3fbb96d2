"""The server's half of each task. A plan yields instructions and reads totals."""
