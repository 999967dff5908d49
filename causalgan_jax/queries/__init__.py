"""The causal questions, their warnings, and the individuals and pictures that answer them."""
