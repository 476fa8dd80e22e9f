"""Small real data sets, as distributed with R. See `CREDITS`."""

from importlib import resources
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pandas import DataFrame

CREDITS = {
    "galaxies": (
        "Velocities in km/s of 82 galaxies: Postman, Huchra and Geller (1986), Astronomical "
        "Journal 92, and Roeder (1990), JASA 85; as in R's MASS package (Venables and Ripley)."
    ),
    "faithful": (
        "Eruption and waiting times in minutes of the Old Faithful geyser: Härdle (1991), "
        "Smoothing Techniques, and Azzalini and Bowman (1990), Applied Statistics 39; as in R."
    ),
    "chick_weight": (
        "Weights in grams of 50 chicks by day: Crowder and Hand (1990), Analysis of Repeated "
        "Measures; as R's ChickWeight."
    ),
}


def load(name: str) -> "DataFrame":
    """The data set called "galaxies", "faithful" or "chick_weight"."""
    import pandas

    if name not in CREDITS:
        raise ValueError(f"there is no data set {name!r}; there are {', '.join(CREDITS)}")
    with (resources.files(__name__) / f"{name}.csv").open("rb") as file:
        return pandas.read_csv(file)
