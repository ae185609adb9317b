"""Writers for the formats that store tags."""
