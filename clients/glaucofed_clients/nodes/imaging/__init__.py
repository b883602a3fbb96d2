"""The imaging node: a CNN-LSTM over an eye's fundus photos."""
