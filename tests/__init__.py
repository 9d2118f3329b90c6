"""The tests, imported from the root of the checkout.

This folder must never be on `sys.path` itself, or `onnx/` and `torch/` would shadow the packages.
"""
