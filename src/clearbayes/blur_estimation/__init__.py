"""Finding the blur of an image, and testing a given one against it."""
