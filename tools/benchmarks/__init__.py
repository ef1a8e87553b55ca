"""One module of measurements for each part of the product."""
