"""Tuned kernels for eager mode on a CPU, built from Paddle's own ops on the ordinary layers' parameters."""

from parlzoo.layers.kernels.dispatch import fits_lstm_scan, project, run_layers, to_float
from parlzoo.layers.kernels.lstm import lstm_scan

__all__ = ["fits_lstm_scan", "lstm_scan", "project", "run_layers", "to_float"]
