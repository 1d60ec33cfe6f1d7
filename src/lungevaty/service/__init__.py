"""The upload page, HTTP API and DICOM node."""
