"""The editor, which warps, shades and paints a real picture until it has changed as the label really changes them."""
