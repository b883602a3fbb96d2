"""The TRI-LSTM at a site: the tabular node, plus the decision graphs."""
