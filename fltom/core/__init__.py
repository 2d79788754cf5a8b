"""What every layer uses: flat views of a model, verdicts, the pure aggregation rules, seeds and safe files."""
