"""The arrays that pass between parts, and functions over any number of their rows."""
