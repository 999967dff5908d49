"""The recipe that trains a VAE to redraw real images, and its edits and samples as a GAN."""
