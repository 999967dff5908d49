"""The `local` recipe: each label changes what it must, and leaves the rest of the picture alone."""
