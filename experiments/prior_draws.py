"""What a Dirichlet-process prior looks like: six urns at each of two concentrations."""

from experiments import study


def main() -> None:
    options = study.parser("prior_draws", __doc__).parse_args()
    results = study.run(options, "prior_draws")
    urns = results[0]["urns"]
    figure, axes = study.figure(2, 6, (12, 4.2), sharex=True, sharey=True)
    for row, alpha, values in zip(
        axes, urns["concentration"].values, urns["values"].values, strict=True
    ):
        study.urn_row(row, values, f"concentration {alpha:g}", (-3.5, 3.5))
    print(results.table.to_string(index=False))
    study.save(figure, options)


if __name__ == "__main__":
    main()
