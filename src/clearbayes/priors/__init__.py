"""What is believed of the clean image, or of its coefficients, before it is observed."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
