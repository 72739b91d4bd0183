"""Job files: reading, running and submitting them, and the output folders that they fill."""
