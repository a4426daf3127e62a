"""The napari plug-in: a thin skin over the tasks."""
