"""The files of microscope makers. They are only read; results go to OME-TIFF."""
