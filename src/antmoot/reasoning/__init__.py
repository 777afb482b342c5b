"""Building blocks that two or more strategies share."""
