"""Remove from web crawls what publishers have refused to machine learning, and keep the evidence."""

import lazy_loader

# The public names are in __init__.pyi. Each is imported on first use, so that a command loads only what it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
