"""The GAN: its networks, its recipes, and the encoder that inverts it."""
