"""The layers, losses and updates that the GAN and the VAE share."""
