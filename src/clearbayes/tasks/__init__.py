"""The task functions, and the path from the user's array to an `Estimate` that they share."""
