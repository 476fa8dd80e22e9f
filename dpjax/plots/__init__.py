"""Plots. Each draws on `ax`, or on a new figure if there is none, and returns the axes."""

from dpjax.plots.densities import density
from dpjax.plots.groups import clusters, differences
from dpjax.plots.growth import subject, trajectories
from dpjax.plots.partitions import coclustering, num_clusters, trace
from dpjax.plots.strata import proportions
from dpjax.plots.sweeps import clusters_by_concentration, evidence, partition_path
from dpjax.plots.urns import urn_values

__all__ = [
    "clusters",
    "clusters_by_concentration",
    "coclustering",
    "density",
    "differences",
    "evidence",
    "num_clusters",
    "partition_path",
    "proportions",
    "subject",
    "trace",
    "trajectories",
    "urn_values",
]
