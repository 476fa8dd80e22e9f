"""Opening a run's folder, and the numbers by which its parts are compared."""

from dpjax.app.results.loading import Results, load_results

__all__ = ["Results", "load_results"]
