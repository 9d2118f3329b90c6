"""What optimum needs of `onnxruntime.transformers` to run a model, where that is not installed."""
