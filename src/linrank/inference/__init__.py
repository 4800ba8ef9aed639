"""Using a trained model: predicting, ranking, explaining, inspecting and exporting vectors."""
