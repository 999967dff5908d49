"""The built-in image models: a GAN, a VAE, and a pair in which one draws samples and the other edits."""
