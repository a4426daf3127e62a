"""The prior across the views of a series: frames, dates, slices or bands."""
