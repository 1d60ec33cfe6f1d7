"""DICOM files: from headers to series, to stacks of slices, to Hounsfield units."""
