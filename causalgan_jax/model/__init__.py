"""What a trained model is, its file, and the migrations of earlier formats."""
