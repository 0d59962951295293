"""Exports: one step of a model for Paddle Inference or ONNX Runtime, in a folder with a manifest."""

from parlzoo.exporting.converting import onnx_available
from parlzoo.exporting.writing import export, export_agent

__all__ = ["export", "export_agent", "onnx_available"]
