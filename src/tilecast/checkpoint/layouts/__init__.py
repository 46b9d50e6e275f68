"""Other tools' layouts of quantized models. docs/interchange.md lists them."""
