"""Records in the formats that labs use, and signals read back from them."""
