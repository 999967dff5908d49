"""A conditional VAE (Kingma and Welling, 2014), whose edits and samples are also trained against critics."""
