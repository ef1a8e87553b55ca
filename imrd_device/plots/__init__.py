"""Pictures and the scan report."""
