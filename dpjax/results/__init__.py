"""What every model shares: runs of many chains, diagnostics, the fit object and its file."""
