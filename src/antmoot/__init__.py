"""More right answers per token from any language model."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that `antmoot --help` starts at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
