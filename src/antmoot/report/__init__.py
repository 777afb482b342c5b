"""Results as files: a comparison in JSON, Markdown and HTML, and the viewer of one result."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
