"""From frames to Q-values: encoders, layers and heads, with their NumPy and ONNX forms."""
