"""What is measured of a pipeline. Each measure stands beside the record of its results."""
