"""Other tools' layouts of quantized models. docs/models.md lists them."""
