"""Dirichlet processes in JAX.

The public names are listed in `__init__.pyi` and imported on first use, so that `import dpjax` and
`dpjax --help` do not wait for JAX.
"""

import lazy_loader

from dpjax.core import forks as _forks

__version__ = "0.3.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

_forks.watch()
