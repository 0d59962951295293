"""Exports: one step of a model for Paddle Inference or ONNX Runtime, in a folder with a manifest."""

from parlzoo.exports.exporter import export, export_agent
from parlzoo.exports.onnx import onnx_available

__all__ = ["export", "export_agent", "onnx_available"]
