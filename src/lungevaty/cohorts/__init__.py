"""Manifests with outcomes and splits: NLST's and a site's own."""
